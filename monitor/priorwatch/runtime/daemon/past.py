"""What has happened, for the live page: thinned timelines, ended incidents, labels and rejects.

It is stored as a log of entries. The first holds everything, and each later one only what is new.
The log starts over once the later ones outweigh the first, so that the cost of a commit does not
grow with the history.
"""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import msgspec
import numpy as np

from priorwatch.engine.records import Alert, Update
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.summary import Labelled
from priorwatch.report import trace
from priorwatch.report.live.label_counts import LabelCounts

_MOST_ENDED = 1000
_MOST_REASONS = 50
_MOST_ENTRIES = 200
_LEAST_LOG_BYTES = 256 << 10
_HORIZON = timedelta(weeks=8) // MICROSECOND
"""Older blocks are dropped, or years of them would leave a point or two for the last day."""
_LEAST_POINTS = 500
"""A slow stream keeps so many, however old."""


def reasons_of(rejects: Iterable[str]) -> Counter[str]:
    """Count rejects by reason. What follows a colon is the row's own detail."""
    kinds: Counter[str] = Counter()
    for reason, rows in Counter(rejects).items():
        add_reasons(kinds, {reason.partition(":")[0][:80]: rows})
    return kinds


def add_reasons(known: Counter[str], more: Mapping[str, int]) -> None:
    """Add counts to ``known``, which stays small."""
    for kind, rows in more.items():
        known[kind if kind in known or len(known) < _MOST_REASONS else "other"] += rows


class _Blocks(msgspec.Struct):
    columns: list[str]
    segments: list[str]
    first: int
    updated: float
    values: bytes
    """float64, little-endian, column by column. The last column is the segment."""


class _Entry(msgspec.Struct):
    models: dict[str, _Blocks] = {}
    ended: list[Alert] = []
    rejects: dict[str, int] = {}
    labels: dict[str, LabelCounts] = {}


@dataclass
class Past:
    """Every part of it is bounded."""

    traces: dict[str, trace.Trace] = field(default_factory=dict)
    updated: dict[str, float] = field(default_factory=dict)
    """The wall-clock time of each model's last estimate."""
    ended: list[Alert] = field(default_factory=list)
    """The last record of each incident that is over."""
    rejects: Counter[str] = field(default_factory=Counter)
    labels: dict[str, LabelCounts] = field(default_factory=dict)

    def copy(self) -> "Past":
        """One that will not change under its reader."""
        return Past(**{name: part.copy() for name, part in vars(self).items()})

    def add(self, update: Update) -> None:
        """Note what the learner published."""
        trace.extend(self.traces, update.timelines)
        self.updated |= {timeline.model: time.time() for timeline in update.timelines}
        self._end(_ended(update))

    def replay(self, stored: bytes) -> None:
        """Take the log's next entry. Raises ``ValueError`` if it is malformed."""
        entry = msgspec.msgpack.decode(stored, type=_Entry)
        for model, blocks in entry.models.items():
            if not {"row", "ts"} <= set(blocks.columns):
                raise ValueError("a timeline has no rows or times")
            names = {name: place for place, name in enumerate(blocks.columns)}
            table = np.frombuffer(blocks.values, "<f8").reshape(len(names) + 1, -1)
            new = trace.Trace(names, tuple(blocks.segments), (table,), 0, 0, 0)
            trace.extend(self.traces, [new.timeline(model)])
            if model in self.traces:
                self.traces[model] = self.traces[model]._replace(first=blocks.first)
                self.updated[model] = blocks.updated
        add_reasons(self.rejects, entry.rejects)
        _add_labels(self.labels, entry.labels)
        self._end(entry.ended)

    def _end(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            self.ended.append(alert)
            # A model that flaps forgets its own incidents, and not those of the others.
            if len(self.ended) > _MOST_ENDED:
                models = [each.model for each in self.ended]
                del self.ended[models.index(Counter(models).most_common(1)[0][0])]


class LogEntry(NamedTuple):
    """What a commit must store. Number 0 replaces the log."""

    number: int
    data: bytes


class Chronicle:
    """The learner's side: the past, and what the log lacks of it."""

    def __init__(self, past: Past) -> None:
        self.past = past
        self._new = _Entry()
        self._stored_rows: dict[str, int] = {}
        self._entries = self._room = 0

    def add(self, update: Update) -> None:
        """Note what the learner will publish with the next commit."""
        self.past.add(update)
        self._new.ended += _ended(update)

    def count_labels(self, rows: Labelled) -> None:
        """Count labels that have found their events."""
        new = {rows.model: LabelCounts.of(rows, time.time())}
        _add_labels(self.past.labels, new)
        _add_labels(self._new.labels, new)

    def reject(self, reasons: Mapping[str, int]) -> None:
        """Count rejected rows."""
        add_reasons(self.past.rejects, reasons)
        self._new.rejects = Counter(self._new.rejects) + Counter(reasons)

    def keep_only(self, models: Iterable[str]) -> None:
        """Forget the timelines of all other models."""
        for model in self.past.traces.keys() - set(models):
            del self.past.traces[model], self.past.updated[model]
            self.past.labels.pop(model, None)
            self._room = 0

    def next_entry(self) -> LogEntry | None:
        """What to store with this commit, if anything is new. The first is always number 0."""
        past, entry, self._new = self.past, self._new, _Entry()
        if whole := self._room <= 0 or self._entries >= _MOST_ENTRIES:
            for model in past.traces:
                _forget_old(past, model)
            entry = _Entry({}, past.ended, past.rejects, past.labels)
            self._stored_rows, self._entries = {}, 0
        for model, each in past.traces.items():
            if each.last > (stored := self._stored_rows.get(model, -1)):
                values = each.since(stored).pieces[0].astype("<f8").tobytes()
                head = list(each.names), list(each.segments), each.first, past.updated[model]
                entry.models[model], self._stored_rows[model] = _Blocks(*head, values), each.last
        if not (whole or entry.models or entry.ended or entry.rejects or entry.labels):
            return None
        data = msgspec.msgpack.encode(entry)
        self._room = max(len(data), _LEAST_LOG_BYTES) if whole else self._room - len(data)
        self._entries += 1
        return LogEntry(self._entries - 1, data)


def _ended(update: Update) -> list[Alert]:
    return [alert for alert in update.alerts if alert.status == "resolved"]


def _add_labels(known: dict[str, LabelCounts], more: Mapping[str, LabelCounts]) -> None:
    known |= {model: counts.after(known.get(model)) for model, counts in more.items()}


def _forget_old(past: Past, model: str) -> None:
    blocks = (whole := past.traces[model]).stream()
    rows, ts = blocks.get("row"), blocks.get("ts")
    spare = len(rows) - min(max(whole.room, 8), _LEAST_POINTS)
    if spare > 0 and (old := min(int(np.argmax(ts >= ts[-1] - _HORIZON)), spare)):
        past.traces[model] = whole._replace(first=int(rows[old])).since(int(rows[old - 1]))
        if model in past.labels:
            past.labels[model] = past.labels[model].since(rows[old], ts[old])
