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
from priorwatch.engine.shift.lagging import TALLY_ROWS, add_recent, jump_of, reach_of

_STEPS = np.array([0.0, 0.0, 0.001, 0.005, 0.016, 0.05, 0.15, 0.4])
"""The EM step per full block at which each settles. The first never leaves the reference."""
_FILTERS = len(_STEPS)
_SWITCH = 5e-6
"""The chance, at each row, that the prior takes up another speed."""
_SETTLE = 0.08
"""The further chance of that within a filter's own memory: a jump is soon over."""
_LONGEST_STEP = 0.6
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
    totals: Floats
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
        tallies = np.zeros((*reference.shape, len(TALLY_ROWS), 2))
        recent = np.zeros((*reference.shape, 3))
        return cls(priors, variance, weights, decided, tallies, jump_variance, recent)

    def follow(self, blocks: Blocks, effect: Floats, reference: Floats, r2_table: Floats) -> Track:
        """Learn from the blocks, each under its design effect."""
        size, classes = len(blocks.segment), reference.shape[1]
        track = Track(*np.empty((3, size, classes)))
        work = _Work(np.empty((classes, _FILTERS)), *np.empty((4, _FILTERS)))
        _follow(self, blocks, effect, reference, r2_table, work, track)
        return track


@kernel
def _count_decided(decided: Floats, blocks: Blocks, b: int, reference: Floats) -> None:
    """Count each row for the class that most outgrew its prior."""
    memory = 1000.0
    for k in range(len(reference)):
        memory = max(memory, min(100 / reference[k], 20_000.0))
    for k in range(len(reference)):
        decided[k] *= 1 - (blocks.starts[b + 1] - blocks.starts[b]) / memory
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        top, highest = 0, 0.0
        for k in range(len(reference)):
            ratio = blocks.scores[r, k] / reference[k]
            top = k if ratio > highest else top
            highest = max(highest, ratio)
        decided[top] += 1


@kernel
def _expect(priors: Floats, blocks: Blocks, b: int, reference: Floats, work: _Work) -> None:
    """The E step of every filter, and its likelihood of the block."""
    sums, each, likelihood, classes = work.sums, work.each, work.likelihood, len(reference)
    for k in range(classes):
        for j in range(_FILTERS):
            sums[k, j] = 0.0
    for j in range(_FILTERS):
        likelihood[j] = 1.0
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        for j in range(_FILTERS):
            each[j] = 0.0
        for k in range(classes):
            ratio = blocks.scores[r, k] / reference[k]
            for j in range(_FILTERS):
                each[j] += ratio * priors[k, j]
        for j in range(_FILTERS):
            likelihood[j] *= each[j]
            each[j] = 1.0 / each[j]
        for k in range(classes):
            score = blocks.scores[r, k]
            for j in range(_FILTERS):
                sums[k, j] += score * each[j]


@kernel
def _reweigh(weights: Floats, effect: float, work: _Work) -> None:
    """Weight each filter by how well it predicted rows that count ``effect`` times fewer."""
    total = 0.0
    for j in range(_FILTERS):
        weights[j] *= work.likelihood[j] ** (1 / effect) if effect > 1 else work.likelihood[j]
        total += weights[j]
        for k in range(len(work.sums)):
            work.sums[k, j] /= effect
    for j in range(_FILTERS):
        weights[j] /= total


@kernel
def _surprise(state: Tracker, s: int, k: int, rows: float, share: float, sums: Floats) -> float:
    """Set a class's rows beside the mixture's prediction. Returns the factor of any jump, or 1."""
    priors, weights = state.priors[s, k], state.weights[s]
    found = predicted = 0.0
    for j in range(_FILTERS):
        found += weights[j] * priors[j] * sums[j] / share
        predicted += weights[j] * priors[j] * rows
    add_recent(state.recent[s, k], found, predicted, rows)
    classes = state.priors.shape[1]
    jump = jump_of(state.tallies[s, k], found, predicted, rows, classes) if classes > 2 else 1.0
    if jump != 1:
        state.jump_variance[s, k] = predicted / rows * max(jump, 1.0) / _JUMP_ROWS
    return jump


@kernel
def _maximise(state: Tracker, s: int, rows: float, reference: Floats, work: _Work) -> None:
    """Move each filter by its step, or by a class's jump."""
    priors, variance, sums, totals = state.priors[s], state.variance[s], work.sums, work.totals
    for j in range(_FILTERS):
        totals[j] = j == 0
    for k in range(len(reference)):
        jump = _surprise(state, s, k, rows, reference[k], sums[k])
        for j in range(1, _FILTERS):
            step = min(max(variance[j], state.jump_variance[s, k]) * rows, _LONGEST_STEP)
            factor = 1 + step * (sums[k, j] / (rows * reference[k]) - 1) if jump == 1 else jump
            # EM multiplies, so without a floor a class that vanished could never come back.
            floor = min(reference[k], max(variance[j] / 4, 1e-7))
            priors[k, j] = min(max(priors[k, j] * factor, floor), 1.0)
            totals[j] += priors[k, j]
    for k in range(len(reference)):
        for j in range(_FILTERS):
            priors[k, j] /= totals[j]


@kernel
def _mix(priors: Floats, weights: Floats, work: _Work, estimate: Floats) -> None:
    """The filters' weighted mean, and how far each is from it."""
    for j in range(_FILTERS):
        work.spread[j] = 0.0
    for k in range(len(estimate)):
        mean = 0.0
        for j in range(_FILTERS):
            mean += weights[j] * priors[k, j]
        for j in range(_FILTERS):
            work.spread[j] += (priors[k, j] - mean) ** 2 / (mean * (len(estimate) - 1))
        estimate[k] = mean


@kernel
def _r2_at(table: Floats, share: float) -> float:
    root = np.sqrt(max(min(share, 1 - share), 0.0) / 2)
    return float(table[int((len(table) - 1) * (root if share < 0.5 else 1 - root) + 0.5)])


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
        _count_decided(state.decided[s], blocks, b, reference[s])
        _expect(state.priors[s], blocks, b, reference[s], work)
        _reweigh(state.weights[s], effect[b], work)
        _maximise(state, s, rows, reference[s], work)
        _mix(state.priors[s], state.weights[s], work, estimate)
        r2 = _mean_r2(estimate, r2_table)
        mixed = _update_variances(state, s, rows, r2, work.spread)
        # The first filter keeps its weight through small shifts, so it is less sure than it says.
        lag = 2 * state.weights[s, 0] * state.variance[s, 0]
        needed = -np.log(state.variance[s, 1] * _YOUNG)
        for k in range(len(estimate)):
            out.variance[b, k] = (max(mixed, state.jump_variance[s, k]) + lag) * r2
            own = _r2_at(r2_table[k], estimate[k])
            out.reach[b, k] = reach_of(state.recent[s, k], estimate[k], own, needed)
        _interact(state, s, rows, r2, estimate, mixed)
