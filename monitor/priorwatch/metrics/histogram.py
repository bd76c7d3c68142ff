"""Two-class scores counted into fixed bins: near-exact metrics in constant memory."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Ints
from priorwatch.metrics.figures import Curve, Figures
from priorwatch.metrics.probability import ProbabilityLoss
from priorwatch.metrics.ranking import Ranking
from priorwatch.stats.shapes import class_indices, class_scores

# The leading bits of a float32 are its logarithm, near enough, and far cheaper to come by.
_DROPPED_BITS = 17
_FIRST, _LAST = (np.array([2.0**-30, 2.0**30], np.float32).view(np.int32) >> _DROPPED_BITS).tolist()
_BINS = _LAST - _FIRST + 1


class ScoreHistogram:
    """Accumulates odds in 64 bins per doubling, from about 1e-9 to 1e9.

    Scores in one bin count as tied, and none is moved by more than 0.008 logits.

    >>> posterior = np.array([[0.9, 0.1], [0.6, 0.4], [0.65, 0.35], [0.2, 0.8]])
    >>> ScoreHistogram().add(np.array([0, 0, 1, 1]), posterior).figures()["roc_auc"]
    0.75
    """

    def __init__(self) -> None:
        # Only the places in use are kept: a replay may hold thousands of small histograms.
        self._places = self._counts = np.arange(0)

    def add(self, labels: ArrayLike, posterior: ArrayLike) -> Self:
        """Take ``(n,)`` labels, 0 or 1, and ``(n, 2)`` probabilities."""
        posterior = class_scores(posterior, 2)
        labels = class_indices(labels, 2, len(posterior))
        with np.errstate(divide="ignore", over="ignore"):
            odds = np.divide(posterior[:, 1], posterior[:, 0], dtype=np.float32)
        bins = odds.view(np.int32)
        bins >>= _DROPPED_BITS
        np.clip(bins, _FIRST, _LAST, out=bins)
        bins -= _FIRST
        return self._enter(np.bincount(labels * _BINS + bins, minlength=2 * _BINS))

    def merge(self, other: "ScoreHistogram") -> Self:
        """Take in what another worker counted."""
        counts = np.zeros(2 * _BINS, np.int64)
        counts[other._places] = other._counts
        return self._enter(counts)

    def figures(self) -> Figures:
        """The figures of `Ranking` and of `ProbabilityLoss`."""
        ranking, loss = self._exact()
        return ranking.figures().include(loss.figures())

    def curves(self) -> dict[str, Curve]:
        """The curves of `Ranking` and of `ProbabilityLoss`."""
        ranking, loss = self._exact()
        return ranking.curves() | loss.curves()

    def _enter(self, counts: Ints) -> Self:
        counts[self._places] += self._counts
        self._places = np.flatnonzero(counts > 0)
        self._counts = counts[self._places]
        return self

    def _exact(self) -> tuple[Ranking, ProbabilityLoss]:
        labels, bins = np.divmod(self._places, _BINS)
        middles = ((bins + _FIRST) << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)
        odds = middles.astype(np.int32).view(np.float32).astype(np.float64)
        rows = labels, odds / (1 + odds), self._counts
        return Ranking().add(*rows), ProbabilityLoss().add(*rows)
