"""Rows that come one at a time are answered at once, and handed to the engine a block at a time.

A policy changes only when a block closes, so nothing that a row is told can depend on the wait.
Only a row just like the last one that the reader decoded may wait; any other goes the usual way.
"""

from collections.abc import Mapping
from datetime import datetime
from math import nan
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from priorwatch.api.corrector import Corrector
from priorwatch.api.reader import Batch, Reader
from priorwatch.api.results import Result
from priorwatch.engine.rows.blocks import Room
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.errors import InputError
from priorwatch.settings.input import InputSettings

_UNCHANGING = (str, int, float, datetime, UUID, np.number, type(None))
_SLACK = 1000
"""Microseconds by which a time, as it is read here, may be off."""


class _Names(NamedTuple):
    score: str
    ts: str
    model: str
    version: str
    segment: str


_KEYWORDS = _Names("", "ts", "model", "version", "segment")


class _Row(NamedTuple):
    score: Any
    values: dict[str, Any]
    names: _Names
    shape: object
    """Equal for rows that can share a batch, and that go to the same model."""


class SingleRows:
    """The rows that wait, and how many more may."""

    def __init__(self, settings: InputSettings) -> None:
        self._fields = _Names(
            settings.score, settings.time, settings.model, settings.version, settings.segment
        )
        self._rows: list[_Row] = []
        self._shape: object = None
        self._bare = False
        """Whether they are scores alone, which leave nothing to decode."""
        self._room: Room | None = None
        self.model = ""
        """The key of the model that they belong to."""
        self.full = False
        """Whether the last row closed a block, so that the engine must have it now."""

    def expect_like(self, scores: Any, columns: Mapping[str, Any], batch: Batch, key: str) -> bool:
        """Note an accepted row. Returns whether the reader made of it what we would have."""
        if (row := self._row(scores, columns)) is None:
            return False
        events, values, names = batch.events, row.values, row.names
        ts = NO_TIME if events.ts is None else int(events.ts[0])
        given = values.get(names.ts)
        alike = [
            ts == NO_TIME if given is None else abs(_microseconds(given) - ts) < _SLACK,
            events.predicted is None,
            events.score is None or events.score[0] == row.score,
            *(values.get(name) == each[0] for name, each in events.fields.items()),
            *(
                (values.get(getattr(names, role)) is None) == (getattr(events, role) is None)
                for role in ("model", "version", "segment")
            ),
        ]
        self._shape, self.model = row.shape, key
        self._bare = not values and events.class_scores is None
        return all(alike)

    def allow(self, room: Room | None) -> None:
        """Say how much room the open blocks have; with None, no row may wait."""
        self._room, self.full = room, False

    def answer(self, scores: Any, columns: Mapping[str, Any], policies: Corrector) -> Result | None:
        """Score one row and keep it, or return None if it may not wait."""
        if (room := self._room) is None or (row := self._row(scores, columns)) is None:
            return None
        score, values, names, shape = row
        ts, segment = values.get(names.ts), values.get(names.segment)
        if shape != self._shape:
            return None
        if ts is not None and not room.earliest + _SLACK < _microseconds(ts) < room.latest - _SLACK:
            return None
        route = policies.route(self.model, None, segment)
        if segment is not None and not route.segment and len(room.rows) > 1:
            return None  # A segment that the reference lacks may be worth an alert.
        try:
            result = route.result(score, values)
        except InputError:
            return None
        if result is not None:
            self._rows.append(row)
            room.rows[0] -= 1
            room.rows[route.segment] -= route.segment > 0
            self.full = not (room.rows[0] and room.rows[route.segment])
        return result

    def take(self, reader: Reader) -> Batch | None:
        """Remove the rows that wait."""
        rows, self._rows, self._room = self._rows, [], None
        if not rows:
            return None
        if rows[0].names is not _KEYWORDS:
            return reader.read([row.values for row in rows], {})
        scores = np.array([row.score for row in rows])
        if self._bare:
            return Batch(Events(score=scores), None)
        given = [name for name, value in rows[0].values.items() if value is not None]
        columns = {name: [row.values[name] for row in rows] for name in given}
        return reader.read(scores, columns)

    def _row(self, scores: Any, columns: Mapping[str, Any]) -> _Row | None:
        if (score := _only(scores)) is scores:
            return None
        names = _KEYWORDS
        if not columns and type(score) is float:
            return _Row(score, {}, names, 1)
        if type(score) is dict and not columns:
            values, names = score.copy(), self._fields
            score = values.get(names.score)
        else:
            values = {name: _only(each) for name, each in columns.items()}
        if type(score) is list and names is _KEYWORDS and len(score) > 1:
            if not {*map(type, score)} <= {float, np.float64}:
                return None
            score, width = score.copy(), len(score)
        elif isinstance(score, float):
            width = 1
        else:
            return None
        if not all(isinstance(value, _UNCHANGING) for value in values.values()):
            return None
        route = values.get(names.model), values.get(names.version)
        return _Row(
            score, values, names, (names, width, route, *values, *map(type, values.values()))
        )


def _only(values: Any) -> Any:
    """The one item of a list or an array; anything else as it is."""
    if type(values) is list:
        return values[0] if len(values) == 1 else values
    one = type(values) is np.ndarray and values.shape[:1] == (1,) and values.dtype.kind in "fiuU"
    return values.tolist()[0] if one else values


def _microseconds(ts: object) -> float:
    """Of a time with a zone, or of seconds since 1970; NaN for any other spelling."""
    if isinstance(ts, datetime):
        return ts.timestamp() * 1e6 if ts.tzinfo else nan
    return ts * 1e6 if isinstance(ts, int | float) and abs(ts) < 1e12 else nan
