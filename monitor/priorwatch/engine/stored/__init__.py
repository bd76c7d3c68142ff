"""The formats in which baselines and state are stored."""
