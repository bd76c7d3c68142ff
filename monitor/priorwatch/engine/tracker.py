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
_LONGEST_STEP = 0.6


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

    @classmethod
    def at(cls, reference: Floats) -> "Tracker":
        """Starting from each stream's reference prior."""
        doubt = np.full((len(reference), _LANES), 0.1 / BLOCK)
        weights = np.full(doubt.shape, 0.1 / (_LANES - 1))
        weights[:, 0] = 0.9
        priors = np.repeat(reference[:, :, None], _LANES, axis=2)
        return cls(priors, doubt, weights, np.zeros_like(reference))

    def follow(self, blocks: Blocks, reference: Floats, clarity: Floats) -> Track:
        """Learn from the blocks."""
        size, classes = len(blocks.stream), reference.shape[1]
        track = Track(np.empty((size, classes)), np.empty(size), np.empty(size))
        _follow(self, blocks, reference, clarity, np.empty((classes + 4, _LANES)), track)
        return track


@kernel
def _follow(
    state: Tracker, blocks: Blocks, reference: Floats, clarity: Floats, work: Floats, out: Track
) -> None:
    priors, doubt, weights, decided = state
    estimates, variances, lags = out
    scores, starts, streams = blocks.scores, blocks.starts, blocks.stream
    classes, last = reference.shape[1], clarity.shape[1] - 1
    density, likelihood, inverse, spread = classes, classes + 1, classes + 2, classes + 3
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
        memory = 0.0
        for j in range(_LANES):
            weights[s, j] = work[likelihood, j] / total
            memory += weights[s, j] * doubt[s, j]
            work[density, j] = work[spread, j] = 0.0
        for k in range(classes):
            for j in range(1, _LANES):
                step = min(doubt[s, j] * rows, _LONGEST_STEP)
                moved = priors[s, k, j] * (1 + step * (work[k, j] / (rows * reference[s, k]) - 1))
                # EM multiplies, so without a floor a class that vanished could never come back.
                priors[s, k, j] = max(moved, min(reference[s, k], max(doubt[s, j] / 4, 1e-7)))
                work[density, j] += priors[s, k, j]
        work[density, 0] = 1.0

        informed = whole = 0.0
        forget = min(max(memory * rows / 2, rows / 20_000), 1.0)
        for k in range(classes):
            decided[s, k] += forget * (estimates[b, k] / rows - decided[s, k])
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
            # The reference lane keeps its weight through small shifts, so it is less sure.
            mixed += weights[s, j] * (doubt[s, j] * (1 if j else 3) + work[spread, j])
            if 1 < j < _LANES - 2:
                ahead = max(ahead, work[spread, j] - doubt[s, j] * (1 if classes == 2 else 0.6))
        variances[b], lags[b] = mixed * r2, ahead * r2
        switch = _SWITCH * rows
        for j in range(_LANES):
            weights[s, j] = (1 - switch) * weights[s, j] + switch / _LANES
            fresh = switch / _LANES / weights[s, j]
            doubt[s, j] += fresh * (mixed + (1 - fresh) * work[spread, j] - doubt[s, j])
            work[inverse, j] = fresh
        for k in range(classes):
            for j in range(1, _LANES):
                priors[s, k, j] += work[inverse, j] * (estimates[b, k] - priors[s, k, j])
