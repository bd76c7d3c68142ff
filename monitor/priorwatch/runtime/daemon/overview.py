"""Where the learner stands, as every page and ``/status`` show it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from priorwatch.engine.records import Alert, Status

if TYPE_CHECKING:
    from priorwatch.engine.learner import Learner

LEAST_BACKLOG = 5000
"""Fewer unread rows than this are no backlog, and nor are those of one second's work."""


class Overview(msgspec.Struct, frozen=True):
    """The learner at one moment."""

    statuses: list[Status] = []
    strays: list[Alert] = []
    """The open incidents that no status lists, such as that of a model without a baseline."""
    behind: int = 0
    """While it is catching up, about how many rows it has yet to take in."""


class Lookout:
    """Takes an overview once a second, or less often if that takes over 1% of the time."""

    def __init__(self) -> None:
        self._due_at = 0.0
        self._last: tuple[float, int] | None = None

    @property
    def due(self) -> bool:
        """Whether it is time for the next."""
        return time.monotonic() >= self._due_at

    def take(self, learner: Learner, unread: int, strays: Iterable[Alert] = ()) -> Overview:
        """``unread`` rows are waiting, and ``strays`` are incidents that the learner lacks."""
        now, start, rows = time.monotonic(), time.thread_time(), learner.rows
        rate = (rows - self._last[1]) / (now - self._last[0]) if self._last else 0
        behind = unread if unread > max(LEAST_BACKLOG, rate) else 0
        overview = Overview(learner.status(), [*learner.strays(), *strays], behind)
        self._due_at = now + min(max(1.0, 100 * (time.thread_time() - start)), 30.0)
        self._last = now, rows
        return overview
