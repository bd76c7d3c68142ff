"""What only the page of a running stream has."""
