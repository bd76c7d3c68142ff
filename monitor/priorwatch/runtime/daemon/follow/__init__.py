"""The daemon that follows a file."""
