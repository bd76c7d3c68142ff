"""A model's timeline, thinned as it grows, so that any length of stream takes the same memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.events import Coded

_POINTS = 750
_RECENT = 250
_SEGMENT_POINTS = 200
_CELLS = 2_000_000
"""The values kept over all models together, unless that leaves a stream under eight points."""


class Trace(NamedTuple):
    """The newest blocks in full, after the last block of each stretch of earlier rows.

    It never changes, so threads may share it, and what it shows does not depend on batching.
    """

    names: Mapping[str, int]
    """Where each column is in a piece. The last is the segment, or -1 for the whole model."""
    segments: tuple[str, ...]
    pieces: tuple[Floats, ...]
    """Each is ``(columns, blocks)``."""
    first: int
    last: int
    """The rows at which the first and the last block end."""
    room: int
    """How many blocks it may keep."""

    def stream(self, segment: str | None = None) -> "Columns":
        """The blocks of one segment, or of the whole model."""
        code = -1 if segment is None else self.segments.index(segment)
        return Columns(self.names, self._thinned([p[:, p[-1] == code] for p in self.pieces]))

    def since(self, row: int) -> "Trace":
        """The blocks that end after ``row``, thinned, in one piece."""
        place = self.names["row"]
        pieces = [piece[:, piece[place] > row] for piece in self.pieces]
        return self._replace(pieces=(self._thinned(pieces),))

    def timeline(self, model: str) -> Timeline:
        """Its blocks, as ``extend`` takes them."""
        *columns, codes = np.concatenate(self.pieces, axis=1)
        segment = Coded(codes.astype(np.int64), self.segments) if self.segments else None
        return Timeline(model, dict(zip(self.names, columns, strict=True)), segment)

    def _thinned(self, pieces: Sequence[Floats]) -> Floats:
        table = np.concatenate(pieces, axis=1)
        return table[:, self._kept(table[self.names["row"]], table[-1])]

    def _kept(self, rows: Floats | Ints, streams: Floats | Ints) -> Ints:
        whole, points = streams < 0, min(max(self.room, 8), _POINTS)
        each = min(max(self.room // (4 * len(self.segments) + 1), 8), _SEGMENT_POINTS)
        # Stretches double, so a block that is dropped now could not be wanted later.
        wide, own = (((self.last - self.first) // most).bit_length() for most in (points, each))
        stretch, kept = rows.astype(np.int64, copy=False), np.ones(len(rows), bool)
        if self.segments:
            order = np.argsort(streams, kind="stable")
            stretch = (stretch >> np.where(whole, wide, own))[order]
            kept[order[:-1]] = (np.diff(stretch) != 0) | (np.diff(streams[order]) != 0)
        else:
            kept[:-1] = stretch[1:] >> wide != stretch[:-1] >> wide
        kept[np.flatnonzero(whole)[-min(_RECENT, points // 3) :]] = True
        return np.flatnonzero(kept)


class Columns(NamedTuple):
    """One stream's blocks. NaN is null, and a missing time is far below zero."""

    names: Mapping[str, int]
    table: Floats

    def get(self, name: str) -> Floats:
        """One column."""
        column: Floats = self.table[self.names[name]]
        return column


def extend(traces: dict[str, Trace], timelines: Iterable[Timeline]) -> None:
    """Add new blocks to the traces of their models."""
    for model, columns, segment, _ in timelines:
        rows = columns["row"]
        if not len(rows):
            continue
        old = traces.get(model)
        segments = () if segment is None else tuple(segment.names)
        names = {name: index for index, name in enumerate(filter(_is_shown, columns))}
        # Rows that count from the start again belong to a model that was fitted afresh.
        if old and (old[:2] != (names, segments) or rows.max() < old.last):
            old = None
        room = _CELLS // ((len(traces) + (model not in traces)) * len(names))
        trace = old or Trace(names, segments, (), int(rows[0]), 0, 0)
        trace = trace._replace(last=int(rows.max()), room=room)
        streams = np.full(len(rows), -1) if segment is None else segment.codes
        kept = trace._kept(rows, streams)
        piece = np.array([*(columns[name][kept] for name in names), streams[kept]], np.float64)
        trace = trace._replace(pieces=(*trace.pieces, piece))
        waiting = sum(each.shape[1] for each in trace.pieces[1:])
        if len(trace.pieces) > 64 or waiting > max(min(room, _POINTS), trace.pieces[0].shape[1]):
            trace = trace._replace(pieces=(trace._thinned(trace.pieces),))
        traces[model] = trace


def _is_shown(column: str) -> bool:
    outlook = column.startswith(("expected_", "unadjusted_"))
    return not outlook or column.endswith(("_flagged", "_cost"))
