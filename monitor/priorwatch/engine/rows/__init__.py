"""Rows as the engine takes them: events, their probabilities, summaries and blocks."""
