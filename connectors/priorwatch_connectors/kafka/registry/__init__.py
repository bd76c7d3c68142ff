"""Messages framed for a schema registry, as JSON."""
