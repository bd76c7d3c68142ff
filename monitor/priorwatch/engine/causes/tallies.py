"""Rows as bytes, and their histograms. A row is its inputs' bytes, then one for each score."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.bins import HASH_BITS, Bytes

CHECK = 256
"""The inputs are checked after each so many rows."""
_SCORES = (np.arange(256) / 255) ** 2
"""The score that each byte stands for. Small ones get the finer steps."""


class Tallies(NamedTuple):
    """Of each of some stretches of rows."""

    counts: Floats
    """``(stretches, inputs, bins)``."""
    scores: Floats
    """``(stretches, groups)``: sums."""


def as_bytes(codes: Bytes, calibrated: Floats, groups: Ints) -> Bytes:
    """Rows from ``(n, inputs)`` codes and ``(n, K)`` scores."""
    inputs, size = codes.shape[1], int(groups.max()) + 1
    rows = np.empty((len(codes), inputs + size), np.uint8)
    rows[:, :inputs] = codes
    for group in range(size):
        total = sum(calibrated[:, k] for k in np.flatnonzero(groups == group))
        rows[:, inputs + group] = np.sqrt(total) * 255 + 0.5
    return rows


def scores_of(rows: Bytes, inputs: int) -> Floats:
    """``(n, groups)``."""
    scores: Floats = _SCORES[rows[:, inputs:]]
    return scores


def tally(rows: Bytes, inputs: int, bins: int, length: int | None = None) -> Tallies:
    """Each ``length`` rows in turn, or all as one."""
    length = length or max(len(rows), 1)
    size = max(-(-len(rows) // length), 1)
    found = Tallies(np.zeros((size, inputs, bins)), np.zeros((size, rows.shape[1] - inputs)))
    _tally(np.ascontiguousarray(rows), length, _SCORES, *found)
    return found


def moments_of(rows: Bytes, values: Floats, inputs: int, bins: int) -> Floats:
    """``(3, inputs, bins)``: the rows in each bin, and the sums and squares of their ``values``."""
    moments = np.zeros((3, inputs, bins))
    add_moments(np.ascontiguousarray(rows), np.ascontiguousarray(values), moments)
    return moments


def loss_of(calibrated: Floats, labels: Ints) -> Floats:
    """Each row's squared error, from 0 to 1. With two classes it is the Brier score."""
    own = calibrated[np.arange(len(labels)), labels]
    loss: Floats = (sum(column**2 for column in calibrated.T) + 1 - 2 * own) / 2
    return loss


@kernel
def add_moments(rows: Bytes, values: Floats, moments: Floats) -> None:
    """Add to what :func:`moments_of` gave."""
    for r in range(len(rows)):
        for i in range(moments.shape[1]):
            b = min(np.int64(rows[r, i]) >> HASH_BITS, moments.shape[2] - 1)
            moments[0, i, b] += 1
            moments[1, i, b] += values[r]
            moments[2, i, b] += values[r] ** 2


@kernel
def _tally(rows: Bytes, length: int, table: Floats, counts: Floats, scores: Floats) -> None:
    _, inputs, bins = counts.shape
    for c in range(len(counts)):
        own = rows[c * length : (c + 1) * length]
        for r in range(len(own)):
            for i in range(inputs):
                counts[c, i, min(np.int64(own[r, i]) >> HASH_BITS, bins - 1)] += 1
        for g in range(scores.shape[1]):
            total = 0.0
            for r in range(len(own)):
                total += table[own[r, inputs + g]]
            scores[c, g] = total


@kernel
def fade(sums: Floats, keep: float, state: Floats, out: Floats) -> None:
    """Running totals of flat ``sums``, which go on from ``state`` and fade at each step."""
    for c in range(len(sums)):
        for f in range(len(state)):
            # Without a floor, an empty bin would fade into the slow subnormal numbers.
            state[f] = out[c, f] = max(keep * state[f] + sums[c, f], 1e-30)
