"""Moving a posterior from one class prior to another."""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError


def two_columns(positive: ArrayLike) -> Floats:
    """Turn ``(n,)`` probabilities of class 1 into ``(n, 2)`` scores.

    >>> two_columns([0.25])
    array([[0.75, 0.25]])
    """
    share = np.asarray(positive, np.float64)
    return np.array([1 - share, share]).T


def row_totals(values: Floats) -> Floats:
    """Add up the last axis in a fixed order, so that a row's total never depends on its batch."""
    if values.size < 100 * values.shape[-1]:  # The same sums, without a call for each class.
        return np.add.accumulate(values, axis=-1)[..., -1]
    total: Floats = reduce(np.add, values.T).T
    return total


def normalise(weights: Floats) -> Floats:
    """Scale the last axis to a sum of one."""
    return weights / row_totals(weights)[..., None]


def softmax(logits: Floats) -> Floats:
    """Probabilities proportional to ``exp(logits)`` along the last axis."""
    shares: Floats = logits - logits.max(axis=-1, keepdims=True)
    np.exp(shares, out=shares)
    shares /= row_totals(shares)[..., None]
    return shares


def logit(share: Floats) -> Floats:
    """Log-odds, finite at 0 and 1."""
    return np.log(np.maximum(share, 1e-300) / np.maximum(1 - share, 1e-300))


def reweight(posterior: Floats, weights: Floats, power: Floats | float = 1.0) -> Floats:
    """Probabilities proportional to ``posterior ** power * weights``."""
    if np.count_nonzero(power != 1):
        posterior = np.where(power == 1, posterior, np.exp(power * np.log(posterior + 1e-300)))
    return normalise(posterior * weights)


def correct_posterior(
    posterior: ArrayLike, training_prior: ArrayLike, live_prior: ArrayLike
) -> Floats:
    """Reweight ``(..., K)`` posteriors for new class priors (Elkan 2001; Saerens et al. 2002).

    Assumes label shift and a calibrated classifier. A row whose only classes have a live prior of
    zero is left as it is.

    >>> correct_posterior([0.5, 0.5], training_prior=[0.5, 0.5], live_prior=[0.75, 0.25])
    array([0.75, 0.25])
    """
    scores, old = checked(posterior, training_prior)
    return reweight(scores, np.maximum(checked_live(live_prior, len(old)), 1e-300) / old)


def checked_live(live_prior: ArrayLike, classes: int) -> Floats:
    """Return ``(..., classes)`` priors as an array, or raise ``InputError``."""
    new = np.asarray(live_prior, np.float64)
    if new.shape[-1:] != (classes,) or not np.all(new >= 0) or not np.allclose(new.sum(-1), 1):
        raise InputError(f"the live prior must be {classes} shares that add up to 1")
    return new


def checked(posterior: ArrayLike, training_prior: ArrayLike) -> tuple[Floats, Floats]:
    """Return scores and their prior as arrays, or raise ``InputError`` saying what is wrong."""
    scores, prior = np.asarray(posterior, np.float64), np.asarray(training_prior, np.float64)
    if prior.ndim != 1 or not np.all(prior > 0) or abs(prior.sum() - 1) > 1e-3:
        raise InputError("the training prior must be positive shares that add up to 1")
    if scores.shape[-1:] != prior.shape:
        raise InputError(
            f"scores of shape {scores.shape} need one column for each of {len(prior)} classes; "
            "two_columns() makes them from the probabilities of class 1"
        )
    totals = scores @ np.ones(len(prior))
    if scores.size and not (scores.min() >= 0 and 0 < totals.min() <= totals.sum() < np.inf):
        raise InputError("scores must be finite, not negative, and not all zero in a row")
    return scores, prior
