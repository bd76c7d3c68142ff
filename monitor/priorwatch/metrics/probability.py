"""How good scores are as probabilities: log loss, Brier score and calibration."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError
from priorwatch.metrics.confusion import NO_ROWS
from priorwatch.metrics.figures import Curve, Figures, ratio
from priorwatch.stats.shapes import class_indices

# Tenths, for the calibration error, and finer near the ends, where rare events are scored.
_TAIL = np.array([0.001, 0.003, 0.01, 0.03])
_TENTHS = np.linspace(0, 1, 11)[1:-1]
_EDGES = np.concatenate([_TAIL, _TENTHS, 1 - _TAIL[::-1]])
_TENTH_STARTS = np.append(0, np.searchsorted(_EDGES, _TENTHS, side="right"))


class ProbabilityLoss:
    """Accumulates losses in constant memory.

    With two classes, the Brier score and calibration concern the second class. With more, the
    Brier score sums over classes and calibration concerns the likeliest. The calibration error is
    the mean gap between probability and outcome over ten bins of equal width. For the log loss a
    probability of 0 counts as 2.2e-16.

    >>> ProbabilityLoss().add([0, 1], [0.25, 0.75]).figures()["brier"]
    0.0625
    """

    def __init__(self) -> None:
        self._losses = np.zeros(2)
        self._bins = np.zeros((3, len(_EDGES) + 1))

    def add(self, labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """Take ``(n,)`` class indices, with ``(n, K)`` probabilities or ``(n,)`` of class 1."""
        given: Floats = np.asarray(probabilities, np.float64)
        if given.ndim == 1:
            given = np.column_stack([1 - given, given])
        if given.size and not (given.min() >= 0 and given.max() <= 1):
            raise InputError("probabilities must be from 0 to 1")
        truth, rows = class_indices(labels, given.shape[1], len(given)), np.arange(len(given))
        weight = np.broadcast_to(np.asarray(weights, np.float64), rows.shape)
        of_truth = given[rows, truth]
        if given.shape[1] == 2:
            stated, happened = given[:, 1], truth.astype(np.float64)
            squares = (stated - truth) ** 2
        else:
            stated = given.max(axis=1)
            # Classes that tie for likeliest share the credit.
            happened = (of_truth == stated) / (given == stated[:, None]).sum(axis=1, dtype=np.int32)
            squares = np.einsum("nk,nk->n", given, given) - 2 * of_truth + 1
        logs = np.log(np.maximum(of_truth, np.finfo(np.float64).eps))
        self._losses += -(logs * weight).sum(), (squares * weight).sum()
        bins = np.searchsorted(_EDGES, stated)
        terms = (weight, weight * stated, weight * happened)
        self._bins += [np.bincount(bins, term, len(_EDGES) + 1) for term in terms]
        return self

    def merge(self, other: "ProbabilityLoss") -> Self:
        """Take in what another worker counted."""
        self._losses += other._losses
        self._bins += other._bins
        return self

    def figures(self) -> Figures:
        """``log_loss``, ``brier`` and ``calibration_error``."""
        rows, stated, happened = np.add.reduceat(self._bins, _TENTH_STARTS, axis=1)
        totals = (*self._losses, np.abs(stated - happened).sum())
        figures = Figures()
        for name, total in zip(("log_loss", "brier", "calibration_error"), totals, strict=True):
            figures.put(name, ratio(total, rows.sum()), NO_ROWS)
        return figures

    def curves(self) -> dict[str, Curve]:
        """``calibration``: the share that happened against the mean probability, bin by bin."""
        rows, stated, happened = self._bins[:, self._bins[0] > 0]
        return {"calibration": Curve(stated / rows, happened / rows)} if len(rows) else {}
