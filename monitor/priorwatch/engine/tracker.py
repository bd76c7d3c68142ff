"""Online EM without a window to tune.

A bank of stepwise-EM estimates runs side by side, each expecting the prior to wander at another
speed. They are weighted by how well each predicted the next block, which needs no labels. As in an
interacting-multiple-model filter (Blom and Bar-Shalom, 1988), one that has lost its weight restarts
from the mixture, and its step then falls as in a running mean.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.blocks import Blocks
from priorwatch.engine.kernel import BLOCK, kernel

_STEPS = np.array([0.0, 0.0, 0.001, 0.005, 0.016, 0.05, 0.15, 0.4])
"""The EM step per full block at which each settles. The first never leaves the reference."""
_LANES = len(_STEPS)
_SWITCH = 5e-6
"""The chance, at each row, that the prior takes up another speed."""
_SETTLE = 0.08
"""The further chance of that within a lane's own memory: a jump is soon over."""
_LONGEST_STEP = 0.6
_TALLY_ROWS = np.array([256.0, 2048.0, 16384.0])
_SURPRISE = 6.0
"""Nats, beyond the log of the number of classes, at which a class leaps to its own tally."""
_LEAP_ROWS = 8.0
"""After a leap, a class's estimate is worth this many rows of the class."""


class Track(NamedTuple):
    """After each block."""

    estimate: Floats
    variance: Floats
    """The estimate's variance from live rows alone, times ``R2 / (p (1 - p))``."""
    lag: Floats
    """More of the same, while a quick lane has clearly left an estimate that may be behind."""


class Tracker(NamedTuple):
    """The bank of each stream."""

    priors: Floats
    """``(streams, K, lanes)``"""
    doubt: Floats
    """``(streams, lanes)``: variance over ``p (1 - p)``, which is also the step for one row."""
    weights: Floats
    decided: Floats
    """``(streams, K)``: recent shares of the class that most outgrew its prior."""
    tallies: Floats
    """``(streams, K, 3, 2)``: at three memories, each class's rows as found and as predicted."""
    unsettled: Floats
    """``(streams, K)``: the least doubt of a class that has leapt."""

    @classmethod
    def at(cls, reference: Floats) -> "Tracker":
        """Starting from each stream's reference prior."""
        doubt = np.full((len(reference), _LANES), 0.1 / BLOCK)
        weights = np.full(doubt.shape, 0.1 / (_LANES - 1))
        weights[:, 0] = 0.9
        priors = np.repeat(reference[:, :, None], _LANES, axis=2)
        decided, unsettled = np.zeros((2, *reference.shape))
        tallies = np.zeros((*reference.shape, len(_TALLY_ROWS), 2))
        return cls(priors, doubt, weights, decided, tallies, unsettled)

    def follow(self, blocks: Blocks, reference: Floats, clarity: Floats) -> Track:
        """Learn from the blocks."""
        size, classes = len(blocks.stream), reference.shape[1]
        track = Track(*np.empty((3, size, classes)))
        _follow(self, blocks, reference, clarity, np.empty((classes + 4, _LANES)), track)
        return track


@kernel
def _leap(tallies: Floats, found: float, predicted: float, rows: int, surprising: float) -> float:
    """The factor by which one class has clearly left its estimate, or 1.

    A lane's speed suits all classes together, and is too slow when one of many moves alone.
    """
    leap = 1.0
    for t in range(len(_TALLY_ROWS)):
        keep = 1 - rows / _TALLY_ROWS[t]
        tallies[t, 0] = seen = tallies[t, 0] * keep + found
        tallies[t, 1] = due = tallies[t, 1] * keep + predicted
        possible = (seen - due) ** 2 > surprising * due
        if possible and seen * np.log(seen / due + 1e-12) - seen + due > surprising:
            leap = (seen + 0.5) / (due + 0.5) if leap == 1 else leap
    for t in range(len(_TALLY_ROWS) if leap != 1 else 0):
        tallies[t, 0] = tallies[t, 1] = 0.0
    return leap


@kernel
def _follow(
    state: Tracker, blocks: Blocks, reference: Floats, clarity: Floats, work: Floats, out: Track
) -> None:
    priors, doubt, weights, decided, tallies, unsettled = state
    estimates, variances, lags = out
    scores, starts, streams = blocks.scores, blocks.starts, blocks.stream
    classes, last = reference.shape[1], clarity.shape[1] - 1
    density, likelihood, inverse, spread = classes, classes + 1, classes + 2, classes + 3
    # A fading sum of soft counts varies about 2.5 times less than a Poisson count does.
    cross_rows, surprising = 1000.0, (_SURPRISE + np.log(classes)) / 2.5
    for k in range(classes):
        cross_rows = max(cross_rows, min(100 / reference[0, k], 20_000.0))
    for b in range(len(streams)):
        s, rows = streams[b], starts[b + 1] - starts[b]
        for j in range(_LANES):
            work[likelihood, j] = weights[s, j]
            for k in range(classes):
                work[k, j] = 0.0
        for k in range(classes):
            estimates[b, k] = 0.0
        for r in range(starts[b], starts[b + 1]):
            for j in range(_LANES):
                work[density, j] = 0.0
            top, highest = 0, 0.0
            for k in range(classes):
                ratio = scores[r, k] / reference[s, k]
                top = k if ratio > highest else top
                highest = max(highest, ratio)
                for j in range(_LANES):
                    work[density, j] += ratio * priors[s, k, j]
            estimates[b, top] += 1.0
            for j in range(_LANES):
                work[likelihood, j] *= work[density, j]
                work[inverse, j] = 1.0 / work[density, j]
            for k in range(classes):
                score = scores[r, k]
                for j in range(_LANES):
                    work[k, j] += score * work[inverse, j]

        total = 0.0
        for j in range(_LANES):
            total += work[likelihood, j]
        for j in range(_LANES):
            weights[s, j] = work[likelihood, j] / total
            work[density, j] = work[spread, j] = 0.0
        for k in range(classes):
            leap = 1.0
            if classes > 2:
                found = predicted = 0.0
                for j in range(_LANES):
                    found += weights[s, j] * priors[s, k, j] * work[k, j] / reference[s, k]
                    predicted += weights[s, j] * priors[s, k, j] * rows
                leap = _leap(tallies[s, k], found, predicted, rows, surprising)
                if leap != 1:
                    unsettled[s, k] = predicted / rows * max(leap, 1.0) / _LEAP_ROWS
            for j in range(1, _LANES):
                step = min(max(doubt[s, j], unsettled[s, k]) * rows, _LONGEST_STEP)
                moved = priors[s, k, j] * (1 + step * (work[k, j] / (rows * reference[s, k]) - 1))
                moved = moved if leap == 1 else min(priors[s, k, j] * leap, 1.0)
                # EM multiplies, so without a floor a class that vanished could never come back.
                priors[s, k, j] = max(moved, min(reference[s, k], max(doubt[s, j] / 4, 1e-7)))
                work[density, j] += priors[s, k, j]
        work[density, 0] = 1.0

        informed = whole = 0.0
        for k in range(classes):
            decided[s, k] += rows / cross_rows * (estimates[b, k] / rows - decided[s, k])
            mean = 0.0
            for j in range(_LANES):
                priors[s, k, j] /= work[density, j]
                mean += weights[s, j] * priors[s, k, j]
            for j in range(_LANES):
                work[spread, j] += (priors[s, k, j] - mean) ** 2 / (mean * (classes - 1))
            estimates[b, k] = mean
            root = np.sqrt(max(min(mean, 1 - mean), 0.0) / 2)
            informed += (
                mean * (1 - mean) * clarity[k, int(last * (root if mean < 0.5 else 1 - root) + 0.5)]
            )
            whole += mean * (1 - mean)
        r2 = informed / whole

        mixed = ahead = 0.0
        for j in range(_LANES):
            wander = (_STEPS[j] / BLOCK) ** 2 * r2 * rows
            doubt[s, j] = doubt[s, j] / (1 + doubt[s, j] * rows * r2) + wander
            mixed += weights[s, j] * (doubt[s, j] + work[spread, j])
            if 1 < j < _LANES - 2:
                ahead = max(ahead, work[spread, j] - doubt[s, j] * (1 if classes == 2 else 0.6))
        # The reference lane keeps its weight through small shifts, so it is less sure than it says.
        lag = max(ahead - mixed, 2 * weights[s, 0] * doubt[s, 0])
        for k in range(classes):
            unsettled[s, k] /= 1 + unsettled[s, k] * rows * r2
            variances[b, k], lags[b, k] = max(mixed, unsettled[s, k]) * r2, lag * r2
        pool = 0.0
        for j in range(_LANES):
            leaving = weights[s, j] * rows * (_SWITCH + _SETTLE * _STEPS[j] * r2 / BLOCK)
            weights[s, j] -= leaving
            pool += leaving / _LANES
        for j in range(_LANES):
            weights[s, j] += pool
            fresh = pool / weights[s, j]
            doubt[s, j] += fresh * (mixed - doubt[s, j])
            work[inverse, j] = fresh
        for k in range(classes):
            for j in range(1, _LANES):
                priors[s, k, j] += work[inverse, j] * (estimates[b, k] - priors[s, k, j])
