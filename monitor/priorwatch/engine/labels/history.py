"""What stood when a labelled row was scored, in a fixed number of slots.

Labels judge and teach by what was known *then*, so a correction that adapts faster than they arrive
gains nothing by it. Slots widen with age, as in an exponential histogram (Datar et al., 2002), so
no label is ever too old to find one.

An *adjustment* is a bias for each class, then the power less one, on ``log(calibrated / prior)``.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.events import NO_TIME

LEVEL_HALF_LIVES = np.array([30.0, 200.0, 1500.0])
"""In rows. A score level is ``log(fading mean of the calibrated score / prior)``."""
FEATURES = 1 + len(LEVEL_HALF_LIVES)
SHIFT, FASTEST, SLOWEST = 0, 1, FEATURES - 1
"""Places among the features: the guarded shift, then the score levels."""
FITS = 3
GUARDED, MIXED, TRUSTED, UNCORRECTED, ESTIMATED = 0, *range(FITS + 1, FITS + 5)
"""Places among the adjustments. The fits lie between the first two."""
ALL_SCORES, RECENT_SCORES, RECENT_ESTIMATES = range(3)
"""Places among the totals."""
COUNT_HALF_LIFE = 5000.0
"""In rows, of the estimates' total and of the counts of labels that it is compared with."""
NOW = -1
"""The last slot is the present, from which the others are copied."""
_JOINED = -1


class AdjustmentHistory(NamedTuple):
    """One model's past. Each slot holds what stood as it began."""

    features: Floats
    """``(slots, FEATURES, K)``"""
    adjustments: Floats
    """``(slots, 8, K + 1)``"""
    totals: Floats
    """``(slots, 3, K)``: sums over the rows so far."""
    cells: Floats
    """``(slots, cells)``: where the slot's own rows fell."""
    row: Ints
    clock: Ints
    mean_scores: Floats
    """``(levels, K)``"""
    used: Ints
    """``(1,)``: how many slots."""

    @classmethod
    def at(cls, prior: Floats, cells: int, row: int = 0) -> "AdjustmentHistory":
        """Before any row but the first ``row``."""
        classes = len(prior)
        slots = int(np.clip(2048 // classes, 48, 256))
        return cls(
            features=np.zeros((slots, FEATURES, classes)),
            adjustments=np.zeros((slots, ESTIMATED + 1, classes + 1)),
            totals=np.zeros((slots, 3, classes)),
            cells=np.zeros((slots, cells)),
            row=np.full(slots, row),
            clock=np.full(slots, NO_TIME),
            mean_scores=np.tile(prior, (len(LEVEL_HALF_LIVES), 1)),
            used=np.ones(1, np.int64),
        )


@kernel
def count_rows(
    past: AdjustmentHistory,
    blocks: Blocks,
    b: int,
    estimate: Floats,
    prior: Floats,
    half_life: float,
) -> None:
    """Bring the present's levels and totals up to the end of a block of the whole model."""
    start, stop = blocks.starts[b], blocks.starts[b + 1]
    rows, totals = blocks.row[b] - past.row[NOW], past.totals[NOW]
    past.row[NOW], past.clock[NOW] = blocks.row[b], blocks.clock[b]
    for r in range(start, stop):
        past.cells[past.used[0] - 1, blocks.cells[r]] += 1
    recent, counted = 0.5 ** (rows / half_life), 0.5 ** (rows / COUNT_HALF_LIFE)
    for k in range(len(prior)):
        mean = 0.0
        for r in range(start, stop):
            mean += blocks.scores[r, k] / (stop - start)
        totals[ALL_SCORES, k] += rows * mean
        totals[RECENT_SCORES, k] = totals[RECENT_SCORES, k] * recent + rows * mean
        totals[RECENT_ESTIMATES, k] = totals[RECENT_ESTIMATES, k] * counted + rows * estimate[k]
        for h in range(len(LEVEL_HALF_LIVES)):
            step = 1 - 0.5 ** (rows / LEVEL_HALF_LIVES[h])
            past.mean_scores[h, k] += step * (mean - past.mean_scores[h, k])
            # The tenth keeps the level of a class that has vanished within bounds.
            ratio = (past.mean_scores[h, k] / prior[k] + 0.1) / 1.1
            past.features[NOW, FASTEST + h, k] = np.log(ratio)


@kernel
def slot_of(past: AdjustmentHistory, row: int, ts: int, guess: int) -> int:
    """The slot of a row, found by its time if its number is unknown. It is often the ``guess``."""
    marks, mark = (past.row, row) if row >= 0 else (past.clock, ts)
    low, high = 0, past.used[0]
    if guess + 1 < high and marks[guess] <= mark < marks[guess + 1]:
        return guess
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if marks[middle] <= mark else (low, middle)
    return low


@kernel
def remember(past: AdjustmentHistory) -> None:
    """Begin a slot with the present, if the newest one is full."""
    if past.row[NOW] - past.row[past.used[0] - 1] < BLOCK:
        return
    slots, widest, joined = len(past.row), 0.01, 0
    if past.used[0] == slots - 1:
        while joined < slots // 8 - 1:
            joined += _join(past.row, widest)
            widest *= 1.25
        _close_up(past)
    _copy(past, slots - 1, past.used[0])
    past.used[0] += 1


@kernel
def _join(row: Ints, widest: float) -> int:
    """In a full history, mark each slot that, with the one before, spans at most this share of
    their age. Returns how many."""
    kept = slot = joined = 0
    for following in range(1, len(row)):
        end = row[following]
        if end == _JOINED:
            continue
        if slot and end - row[kept] <= widest * (row[NOW] - end):
            row[slot], joined = _JOINED, joined + 1
        else:
            kept = slot
        slot = following
    return joined


@kernel
def _close_up(past: AdjustmentHistory) -> None:
    """Add each marked slot to the one before it."""
    kept = 0
    for slot in range(1, past.used[0]):
        if past.row[slot] == _JOINED:
            for c in range(past.cells.shape[1]):
                past.cells[kept, c] += past.cells[slot, c]
        else:
            kept += 1
            _copy(past, slot, kept)
    past.used[0] = kept + 1


@kernel
def _copy(past: AdjustmentHistory, source: int, target: int) -> None:
    past.row[target], past.clock[target] = past.row[source], past.clock[source]
    for c in range(past.cells.shape[1]):
        past.cells[target, c] = past.cells[source, c]
    for table in (past.features, past.adjustments, past.totals):
        for m in range(table.shape[1]):
            for k in range(table.shape[2]):
                table[target, m, k] = table[source, m, k]
