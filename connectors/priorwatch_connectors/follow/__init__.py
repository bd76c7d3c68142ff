"""Reading a log that is still being written, and writing results that survive a crash."""
