"""How the daemon logs: for people on a terminal, otherwise one JSON object a line."""

import contextlib
import logging
import sys

import structlog
from structlog.typing import Processor

from priorwatch.runtime.compiling import SUPERVISOR


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The log may share the disk that has just filled up.
        with contextlib.suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def configure_logs(level: str = "info") -> None:
    """Send our events, and libraries' warnings, to standard error in one format."""
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    formatter = structlog.stdlib.ProcessorFormatter
    # Tracebacks are rendered as plain text: richer ones show local variables, and so secrets.
    finish: list[Processor] = [
        formatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        renderer,
    ]
    handler = _Handler()
    handler.setFormatter(formatter(foreign_pre_chain=stamps, processors=finish))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("priorwatch").setLevel(level.upper())
    # urllib3 quotes URLs, and a Slack hook's URL is its password.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *stamps, formatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("priorwatch"),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    SUPERVISOR.say = structlog.get_logger().info
