"""Wilks' likelihood-ratio test for a changed prior, with a guard against miscalibration."""

from bisect import bisect
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.stats.correction import checked
from priorwatch.stats.em import PriorEstimate, estimate_prior, row_weights
from priorwatch.stats.shapes import class_scores

REFERENCE_RISK = 0.01
"""The chance that a reference is so unlucky a sample that it lies outside its own guard."""
_STEPS = 2**27


@dataclass(frozen=True)
class ShiftTest:
    """The outcome of one test. Repeating it on a stream needs a stricter level: see the engine."""

    statistic: float
    p_value: float
    estimate: PriorEstimate


def guard_width(classes: int, references: int = 1) -> float:
    """How many standard errors cover the mean scores of all classes in all references."""
    checks = (1 if classes == 2 else classes) * references
    return -NormalDist().inv_cdf(REFERENCE_RISK / (2 * checks))


def score_slack(
    softness: Floats, standard_error: Floats, logit_error: float, width: Floats | float
) -> Floats:
    """How far a class's mean score may stray with no shift. ``softness`` is ``E[g (1 - g)]``."""
    return logit_error * softness + width * standard_error


def mean_error(variance: Floats, rows: Floats | float) -> Floats:
    """The standard error of a mean score, with an allowance for the skew of a rare class."""
    error: Floats = np.sqrt(variance / rows) + 1 / rows
    return error


def guard_tolerance(reference: ArrayLike, logit_error: float = 0.02) -> Floats:
    """The relative error of each class's mean score that should not count as a shift.

    It covers a calibration error of ``logit_error`` and the sampling error of ``reference``, the
    ``(n, K)`` calibrated scores whose mean is the training prior.
    """
    scores = class_scores(reference)
    slack = score_slack(
        (scores * (1 - scores)).mean(axis=0),
        mean_error(scores.var(axis=0), len(scores)),
        logit_error,
        guard_width(scores.shape[1]),
    )
    tolerance: Floats = slack / scores.mean(axis=0)
    return tolerance


def wilks_test(
    posterior: ArrayLike,
    training_prior: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tolerance: ArrayLike = 0.0,
) -> ShiftTest:
    """Test whether ``(n, K)`` calibrated scores still come from ``training_prior``.

    With ``w = g / p`` and ``tau`` from :func:`guard_tolerance`, the statistic is::

        2 * max over pi of [ sum_k log(w_k . pi) - n * log(1 + sum_i tau_i |pi_i - p_i|) ]

    and ``tau = 0`` gives Wilks' own. The maximum is sought between ``p`` and EM's estimate. That is
    exact for two classes; for more it is a lower bound, so the test stays valid.

    >>> scores = [[0.9, 0.1]] * 74 + [[0.1, 0.9]] * 26
    >>> round(wilks_test(scores, [0.5, 0.5]).statistic, 1)
    24.0
    >>> wilks_test(scores, [0.5, 0.5], tolerance=0.5).statistic
    0.0
    """
    from scipy.special import chdtrc

    scores, prior = checked(posterior, training_prior)
    counts = row_weights(scores, weights)
    estimate = estimate_prior(scores, prior, counts)
    best = estimate.log_likelihood
    if penalty := float(np.sum(np.asarray(tolerance) * np.abs(estimate.prior - prior))):
        # With way = t / (1 - t * penalty) toward the estimate, the bracket is concave in t.
        gain = scores @ (estimate.prior / prior) - 1 - penalty
        step = 1 / (1 + penalty) / _STEPS
        top = bisect(
            range(1, _STEPS), 0.0, key=lambda t: -float(counts @ (gain / (1 + t * step * gain)))
        )
        best = float(counts @ np.log1p(top * step * gain))
    statistic = max(0.0, 2 * best)
    return ShiftTest(statistic, float(chdtrc(len(prior) - 1, statistic)), estimate)
