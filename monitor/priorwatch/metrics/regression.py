"""Metrics for forecasts of rare extreme values.

Precision, recall and their curves follow Ribeiro, *Utility-based Regression* (2011); SERA follows
Ribeiro and Moniz, *Imbalanced Regression and Extreme Value Prediction* (2020).
"""

import math
from collections import defaultdict
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError
from priorwatch.metrics.confusion import NO_ROWS
from priorwatch.metrics.figures import Curve, Figures, f_measure, ratio
from priorwatch.metrics.ranking import Ranking, upper_hull
from priorwatch.metrics.surface import UtilitySurface

_LEVELS = np.arange(101) / 100


class Extremes:
    """Accumulates a forecast's record on *events*: values of relevance ``threshold`` or more.

    For its curves it keeps every distinct utility, so memory grows with the rows.

    >>> from priorwatch.metrics import Relevance
    >>> surface = UtilitySurface(Relevance([(-5, 1), (0, 0), (5, 1)]))
    >>> figures = Extremes(surface).add([0.0, 5.0], [0.0, 0.0]).figures()
    >>> figures["recall"], figures["sera"], figures.reasons["precision"]
    (0.375, 25.0, 'no extreme value was forecast')
    """

    def __init__(self, surface: UtilitySurface, threshold: float = 0.8) -> None:
        if not 0 < threshold <= 1:
            raise InputError("the relevance threshold must be above 0 and at most 1")
        self.surface, self.threshold = surface, threshold
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._squares_by_level = np.zeros(len(_LEVELS))
        self._ranking = Ranking()

    def add(self, y_true: ArrayLike, y_pred: ArrayLike) -> Self:
        """Take ``(n,)`` true values and their ``(n,)`` forecasts."""
        y, forecast = np.asarray(y_true, np.float64), np.asarray(y_pred, np.float64)
        if y.shape != forecast.shape or not np.isfinite([y, forecast]).all():
            raise InputError("true values and forecasts must be finite, and equally many")
        actual, claimed = self.surface.relevance(y), self.surface.relevance(forecast)
        event, alarm = actual >= self.threshold, claimed >= self.threshold
        with np.errstate(over="ignore", invalid="ignore"):
            utility, errors = self.surface(y, forecast), np.abs(forecast - y)
            squares = errors**2
            weighted_squares = actual * squares
        terms = {
            "rows": len(y),
            "events": event,
            "alarms": alarm,
            "utility": utility,
            "squares": squares,
            "errors": errors,
            "sera": weighted_squares,
            "won_on_events": 1 + utility[event],
            "most_on_events": 1 + actual[event],
            "won_on_alarms": 1 + utility[alarm],
            "most_on_alarms": 1 + claimed[alarm],
            "worst_on_others": 2 - self.surface.p * (1 - actual[~event]),
        }
        for name, values in terms.items():
            self._sums[name] += float(np.sum(np.asarray(values)))
        level = np.searchsorted(_LEVELS, actual, side="right") - 1
        self._squares_by_level += np.bincount(level, squares, len(_LEVELS))
        self._ranking.add(event, utility, np.where(event, 1 + utility, 1 - utility))
        return self

    def merge(self, other: "Extremes") -> Self:
        """Take in what another worker, with the same surface and threshold, counted."""
        for name, total in other._sums.items():
            self._sums[name] += total
        self._squares_by_level += other._squares_by_level
        self._ranking.merge(other._ranking)
        return self

    def figures(self, beta: float = 1.0) -> Figures:
        """Plain errors, SERA, utility, and the utility-based precision, recall, F and areas."""
        sums = self._sums
        precision = ratio(sums["won_on_alarms"], sums["most_on_alarms"])
        recall = ratio(sums["won_on_events"], sums["most_on_events"])
        mean_utility = ratio(sums["utility"], sums["rows"])
        roc_auc = pr_auc = math.nan
        if hull := self._hull():
            roc_auc = float(np.trapezoid(hull.y, hull.x) / (hull.x[-1] * hull.y[-1]))
            pr_auc = _precision_area(*hull)
        huge, both = "the errors are too large to square", "it needs extreme and ordinary values"
        return (
            Figures()
            .put("events", int(sums["events"]), NO_ROWS)
            .put("forecast_events", int(sums["alarms"]), NO_ROWS)
            .put(
                "rmse",
                math.sqrt(ratio(sums["squares"], sums["rows"])),
                huge if sums["rows"] else NO_ROWS,
            )
            .put("mae", ratio(sums["errors"], sums["rows"]), NO_ROWS)
            .put("sera", sums["sera"], huge)
            .put("total_utility", sums["utility"], NO_ROWS)
            .put("mean_utility", mean_utility, NO_ROWS)
            .put("normalised_mean_utility", (mean_utility + 1) / 2, NO_ROWS)
            .put("precision", precision, "no extreme value was forecast")
            .put("recall", recall, "no true value is extreme")
            .put("f_beta", f_measure(precision, recall, beta), "it needs both precision and recall")
            .put("roc_auc", roc_auc, both)
            .put("pr_auc", pr_auc, both)
        )

    def curves(self) -> dict[str, Curve]:
        """``roc`` and ``precision_recall``, where defined, and ``ser``: the squared error of the
        values at or above each relevance, whose area is SERA."""
        curves = {"ser": Curve(_LEVELS, self._squares_by_level[::-1].cumsum()[::-1])}
        if hull := self._hull():
            curves["roc"] = Curve(hull.x / hull.x[-1], hull.y / hull.y[-1])
            # A straight piece of the hull is bent in these axes, so it needs points in between.
            corners = np.arange(len(hull.x))
            along = np.linspace(0, corners[-1], 16 * corners[-1] + 1)[1:]
            fp, tp = (np.interp(along, corners, axis) for axis in hull)
            precision = tp / (tp + fp)
            curves["precision_recall"] = Curve(
                np.append(0, tp / tp[-1]), np.append(precision[0], precision)
            )
        return curves

    def _hull(self) -> Curve | None:
        """Utility won on events against utility lost on the rest, ranking cases by utility."""
        ends = self._sums["worst_on_others"], self._sums["most_on_events"]
        if not all(ends):
            return None
        _, lost, won = self._ranking.cuts()
        fp, tp = np.append(lost, ends[0]), np.append(won, ends[1])
        corners = upper_hull(fp, tp)
        return Curve(fp[corners], tp[corners])


def _precision_area(fp: Floats, tp: Floats) -> float:
    """The exact area under ``tp / (tp + fp)`` against recall, along straight pieces from 0."""
    flagged = fp + tp
    gained, added = np.diff(tp), np.diff(flagged)
    marginal = gained / added
    growth = np.log1p(added / np.where(flagged[:-1] > 0, flagged[:-1], np.inf))
    pieces = marginal * (gained + (tp[:-1] - marginal * flagged[:-1]) * growth)
    return float(pieces.sum() / tp[-1])
