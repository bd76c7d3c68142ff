"""Every labelled figure of a classifier, gathered in one pass."""

import math
from collections.abc import Mapping

import numpy as np

from priorwatch import metrics
from priorwatch.arrays import Floats, Ints
from priorwatch.costs import CostMatrix, ThresholdSearch, rebalancing_factor
from priorwatch.engine.rows.margins import log_odds
from priorwatch.metrics import Confusion, Curve, Figures, ProbabilityLoss, Ranking
from priorwatch.metrics.confusion import NO_ROWS, per_class
from priorwatch.metrics.figures import ratio, weighted_mean

MOST_RANKED = 20
"""Exact areas keep every score of every class, so they stop at this many classes."""


class Grading:
    """Decides by ``costs``, or at ``threshold`` if one is given, and grades the decisions."""

    def __init__(self, costs: CostMatrix, threshold: float | None) -> None:
        self._costs, self._threshold = costs, threshold
        classes = len(costs.classes)
        self.confusion = Confusion(classes, len(costs.actions))
        self._decided, self._paid = np.zeros(len(costs.actions)), 0.0
        self._labelled = np.zeros(len(costs.actions))
        self._loss = ProbabilityLoss()
        ranked = [1] if classes == 2 else range(classes * (classes <= MOST_RANKED))
        self._rankings = {index: Ranking() for index in ranked}
        self._search = ThresholdSearch(costs) if costs.constant.shape == (2, 2) else None

    @property
    def rows(self) -> int:
        """How many rows were decided, with or without a label."""
        return int(self._decided.sum())

    @property
    def labelled(self) -> int:
        """How many rows were graded."""
        return int(self._labelled.sum())

    def is_selective(self) -> bool:
        """Whether flagged rows have labels at another rate than the rest, clearly and by much."""
        flags, share = self._costs.flags, self.labelled / max(self.rows, 1)
        flagged = self._decided[flags].sum()
        excess = abs(self._labelled[flags].sum() - share * flagged)
        variance = flagged * (1 - flagged / max(self.rows, 1)) * share * (1 - share)
        return bool(excess > max(5 * variance**0.5, share * min(flagged, self.rows - flagged) / 5))

    def add(
        self,
        costs: CostMatrix,
        posterior: Floats,
        labels: Ints,
        fields: Mapping[str, Floats],
        margins: Floats | None,
        audit: Floats | None = None,
    ) -> None:
        """Take rows that share ``costs``: the model's, or a segment's. A missing label is -1.

        Given each row's ``audit`` probability, or 0, only audited rows count, by its inverse.
        """
        if self._threshold is None:
            decisions = costs.decide(posterior, fields)
        else:
            decisions = (posterior[:, 1] >= self._threshold).astype(np.int64)
        self._decided += np.bincount(decisions, minlength=len(self._decided))
        known = labels >= 0 if audit is None else (labels >= 0) & (audit > 0)
        weights = 1.0 if audit is None else 1 / audit[known]
        posterior, labels, decisions = posterior[known], labels[known], decisions[known]
        fields = {name: values[known] for name, values in fields.items()}
        self._labelled += np.bincount(decisions, minlength=len(self._decided))
        self.confusion.add(labels, decisions, weights)
        self._paid += float((costs.realised(decisions, labels, fields) * weights).sum())
        self._loss.add(labels, posterior, weights)
        for index, ranking in self._rankings.items():
            # Large logits all round to a probability of 1, so they are ranked as they came.
            scores = posterior[:, index] if margins is None else log_odds(margins, index)[known]
            ranking.add(labels == index, scores, weights)
        if self._search:
            self._search.merge(ThresholdSearch(costs).add(labels, posterior[:, 1], fields, weights))

    def figures(self, beta: float, threshold: float | None, relevance: Floats | None) -> Figures:
        """All figures; ``threshold`` is the one that every row was decided by, if there is one."""
        costs, matrix = self._costs, self.confusion.matrix
        labelled, figures = matrix.sum(), Figures()
        if costs.predicts_classes and len(matrix) > 2:
            figures.include(metrics.multiclass_metrics(matrix, beta))
        else:
            sides, flags = np.eye(2)[costs.positives * 1], np.eye(2)[costs.flags * 1]
            matrix = sides.T @ matrix @ flags
            figures.put("true_rate", ratio(matrix[1].sum(), labelled), NO_ROWS)
            figures.put("flagged", ratio(self._decided[costs.flags].sum(), self.rows), NO_ROWS)
            figures.include(metrics.binary_metrics(matrix, beta))
        if relevance is not None:
            weighted = metrics.relevance_metrics(matrix, relevance, beta)
            figures.include(weighted, "relevance_{}".format)
        figures.include(self._areas()).include(self._loss.figures())
        paid = self._paid if labelled else math.nan
        for name, total in (("cost", paid), ("utility", 0.0 - paid)):
            figures.put(f"total_{name}", total, NO_ROWS)
            figures.put(f"mean_{name}", ratio(total, labelled), NO_ROWS)
        if self._search:
            best, cost = self._search.best() or (math.nan, math.nan)
            figures.put("best_threshold", best, NO_ROWS).put("best_mean_cost", cost, NO_ROWS)
        if threshold is not None and 0 < threshold < 1:
            figures.put("rebalancing_factor", rebalancing_factor(threshold), "it is too large")
        return figures.include(self._details(matrix, beta))

    def curves(self) -> dict[str, Curve]:
        """Thinned curves: all four for two classes, and the calibration curve for more."""
        curves = self._rankings[1].curves() if len(self._rankings) == 1 else {}
        return {name: curve.thinned() for name, curve in (curves | self._loss.curves()).items()}

    def _areas(self) -> Figures:
        each = [ranking.figures() for ranking in self._rankings.values()]
        reason = "it needs rows of two or more classes"
        if not each:
            reason = f"it is not computed for more than {MOST_RANKED} classes"
        areas = Figures()
        for name in ("roc_auc", "average_precision"):
            areas.put(name, weighted_mean(np.array([one[name] for one in each], float)), reason)
        return areas

    def _details(self, matrix: Floats, beta: float) -> Figures:
        costs, details = self._costs, Figures()
        if not costs.predicts_classes:
            for action, rows in zip(costs.actions, self._decided, strict=True):
                details.put(f"action_{action}_share", ratio(rows, self.rows), NO_ROWS)
        if len(matrix) == 2:
            names = ("true_negatives", "false_positives", "false_negatives", "true_positives")
            for name, rows in zip(names, matrix.ravel(), strict=True):
                details.put(name, int(rows), NO_ROWS)
            return details
        true = matrix.sum(axis=1)
        table = per_class(matrix.diagonal(), true, matrix.sum(axis=0), beta)
        for name, rows, (precision, recall, f_beta, _) in zip(
            costs.classes, true, table.T, strict=True
        ):
            details.put(f"class_{name}_rows", int(rows), NO_ROWS)
            details.put(f"class_{name}_precision", precision, "it was never predicted")
            details.put(f"class_{name}_recall", recall, "it has no rows")
            details.put(f"class_{name}_f_beta", f_beta, "it has no rows and was never predicted")
        return details
