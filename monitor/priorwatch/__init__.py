"""Detect, price and correct class-prior shift in deployed classifiers."""
