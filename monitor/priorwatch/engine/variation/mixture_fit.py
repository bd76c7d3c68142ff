"""Is it label shift? Under label shift, live scores are some mixture of the reference's classes.

Cell shares ``o`` are compared with the best such mixture ``f``. Each cell's *deviance residual*::

    r = sign(o - f) * sqrt(o log(o / f) - o + f)

so that ``sum(r ** 2)`` is the Kullback-Leibler divergence of ``o`` from ``f``. Weighting each
square by how well the stream and the reference pin its cell down makes the sum a chi-square.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.variation.envelope import Components
from priorwatch.stats.cells import MOST_GROUPS

DOUBT, ALERT = range(2)
_DOUBT_LEVEL = 1e-4
_MOST_UNDERCOUNT = 3.0


class MixtureFit(NamedTuple):
    """Room for one fit, by cell."""

    means: Floats
    """``(groups, cells)``: the shares of each group of classes."""
    variances: Floats
    """Their sampling variance in the reference."""
    fitted: Floats
    inverse_variance: Floats
    residual: Floats
    precision: Floats
    """What turns twice a squared residual into a chi-square."""

    @classmethod
    def room(cls, cells: int, classes: int) -> "MixtureFit":
        """For a model of that size."""
        return cls(*np.zeros((2, min(classes, MOST_GROUPS), cells)), *np.zeros((4, cells)))


def chi_square_limits(freedom: Floats, alert_level: float) -> Floats:
    """``(..., 2)``: the chi-square values that cast doubt, and that alert."""
    levels = _DOUBT_LEVEL, min(alert_level, _DOUBT_LEVEL)
    z, freedom = np.array([-NormalDist().inv_cdf(level) for level in levels]), freedom[..., None]
    # Wilson and Hilferty's quantile, which spares importing SciPy.
    limits: Floats = freedom * (1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom))) ** 3
    return limits


@kernel
def _pool(parts: Components, s: int, level: Floats, fit: MixtureFit) -> None:
    """Pool the classes of each group, in the shares that the mean scores ``level`` imply."""
    groups, cells = fit.means.shape
    for g in range(groups):
        total = 0.0
        for c in range(cells):
            fit.means[g, c] = fit.variances[g, c] = 0.0
        for k in range(g, len(level), groups):
            prior, known = parts.prior[s, k], 1 / (parts.counts[s, k] + 1)
            share = max(prior + (level[k] - prior) / max(parts.r2[s, k], 0.25), prior / 20)
            total += share
            for c in range(cells):
                own = parts.cells[s, c, k]
                fit.means[g, c] += share * own
                fit.variances[g, c] += share**2 * known * (own * (1 - own) + known)
        for c in range(cells):
            fit.means[g, c] /= total
            fit.variances[g, c] /= total**2


@kernel
def _weigh(observed: Floats, rows: float, mixture: Floats, fit: MixtureFit) -> None:
    """Work out the mixture's cell shares, and how well each is known."""
    for c in range(len(observed)):
        mean = variance = 0.0
        for g in range(len(mixture)):
            mean += mixture[g] * fit.means[g, c]
            variance += mixture[g] ** 2 * fit.variances[g, c]
        fit.fitted[c] = mean
        fit.inverse_variance[c] = 1 / ((mean + 0.5 / rows) / rows + variance)
        # A cell that the reference happened to undercount also understates its own error.
        variance *= min(max(observed[c] / (mean + 1e-12), 1.0), _MOST_UNDERCOUNT)
        middle = (mean + observed[c]) / 2 + 1e-9
        fit.precision[c] = middle / (middle / rows + variance)


@kernel
def _sweep(observed: Floats, mixture: Floats, fit: MixtureFit) -> float:
    """One round of weighted least squares, a group at a time. Returns the chi-square gained."""
    gained = 0.0
    for g in range(len(mixture)):
        slope = curvature = 0.0
        for c in range(len(observed)):
            slope += fit.inverse_variance[c] * fit.means[g, c] * (observed[c] - fit.fitted[c])
            curvature += fit.inverse_variance[c] * fit.means[g, c] ** 2
        move = max(slope / (curvature + 1e-300), -mixture[g])
        mixture[g] += move
        gained += move * slope
        for c in range(len(observed)):
            fit.fitted[c] += move * fit.means[g, c]
    return gained


@kernel
def fit_mixture(
    parts: Components,
    s: int,
    level: Floats,
    observed: Floats,
    rows: float,
    mixture: Floats,
    fit: MixtureFit,
) -> None:
    """Refit ``mixture``, from where it stands, to the cell shares of ``rows`` independent rows."""
    _pool(parts, s, level, fit)
    for _ in range(100):
        _weigh(observed, rows, mixture, fit)
        if _sweep(observed, mixture, fit) < 0.02:
            break
    for c in range(len(observed)):
        seen, mean = observed[c], fit.fitted[c] + 0.1 / rows
        deviance = mean - seen + (seen * np.log(seen / mean) if seen > 1e-12 else 0.0)
        fit.residual[c] = np.copysign(np.sqrt(max(deviance, 0.0)), seen - mean)


@kernel
def unexplained(fit: MixtureFit, limit: float) -> float:
    """The divergence that is left once a chi-square of ``limit`` is put down to sampling."""
    divergence, chi_square = 0.0, 1e-300
    for c in range(len(fit.residual)):
        divergence += fit.residual[c] ** 2
        chi_square += 2 * fit.residual[c] ** 2 * fit.precision[c]
    return divergence * max(1 - limit / chi_square, 0.0)


def misfit_of(parts: Components, s: int, level: Floats, observed: Floats, rows: float) -> float:
    """The same for one set of cell shares, whose mean scores are ``level``."""
    fit = MixtureFit.room(len(observed), len(level))
    mixture = np.full(len(fit.means), 1 / len(fit.means))
    fit_mixture(parts, s, level, observed, rows, mixture, fit)
    return unexplained(fit, chi_square_limits(parts.freedom[s], _DOUBT_LEVEL)[DOUBT])
