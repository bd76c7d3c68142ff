"""How much each value of a numeric target matters (Ribeiro, *Utility-based Regression*, 2011)."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError

Tails = Literal["both", "high", "low"]


class Relevance:
    """A monotone cubic curve through control points ``(value, relevance[, slope])``.

    A slope that is left out is 0 at the ends and the mean of the neighbouring secants between
    them. At a peak or a valley it is always 0. Beyond the points the curve is flat.

    >>> Relevance([(-5, 1), (0, 0), (4, 1)])([-9, 0, 2, 4])
    array([1. , 0. , 0.5, 1. ])
    """

    def __init__(self, points: Sequence[Sequence[float]]) -> None:
        if len(points) < 2 or any(len(point) not in (2, 3) for point in points):
            raise InputError("relevance needs two or more points: value, relevance, optional slope")
        if not all(np.isfinite(point).all() and 0 <= point[1] <= 1 for point in points):
            raise InputError("control points must be finite, with a relevance from 0 to 1")
        rows = np.array(sorted((*point, np.nan)[:3] for point in points), np.float64)
        self.values: Floats = rows[:, 0]
        self.levels: Floats = rows[:, 1]
        if not np.diff(self.values).all():
            raise InputError("control points must have distinct values")
        secants = np.diff(self.levels) / np.diff(self.values)
        derived = np.pad((secants[1:] + secants[:-1]) / 2, 1)
        slopes = np.where(np.isnan(rows[:, 2]), derived, rows[:, 2])
        slopes[1:-1][secants[1:] * secants[:-1] < 0] = 0
        self.slopes: Floats = _monotone(slopes, secants)

    @classmethod
    def from_boxplot(cls, y: ArrayLike, tails: Tails = "both", coef: float = 1.5) -> "Relevance":
        """0 at the median of ``y``, and 1 from the whisker of each wanted tail that has outliers.

        >>> Relevance.from_boxplot([1, 2, 3, 4, 5, 6, 40]).levels
        array([0., 0., 1.])
        """
        ordered = np.sort(np.asarray(y, np.float64))
        if not len(ordered) or not np.isfinite(ordered).all():
            raise InputError("a box plot needs values, all of them finite")
        half = (len(ordered) + 1) // 2
        lower, upper = np.median(ordered[:half]), np.median(ordered[-half:])
        reach = coef * (upper - lower)
        inside = ordered[(ordered >= lower - reach) & (ordered <= upper + reach)]
        low = (inside[0], 1) if tails != "high" and ordered[0] < inside[0] else (ordered[0], 0)
        high = (inside[-1], 1) if tails != "low" and ordered[-1] > inside[-1] else (ordered[-1], 0)
        median = float(np.median(ordered))
        if not low[0] < median < high[0]:
            raise InputError(
                f"the box plot gives no relevance, because too many values equal {median:g}; "
                "give control points"
            )
        return cls([(*point, 0) for point in (low, (median, 0), high)])

    def __call__(self, y: ArrayLike) -> Floats:
        """The relevance of each value, from 0 to 1."""
        at = np.clip(np.asarray(y, np.float64), self.values[0], self.values[-1])
        left = np.searchsorted(self.values[:-1], at, side="right") - 1
        width = self.values[left + 1] - self.values[left]
        z = (at - self.values[left]) / width
        blend = z * z * (3 - 2 * z)
        bend = width * z * (1 - z) * (self.slopes[left] * (1 - z) - self.slopes[left + 1] * z)
        start, end = self.levels[left], self.levels[left + 1]
        # Control points are met exactly, since thresholds are often set to their relevance.
        return np.where(z == 1, end, np.clip(start + (end - start) * blend + bend, 0, 1))


def _monotone(slopes: Floats, secants: Floats) -> Floats:
    """Flatten slopes that would make a piece overshoot (Fritsch and Carlson, 1980)."""
    for piece, secant in enumerate(secants):
        a, c = np.abs(slopes[piece : piece + 2] / secant) if secant else (0.0, 0.0)
        first, second = 2 * a + c - 3, a + 2 * c - 3
        overshoots = first > 0 and second > 0 and a * (first + second) < first**2
        scale = 3 / np.hypot(a, c) if overshoots else 1
        slopes[piece : piece + 2] = a * scale * secant, c * scale * secant
    return slopes
