"""Estimating the prior, testing it for a shift, and judging how far to correct."""
