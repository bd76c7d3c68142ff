"""The overview and the past, as parts of the learner's state.

Every worker that serves a page reads them from the state topic, the learner's own included. So all
show the same, and go on doing so while the learner is handed over.
"""

from collections.abc import Mapping
from contextlib import closing, suppress

import msgspec
import structlog

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.learner import Learner
from priorwatch.runtime.daemon.kafka.control import read_to_end
from priorwatch.runtime.daemon.kafka.state import StateStore
from priorwatch.runtime.daemon.kafka.wire import Report
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch.runtime.daemon.overview import LEAST_BACKLOG, Lookout, Overview
from priorwatch.runtime.daemon.past import Chronicle, Past

_OVERVIEW, _HISTORY = "overview", "history/"


def _entry_name(number: int) -> str:
    return f"{_HISTORY}{number:04}"


def _replayed(past: Past, parts: Mapping[str, bytes]) -> Past:
    """``past`` after the entries among ``parts``."""
    past = Past() if _entry_name(0) in parts else past
    try:
        for name in sorted(name for name in parts if name.startswith(_HISTORY)):
            past.replay(parts[name])
    except ValueError as error:
        message = "the live page's history cannot be read, and starts afresh"
        structlog.get_logger().warning(message, error=str(error))
        return Past()
    return past


class SharedParts:
    """The learner's side, for one term."""

    def __init__(self, stored: Mapping[str, bytes], catalog: Catalog) -> None:
        self.chronicle = Chronicle(_replayed(Past(), stored))
        self.chronicle.keep_only(filter(catalog.find, self.chronicle.past.traces))
        self._lookout, self._stale = Lookout(), False
        self._unscored: dict[int, int] = {}
        self._unread = self._shown = 0

    @property
    def due(self) -> bool:
        """Whether the overview alone calls for a save."""
        return self._stale and self._lookout.due

    def note(self, report: Report) -> None:
        """Take a scorer's new report."""
        self.chronicle.reject(report.rejects)
        self._unscored |= report.unscored

    def measure(self, rows: int, offsets: int, lag: int) -> None:
        """This term has learnt ``rows`` from so many ``offsets``, and ``lag`` more are unread."""
        unread = sum(self._unscored.values()) + lag * rows // max(offsets, 1)
        self._stale |= unread != self._unread and max(unread, self._shown) > LEAST_BACKLOG
        self._unread = unread

    def parts(self, learner: Learner, store: StateStore) -> dict[str, bytes]:
        """What to add to the next save. What that replaces is dropped from ``store``."""
        parts, self._stale = {}, not self._lookout.due
        if not self._stale:
            overview = self._lookout.take(learner, self._unread)
            parts[_OVERVIEW], self._shown = msgspec.msgpack.encode(overview), overview.behind
        if entry := self.chronicle.next_entry():
            parts[_entry_name(entry.number)] = entry.data
            if entry.number == 0:
                store.drop(_HISTORY)
        return parts


def run_mirror(worker: Worker) -> None:
    """Show what the learner saves, until told to stop."""
    names, history, past = worker.names, worker.services.history, Past()
    store = StateStore(names.state, worker.layout.max_bytes)
    with closing(worker.cluster.consumer(names.state, names.group, join=False)) as consumer:
        polled = read_to_end(consumer, worker.running)
        while worker.running():
            for messages in polled:
                for key, value in zip(messages.keys, messages.values, strict=True):
                    store.note(key, value)
            if parts := store.changes((_OVERVIEW, _HISTORY)):
                overview, past = None, _replayed(past, parts)
                # One that another release wrote is replaced as soon as this one learns.
                with suppress(KeyError, msgspec.DecodeError):
                    overview = msgspec.msgpack.decode(parts[_OVERVIEW], type=Overview)
                history.show(overview, past)
            polled = iter(consumer.poll(0.5))
