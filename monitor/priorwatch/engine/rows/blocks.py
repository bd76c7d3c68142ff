"""Windowed buffers: rows gather into blocks by count and by event time, however they were read."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary

_ROWS, _CLOCK, _BEHIND, _AHEAD, _GAP, _LONGEST, _TIMES = range(7)
"""Places among the counters. The four latest times begin at the last, oldest first."""
_PATIENCE = 256
_DAY = 86_400_000_000


class Blocks(NamedTuple):
    """Closed blocks in the order they closed. Segment 0, the whole model, has every row."""

    scores: Floats
    """``(rows, K)`` calibrated scores; block ``b`` is ``scores[starts[b]:starts[b + 1]]``."""
    cells: NDArray[np.uint8]
    starts: Ints
    segment: Ints
    row: Ints
    """The model's rows so far. What is learnt from the block applies from this row on."""
    clock: Ints
    gap: Ints
    """The longest jump of the clock since the last block of segment 0."""


class Room(NamedTuple):
    """What can still be added before a block closes."""

    rows: list[int]
    """By segment; the last of them closes its block."""
    earliest: int
    latest: int
    """Rows with times between these, or with none, close no block by the clock."""


class Buffers(NamedTuple):
    """The open block of each segment, and the model's row count and clock."""

    scores: Floats
    cells: NDArray[np.uint8]
    filled: Ints
    opened: Ints
    counters: Ints

    @classmethod
    def empty(cls, segments: int, classes: int, row: int) -> "Buffers":
        """With no open block, after ``row`` rows."""
        return cls(
            np.zeros((segments, BLOCK, classes)),
            np.zeros((segments, BLOCK), np.uint8),
            np.zeros(segments, np.int64),
            np.full(segments, NO_TIME),
            np.array([row, NO_TIME, 0, 0, 0, _DAY] + [NO_TIME] * 4),
        )

    @property
    def rows(self) -> int:
        """Accepted rows so far."""
        return int(self.counters[_ROWS])

    @property
    def clock(self) -> int:
        """Event time in microseconds, or ``NO_TIME``."""
        return int(self.counters[_CLOCK])

    def room(self, window: timedelta) -> Room | None:
        """None if the very next row might close a block by the clock."""
        clock, rows = self.clock, (BLOCK - self.filled).tolist()
        times = [ts for ts in self.counters[_TIMES:].tolist() if ts != NO_TIME]
        if clock == NO_TIME:
            return Room(rows, 0, 0)
        opened = self.opened[(self.filled > 0) & (self.opened != NO_TIME)].tolist()
        first = min([clock, *opened])
        latest = first + window // MICROSECOND
        # The clock stays between `first` and `latest`: only a time a day behind turns it back.
        earliest = min(first, latest - _DAY)
        inside = all(earliest <= ts <= latest for ts in (clock, *times, *opened))
        return Room(rows, earliest, latest) if inside else None

    def add(self, rows: Summary, tilt: Floats, window: timedelta, flush: bool = False) -> Blocks:
        """Take accepted rows, and return the blocks that they close; with ``flush``, all.

        A segment's blocks hold its own calibration, which its row of ``tilt`` gives.
        """
        most = len(rows) * min(len(self.filled), 2) + int(self.filled.sum())
        starts, *marks = np.empty((5, most + 1), np.int64)
        scores = np.empty((most, self.scores.shape[2]))
        out = Blocks(scores, np.empty(most, np.uint8), starts, *marks)
        columns = np.ascontiguousarray(rows.calibrated.T)
        ts, span = np.array(rows.ts), window // MICROSECOND
        size = _cut(self, columns, rows.cell, rows.segment, rows.counts, ts, tilt, span, flush, out)
        return Blocks(out.scores, out.cells, starts[: size + 1], *(mark[:size] for mark in marks))


@kernel
def block_likelihood(blocks: Blocks, b: int, prior: Floats, reference: Floats) -> float:
    """The likelihood ratio of ``prior`` to ``reference`` on one block."""
    product = 1.0
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        density = 0.0
        for k in range(len(prior)):
            density += blocks.scores[r, k] * prior[k] / reference[k]
        product *= density
    return product


@kernel
def _median(a: int, b: int, c: int, d: int, e: int) -> int:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@kernel
def _advance(counters: Ints, clock: int, now: int) -> int:
    """The new clock. It leaps ahead, or falls back, only once many rows in a row agree."""
    if clock == NO_TIME or now == NO_TIME:
        return max(clock, now)
    counters[_BEHIND] = counters[_BEHIND] + 1 if now < clock - _DAY else 0
    counters[_AHEAD] = counters[_AHEAD] + 1 if now > clock + 7 * counters[_LONGEST] else 0
    if counters[_BEHIND] > _PATIENCE:
        counters[_LONGEST] = _DAY
        return now
    if now <= clock or 0 < counters[_AHEAD] < BLOCK:
        return clock
    counters[_GAP] = max(counters[_GAP], now - clock)
    counters[_LONGEST] = min(max(counters[_LONGEST], now - clock), 60 * _DAY)
    return now


@kernel
def _tick(counters: Ints, ts: int) -> None:
    """The clock follows a median of five times, so that no row, nor two, can move it."""
    times = counters[_TIMES:]
    now = _median(times[0], times[1], times[2], times[3], ts)
    times[0], times[1], times[2], times[3] = times[1], times[2], times[3], ts
    counters[_CLOCK] = _advance(counters, counters[_CLOCK], now)


@kernel
def _close(buffers: Buffers, out: Blocks, s: int, size: int) -> int:
    """Move a segment's open block to the end of the ``size`` closed ones."""
    start, count, counters = out.starts[size], buffers.filled[s], buffers.counters
    for i in range(count):
        out.cells[start + i] = buffers.cells[s, i]
        for k in range(out.scores.shape[1]):
            out.scores[start + i, k] = buffers.scores[s, i, k]
    out.starts[size + 1], out.segment[size], out.row[size] = start + count, s, counters[_ROWS]
    out.clock[size], out.gap[size], buffers.filled[s] = counters[_CLOCK], 0, 0
    if s == 0:
        out.gap[size], counters[_GAP] = counters[_GAP], 0
    return size + 1


@kernel
def _hold(buffers: Buffers, s: int, scores: Floats, cell: int, tilt: Floats) -> None:
    """Add a row to a segment's open block, under that segment's calibration."""
    place, total = buffers.filled[s], 0.0 if s else 1.0
    for k in range(len(scores) if s else 0):
        total += scores[k] * tilt[k]
    for k in range(len(scores)):
        buffers.scores[s, place, k] = scores[k] * tilt[k] / total if s else scores[k]
    buffers.cells[s, place], buffers.filled[s] = cell, place + 1


@kernel
def _cut(
    buffers: Buffers,
    columns: Floats,
    cell: NDArray[np.uint8],
    segment: NDArray[np.int32],
    counts: NDArray[np.int32],
    ts: Ints,
    tilt: Floats,
    window: int,
    flush: bool,
    out: Blocks,
) -> int:
    _, _, filled, opened, counters = buffers
    # A literal zero would make Numba compile `_close` a second time.
    out.starts[0] = 0
    size = int(out.starts[0])
    for r in range(len(ts)):
        if ts[r] != NO_TIME:
            _tick(counters, ts[r])
        own, clock = max(segment[r], 0), counters[_CLOCK]
        for turn in range(2 if own else 1):
            s = own * turn
            if filled[s] and opened[s] != NO_TIME and abs(clock - opened[s]) > window:
                size = _close(buffers, out, s, size)
            if filled[s] == 0 or opened[s] == NO_TIME:
                opened[s] = clock
            _hold(buffers, s, columns[:, r], cell[r], tilt[s])
        counters[_ROWS] += counts[r]
        for turn in range(2 if own else 1):
            if filled[own * turn] == BLOCK:
                size = _close(buffers, out, own * turn, size)
    for s in range(len(filled) if flush else 0):
        if filled[s]:
            size = _close(buffers, out, s, size)
    return size
