"""Late labels: joining them to their events, and what they teach."""
