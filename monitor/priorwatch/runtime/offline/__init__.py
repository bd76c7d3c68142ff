"""The commands that work on finished logs."""
