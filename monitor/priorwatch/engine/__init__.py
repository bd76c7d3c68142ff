"""The scorer, joiner and learner. No sockets, files, clocks or logging."""
