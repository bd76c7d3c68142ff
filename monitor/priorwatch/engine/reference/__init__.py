"""Fitting a baseline to a reference."""
