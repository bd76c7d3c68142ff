"""One model's late labels, counted by stretch of the stream as they arrive.

The learner uses a label only when a block closes, so it would show none while no events come.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.summary import Labelled

_MOST_STRETCHES = 64


class Stretches(NamedTuple):
    """In stream order."""

    place: Floats
    """The mean row or time of the labelled events."""
    labels: Floats
    shares: Floats
    """``(stretches, K)``"""


class LabelCounts(Struct, frozen=True):
    """It never changes, so threads may share it. Stretches double in length as they fill."""

    baseline: str
    by_time: bool
    """On Kafka only an event's time is known, and not its row."""
    classes: int
    doublings: int
    sums: bytes
    """float64, little-endian. For each stretch its number, then for all labels and for the audited
    ones: their count, the sum of their places, and their weight by class."""
    labels: int
    row: int
    ts: int
    """Of the latest event that has a label."""
    arrived: float
    """The wall-clock time of the last label."""

    @classmethod
    def of(cls, rows: Labelled, now: float) -> "LabelCounts":
        """Count some labels. A correction moves an earlier one to another class."""
        by_time, classes = bool((rows.row < 0).any()), rows.calibrated.shape[1]
        places, fresh = rows.ts if by_time else rows.row, rows.previous < 0
        numbers, index, doublings = _grouped(places)
        audited = np.divide(rows.weight, rows.audit, out=np.zeros(len(rows)), where=rows.audit > 0)
        size = len(numbers)
        columns: list[NDArray[Any]] = [numbers[:, None]]
        for weight in (rows.weight, audited):
            counted = fresh & (weight > 0)
            columns += [np.bincount(index, v, size)[:, None] for v in (counted, counted * places)]
            new, old = (
                np.bincount(index * classes + k.clip(0), weight * (k >= 0), size * classes)
                for k in (rows.labels, rows.previous)
            )
            columns.append((new - old).reshape(size, classes))
        sums, newest = _packed(np.hstack(columns)), (int(rows.row.max()), int(rows.ts.max()))
        return cls(rows.baseline, by_time, classes, doublings, sums, int(fresh.sum()), *newest, now)

    def after(self, earlier: "LabelCounts | None") -> "LabelCounts":
        """These and the ``earlier`` ones, unless those were of another baseline."""
        if earlier is None or (earlier.baseline, earlier.by_time) != (self.baseline, self.by_time):
            return self
        common = max(self.doublings, earlier.doublings)
        both = earlier, self
        table = np.vstack([each._table for each in both])
        places = [each._table[:, 0].astype(np.int64) >> (common - each.doublings) for each in both]
        numbers, index, more = _grouped(np.concatenate(places))
        sums = np.zeros((len(numbers), table.shape[1]))
        np.add.at(sums, index, table)
        sums[:, 0] = numbers
        return replace(
            self,
            doublings=common + more,
            sums=_packed(sums),
            labels=self.labels + earlier.labels,
            row=max(self.row, earlier.row),
            ts=max(self.ts, earlier.ts),
        )

    def since(self, row: float, ts: float) -> "LabelCounts":
        """Without the stretches that end before this point of the stream."""
        ends = (self._table[:, 0] + 1) * 2.0**self.doublings
        return replace(self, sums=_packed(self._table[ends > (ts if self.by_time else row)]))

    def stretches(self, least: int, *, audited: bool) -> Stretches:
        """Joined, from the newest back, until each has ``least`` labels or all that there are."""
        table = np.hsplit(self._table[:, 1:], 2)[audited]
        joined: list[Floats] = []
        for line in table[::-1]:
            if joined and joined[-1][0] < least:
                joined[-1] = joined[-1] + line
            else:
                joined.append(line)
        if len(joined) > 1 and joined[-1][0] < least:
            joined[-2:] = [joined[-2] + joined[-1]]
        sums = np.array(joined[::-1]).reshape(-1, table.shape[1])
        sums = sums[sums[:, 0] > 0]
        weights = sums[:, 2:].clip(0)
        return Stretches(sums[:, 1] / sums[:, 0], sums[:, 0], weights / weights.sum(1)[:, None])

    @property
    def _table(self) -> Floats:
        return np.frombuffer(self.sums, "<f8").reshape(-1, 1 + 2 * (2 + self.classes))


def _packed(table: Floats) -> bytes:
    return table.astype("<f8").tobytes()


def _grouped(places: Ints) -> tuple[Ints, Ints, int]:
    """The stretches' numbers, each place's index among them, and how often they were doubled."""
    numbers, doublings = np.unique(places), 0
    while len(numbers) > _MOST_STRETCHES:
        step = max((len(numbers) // _MOST_STRETCHES).bit_length() - 1, 1)
        numbers, doublings = np.unique(numbers >> step), doublings + step
    return numbers, np.searchsorted(numbers, places >> doublings), doublings
