"""A simulated classifier, for demonstrations, tests and benchmarks."""

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, Ints
from priorwatch.stats.correction import softmax, two_columns


def simulate(
    priors: ArrayLike,
    *,
    reference_prior: ArrayLike,
    separation: float = 2.5,
    rng: np.random.Generator,
    overconfidence: float = 1.5,
    bias: float = 0.5,
) -> tuple[Floats, Ints]:
    """Draw a label and a score for each row, given that row's true prior.

    Classes are Gaussian, ``separation`` standard deviations apart. The model was trained under
    ``reference_prior``; its logits are ``overconfidence`` times too large, and favour the last
    class over the first by ``bias``. ``(n,)`` priors of class 1 give ``(n,)`` scores, and
    ``(n, K)`` priors give ``(n, K)`` scores.

    >>> rng = np.random.default_rng(0)
    >>> scores, labels = simulate(np.full(1000, 0.3), reference_prior=0.3, rng=rng)
    >>> bool(scores[labels == 1].mean() > 0.8 > 0.2 > scores[labels == 0].mean())
    True
    """
    shares, trained = np.asarray(priors, np.float64), np.asarray(reference_prior, np.float64)
    binary = shares.ndim == 1
    if binary:
        shares, trained = two_columns(shares), two_columns(trained.flat[-1])
    rows, classes = shares.shape
    labels = (rng.random((rows, 1)) > shares.cumsum(axis=1)[:, :-1]).sum(axis=1)
    radius = separation / np.sqrt(2)
    position = rng.standard_normal((classes, rows)).T
    position[np.arange(rows), labels] += radius
    logits = overconfidence * (radius * position + np.log(trained))
    scores = softmax(logits + np.linspace(0, bias, classes))
    return scores[:, 1] if binary else scores, labels
