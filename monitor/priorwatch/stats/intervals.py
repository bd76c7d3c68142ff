"""How well scores reveal a prior, and 95% intervals that include the reference's error."""

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.stats.correction import row_totals

Z95 = 1.96
"""Standard errors on each side of a 95% interval."""
_POSITIONS = np.linspace(0, 1, 65)
GRID = np.where(_POSITIONS < 0.5, 2 * _POSITIONS**2, 1 - 2 * (1 - _POSITIONS) ** 2)
"""The priors at which r2 is tabulated: evenly spaced in the root of the smaller share."""
EVEN = len(GRID) // 2
"""The place of one half, where R2 measures skill apart from the base rate."""


def r2_table(scores: Floats, weights: Floats) -> Floats:
    """``(K, len(GRID))``: each class's R2 if its prior alone moved to each point of the grid.

    R2, ``var(g) / (p (1 - p))``, is the share of a label's information about the prior that a
    calibrated score holds. EM amplifies any error in the scores by about ``1 / R2``.
    """
    shares = weights / weights.sum()
    prior = np.clip(shares @ scores, 1e-9, 1 - 1e-9)
    inside, outside = scores / prior, (1 - scores) / (1 - prior)
    apart = inside - outside
    contrast, table = apart**2, np.empty((len(prior), len(GRID)))
    for point, share in enumerate(np.clip(GRID, 1e-4, 1 - 1e-4).tolist()):
        table[:, point] = share * (1 - share) * (shares @ (contrast / (outside + share * apart)))
    # Classes that are mistaken for each other are harder to count than each is against the rest.
    spread = (scores.T * shares) @ scores - np.outer(prior, prior)
    total = np.diag(prior) - np.outer(prior, prior)
    joint = np.diag(total @ np.linalg.pinv(spread, 1e-10, hermitian=True) @ total)
    alone = np.diag(total) ** 2 / np.maximum(np.diag(spread), 1e-300)
    scale = np.clip(alone / np.maximum(joint, 1e-300), 0.25, 1)
    r2: Floats = np.clip(table * scale[:, None], 1e-4, 1)
    return r2


def r2_at(table: Floats, prior: Floats) -> Floats:
    """Look up ``(..., K)`` priors in a r2 table."""
    root = np.sqrt(np.minimum(prior, 1 - prior) / 2)
    position = np.where(prior < 0.5, root, 1 - root) * (len(GRID) - 1)
    r2: Floats = table[np.arange(len(table)), np.rint(position).astype(np.int64)]
    return r2


def reference_error(
    prior: Floats, r2: Floats, reference_counts: Floats, logit_error: float = 0.0
) -> Floats:
    """The variance of an estimate that no amount of live data removes, over ``p (1 - p)``.

    It comes from learning each class's scores from only ``reference_counts`` rows, and from a
    calibration error of up to ``logit_error``. All arrays are ``(..., K)``.
    """
    own = prior / (reference_counts + 1)
    others = (row_totals(prior * own)[..., None] - prior * own) / (1 - prior + 1e-12)
    amplified = (1 - r2) / r2
    calibration = prior * (1 - prior) * (amplified * logit_error / Z95) ** 2
    error: Floats = amplified * np.maximum(own, others) + calibration
    return error


def prior_interval(prior: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of an estimate whose variance is ``variance * p (1 - p)``.

    For ``n`` live rows, ``variance`` is ``1 / (n * R2)`` plus :func:`reference_error`. The
    interval is Wilson's, but reaches zero when the estimate is worth less than one row.

    >>> [float(end.round(3)) for end in prior_interval(np.array(0.5), np.array(1 / 400))]
    [0.451, 0.549]
    """
    pull = Z95**2 * variance
    centre, half = prior + pull / 2, np.sqrt(pull * prior * (1 - prior) + pull**2 / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return np.where(prior > variance, np.maximum(low, 0), 0), np.where(
        1 - prior > variance, high, 1
    )
