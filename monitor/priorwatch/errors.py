"""The error raised when the user, not the program, must change something."""


class InputError(ValueError):
    """Input or configuration is wrong. The message names the key, column or file."""
