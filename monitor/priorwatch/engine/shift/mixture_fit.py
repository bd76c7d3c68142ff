"""Is it label shift? Under label shift, live scores are some mixture of the reference's classes.

Recent counts in the baseline's cells are compared with the best such mixture. Misfit is the
Kullback-Leibler divergence per row that remains after allowing for the sampling noise of both the
stream and the reference.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.stats.cells import MOST_GROUPS

_HALF_LIVES = np.array([250.0, 1000.0, 4000.0])
_MEMORY = 8000.0
"""The half-life, in rows, of the worst misfit seen beyond the alert level."""
_REMEMBERED = 0.05
"""The most misfit that is remembered, so that a burst of nonsense is outlived."""
CLEAR_ROWS = 4000
"""Rows without doubt after which a misfit is over, and forgotten."""
_DOUBT_LEVEL = 1e-4
_IDLE_ROWS = 256
_STILL = 2e-4
"""Rows between checks, unless a correction follows an estimate that moves by more than this."""
_MOST_UNDERCOUNT = 3.0
_SWEEPS = (3, 12)
_WARM_UP = 2000
_ROWS, _SQUARES = 0, 1
_WAITED, _WORST, _NOW, _SURE, _CLEAR, _LEARNT = range(6)


class Expectation(NamedTuple):
    """What the reference leads each segment to expect."""

    cells: Floats
    counts: Floats
    limits: Floats
    """``(segments, 2)``: the chi-square values that cast doubt, and that alert."""

    @classmethod
    def of(cls, baseline: Baseline, alert_level: float) -> "Expectation":
        """``alert_level`` is the chance of a false alert at one check."""
        profiles = baseline.profiles
        used = (
            (profiles.cells.max(axis=2) > 1e-6).sum(axis=1)
            if baseline.rows
            else [len(baseline.cells)]
        )
        freedom = np.maximum(np.asarray(used) - min(len(baseline.classes), MOST_GROUPS), 1)[:, None]
        z = np.array(
            [-NormalDist().inv_cdf(p) for p in (_DOUBT_LEVEL, min(alert_level, _DOUBT_LEVEL))]
        )
        # Wilson and Hilferty's chi-square quantile, which spares importing SciPy.
        limits = freedom * (1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom))) ** 3
        if baseline.rows:
            return cls(profiles.cells, profiles.counts, limits)
        return cls(profiles.cells.copy(), profiles.counts.copy(), limits)


class Fit(NamedTuple):
    """After each block."""

    misfit: Floats
    """The worst of late."""
    level: Ints
    """0, 1 while the present counts cast doubt, or 2 while they are beyond the alert level."""


class Misfit(NamedTuple):
    """Fading cell counts of each segment, at three half-lives."""

    observed: Floats
    """``(segments, 3, cells)``"""
    fitted: Floats
    sizes: Floats
    """``(segments, 3, 2)``: the sum of the rows' weights, and of their squares."""
    shares: Floats
    """``(segments, 3, K)``: the fading mean of the estimate."""
    mixture: Floats
    """``(segments, 3, groups)``: the last best mixture."""
    scalars: Floats
    learnt: Floats
    """``(cells, K)``: for a baseline made without rows, counts from the stream's first ones."""

    @classmethod
    def at(cls, baseline: Baseline) -> "Misfit":
        """Before any row."""
        segments, cells, classes = baseline.profiles.cells.shape
        groups = min(classes, MOST_GROUPS)
        return cls(
            observed=np.zeros((segments, 3, cells)),
            fitted=np.zeros((segments, 3, cells)),
            sizes=np.zeros((segments, 3, 2)),
            shares=np.zeros((segments, 3, classes)),
            mixture=np.full((segments, 3, groups), 1 / groups),
            scalars=np.zeros((segments, _LEARNT + 1)),
            learnt=np.zeros((0 if baseline.rows else cells, classes)),
        )

    def check(
        self,
        blocks: Blocks,
        estimates: Floats,
        urgent: Bools,
        reference: Floats,
        expected: Expectation,
    ) -> Fit:
        """Count the blocks, and check after each ``urgent`` one and now and then otherwise."""
        size = len(blocks.segment)
        fit = Fit(np.empty(size), np.empty(size, np.int64))
        _check(self, blocks, estimates, urgent, reference, expected, _work(expected), fit)
        return fit


def batch_misfit(observed: Floats, estimate: Floats, segment: int, expected: Expectation) -> Fit:
    """The misfit of one set of cell counts, as arrays of length one."""
    rows, groups = observed.sum(), min(len(estimate), MOST_GROUPS)
    divergence, chi_square = _compare(
        observed / rows,
        rows,
        estimate,
        expected.cells[segment],
        expected.counts[segment],
        np.bincount(np.arange(len(estimate)) % groups, estimate).astype(np.float64),
        np.empty_like(observed),
        _work(expected),
        200,
    )
    limits = expected.limits[segment]
    misfit = divergence * max(0.0, 1 - limits[0] / chi_square)
    return Fit(np.array([misfit]), np.array([(chi_square > limits).sum()]))


def _work(expected: Expectation) -> Floats:
    return np.empty((2 * MOST_GROUPS + 3, expected.cells.shape[1]))


@kernel
def _compare(
    observed: Floats,
    rows: float,
    shares: Floats,
    table: Floats,
    counts: Floats,
    mixture: Floats,
    fitted: Floats,
    work: Floats,
    sweeps: int,
) -> tuple[float, float]:
    """Refit ``mixture`` to the ``observed`` shares; return the divergence and its chi-square."""
    cells, groups = len(observed), len(mixture)
    noise, weight = MOST_GROUPS, 2 * MOST_GROUPS
    for g in range(groups):
        total = 1e-300
        for k in range(g, len(shares), groups):
            total += shares[k]
        for c in range(cells):
            mean = variance = 0.0
            for k in range(g, len(shares), groups):
                part, known = shares[k] / total, 1 / (counts[k] + 1)
                mean += part * table[c, k]
                variance += part * part * known * (table[c, k] * (1 - table[c, k]) + known)
            work[g, c], work[noise + g, c] = mean, variance
    # Weighted least squares, a group at a time, in which a cell that the reference pins down
    # badly counts for little.
    for sweep in range(sweeps + 1):
        for c in range(cells):
            mean = variance = 0.0
            for g in range(groups):
                mean += mixture[g] * work[g, c]
                variance += mixture[g] ** 2 * work[noise + g, c]
            fitted[c] = mean
            work[weight + 1, c] = 1 / ((mean + 0.5 / rows) / rows + variance)
            # A cell that the reference happened to undercount also understates its own error.
            variance *= min(max(observed[c] / (mean + 1e-12), 1.0), _MOST_UNDERCOUNT)
            middle = (mean + observed[c]) / 2 + 1e-9
            work[weight, c] = middle / (middle / rows + variance)
        for g in range(groups if sweep < sweeps else 0):
            pull = stiffness = 0.0
            for c in range(cells):
                pull += work[weight + 1, c] * work[g, c] * (observed[c] - fitted[c])
                stiffness += work[weight + 1, c] * work[g, c] ** 2
            move = max(pull / (stiffness + 1e-300), -mixture[g])
            mixture[g] += move
            for c in range(cells):
                fitted[c] += move * work[g, c]
    divergence, chi_square = 0.0, 1e-300
    for c in range(cells):
        seen, mean = observed[c], fitted[c] + 0.1 / rows
        deviance = mean - seen + (seen * np.log(seen / mean) if seen > 1e-12 else 0.0)
        divergence += deviance
        chi_square += 2 * deviance * work[weight, c]
        # However small the reference, scores stuck in one cell are no mixture of its classes.
        if seen > 0.9 and mean < 0.6 and rows > 100:
            chi_square += rows
    return divergence, chi_square


@kernel
def _check(
    state: Misfit,
    blocks: Blocks,
    estimates: Floats,
    urgent: Bools,
    reference: Floats,
    expected: Expectation,
    work: Floats,
    out: Fit,
) -> None:
    observed, fitted, sizes, shares, mixture, scalars, learnt = state
    tables, counts, limits = expected
    misfits, levels = out
    scores, cells, starts, segments = blocks.scores, blocks.cells, blocks.starts, blocks.segment
    classes, size = reference.shape[1], observed.shape[2]
    for b in range(len(segments)):
        s, rows = segments[b], starts[b + 1] - starts[b]
        if len(learnt) and scalars[s, _LEARNT] < _WARM_UP:
            scalars[s, _LEARNT] += rows
            for r in range(starts[b], starts[b + 1]):
                density = 0.0
                for k in range(classes):
                    density += scores[r, k] * estimates[b, k] / reference[s, k]
                for k in range(classes):
                    learnt[cells[r], k] += (
                        scores[r, k] * estimates[b, k] / reference[s, k] / density
                    )
            misfits[b], levels[b] = 0.0, 0
            continue
        for h in range(3):
            keep = 1 / (1 + np.log(2.0) * rows / _HALF_LIVES[h])
            old = sizes[s, h, _ROWS] * keep
            sizes[s, h, _ROWS] = total = old + rows
            sizes[s, h, _SQUARES] = sizes[s, h, _SQUARES] * keep**2 + rows
            for c in range(size):
                observed[s, h, c] *= old / total
            for r in range(starts[b], starts[b + 1]):
                observed[s, h, cells[r]] += 1 / total
            for k in range(classes):
                shares[s, h, k] += rows / total * (estimates[b, k] - shares[s, h, k])
        scalars[s, _WAITED] += rows
        scalars[s, _WORST] /= 1 + np.log(2.0) * rows / _MEMORY
        moving = 0.0
        for k in range(classes if urgent[b] else 0):
            moving += (estimates[b, k] - shares[s, 0, k]) ** 2 / (estimates[b, k] + shares[s, 0, k])
        if moving > _STILL or scalars[s, _WAITED] >= _IDLE_ROWS:
            for k in range(classes if len(learnt) else 0):
                counts[s, k] = 0.0
                for c in range(size):
                    counts[s, k] += learnt[c, k]
                for c in range(size):
                    tables[s, c, k] = (learnt[c, k] + 1 / size) / (counts[s, k] + 1)
            misfit, certain, level = 0.0, 0.0, 0
            for h in range(3):
                effective = sizes[s, h, _ROWS] ** 2 / sizes[s, h, _SQUARES]
                divergence, chi_square = 0.0, np.inf
                # A second, longer fit rules out that the mixture merely lags a shift.
                for sweeps in _SWEEPS:
                    if chi_square > limits[s, 0]:
                        divergence, chi_square = _compare(
                            observed[s, h], effective, shares[s, h], tables[s], counts[s],
                            mixture[s, h], fitted[s, h], work, sweeps,
                        )  # fmt: skip
                misfit = max(misfit, divergence * (1 - limits[s, 0] / chi_square))
                certain = max(certain, divergence * (1 - limits[s, 1] / chi_square))
                level = max(level, (chi_square > limits[s, 0]) + (chi_square > limits[s, 1]))
            scalars[s, _WAITED], scalars[s, _NOW], scalars[s, _SURE] = 0.0, misfit, level
            scalars[s, _WORST] = max(scalars[s, _WORST], min(certain, _REMEMBERED))
        scalars[s, _CLEAR] = 0.0 if scalars[s, _SURE] else scalars[s, _CLEAR] + rows
        scalars[s, _WORST] *= scalars[s, _CLEAR] <= CLEAR_ROWS
        misfits[b], levels[b] = max(scalars[s, _NOW], scalars[s, _WORST]), int(scalars[s, _SURE])
