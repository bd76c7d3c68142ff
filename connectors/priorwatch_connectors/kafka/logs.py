"""Keeps the Kafka clients' own logging readable."""

import logging

_QUIET_SECONDS = 5


class Sparing(logging.Handler):
    """Passes on a warning every few seconds, where an outage makes a client log hundreds."""

    def __init__(self, name: str) -> None:
        super().__init__(logging.WARNING)
        self._quiet_until = 0.0
        self.logger = logging.getLogger(name)
        self.logger.addHandler(self)
        self.logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.created >= self._quiet_until and logging.root.hasHandlers():
            self._quiet_until = record.created + _QUIET_SECONDS
            logging.root.handle(record)
