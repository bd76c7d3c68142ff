"""Matching late labels to the events that wait for them."""
