"""The maximum-likelihood class prior of a batch of scores (Saerens et al., 2002)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, pieces
from priorwatch.errors import InputError
from priorwatch.stats.correction import checked, checked_live


@dataclass(frozen=True)
class PriorEstimate:
    """An estimate, and how far to believe that it is the maximum."""

    prior: Floats
    converged: bool
    iterations: int
    rows: float
    log_likelihood: float
    """Relative to the training prior, so 0 means no shift."""


def row_weights(scores: Floats, weights: ArrayLike | None) -> Floats:
    """How many rows each row of ``scores`` stands for."""
    counts = np.ones(len(scores)) if weights is None else np.asarray(weights, np.float64)
    if scores.ndim != 2 or counts.shape != (len(scores),) or not counts.sum() > 0:
        raise InputError("expected at least one row of scores, and one weight for each row")
    if counts.min() < 0:
        raise InputError("weights must not be negative")
    return counts


def log_likelihood(
    posterior: ArrayLike,
    training_prior: ArrayLike,
    live_prior: ArrayLike,
    weights: ArrayLike | None = None,
) -> float:
    """The log-likelihood ratio of ``live_prior`` to ``training_prior``, given ``(n, K)`` scores."""
    scores, prior = checked(posterior, training_prior)
    ratios = checked_live(live_prior, len(prior)) / prior
    return float(row_weights(scores, weights) @ np.log(scores @ ratios))


def estimate_prior(
    posterior: ArrayLike,
    training_prior: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tolerance: float = 1e-8,
    max_iterations: int = 5000,
) -> PriorEstimate:
    """Run EM on calibrated ``(n, K)`` scores, accelerated by SQUAREM (Varadhan and Roland, 2008).

    The likelihood is concave, so its gradient bounds the distance to the maximum: ``converged``
    means that the log-likelihood per row is within ``tolerance`` of it.

    >>> scores = [[0.9, 0.1]] * 74 + [[0.1, 0.9]] * 26
    >>> estimate_prior(scores, training_prior=[0.5, 0.5]).prior.round(3)
    array([0.8, 0.2])
    """
    scores, reference = checked(posterior, training_prior)
    counts = row_weights(scores, weights)
    rows = float(counts.sum())
    shares = counts / rows

    def step(prior: Floats) -> tuple[Floats, Floats, float]:
        density, gradient = np.empty(len(scores)), np.zeros(len(prior))
        for piece in pieces(scores):
            density[piece] = scores[piece] @ (prior / reference)
            gradient += (shares[piece] / density[piece]) @ scores[piece] / reference
        return np.maximum(prior * gradient, 1e-100), density, float(gradient.max()) - 1

    prior, iterations = reference / reference.sum(), 1
    first, density, gap = step(prior)
    while gap > tolerance and iterations < max_iterations:
        second, reached, _ = step(first)
        prior = _extrapolate(prior, first, second)
        first, density, gap = step(prior)
        iterations += 2
        if shares @ np.log(density / reached) < -1e-15:
            prior = second
            first, density, gap = step(prior)
            iterations += 1
    return PriorEstimate(prior, gap <= tolerance, iterations, rows, float(counts @ np.log(density)))


def _extrapolate(start: Floats, first: Floats, second: Floats) -> Floats:
    move, bend = first - start, second - 2 * first + start
    length = max(1.0, float(np.sqrt((move @ move) / max(float(bend @ bend), 1e-300))))
    # EM cannot bring a class back from zero, so a jump stops short of it.
    jump: Floats = np.maximum(start + 2 * length * move + length**2 * bend, second / 10)
    return jump / float(jump.sum())
