"""The slices that hold a change in some mean: that of a score, or of the loss.

A slice is one category, one kind of odd value, or a range of a number. Its part in the change is
split in two (Kitagawa, 1955): *traffic* moved into or out of it, or the mean changed *within* it.
A new class mix changes every slice a little, so each is tested against what one mix for all the
traffic would have done to it, by a quasi-binomial deviance.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.bins import ZERO, Binning

_LISTED, _CLEAR = 2.5, 3.7
"""Standard errors at which a slice is listed, and at which it is unlikely to be chance."""
_LEAST_ROWS, _LEAST_PART, _MOST = 5, 0.15, 5
_LARGEST = 0.7
"""A change within more of the traffic than this is a change everywhere."""
_RANGES = 0.7
"""Ranges are many, so one must stand out by this many more standard errors."""


class Slice(NamedTuple):
    """One slice, before and after."""

    input: int
    bins: list[int]
    kind: Literal["within", "traffic"]
    traffic: tuple[float, float]
    mean: tuple[float, float]
    part: float
    """Of the whole change. It is above 1 where the rest went the other way."""
    clear: bool


@lru_cache(maxsize=1024)
def _candidates(bins: int, ranged: int) -> tuple[Ints, Ints]:
    """Where each slice starts and stops: each bin, and each range of the last ``ranged``."""
    starts, stops = np.triu_indices(bins + 1, 1)
    kept = (stops - starts == 1) | (starts >= bins - ranged)
    return starts[kept], stops[kept]


def find_slices(
    binnings: tuple[Binning, ...], before: Floats, after: Floats, *, loss: bool = False
) -> list[Slice]:
    """The best slice of each input, likeliest first, from two tables of moments.

    For a ``loss``, they are those in which it rose most, whatever it did overall.
    """
    (_, old, old_square), (rows, new, new_square) = (
        np.append(table[0, 0].sum(), table[1:, 0].sum(axis=1) / max(table[0, 0].sum(), 1))
        for table in (before, after)
    )
    if rows < 2 * _LEAST_ROWS or not 0 < old < 1 or not 0 < new < 1:
        return []
    change, sign = new - old, 1 if loss or new > old else -1
    # A new mix weights each row by a line in its score.
    slope = 0.0 if loss else change / max(old_square - old**2, 1e-12)
    slope = min(max(slope, -0.99 / (1 - old)), 0.99 / old)
    left = change - slope * (old_square - old**2)
    dispersion = max(
        (new_square - new**2) / (new * (1 - new)), (old_square - old**2) / (old * (1 - old)), 1e-4
    )
    total, found = before[0, 0].sum(), []
    for index, binning in enumerate(binnings):
        order = [
            b for b in (*range(ZERO), *binning.order) if before[0, index, b] + after[0, index, b]
        ]
        ranged = 0 if binning.categories else sum(b >= ZERO for b in order)
        starts, stops = _candidates(len(order), ranged)
        (n0, s0, q0), (n1, s1, _) = (
            _sums(t[:, index, order], starts, stops) for t in (before, after)
        )
        w0, w1, m1 = n0 / total, n1 / rows, s1 / np.maximum(n1, 1)
        m0 = np.where(n0 >= _LEAST_ROWS, s0 / np.maximum(n0, 1), m1)
        weight = np.maximum(n0 + slope * (s0 - old * n0), 1e-9)
        expected = (s0 + slope * (q0 - old * s0)) / weight + left
        worth = n1 * n0 / np.maximum(n1 + n0, 1) / dispersion / np.maximum(1 - w1, 0.1)
        within = _deviate(m1, expected, worth) * sign * (np.minimum(n0, n1) >= _LEAST_ROWS)
        traffic = np.abs(_deviate(w1, weight / total, rows * total / (rows + total)))
        outside = (old - w0 * m0) / np.maximum(1 - w0, 1e-9)
        parts = np.array([w1 * (m1 - m0), (w1 - w0) * (m0 - outside)]) * sign
        parts /= max(abs(change), 1e-12, parts[0].max() * loss)
        errors = np.array([within, traffic * (w1 > w0) * (not loss)]) - _RANGES * (
            not binning.categories
        )
        merit = errors * np.sqrt(parts.clip(0, 1)) * (errors >= _LISTED) * (parts >= _LEAST_PART)
        merit[0] *= (w1 <= _LARGEST) & (parts[0] > w1)
        kind, best = np.unravel_index(merit.argmax(), merit.shape)
        if merit[kind, best] > 0:
            own = Slice(
                input=index,
                bins=order[starts[best] : stops[best]],
                kind="traffic" if kind else "within",
                traffic=(float(w0[best]), float(w1[best])),
                mean=(float(m0[best]), float(m1[best])),
                part=float(parts[kind, best]),
                clear=bool(errors[kind, best] >= _CLEAR),
            )
            found.append((-merit[kind, best], own))
    return [own for _, own in sorted(found)[:_MOST]]


def _sums(table: Floats, starts: Ints, stops: Ints) -> Floats:
    totals = np.column_stack([np.zeros(3), table.cumsum(axis=1)])
    sums: Floats = totals[:, stops] - totals[:, starts]
    return sums


def _deviate(seen: Floats, expected: Floats, rows: Floats | float) -> Floats:
    """The signed root of the binomial deviance: standard errors, also for rare things."""
    p, q = np.clip(seen, 1e-9, 1 - 1e-9), np.clip(expected, 1e-4, 1 - 1e-4)
    divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    deviate: Floats = np.sign(p - q) * np.sqrt(2 * rows * np.maximum(divergence, 0))
    return deviate
