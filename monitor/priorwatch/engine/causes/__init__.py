"""Inputs and slices: which are broken, which have drifted, and which lie behind a change."""
