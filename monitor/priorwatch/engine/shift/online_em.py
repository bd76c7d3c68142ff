"""Online EM without a window to tune.

A bank of stepwise-EM estimates runs side by side, each expecting the prior to wander at another
speed. They are weighted by how well each predicted the next block, which needs no labels. As in an
interacting-multiple-model filter (Blom and Bar-Shalom, 1988), one that has lost its weight restarts
from the mixture, and its step then falls as in a running mean.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks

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
_RECENT_ROWS = 500.0
_YOUNG = 200.0
"""The longer that an estimate has stood, the less a step is expected. To stretch its interval,
recent rows must outrun it by the log of its worth over this many labelled rows, in nats."""
_LEAP_ROWS = 8.0
"""After a leap, a class's estimate is worth this many rows of the class."""


class Track(NamedTuple):
    """After each block."""

    estimate: Floats
    variance: Floats
    """The estimate's variance from live rows alone, times ``R2 / (p (1 - p))``."""
    lag: Floats
    """More of the same, for a shift too small to take the weight off the reference."""
    reach: Floats
    """How far the prior may have gone, if the estimate is behind; otherwise the estimate."""


class _Work(NamedTuple):
    """Room for one block, by lane."""

    sums: Floats
    """``(K, lanes)``: each class's scores, each divided by its row's likelihood."""
    each: Floats
    likelihood: Floats
    spread: Floats


class Tracker(NamedTuple):
    """The bank of each segment."""

    priors: Floats
    """``(segments, K, lanes)``"""
    doubt: Floats
    """``(segments, lanes)``: variance over ``p (1 - p)``, which is also the step for one row."""
    weights: Floats
    decided: Floats
    """``(segments, K)``: fading counts of the class that most outgrew its prior."""
    tallies: Floats
    """``(segments, K, 3, 2)``: at three memories, each class's rows as found and as predicted."""
    unsettled: Floats
    """``(segments, K)``: the least doubt of a class that has leapt."""
    recent: Floats
    """``(segments, K, 3)``: fading sums of all rows, and of a class's, found and predicted."""

    @classmethod
    def at(cls, reference: Floats) -> "Tracker":
        """Starting from each segment's reference prior."""
        doubt = np.full((len(reference), _LANES), 0.1 / BLOCK)
        weights = np.full(doubt.shape, 0.1 / (_LANES - 1))
        weights[:, 0] = 0.9
        priors = np.repeat(reference[:, :, None], _LANES, axis=2)
        decided, unsettled = np.zeros((2, *reference.shape))
        tallies = np.zeros((*reference.shape, len(_TALLY_ROWS), 2))
        recent = np.zeros((*reference.shape, 3))
        return cls(priors, doubt, weights, decided, tallies, unsettled, recent)

    def follow(self, blocks: Blocks, reference: Floats, r2_table: Floats) -> Track:
        """Learn from the blocks."""
        size, classes = len(blocks.segment), reference.shape[1]
        track = Track(*np.empty((4, size, classes)))
        work = _Work(np.empty((classes, _LANES)), *np.empty((3, _LANES)))
        _follow(self, blocks, reference, r2_table, work, track)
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
def _expect(state: Tracker, blocks: Blocks, b: int, reference: Floats, work: _Work) -> None:
    """The E step of every lane; each lane's weight then follows how well it predicted the block."""
    s, classes = blocks.segment[b], len(reference)
    priors, weights, decided = state.priors[s], state.weights[s], state.decided[s]
    sums, each, likelihood, _ = work
    memory = 1000.0
    for k in range(classes):
        memory = max(memory, min(100 / reference[k], 20_000.0))
    for k in range(classes):
        decided[k] *= 1 - (blocks.starts[b + 1] - blocks.starts[b]) / memory
        for j in range(_LANES):
            sums[k, j] = 0.0
    for j in range(_LANES):
        likelihood[j] = weights[j]
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        for j in range(_LANES):
            each[j] = 0.0
        top, highest = 0, 0.0
        for k in range(classes):
            ratio = blocks.scores[r, k] / reference[k]
            top = k if ratio > highest else top
            highest = max(highest, ratio)
            for j in range(_LANES):
                each[j] += ratio * priors[k, j]
        decided[top] += 1
        for j in range(_LANES):
            likelihood[j] *= each[j]
            each[j] = 1.0 / each[j]
        for k in range(classes):
            score = blocks.scores[r, k]
            for j in range(_LANES):
                sums[k, j] += score * each[j]
    total = 0.0
    for j in range(_LANES):
        total += likelihood[j]
    for j in range(_LANES):
        weights[j] = likelihood[j] / total


@kernel
def _maximise(
    state: Tracker, s: int, rows: int, reference: Floats, work: _Work, estimate: Floats
) -> None:
    """Move each lane by its step, and mix them into ``estimate``."""
    priors, doubt, weights, unsettled = (
        state.priors[s],
        state.doubt[s],
        state.weights[s],
        state.unsettled[s],
    )
    sums, totals, _, spread = work
    classes = len(reference)
    # A fading sum of soft counts varies about 2.5 times less than a Poisson count does.
    surprising = (_SURPRISE + np.log(classes)) / 2.5 if classes > 2 else 0.0
    for j in range(_LANES):
        totals[j], spread[j] = j == 0, 0.0
    for k in range(classes):
        leap, found, predicted = 1.0, 0.0, 0.0
        for j in range(_LANES):
            found += weights[j] * priors[k, j] * sums[k, j] / reference[k]
            predicted += weights[j] * priors[k, j] * rows
        recent, keep = state.recent[s, k], 1 - rows / _RECENT_ROWS
        recent[0] = recent[0] * keep + rows
        recent[1], recent[2] = recent[1] * keep + found, recent[2] * keep + predicted
        if classes > 2:
            leap = _leap(state.tallies[s, k], found, predicted, rows, surprising)
        if leap != 1:
            unsettled[k] = predicted / rows * max(leap, 1.0) / _LEAP_ROWS
        for j in range(1, _LANES):
            step = min(max(doubt[j], unsettled[k]) * rows, _LONGEST_STEP)
            factor = 1 + step * (sums[k, j] / (rows * reference[k]) - 1) if leap == 1 else leap
            # EM multiplies, so without a floor a class that vanished could never come back.
            floor = min(reference[k], max(doubt[j] / 4, 1e-7))
            priors[k, j] = min(max(priors[k, j] * factor, floor), 1.0)
            totals[j] += priors[k, j]
    for k in range(classes):
        mean = 0.0
        for j in range(_LANES):
            priors[k, j] /= totals[j]
            mean += weights[j] * priors[k, j]
        for j in range(_LANES):
            spread[j] += (priors[k, j] - mean) ** 2 / (mean * (classes - 1))
        estimate[k] = mean


@kernel
def _r2_at(table: Floats, share: float) -> float:
    root = np.sqrt(max(min(share, 1 - share), 0.0) / 2)
    return float(table[int((len(table) - 1) * (root if share < 0.5 else 1 - root) + 0.5)])


@kernel
def _reach(recent: Floats, estimate: float, r2: float, needed: float) -> float:
    """The far end of the recent rows' own interval, if they have clearly outrun the estimate."""
    rows, found, predicted = recent[0], recent[1], recent[2]
    own = min(max((predicted + (found - predicted) / r2) / rows, 0.0), 1.0)
    gap, worth = own - estimate, rows * r2 * (1 + rows / _RECENT_ROWS)
    # The variance a third of the way along allows for the skew of a rare class's counts.
    along = estimate + gap / 3
    if gap * (found - predicted) <= 0 or gap**2 * worth < 2 * needed * along * (1 - along):
        return estimate
    return float(min(max(own + np.sign(gap) * 2 * np.sqrt(own * (1 - own) / worth), 0.0), 1.0))


@kernel
def _mean_r2(estimate: Floats, r2_table: Floats) -> float:
    informed = whole = 0.0
    for k in range(len(estimate)):
        share = estimate[k]
        informed += share * (1 - share) * _r2_at(r2_table[k], share)
        whole += share * (1 - share)
    return informed / whole


@kernel
def _follow(
    state: Tracker, blocks: Blocks, reference: Floats, r2_table: Floats, work: _Work, out: Track
) -> None:
    classes, spread = reference.shape[1], work.spread
    for b in range(len(blocks.segment)):
        s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
        doubt, weights, estimate = state.doubt[s], state.weights[s], out.estimate[b]
        _expect(state, blocks, b, reference[s], work)
        _maximise(state, s, rows, reference[s], work, estimate)

        r2, mixed = _mean_r2(estimate, r2_table), 0.0
        for j in range(_LANES):
            wander = (_STEPS[j] / BLOCK) ** 2 * r2 * rows
            doubt[j] = doubt[j] / (1 + doubt[j] * rows * r2) + wander
            mixed += weights[j] * (doubt[j] + spread[j])
        # The reference lane keeps its weight through small shifts, so it is less sure than it says.
        lag = 2 * weights[0] * doubt[0]
        needed = -np.log(doubt[1] * _YOUNG)
        for k in range(classes):
            state.unsettled[s, k] /= 1 + state.unsettled[s, k] * rows * r2
            out.variance[b, k], out.lag[b, k] = max(mixed, state.unsettled[s, k]) * r2, lag * r2
            own = _r2_at(r2_table[k], estimate[k])
            out.reach[b, k] = _reach(state.recent[s, k], estimate[k], own, needed)

        pool = 0.0
        for j in range(_LANES):
            leaving = weights[j] * rows * (_SWITCH + _SETTLE * _STEPS[j] * r2 / BLOCK)
            weights[j] -= leaving
            pool += leaving / _LANES
        for j in range(_LANES):
            weights[j] += pool
            work.each[j] = pool / weights[j]
            doubt[j] += work.each[j] * (mixed - doubt[j])
        for k in range(classes):
            for j in range(1, _LANES):
                state.priors[s, k, j] += work.each[j] * (estimate[k] - state.priors[s, k, j])
