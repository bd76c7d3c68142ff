"""The threshold that would have cost least, for scores that rank well but are not calibrated."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.costs.matrix import NO_FIELDS, CostMatrix, Fields
from priorwatch.errors import InputError
from priorwatch.metrics.ranking import Ranking
from priorwatch.stats.shapes import class_indices


class BestThreshold(NamedTuple):
    """Choosing action 1 where ``score >= threshold`` had this ``mean_cost`` on the rows seen."""

    threshold: float
    mean_cost: float


class ThresholdSearch:
    """Accumulates labelled rows, and tries every cut between their scores (Elkan, 2001).

    >>> search = ThresholdSearch(CostMatrix.binary(fp=1, fn=5))
    >>> search.add([0, 1, 0, 1], [0.125, 0.375, 0.5, 0.75]).best()
    BestThreshold(threshold=0.25, mean_cost=0.25)
    """

    def __init__(self, costs: CostMatrix) -> None:
        if costs.constant.shape != (2, 2):
            raise InputError("a threshold needs two classes and two actions")
        self._costs, self._regrets = costs, Ranking()
        self._rows, self._unflagged_cost = 0.0, 0.0

    def add(
        self,
        labels: ArrayLike,
        scores: ArrayLike,
        fields: Fields = NO_FIELDS,
        weights: Floats | float = 1.0,
    ) -> Self:
        """Take ``(n,)`` labels, 0 or 1, with their scores and the fields that the costs need."""
        truth = class_indices(labels, 2, np.size(scores))
        passed, stopped = (
            self._costs.realised(np.full_like(truth, action), truth, fields) * weights
            for action in (0, 1)
        )
        self._regrets.add(truth, scores, (passed - stopped) * (2 * truth - 1))
        self._rows += float(np.broadcast_to(weights, truth.shape).sum())
        self._unflagged_cost += float(passed.sum())
        return self

    def merge(self, other: "ThresholdSearch") -> Self:
        """Take in what another worker counted."""
        self._regrets.merge(other._regrets)
        self._rows += other._rows
        self._unflagged_cost += other._unflagged_cost
        return self

    def best(self) -> BestThreshold | None:
        """The highest of the cheapest cuts, halfway between two scores; None without rows."""
        if not self._rows:
            return None
        scores, wasted, saved = self._regrets.cuts()
        cut = int((wasted - saved).argmin())
        if cut == len(scores) - 1:
            threshold = scores[cut]
        else:
            passed = scores[cut + 1]
            halfway = (scores[cut] + passed) / 2 if cut else passed
            threshold = max(halfway, np.nextafter(passed, np.inf))
        total = self._unflagged_cost + wasted[cut] - saved[cut]
        return BestThreshold(float(threshold), float(total / self._rows))
