"""From files and messages to events."""
