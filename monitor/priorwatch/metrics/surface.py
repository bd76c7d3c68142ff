"""The utility of a numeric forecast (Ribeiro, *Utility-based Regression*, 2011)."""

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError
from priorwatch.metrics.value_relevance import Relevance


class UtilitySurface:
    """From -1, for one extreme taken for another, to 1, for an extreme forecast exactly.

    The valleys of ``relevance`` cut the line into bumps. A forecast's benefit fades by the edge of
    the true value's bump, and its cost is full by the next bump's peak. ``p`` weighs missed
    events against false alarms. A ``tolerance`` replaces the bumps by that one distance, which is
    how the R package uba treats relevance that never rises; here the two tails are mirror images.

    >>> UtilitySurface(Relevance([(-5, 1), (0, 0), (5, 1)]))([5, 5, 5], [5, 0, -5])
    array([ 1.  , -0.25, -1.  ])
    """

    def __init__(
        self, relevance: Relevance, p: float = 0.5, tolerance: float | None = None
    ) -> None:
        if not 0 <= p <= 1:
            raise InputError("the weight of missed events must be from 0 to 1")
        self.relevance, self.p = relevance, p
        if tolerance is None and np.ptp(relevance.levels):
            self._edges, self._peaks, self._tolerances = _bumps(relevance)
        elif tolerance is None and relevance.levels.any():
            raise InputError("the relevance is the same everywhere, so no value is an extreme")
        else:
            self._edges, self._peaks = np.array([-np.inf, np.inf]), np.full(3, np.inf)
            self._tolerances = np.array([tolerance or 0.0])

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike) -> Floats:
        """The utility of each forecast; the two arrays are broadcast together."""
        y, forecast = np.asarray(y_true, np.float64), np.asarray(y_pred, np.float64)
        bump = np.searchsorted(self._edges[:-1], y, side="right") - 1
        upward, error = forecast > y, np.abs(forecast - y)

        def loss(landmark: Floats) -> Floats:
            reach = np.minimum(self._tolerances[bump], np.abs(landmark - y))
            return np.where(error < reach, error / np.where(reach > 0, reach, 1), 1.0)

        actual = self.relevance(y)
        stakes = self.p * actual + (1 - self.p) * self.relevance(forecast)
        benefit = actual * (1 - loss(self._edges[bump + upward]))
        return benefit - stakes * loss(self._peaks[bump + 2 * upward])


def _bumps(relevance: Relevance) -> tuple[Floats, Floats, Floats]:
    """Edges, peaks (infinite if none, with one such added at each end) and tolerances."""
    level_points = relevance.slopes == 0
    level_points[[0, -1]] = True
    levels = relevance.levels[level_points]
    starts = np.diff(levels, prepend=np.nan) != 0
    plateau = starts.cumsum() - 1
    places = np.bincount(plateau, relevance.values[level_points]) / np.bincount(plateau)
    rises = np.diff(levels[starts]) > 0
    valleys = places[np.append(True, ~rises) & np.append(rises, True)]
    summits = places[np.append(True, rises) & np.append(~rises, True)]

    edges = np.concatenate([[-np.inf], valleys, [np.inf]])
    bump = np.searchsorted(valleys, summits)
    peaks = np.full(len(valleys) + 3, np.inf)
    peaks[bump + 1] = summits
    widths = 2 * np.minimum(summits - edges[bump], edges[bump + 1] - summits)
    # Only the outer bumps can lack a peak; they take their neighbour's tolerance.
    return edges, peaks, np.interp(np.arange(len(valleys) + 1), bump, widths)
