"""How well scores rank two classes: ROC, precision-recall and cost curves, and their areas."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, Ints
from priorwatch.errors import InputError
from priorwatch.metrics.confusion import ONE_CLASS
from priorwatch.metrics.figures import Curve, Figures, ratio
from priorwatch.stats.shapes import class_indices


class Ranking:
    """Accumulates the weight of negatives and positives at each distinct score.

    Results are exact, and memory grows with the number of distinct scores: on an endless stream,
    round the scores first. Tied scores cross a threshold together.

    >>> ranking = Ranking().add([0, 1], [0.1, 0.35]).merge(Ranking().add([0, 1], [0.4, 0.8]))
    >>> ranking.figures()["roc_auc"]
    0.75
    """

    def __init__(self) -> None:
        self._tables: list[Floats] = [np.zeros((3, 0))]
        self._unsorted = 0

    def add(self, labels: ArrayLike, scores: ArrayLike, weights: ArrayLike = 1.0) -> Self:
        """Take ``(n,)`` labels, 0 or 1, and ``(n,)`` scores, on any scale, of class 1."""
        positive, weight = (
            class_indices(labels, 2, np.size(scores)),
            np.asarray(weights, np.float64),
        )
        table = np.array([scores, (1 - positive) * weight, positive * weight], np.float64)
        if np.isnan(table).any():
            raise InputError("scores and weights must not be NaN")
        return self._append(table)

    def merge(self, other: "Ranking") -> Self:
        """Take in what another worker counted."""
        return self._append(other._table())

    def cuts(self) -> tuple[Floats, Floats, Floats]:
        """Falling thresholds from infinity, with the negatives and positives at or above each."""
        return np.append(np.inf, self._table()[0, ::-1]), *self._flagged()

    def figures(self) -> Figures:
        """``roc_auc``, and ``average_precision``: the area under the stepped PR curve."""
        (fp, tp), (_, negatives, positives) = self._flagged(), self._table()[:, ::-1]
        auc = ratio(negatives @ (tp[1:] + tp[:-1]) / 2, fp[-1] * tp[-1])
        average = ratio(positives @ _precision(fp, tp)[1:], tp[-1]) if fp[-1] else math.nan
        return Figures().put("roc_auc", auc, ONE_CLASS).put("average_precision", average, ONE_CLASS)

    def curves(self) -> dict[str, Curve]:
        """``roc``, ``precision_recall`` (recall on x) and ``cost``; none unless both classes came.

        The cost curve (Drummond and Holte, 2006) is the least normalised cost that any threshold
        reaches, against the share of the stakes that lies with the positives.
        """
        fp, tp = self._flagged()
        if not (fp[-1] and tp[-1]):
            return {}
        precision = _precision(fp, tp)
        fpr, tpr = np.divide(fp, fp[-1], out=fp), np.divide(tp, tp[-1], out=tp)
        corners = upper_hull(fpr, tpr)
        false, true = fpr[corners], tpr[corners]
        # Neighbouring corners cost the same where the stakes balance what one trades for the other.
        stakes = np.diff(false) / (np.diff(false) + np.diff(true))
        least = (1 - true[1:]) * stakes + false[1:] * (1 - stakes)
        return {
            "roc": Curve(fpr, tpr),
            "precision_recall": Curve(tpr, precision),
            "cost": Curve(np.concatenate([[0], stakes, [1]]), np.pad(least, 1)),
        }

    def _flagged(self) -> tuple[Floats, Floats]:
        counts = self._table()[1:, ::-1]
        totals = np.zeros((2, counts.shape[1] + 1))
        counts.cumsum(axis=1, out=totals[:, 1:])
        return totals[0], totals[1]

    def _append(self, table: Floats) -> Self:
        self._tables.append(table)
        self._unsorted += table.shape[1]
        if self._unsorted > max(4096, self._tables[0].shape[1]):
            self._table()
        return self

    def _table(self) -> Floats:
        """``(3, distinct)``: rising scores, with their negatives and positives."""
        if len(self._tables) > 1:
            table = np.concatenate(self._tables, axis=1)
            self._tables, self._unsorted = [table], 0
            order = table[0].argsort()
            for row in table:
                row[:] = row[order]
            # Each run of equal scores is added into its first column, and the gaps closed.
            repeats = np.flatnonzero(table[0, 1:] == table[0, :-1]) + 1
            places = repeats - np.arange(1, len(repeats) + 1)
            self._tables = [table[:, : table.shape[1] - len(repeats)]]
            for index, row in enumerate(table if len(repeats) else ()):
                extra = row[repeats] if index else 0.0
                self._tables[0][index] = np.delete(row, repeats)
                np.add.at(row, places, extra)
        return self._tables[0]


def upper_hull(x: Floats, y: Floats) -> Ints:
    """Indices of the corners of the upper convex hull of a path along which neither axis falls.

    >>> upper_hull(np.array([0.0, 0, 1, 2]), np.array([0.0, 2, 2, 4]))
    array([0, 1, 3])
    """
    corners, spans = [0], [(0, len(x) - 1)]
    while spans:
        start, end = spans.pop()
        height = (y[start : end + 1] - y[start]) * (x[end] - x[start])
        height -= (x[start : end + 1] - x[start]) * (y[end] - y[start])
        if height.max() > 0:
            top = start + int(height.argmax())
            spans += [(top, end), (start, top)]
        else:
            corners.append(end)
    return np.array(corners, np.int64)


def _precision(fp: Floats, tp: Floats) -> Floats:
    """Precision at each cut; before anything is flagged, that of the first cut."""
    precision = fp + tp
    flagged = precision > 0
    np.divide(tp, precision, out=precision, where=flagged)
    precision[: flagged.argmax()] = precision[flagged.argmax()]
    return precision
