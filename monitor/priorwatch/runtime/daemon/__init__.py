"""The two daemons, and what they share."""
