"""How much neighbouring stretches of a stream differ, beside what independent rows would give.

At each time scale the stream is cut into stretches, and each is compared with the one before: the
Allan variance, or a variogram of the stretches' means. With ``u`` the reference's mean of a feature
(a class's score, or a cell's indicator) and ``n``, ``m`` the rows of the two stretches::

    between = sum over features of (difference of the means) ** 2 / (2 u)
    within  = sum over features of variance * (1 / n + 1 / m) / (2 u)

Independent rows make the two equal. A ratio that is the same at every scale is Kish's *design
effect*: rows come in clusters, and are worth that many times fewer. What is left over is *wander*.
A step shows in at most two pairs, and a fault that ends in four. So wander takes five large pairs
among a scale's last 24, and none counts as larger than the fifth.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.scales import LEVEL, SCALES, SHAPE

STRETCH_ROWS = 128.0 * 4.0 ** np.arange(SCALES)
_MEMORY = 512.0
"""Pairs over which a scale forgets."""
_KEPT, _RANK = 24, 5
_LARGE, _STILL_LARGE = 2.5, 1.9
"""Standard errors that make a pair large: at first, and once wander has been seen."""
_SURE = 2.5
"""Standard errors by which a ratio must exceed 1 to be a design effect."""
_CLUSTERED = 2.0
_OUTLIER = 12.0
"""No pair adds more to a design effect than this many times what was expected of it."""
_OPEN, _LAST = range(2)


class Dependence(NamedTuple):
    """What the stream has shown so far. The first axis is the block, or the segment."""

    design_effect: Floats
    """``(..., 2)``: of the level and of the shape."""
    wander: Floats
    """``(..., SCALES, 2)``: one stretch's mean squared distance from its neighbours' centre."""


class Variogram(NamedTuple):
    """Each segment's stretches, and fading sums over their pairs."""

    rows: Floats
    """``(segments, SCALES, 2)``: of the open stretch, and of the last closed one."""
    sums: Floats
    """``(segments, SCALES, 2, K + cells)``"""
    squares: Floats
    pairs: Floats
    """``(segments, SCALES)``"""
    between: Floats
    """``(segments, SCALES, 2)``: for the level and for the shape."""
    within: Floats
    excess: Floats
    """``(segments, SCALES, 2, 24)``: by how much the last pairs exceeded what clusters explain."""
    surprise: Floats
    """The same in standard errors."""
    design_effect: Floats
    wander: Floats

    @classmethod
    def at(cls, segments: int, features: int) -> "Variogram":
        """Before any row."""
        rows, between, within, wander = np.zeros((4, segments, SCALES, 2))
        sums, squares = np.zeros((2, segments, SCALES, 2, features))
        excess, surprise = np.zeros((2, segments, SCALES, 2, _KEPT))
        pairs, effect = np.zeros((segments, SCALES)), np.ones((segments, 2))
        return cls(rows, sums, squares, pairs, between, within, excess, surprise, effect, wander)

    def follow(self, moments: Moments, usual: Floats, classes: int) -> Dependence:
        """Learn from the blocks. ``usual`` is ``u``, as ``(segments, K + cells)``."""
        size = len(moments.rows)
        out = Dependence(np.empty((size, 2)), np.empty((size, SCALES, 2)))
        # Features are neither independent nor equally variable, so only half of them count.
        freedom = np.clip(np.array([classes, usual.shape[1] - classes]) / 2, 1, 10)
        _follow(self, moments, usual, classes, freedom, out)
        return out


@kernel
def _compare(
    state: Variogram, s: int, h: int, usual: Floats, first: int, stop: int
) -> tuple[float, float]:
    """``between`` and ``within`` of the closing stretch and the last, over some features."""
    new, old = state.rows[s, h, _OPEN], state.rows[s, h, _LAST]
    sums, squares = state.sums[s, h], state.squares[s, h]
    between = within = 1e-300
    for f in range(first, stop):
        now, then = sums[_OPEN, f] / new, sums[_LAST, f] / old
        spread = squares[_OPEN, f] + squares[_LAST, f] - new * now**2 - old * then**2
        between += (now - then) ** 2 / (2 * usual[f])
        within += max(spread, 0.0) / (new + old - 2) * (1 / new + 1 / old) / (2 * usual[f])
    return between, within


@kernel
def _add_pair(
    state: Variogram, s: int, h: int, of: int, between: float, within: float, freedom: float
) -> None:
    keep, expected = 1 - 1 / _MEMORY, state.design_effect[s, of] * within
    usual = max(expected, state.between[s, h, of] / state.pairs[s, h])
    state.between[s, h, of] = state.between[s, h, of] * keep + min(between, _OUTLIER * usual)
    state.within[s, h, of] = state.within[s, h, of] * keep + within
    excess, surprise = state.excess[s, h, of], state.surprise[s, h, of]
    for place in range(_KEPT - 1, 0, -1):
        excess[place], surprise[place] = excess[place - 1], surprise[place - 1]
    excess[0] = between - expected
    # Wilson and Hilferty: the cube root of a chi-square is nearly normal.
    spread = 2 / (9 * freedom)
    surprise[0] = (min(between / expected, 1e9) ** (1 / 3) - 1 + spread) / np.sqrt(spread)


@kernel
def _design_effect(state: Variogram, s: int, of: int, freedom: float) -> float:
    """The least ratio that any scale allows, if the shortest scale clearly has one."""
    effect = 1.0
    for h in range(SCALES):
        if state.pairs[s, h] < 3:
            break
        ratio = state.between[s, h, of] / state.within[s, h, of]
        # Neighbouring pairs share a stretch, which makes a ratio's variance 3 / pairs.
        margin = 1 + _SURE * np.sqrt(3 / (state.pairs[s, h] * freedom))
        effect = min(effect, ratio * margin) if h else ratio if ratio > margin else 1.0
    return min(max(effect, 1.0), STRETCH_ROWS[0])


@kernel
def _winsorised_total(values: Floats) -> float:
    """Their sum, with none counted as more than the fifth largest."""
    ceiling, total = np.inf, 0.0
    for _ in range(_RANK):
        below = -np.inf
        for value in values:
            below = max(below, value) if value < ceiling else below
        ceiling = below
    for value in values:
        total += min(value, max(ceiling, 0.0))
    return total


@kernel
def _update_wander(state: Variogram, s: int) -> None:
    """Every scale's, once any scale shows some. Where rows are not independent, a scale that has
    had few pairs is taken to wander by all that they, or those of the scale before, have varied."""
    large, wanders = _LARGE, False
    for h in range(SCALES):
        if max(state.wander[s, h, LEVEL], state.wander[s, h, SHAPE]):
            large = _STILL_LARGE
    for h in range(SCALES):
        for of in range(2):
            count = 0
            for surprise in state.surprise[s, h, of]:
                count += surprise > large
            wanders |= count >= _RANK
    clustered = max(state.design_effect[s, LEVEL], state.design_effect[s, SHAPE]) >= _CLUSTERED
    for of in range(2):
        seen = 0.0
        for h in range(SCALES):
            pairs, state.wander[s, h, of] = state.pairs[s, h], 0.0
            if pairs > 2 and (wanders or clustered):
                seen = state.between[s, h, of] / (2 * pairs)
            if pairs < 2 * _RANK:
                state.wander[s, h, of] = seen
            elif wanders:
                total = _winsorised_total(state.excess[s, h, of])
                state.wander[s, h, of] = max(total, 0.0) / (2 * min(pairs, _KEPT))


@kernel
def _close(state: Variogram, s: int, h: int, usual: Floats, classes: int, freedom: Floats) -> None:
    """End the open stretch of a scale, and hand its rows on to the next scale."""
    rows, sums, squares = state.rows[s], state.sums[s], state.squares[s]
    if rows[h, _LAST]:
        state.pairs[s, h] = state.pairs[s, h] * (1 - 1 / _MEMORY) + 1
        for of in range(2):
            first, stop = (0, classes) if of == LEVEL else (classes, len(usual))
            between, within = _compare(state, s, h, usual, first, stop)
            _add_pair(state, s, h, of, between, within, freedom[of])
            state.design_effect[s, of] = _design_effect(state, s, of, freedom[of])
    for f in range(len(usual)):
        if h + 1 < SCALES:
            sums[h + 1, _OPEN, f] += sums[h, _OPEN, f]
            squares[h + 1, _OPEN, f] += squares[h, _OPEN, f]
        sums[h, _LAST, f], squares[h, _LAST, f] = sums[h, _OPEN, f], squares[h, _OPEN, f]
        sums[h, _OPEN, f] = squares[h, _OPEN, f] = 0.0
    if h + 1 < SCALES:
        rows[h + 1, _OPEN] += rows[h, _OPEN]
    rows[h, _LAST], rows[h, _OPEN] = rows[h, _OPEN], 0.0


@kernel
def _follow(
    state: Variogram,
    moments: Moments,
    usual: Floats,
    classes: int,
    freedom: Floats,
    out: Dependence,
) -> None:
    for b in range(len(moments.rows)):
        s = moments.segment[b]
        state.rows[s, 0, _OPEN] += moments.rows[b]
        for f in range(usual.shape[1]):
            state.sums[s, 0, _OPEN, f] += moments.sums[b, f]
            state.squares[s, 0, _OPEN, f] += moments.squares[b, f]
        closing = state.rows[s, 0, _OPEN] >= STRETCH_ROWS[0]
        for h in range(SCALES):
            if state.rows[s, h, _OPEN] >= STRETCH_ROWS[h]:
                _close(state, s, h, usual[s], classes, freedom)
        if closing:
            _update_wander(state, s)
        for of in range(2):
            out.design_effect[b, of] = state.design_effect[s, of]
            for h in range(SCALES):
                out.wander[b, h, of] = state.wander[s, h, of]
