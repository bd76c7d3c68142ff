"""What metrics are returned in: numbers that may be undefined, and curves."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats


class Figures(dict[str, float | None]):
    """Metrics by name. One that is undefined is None, and ``reasons`` says why.

    >>> figures = Figures().put("recall", ratio(0, 0), "no row is positive")
    >>> figures, figures.reasons
    ({'recall': None}, {'recall': 'no row is positive'})
    """

    def __init__(self) -> None:
        super().__init__()
        self.reasons: dict[str, str] = {}

    def put(self, name: str, value: float, reason: str) -> Self:
        """Record ``value``, or ``reason`` if it is not a finite number."""
        if math.isfinite(value):
            self[name] = value if isinstance(value, int) else float(value)
            self.reasons.pop(name, None)
        else:
            self[name] = None
            self.reasons[name] = reason
        return self

    def include(self, other: "Figures", rename: Callable[[str], str] = str) -> Self:
        """Take over another's figures with their reasons."""
        for name, value in other.items():
            number = math.nan if value is None else value
            self.put(rename(name), number, other.reasons.get(name, ""))
        return self


class Curve(NamedTuple):
    """Points in drawing order."""

    x: Floats
    y: Floats

    def thinned(self, points: int = 200) -> "Curve":
        """At most ``points`` of the points, evenly spaced along the line, with both ends.

        >>> Curve(np.arange(9.0), np.zeros(9)).thinned(3).x
        array([0., 4., 8.])
        """
        if len(self.x) <= points:
            return self
        along, up = (np.ediff1d(axis, to_begin=0) / (np.ptp(axis) or 1) for axis in self)
        np.hypot(along, up, out=along).cumsum(out=along)
        kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], points)))
        return Curve(self.x[kept], self.y[kept])

    def plain(self) -> dict[str, list[float]]:
        """The thinned curve, to six digits, as JSON can hold it."""
        axes = self.thinned()._asdict()
        return {name: [float(f"{v:.6g}") for v in axis.tolist()] for name, axis in axes.items()}


def ratio(numerator: float, denominator: float) -> float:
    """A quotient that is NaN, meaning undefined, when the denominator is 0."""
    return float(numerator) / float(denominator) if denominator else math.nan


def f_measure(precision: float, recall: float, beta: float) -> float:
    """The weighted harmonic mean in which recall counts ``beta`` times as much; 0 if both are."""
    if precision == recall == 0:
        return 0.0
    return ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall)


def weighted_mean(values: Floats, weights: ArrayLike = 1.0) -> float:
    """The mean of the values that are defined, with their weights rescaled."""
    used = np.where(np.isnan(values), 0.0, weights)
    return ratio(float(np.nan_to_num(values) @ used), used.sum())
