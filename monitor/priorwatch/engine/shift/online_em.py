"""Online EM without a window to tune.

Stepwise EM (Cappé and Moulines, 2009) moves a prior toward a block's mean corrected score::

    pi <- pi + step * (mean over rows of (g * pi / p) / (g . pi / p) - pi)

A bank of such filters runs side by side, each expecting the prior to wander at another speed. A
filter's step is its Kalman gain. They are weighted by how well each predicted the next block, which
needs no labels. As in an interacting-multiple-model filter (Blom and Bar-Shalom, 1988), one that
has lost its weight restarts from the mixture, and its step then falls as in a running mean. Rows
count as many times fewer as their design effect says.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks

_STEPS = np.array([0.0, 0.0, 0.001, 0.005, 0.016, 0.05, 0.15, 0.4])
"""The EM step per full block at which each settles. The first never leaves the reference."""
_FILTERS = len(_STEPS)
_SWITCH = 5e-6
"""The chance, at each row, that the prior takes up another speed."""
_SETTLE = 0.08
"""The further chance of that within a filter's own memory: a jump is soon over."""
_LONGEST_STEP = 0.6
_TALLY_ROWS = np.array([256.0, 2048.0, 16384.0])
_SURPRISE = 6.0
"""Nats, beyond the log of the number of classes, at which a class jumps to its own tally."""
_RECENT_ROWS = 500.0
_YOUNG = 200.0
"""The longer that an estimate has stood, the less a step is expected. To stretch its interval,
recent rows must outrun it by the log of its worth over this many labelled rows, in nats."""
_JUMP_ROWS = 8.0
"""After a jump, a class's estimate is worth this many rows of the class."""


class Track(NamedTuple):
    """After each block."""

    estimate: Floats
    variance: Floats
    """The estimate's variance from live rows alone, times ``R2 / (p (1 - p))``."""
    reach: Floats
    """How far the prior may have gone, if the estimate is behind; otherwise the estimate."""


class _Work(NamedTuple):
    """Room for one block, by filter."""

    sums: Floats
    """``(K, filters)``: each class's scores, each divided by its row's likelihood."""
    each: Floats
    likelihood: Floats
    spread: Floats


class Tracker(NamedTuple):
    """The bank of each segment."""

    priors: Floats
    """``(segments, K, filters)``"""
    variance: Floats
    """``(segments, filters)``: variance over ``p (1 - p)``, which is also the step for one row."""
    weights: Floats
    decided: Floats
    """``(segments, K)``: fading counts of the class that most outgrew its prior."""
    tallies: Floats
    """``(segments, K, 3, 2)``: at three memories, each class's rows as found and as predicted."""
    jump_variance: Floats
    """``(segments, K)``: the least variance of a class that has jumped."""
    recent: Floats
    """``(segments, K, 3)``: fading sums of all rows, and of a class's, found and predicted."""

    @classmethod
    def at(cls, reference: Floats) -> "Tracker":
        """Starting from each segment's reference prior."""
        variance = np.full((len(reference), _FILTERS), 0.1 / BLOCK)
        weights = np.full(variance.shape, 0.1 / (_FILTERS - 1))
        weights[:, 0] = 0.9
        priors = np.repeat(reference[:, :, None], _FILTERS, axis=2)
        decided, jump_variance = np.zeros((2, *reference.shape))
        tallies = np.zeros((*reference.shape, len(_TALLY_ROWS), 2))
        recent = np.zeros((*reference.shape, 3))
        return cls(priors, variance, weights, decided, tallies, jump_variance, recent)

    def follow(self, blocks: Blocks, effect: Floats, reference: Floats, r2_table: Floats) -> Track:
        """Learn from the blocks, each under its design effect."""
        size, classes = len(blocks.segment), reference.shape[1]
        track = Track(*np.empty((3, size, classes)))
        work = _Work(np.empty((classes, _FILTERS)), *np.empty((3, _FILTERS)))
        _follow(self, blocks, effect, reference, r2_table, work, track)
        return track


@kernel
def _jump(tallies: Floats, found: float, predicted: float, rows: float, surprising: float) -> float:
    """The factor by which one class has clearly left its estimate, or 1.

    A filter's speed suits all classes together, and is too slow when one of many moves alone.
    """
    jump = 1.0
    for t in range(len(_TALLY_ROWS)):
        keep = 1 - rows / _TALLY_ROWS[t]
        tallies[t, 0] = seen = tallies[t, 0] * keep + found
        tallies[t, 1] = due = tallies[t, 1] * keep + predicted
        possible = (seen - due) ** 2 > surprising * due
        if possible and seen * np.log(seen / due + 1e-12) - seen + due > surprising:
            jump = (seen + 0.5) / (due + 0.5) if jump == 1 else jump
    for t in range(len(_TALLY_ROWS) if jump != 1 else 0):
        tallies[t, 0] = tallies[t, 1] = 0.0
    return jump


@kernel
def _expect(
    state: Tracker, blocks: Blocks, b: int, effect: float, reference: Floats, work: _Work
) -> None:
    """The E step of every filter; its weight then follows how well it predicted the block."""
    s, classes = blocks.segment[b], len(reference)
    priors, weights, decided = state.priors[s], state.weights[s], state.decided[s]
    sums, each, likelihood, _ = work
    memory = 1000.0
    for k in range(classes):
        memory = max(memory, min(100 / reference[k], 20_000.0))
    for k in range(classes):
        decided[k] *= 1 - (blocks.starts[b + 1] - blocks.starts[b]) / memory
        for j in range(_FILTERS):
            sums[k, j] = 0.0
    for j in range(_FILTERS):
        likelihood[j] = 1.0
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        for j in range(_FILTERS):
            each[j] = 0.0
        top, highest = 0, 0.0
        for k in range(classes):
            ratio = blocks.scores[r, k] / reference[k]
            top = k if ratio > highest else top
            highest = max(highest, ratio)
            for j in range(_FILTERS):
                each[j] += ratio * priors[k, j]
        decided[top] += 1
        for j in range(_FILTERS):
            likelihood[j] *= each[j]
            each[j] = 1.0 / each[j]
        for k in range(classes):
            score = blocks.scores[r, k]
            for j in range(_FILTERS):
                sums[k, j] += score * each[j]
    total = 0.0
    for j in range(_FILTERS):
        likelihood[j] = weights[j] * (
            likelihood[j] ** (1 / effect) if effect > 1 else likelihood[j]
        )
        total += likelihood[j]
        for k in range(classes):
            sums[k, j] /= effect
    for j in range(_FILTERS):
        weights[j] = likelihood[j] / total


@kernel
def _maximise(
    state: Tracker, s: int, rows: float, reference: Floats, work: _Work, estimate: Floats
) -> None:
    """Move each filter by its step, and mix them into ``estimate``."""
    priors, variance, weights, jump_variance = (
        state.priors[s],
        state.variance[s],
        state.weights[s],
        state.jump_variance[s],
    )
    sums, totals, _, spread = work
    classes = len(reference)
    # A fading sum of soft counts varies about 2.5 times less than a Poisson count does.
    surprising = (_SURPRISE + np.log(classes)) / 2.5 if classes > 2 else 0.0
    for j in range(_FILTERS):
        totals[j], spread[j] = j == 0, 0.0
    for k in range(classes):
        jump, found, predicted = 1.0, 0.0, 0.0
        for j in range(_FILTERS):
            found += weights[j] * priors[k, j] * sums[k, j] / reference[k]
            predicted += weights[j] * priors[k, j] * rows
        recent, keep = state.recent[s, k], 1 - rows / _RECENT_ROWS
        recent[0] = recent[0] * keep + rows
        recent[1], recent[2] = recent[1] * keep + found, recent[2] * keep + predicted
        if classes > 2:
            jump = _jump(state.tallies[s, k], found, predicted, rows, surprising)
        if jump != 1:
            jump_variance[k] = predicted / rows * max(jump, 1.0) / _JUMP_ROWS
        for j in range(1, _FILTERS):
            step = min(max(variance[j], jump_variance[k]) * rows, _LONGEST_STEP)
            factor = 1 + step * (sums[k, j] / (rows * reference[k]) - 1) if jump == 1 else jump
            # EM multiplies, so without a floor a class that vanished could never come back.
            floor = min(reference[k], max(variance[j] / 4, 1e-7))
            priors[k, j] = min(max(priors[k, j] * factor, floor), 1.0)
            totals[j] += priors[k, j]
    for k in range(classes):
        mean = 0.0
        for j in range(_FILTERS):
            priors[k, j] /= totals[j]
            mean += weights[j] * priors[k, j]
        for j in range(_FILTERS):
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
def _update_variances(state: Tracker, s: int, rows: float, r2: float, spread: Floats) -> float:
    """Kalman's update of each filter's variance. Returns the variance of their mixture."""
    variance, mixed = state.variance[s], 0.0
    for j in range(_FILTERS):
        wander = (_STEPS[j] / BLOCK) ** 2 * r2 * rows
        variance[j] = variance[j] / (1 + variance[j] * rows * r2) + wander
        mixed += state.weights[s, j] * (variance[j] + spread[j])
    for k in range(state.jump_variance.shape[1]):
        state.jump_variance[s, k] /= 1 + state.jump_variance[s, k] * rows * r2
    return mixed


@kernel
def _interact(
    state: Tracker, s: int, rows: float, r2: float, estimate: Floats, mixed: float
) -> None:
    """Let some weight change speed. It arrives with the mixture's estimate and variance."""
    weights, pool = state.weights[s], 0.0
    for j in range(_FILTERS):
        leaving = weights[j] * rows * (_SWITCH + _SETTLE * _STEPS[j] * r2 / BLOCK)
        weights[j] -= leaving
        pool += leaving / _FILTERS
    for j in range(_FILTERS):
        weights[j] += pool
        arrived = pool / weights[j]
        state.variance[s, j] += arrived * (mixed - state.variance[s, j])
        for k in range(len(estimate) if j else 0):
            state.priors[s, k, j] += arrived * (estimate[k] - state.priors[s, k, j])


@kernel
def _follow(
    state: Tracker,
    blocks: Blocks,
    effect: Floats,
    reference: Floats,
    r2_table: Floats,
    work: _Work,
    out: Track,
) -> None:
    for b in range(len(blocks.segment)):
        s, estimate = blocks.segment[b], out.estimate[b]
        rows = (blocks.starts[b + 1] - blocks.starts[b]) / effect[b]
        _expect(state, blocks, b, effect[b], reference[s], work)
        _maximise(state, s, rows, reference[s], work, estimate)
        r2 = _mean_r2(estimate, r2_table)
        mixed = _update_variances(state, s, rows, r2, work.spread)
        # The first filter keeps its weight through small shifts, so it is less sure than it says.
        lag = 2 * state.weights[s, 0] * state.variance[s, 0]
        needed = -np.log(state.variance[s, 1] * _YOUNG)
        for k in range(len(estimate)):
            out.variance[b, k] = (max(mixed, state.jump_variance[s, k]) + lag) * r2
            own = _r2_at(r2_table[k], estimate[k])
            out.reach[b, k] = _reach(state.recent[s, k], estimate[k], own, needed)
        _interact(state, s, rows, r2, estimate, mixed)
