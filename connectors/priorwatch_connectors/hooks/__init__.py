"""Alert hooks, and the outbox that retries them."""
