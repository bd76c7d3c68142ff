"""Incidents, and what opens and ends them."""
