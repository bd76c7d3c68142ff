"""Where the traffic stands now, at each time scale, and whether that is beyond the normal.

Each scale keeps a fading window. Two distances say how far it is from the normal::

    level = sum over classes of (m - a) ** 2 / (m + a)    mean scores m, and normal ones a
    shape = sum over cells of (r - b) ** 2                mixture residuals r, and normal ones b

Both are about a Kullback-Leibler divergence per row. As in ADWIN (Bifet and Gavalda, 2007), when a
short window clearly differs from the longest, the older rows are dropped. That is a *break*.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.variation.envelope import Components
from priorwatch.engine.variation.mixture_fit import (
    ALERT,
    DOUBT,
    MixtureFit,
    fit_mixture,
    unexplained,
)
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.normal import Limits, Normal
from priorwatch.engine.variation.scales import FULL_ROWS, HALF_LIVES, LEVEL, RECENT, SCALES, SHAPE
from priorwatch.stats.cells import MOST_GROUPS

WITHIN, NEAR, BEYOND = range(3)
"""Where a distance stands to its limit. Near is not enough to open an incident, but keeps one."""
_NEAR = 0.7
_LONGEST = SCALES - 1
_STRIDES = np.array([BLOCK, 128.0, 256.0, 1024.0, 2048.0])
"""Rows between two looks at a window."""


class Excursions(NamedTuple):
    """After each block."""

    standing: Ints
    """``(blocks, 2)``: that of the furthest window's level, and shape."""
    distance: Floats
    """``(blocks, SCALES, 2)``: from the normal, as for a full window."""
    misfit: Floats
    """``(blocks, SCALES)``: the divergence from any mixture that sampling noise cannot explain."""
    broke: Floats
    """The half-life of the window that has just broken with the past, or 0."""
    level: Floats
    """``(blocks, K)``: the recent mean scores."""
    cells: Floats
    """``(blocks, cells)``: of the window that shows most clearly that the level has moved."""
    rows: Floats
    """The independent rows that this window is worth."""
    scale: Ints


class Windows(NamedTuple):
    """The windows of each segment. Every array begins ``(segments, SCALES)``."""

    weight: Floats
    """The sum of the rows' fading weights."""
    squared_weight: Floats
    means: Floats
    """Of each class's score, then of each cell's indicator."""
    waited: Floats
    """Rows since the last look, which found the rest."""
    mixture: Floats
    residual: Floats
    distance: Floats
    standing: Ints
    misfit: Floats
    clearness: Floats
    """The level's distance from the reference, times the window's rows."""

    @classmethod
    def at(cls, parts: Components) -> "Windows":
        """Before any row."""
        segments, cells, classes = parts.cells.shape
        size, groups = (segments, SCALES), min(classes, MOST_GROUPS)
        weight, squared_weight, waited, misfit, clearness = np.zeros((5, *size))
        return cls(
            weight=weight,
            squared_weight=squared_weight,
            means=np.zeros((*size, classes + cells)),
            waited=waited,
            mixture=np.full((*size, groups), 1 / groups),
            residual=np.zeros((*size, cells)),
            distance=np.zeros((*size, 2)),
            standing=np.zeros((*size, 2), np.int64),
            misfit=misfit,
            clearness=clearness,
        )

    def follow(
        self, moments: Moments, parts: Components, normal: Normal, limits: Limits
    ) -> Excursions:
        """Add the blocks, and compare the windows with the normal after each."""
        size, (_, cells, classes) = len(moments.rows), parts.cells.shape
        out = Excursions(
            standing=np.zeros((size, 2), np.int64),
            distance=np.empty((size, SCALES, 2)),
            misfit=np.empty((size, SCALES)),
            broke=np.zeros(size),
            level=np.empty((size, classes)),
            cells=np.empty((size, cells)),
            rows=np.empty(size),
            scale=np.empty(size, np.int64),
        )
        _follow(self, moments, parts, normal, limits, MixtureFit.room(cells, classes), out)
        return out

    def recent_cells(self, s: int, parts: Components) -> tuple[Floats, Floats]:
        """A segment's recent cell shares, and those of the mixture that fits them best."""
        (_, cells, classes), h = parts.cells.shape, RECENT + 1
        fit, (level, observed) = (
            MixtureFit.room(cells, classes),
            np.split(self.means[s, h], [classes]),
        )
        if rows := self.weight[s, h]:
            fit_mixture(parts, s, level, observed, rows, self.mixture[s, h].copy(), fit)
        return observed, fit.fitted

    def accept(self, s: int, normal: Normal, design_effect: float) -> None:
        """Make the rows since a segment's last break its normal."""
        if self.weight[s, _LONGEST]:
            normal.level[s], normal.cells[s] = np.split(
                self.means[s, _LONGEST], [len(normal.level[s])]
            )
            normal.residual[s] = self.residual[s, _LONGEST]
            normal.rows[s] = _worth(self, s, _LONGEST) / design_effect
            self.standing[s] = WITHIN


@kernel
def _worth(state: Windows, s: int, h: int) -> float:
    return float(state.weight[s, h] ** 2 / state.squared_weight[s, h])


@kernel
def _filled(state: Windows, s: int, h: int) -> float:
    """What a distance is scaled by: a window that is still filling varies as a shorter one does."""
    return float(min(_worth(state, s, h) / FULL_ROWS[h], 1.0))


@kernel
def _distance(means: Floats, other: Floats, classes: int) -> float:
    """Le Cam's triangular discrimination, over the first entries."""
    total = 0.0
    for k in range(classes):
        total += (means[k] - other[k]) ** 2 / (means[k] + other[k] + 1e-300)
    return total


@kernel
def _shape_distance(residual: Floats, other: Floats) -> float:
    total = 0.0
    for c in range(len(residual)):
        total += (residual[c] - other[c]) ** 2
    return total


@kernel
def _standing(value: float, limit: float) -> int:
    return BEYOND if value > limit else NEAR if value > _NEAR * limit else WITHIN


@kernel
def _fade(state: Windows, s: int, h: int, moments: Moments, b: int) -> None:
    rows = moments.rows[b]
    keep = 1 / (1 + np.log(2.0) * rows / HALF_LIVES[h])
    state.weight[s, h] = weight = state.weight[s, h] * keep + rows
    state.squared_weight[s, h] = state.squared_weight[s, h] * keep**2 + rows
    state.waited[s, h] += rows
    means, step = state.means[s, h], 1 / weight
    for f in range(len(means)):
        means[f] += (moments.sums[b, f] - rows * means[f]) * step


@kernel
def _look_at_level(
    state: Windows, s: int, h: int, parts: Components, normal: Normal, allowed: Floats
) -> None:
    """Measure one window's mean scores against the normal."""
    classes, means = parts.prior.shape[1], state.means[s, h]
    level = _distance(means, normal.level[s], classes) * _filled(state, s, h)
    state.distance[s, h, LEVEL], state.standing[s, h, LEVEL] = (
        level,
        _standing(level, allowed[LEVEL]),
    )
    state.clearness[s, h] = _worth(state, s, h) * _distance(means, parts.prior[s], classes)


@kernel
def _look_at_shape(
    state: Windows,
    s: int,
    h: int,
    parts: Components,
    normal: Normal,
    limits: Limits,
    b: int,
    fit: MixtureFit,
) -> None:
    """The same for what the best mixture leaves of its cells."""
    classes, means = parts.prior.shape[1], state.means[s, h]
    rows = _worth(state, s, h) / limits.design_effect[b, SHAPE]
    fit_mixture(parts, s, means[:classes], means[classes:], rows, state.mixture[s, h], fit)
    abnormal = 0.0
    for c in range(len(fit.residual)):
        state.residual[s, h, c] = residual = fit.residual[c]
        abnormal += 2 * residual**2 * fit.precision[c]
    limit = limits.misfit[s, ALERT]
    if np.isfinite(normal.rows[s]):
        cells = _distance(means[classes:], normal.cells[s], len(fit.residual))
        abnormal, limit = 2 * cells / (1 / rows + 1 / normal.rows[s]), limits.change[s, ALERT]
    state.misfit[s, h] = unexplained(fit, limits.misfit[s, DOUBT])
    shape = _shape_distance(fit.residual, normal.residual[s])
    state.distance[s, h, SHAPE] = shape * _filled(state, s, h)
    state.standing[s, h, SHAPE] = min(
        _standing(abnormal, limit),
        _standing(shape, limits.least[s, SHAPE]),
        _standing(state.distance[s, h, SHAPE], limits.distance[b, h, SHAPE]),
    )


@kernel
def _against_longest(state: Windows, s: int, h: int, classes: int, limits: Limits, b: int) -> int:
    """``NEAR`` if a window differs from the longest by more than noise and normal variation, and
    ``BEYOND`` if that is also worth telling."""
    short, long = state.means[s, h], state.means[s, _LONGEST]
    rows, filled = _worth(state, s, h) / limits.design_effect[b, SHAPE], _filled(state, s, h)
    cells = _distance(short[classes:], long[classes:], len(short) - classes)
    # A fault that has ended is forgotten on less evidence.
    mended = state.misfit[s, h] == 0 and state.misfit[s, _LONGEST] > 0
    if 2 * cells * rows < limits.change[s, DOUBT if mended else ALERT]:
        return WITHIN
    level = _distance(short, long, classes) * filled
    shape = _shape_distance(state.residual[s, h], state.residual[s, _LONGEST]) * filled
    moved, reshaped = level > limits.distance[b, h, LEVEL], shape > limits.distance[b, h, SHAPE]
    if (moved and level > limits.least[s, LEVEL]) or (reshaped and shape > limits.least[s, SHAPE]):
        return BEYOND
    return NEAR if moved or reshaped else WITHIN


@kernel
def _drop_older(state: Windows, s: int, h: int) -> None:
    """Give every longer window the rows of this one, and have it looked at afresh."""
    for longer in range(h + 1, SCALES):
        state.weight[s, longer] = state.weight[s, h]
        state.squared_weight[s, longer] = state.squared_weight[s, h]
        state.waited[s, longer] = _STRIDES[longer]
        for f in range(state.means.shape[2]):
            state.means[s, longer, f] = state.means[s, h, f]


@kernel
def _report(state: Windows, s: int, effect: float, b: int, out: Excursions) -> None:
    classes, clearest = out.level.shape[1], 0
    for h in range(SCALES):
        clearest = h if state.clearness[s, h] >= state.clearness[s, clearest] else clearest
        out.misfit[b, h] = state.misfit[s, h]
        for of in range(2):
            out.standing[b, of] = max(out.standing[b, of], state.standing[s, h, of])
            out.distance[b, h, of] = state.distance[s, h, of]
    for k in range(classes):
        out.level[b, k] = state.means[s, RECENT, k]
    for c in range(out.cells.shape[1]):
        out.cells[b, c] = state.means[s, clearest, classes + c]
    out.rows[b], out.scale[b] = _worth(state, s, clearest) / effect, clearest


@kernel
def _follow(
    state: Windows,
    moments: Moments,
    parts: Components,
    normal: Normal,
    limits: Limits,
    fit: MixtureFit,
    out: Excursions,
) -> None:
    classes = parts.prior.shape[1]
    for b in range(len(moments.rows)):
        s = moments.segment[b]
        for h in range(SCALES):
            _fade(state, s, h, moments, b)
        change = WITHIN
        for h in range(SCALES):
            if state.waited[s, h] < min(_STRIDES[h], state.weight[s, h] / 4):
                continue
            state.waited[s, h] = 0.0
            _look_at_level(state, s, h, parts, normal, limits.distance[b, h])
            if limits.checked[b]:
                _look_at_shape(state, s, h, parts, normal, limits, b, fit)
            if h < _LONGEST and change == WITHIN:
                change = _against_longest(state, s, h, classes, limits, b)
                out.broke[b] = HALF_LIVES[h] * (change == BEYOND)
                if change != WITHIN:
                    # The window that shows a change still holds many rows from before it.
                    _drop_older(state, s, max(h - 1, 0))
        _report(state, s, limits.design_effect[b, SHAPE], b, out)
