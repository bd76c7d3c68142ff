"""One model's labels, waiting until they are due."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.reference.audit import storage_draws
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.summary import UNDECIDED, Labelled

_PART_ROWS = 16_384
"""Small parts are joined up to this size. Only parts that may hold a due label are looked into."""


class LabelQueue:
    """Gives out no label before it is due. ``waiting`` is the stored list, and is edited in place.

    Past ``capacity``, labels are thinned by their keys and the rest weighted up, the audited last.
    """

    def __init__(self, waiting: list[Labelled], capacity: int) -> None:
        self._waiting, self._capacity = waiting, capacity
        self._earliest = list(map(_earliest, waiting))

    def __len__(self) -> int:
        return sum(map(len, self._waiting))

    def add(self, rows: Labelled) -> None:
        """Queue labels."""
        if self._waiting and len(self._waiting[-1]) + len(rows) <= _PART_ROWS:
            rows = Labelled.join([self._waiting.pop(), rows])
            self._earliest.pop()
        self._waiting.append(rows)
        self._earliest.append(_earliest(rows))

    def decided(self, start: int, decisions: Ints) -> None:
        """Fill in the decisions of the rows from ``start`` on, which have now been scored."""
        for rows in self._waiting:
            fill_decisions(rows, start, decisions)

    def due(self, blocks: Blocks) -> tuple[Labelled, Ints] | None:
        """Take the labels that are due by the end of these blocks, each with its block."""
        taken, kept = [], []
        for rows, (row, ts) in zip(self._waiting, self._earliest, strict=True):
            if row > blocks.row[-1] or ts > blocks.clock.max():
                kept.append((rows, (row, ts)))
                continue
            block = _blocks_of(rows, blocks)
            later = block == len(blocks.row)
            # Labels mostly fall due in order, and a slice copies nothing.
            due = len(later) - np.count_nonzero(later)
            now = ~later if later[:due].any() else slice(due)
            if later.any():
                kept.append((rest := rows.take(later), _earliest(rest)))
            taken.append((rows.take(now), block[now]))
        self._waiting[:], self._earliest = [each[0] for each in kept], [each[1] for each in kept]
        if len(self) > self._capacity:
            self._thin()
        if not sum(len(block) for _, block in taken):
            return None
        rows = Labelled.join([each[0] for each in taken])
        block = np.concatenate([each[1] for each in taken])
        if (np.diff(block) >= 0).all() and (np.diff(rows.row) > 0).all():
            return rows, block
        place = np.where(rows.row < 0, rows.ts, rows.row)
        order = np.lexsort((rows.due_ts, rows.key, place, block))
        return _netted(rows.take(order), block[order])

    def _thin(self) -> None:
        for spare_audited in (True, False):
            for weight in 2.0 ** np.arange(1, 12 if spare_audited else 33):
                if len(self) <= self._capacity:
                    return
                for index, rows in enumerate(self._waiting):
                    least = np.where(spare_audited & (rows.audit > 0), 1.0, weight)
                    rows = replace(rows, weight=np.maximum(rows.weight, least))
                    self._waiting[index] = rows.take(storage_draws(rows.key) * least < 1)


def fill_decisions(rows: Labelled, start: int, decisions: Ints) -> None:
    """Give labels that came before their rows were scored the decisions from row ``start`` on."""
    undecided = np.flatnonzero((rows.decision == UNDECIDED) & (rows.row >= start))
    undecided = undecided[rows.row[undecided] < start + len(decisions)]
    rows.decision[undecided] = decisions[rows.row[undecided] - start]


def _earliest(rows: Labelled) -> tuple[int, int]:
    never = np.iinfo(np.int64).max
    return int(rows.due_row.min(initial=never)), int(rows.due_ts.min(initial=never))


def _blocks_of(rows: Labelled, blocks: Blocks) -> Ints:
    """The first block at whose end each label is due; one past the last if there is none."""
    block = np.full(len(rows), len(blocks.row))
    first = np.searchsorted(blocks.row, rows.due_row)
    # The clock only rises between the rare places where it falls back.
    edges = [0, *np.flatnonzero(blocks.clock[1:] < blocks.clock[:-1]) + 1, len(blocks.row)]
    for start, stop in reversed(list(pairwise(edges))):
        due = np.maximum(first, start + np.searchsorted(blocks.clock[start:stop], rows.due_ts))
        block = np.where(due < stop, due, block)
    return block


def _netted(rows: Labelled, block: Ints) -> tuple[Labelled, Ints]:
    """A label that is corrected before it is due was never given."""
    follows = np.append(False, rows.previous[1:] == rows.labels[:-1])
    for column in (rows.key, rows.weight, block):
        follows[1:] &= column[1:] == column[:-1]
    if not follows.any():
        return rows, block
    last = ~np.append(follows[1:], False)
    rows = replace(rows.take(last), previous=rows.previous[~follows])
    changed = rows.labels != rows.previous
    return rows.take(changed), block[last][changed]
