"""The error a connector raises when the user, not the program, must change something."""


class ConnectorError(Exception):
    """A path, file, topic or credential is wrong. The message names it and holds no secret."""
