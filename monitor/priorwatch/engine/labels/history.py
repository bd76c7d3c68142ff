"""What stood when a labelled row was scored, in a fixed number of slots.

The slots widen until they reach as far back as labels do.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, inlined, kernel
from priorwatch.engine.labels.recalibration import ADJUSTMENTS
from priorwatch.engine.rows.blocks import Blocks

_USED, _SPACING, _REACH, _FOUND = range(4)


class AdjustmentHistory(NamedTuple):
    """One model's recent past."""

    adjustments: Floats
    """``(slots, 4, K + 1)``: as each slot began."""
    cells: Floats
    """``(slots, cells)``: where its rows fell."""
    marks: Ints
    """``(slots, 2)``: the row and clock at which it began."""
    counters: Ints

    @classmethod
    def at(cls, classes: int, cells: int) -> "AdjustmentHistory":
        """Before any row."""
        slots = int(np.clip(2048 // classes, 16, 256))
        return cls(
            adjustments=np.zeros((slots, len(ADJUSTMENTS), classes + 1)),
            cells=np.zeros((slots, cells)),
            marks=np.tile([0, np.iinfo(np.int64).min], (slots, 1)),
            counters=np.array([1, BLOCK, -1, 0]),
        )


@kernel
def count_rows(past: AdjustmentHistory, blocks: Blocks, b: int) -> None:
    """Add a block's rows to the newest slot."""
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        past.cells[past.counters[_USED] - 1, blocks.cells[r]] += 1


@inlined
def look_up(past: AdjustmentHistory, row: int, ts: int, now: int) -> int:
    """The slot of a row, found by its time if its number is unknown; -1 if that is forgotten."""
    marks, counters = past.marks, past.counters
    column, mark = (0, row) if row >= 0 else (1, ts)
    slot = min(counters[_FOUND], counters[_USED] - 1)
    while slot < counters[_USED] - 1 and marks[slot + 1, column] <= mark:
        slot += 1
    while slot > 0 and marks[slot, column] > mark:
        slot -= 1
    counters[_FOUND], counters[_REACH] = slot, max(counters[_REACH], now - marks[slot, 0])
    return int(slot) if marks[slot, column] <= mark else -1


@kernel
def remember(past: AdjustmentHistory, now: Floats, row: int, clock: int) -> None:
    """Begin a slot with the adjustments of ``now``, if the newest one is full."""
    adjustments, cells, marks, counters = past
    slot = counters[_USED]
    if row - marks[slot - 1, 0] < counters[_SPACING]:
        return
    if slot == len(marks):
        slot = _make_room(past)
    counters[_USED], marks[slot, 0], marks[slot, 1] = slot + 1, row, clock
    for c in range(cells.shape[1]):
        cells[slot, c] = 0.0
    for m in range(len(now)):
        for k in range(now.shape[1]):
            adjustments[slot, m, k] = now[m, k]


@kernel
def _make_room(past: AdjustmentHistory) -> int:
    """Drop the slots that labels have moved past, or join them in pairs. Returns those left."""
    adjustments, cells, marks, counters = past
    slots, reach = len(marks), counters[_REACH]
    spare = 0
    while reach >= 0 and spare < slots - 2 and marks[-1, 0] - marks[spare + 1, 0] > 1.5 * reach:
        spare += 1
    first, stride = (spare, 1) if spare >= slots // 4 else (0, 2)
    left = (slots - first) // stride
    for slot in range(left):
        source = first + slot * stride
        marks[slot, 0], marks[slot, 1] = marks[source, 0], marks[source, 1]
        for c in range(cells.shape[1]):
            cells[slot, c] = cells[source, c] + (cells[source + 1, c] if stride == 2 else 0.0)
        for m in range(len(ADJUSTMENTS)):
            for k in range(adjustments.shape[2]):
                adjustments[slot, m, k] = adjustments[source, m, k]
    if stride == 2:
        counters[_SPACING] = max(counters[_SPACING], (marks[left - 1, 0] - marks[0, 0]) // left)
    elif left < slots // 4:
        counters[_SPACING] = max(counters[_SPACING] // 2, BLOCK)
    counters[_REACH] = reach - reach // 4 if reach > 0 else reach
    return left
