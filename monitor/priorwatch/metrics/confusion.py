"""Metrics of decisions, from a confusion matrix whose rows are the true classes.

The definitions are those of Branco, Torgo and Ribeiro: *A Survey of Predictive Modeling on
Imbalanced Domains* (2016), and *Relevance-Based Evaluation Metrics for Multi-class Imbalanced
Domains* (2017).
"""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError
from priorwatch.metrics.figures import Figures, f_measure, ratio, weighted_mean
from priorwatch.stats.shapes import class_indices

NO_ROWS = "there are no labelled rows"
ONE_CLASS = "it needs rows of both classes"


class Confusion:
    """Accumulates ``matrix[true class, decision]``; there may be more actions than classes.

    >>> one, other = Confusion(2).add([0, 1], [0, 0]), Confusion(2).add([1], [1])
    >>> one.merge(other).matrix
    array([[1., 0.],
           [1., 1.]])
    """

    def __init__(self, classes: int, actions: int | None = None) -> None:
        self.matrix: Floats = np.zeros((classes, actions or classes))

    def add(self, labels: ArrayLike, decisions: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """Count ``(n,)`` class indices against ``(n,)`` action indices."""
        truth = class_indices(labels, len(self.matrix), np.size(decisions))
        chosen = class_indices(decisions, self.matrix.shape[1], len(truth))
        np.add.at(self.matrix, (truth, chosen), weights)
        return self

    def merge(self, other: "Confusion") -> Self:
        """Take in what another worker counted."""
        self.matrix += other.matrix
        return self


def utility_metrics(matrix: ArrayLike, utility: ArrayLike) -> Figures:
    """Total and mean utility; ``utility`` is laid out like ``matrix``, with costs negative.

    >>> utility_metrics([[8, 1], [1, 0]], [[0, -1], [-5, 3]])
    {'total_utility': -6.0, 'mean_utility': -0.6}
    """
    counts = np.asarray(matrix, np.float64)
    total = float(np.vdot(counts, np.asarray(utility, np.float64)))
    figures = Figures().put("total_utility", total, "the utilities are not finite")
    return figures.put("mean_utility", ratio(total, counts.sum()), NO_ROWS)


def binary_metrics(matrix: ArrayLike, beta: float = 1.0) -> Figures:
    """Metrics of ``[[tn, fp], [fn, tp]]``.

    >>> figures = binary_metrics([[90, 0], [10, 0]])
    >>> figures["accuracy"], figures["adjusted_g_mean"], figures.reasons["precision"]
    (0.9, 0.0, 'no row was predicted positive')
    """
    counts = np.asarray(matrix, np.float64)
    if counts.shape != (2, 2):
        raise InputError(f"expected a matrix of two classes, not the shape {counts.shape}")
    (tn, fp), (fn, tp) = counts.tolist()
    rows = tn + fp + fn + tp
    recall, specificity = ratio(tp, tp + fn), ratio(tn, tn + fp)
    g_mean = math.sqrt(recall * specificity)
    negatives = ratio(tn + fp, rows)
    adjusted = (g_mean + specificity * negatives) / (1 + negatives) if recall > 0 else g_mean
    f_beta = ratio((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp)
    return (
        Figures()
        .put("accuracy", ratio(tp + tn, rows), NO_ROWS)
        .put("precision", ratio(tp, tp + fp), "no row was predicted positive")
        .put("recall", recall, "no row is positive")
        .put("specificity", specificity, "no row is negative")
        .put("f_beta", f_beta, "no row is positive or was predicted positive")
        .put("g_mean", g_mean, ONE_CLASS)
        .put("adjusted_g_mean", adjusted, ONE_CLASS)
        .include(_matthews(*_margins(counts)))
    )


def multiclass_metrics(matrix: ArrayLike, beta: float = 1.0) -> Figures:
    """Unweighted means over the classes of a ``(K, K)`` matrix: see `macro_metrics`.

    >>> multiclass_metrics([[5, 0, 0], [0, 10, 0], [0, 300, 0]])["recall"]
    0.6666666666666666
    """
    return macro_metrics(*_margins(matrix), beta)


def macro_metrics(hits: Floats, true: Floats, predicted: Floats, beta: float = 1.0) -> Figures:
    """Unweighted means over classes, from a matrix's ``(K,)`` diagonal, row and column sums.

    Recall and the G-mean leave out classes without rows. A class that has rows and was never
    predicted has precision 0. ``f_beta`` is the mean of the classes' own.
    """
    precision, recall, f_beta, balance = per_class(hits, true, predicted, beta)
    precision[(predicted == 0) & (true > 0)] = 0
    with np.errstate(divide="ignore"):
        logs = np.log(recall[true > 0])
    return (
        Figures()
        .put("accuracy", ratio(hits.sum(), true.sum()), NO_ROWS)
        .put("precision", weighted_mean(precision), NO_ROWS)
        .put("recall", weighted_mean(recall), NO_ROWS)
        .put("f_beta", weighted_mean(f_beta), NO_ROWS)
        .put("g_mean", math.exp(ratio(logs.sum(), len(logs))), NO_ROWS)
        .put("adjusted_g_mean", math.nan, "it is defined for two classes only")
        .put("cba", weighted_mean(balance), NO_ROWS)
        .include(_matthews(hits, true, predicted))
    )


def relevance_metrics(matrix: ArrayLike, relevance: ArrayLike, beta: float = 1.0) -> Figures:
    """Means over the classes of a ``(K, K)`` matrix, weighted by their ``(K,)`` relevance.

    A class whose own figure is undefined is left out, and the other weights are rescaled.
    ``f_beta`` combines the two means; ``average_f_beta`` is the mean of the classes' own.

    >>> relevance_metrics([[5, 0, 0], [0, 10, 0], [0, 300, 0]], [1, 0.9, 0.1])["recall"]
    0.95
    """
    weights = np.asarray(relevance, np.float64)
    if weights.shape != np.shape(matrix)[:1]:
        raise InputError("expected one relevance for each class")
    if not (((weights >= 0) & (weights <= 1)).all() and weights.any()):
        raise InputError("each relevance must be from 0 to 1, and at least one above 0")
    precision, recall, average_f, balance = (
        weighted_mean(values, weights) for values in per_class(*_margins(matrix), beta)
    )
    unseen = "no relevant class has rows or was predicted"
    return (
        Figures()
        .put("recall", recall, "no relevant class has rows")
        .put("precision", precision, "no relevant class was predicted")
        .put("f_beta", f_measure(precision, recall, beta), "it needs both precision and recall")
        .put("average_f_beta", average_f, unseen)
        .put("cba", balance, unseen)
    )


def per_class(hits: Floats, true: Floats, predicted: Floats, beta: float) -> Floats:
    """``(4, K)`` precision, recall, F-beta and class balance accuracy; NaN where undefined."""
    blend = (beta**2 * true + predicted) / (1 + beta**2)
    with np.errstate(invalid="ignore"):
        table: Floats = hits / np.array([predicted, true, blend, np.maximum(true, predicted)])
    return table


def _margins(matrix: ArrayLike) -> tuple[Floats, Floats, Floats]:
    counts = np.asarray(matrix, np.float64)
    if counts.shape != (len(counts), len(counts)):
        raise InputError(f"expected a square matrix, not the shape {counts.shape}")
    return counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)


def _matthews(hits: Floats, true: Floats, predicted: Floats) -> Figures:
    rows = true.sum()
    spread = (predicted @ (predicted.sum() - predicted)) * (true @ (rows - true))
    mcc = ratio(rows * hits.sum() - true @ predicted, math.sqrt(spread))
    return Figures().put("mcc", mcc, "the labels or the predictions are all the same")
