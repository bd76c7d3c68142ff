"""What a reference says of normal traffic: how its classes score, and how far it varies."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.variation.scales import FULL_ROWS, SCALES
from priorwatch.stats.cells import MOST_GROUPS

USUAL_RESPONSE = 0.3
MOST_CLUSTERING = 10.0
"""A larger design effect is wander, which the limits allow for already."""


class Components(NamedTuple):
    """The classes as a reference shows them, in each segment."""

    cells: Floats
    """``(segments, cells, K)``: the share of each class that falls in each cell."""
    counts: Floats
    """``(segments, K)``: the independent rows that those shares were learnt from."""
    prior: Floats
    r2: Floats

    @property
    def usual(self) -> Floats:
        """``(segments, K + cells)``: each class's mean score, then each cell's share."""
        shares = (self.cells * self.prior[:, None]).sum(axis=2)
        return np.hstack([self.prior, shares + 0.01 / shares.shape[1]])

    @property
    def freedom(self) -> Floats:
        """``(segments,)``: the cells in use, less the shares that a mixture fits."""
        used = (self.cells.max(axis=2) > 1e-6).sum(axis=1)
        used[used == 0] = self.cells.shape[1]
        freedom: Floats = np.maximum(used - min(self.prior.shape[1], MOST_GROUPS), 1.0)
        return freedom

    @property
    def sampling_distance(self) -> Floats:
        """``(segments, SCALES, 2)``: the mean distance of a full window of independent rows."""
        per_row = np.column_stack([(self.r2 * (1 - self.prior)).sum(axis=1), self.freedom]) / 2
        distance: Floats = per_row[:, None] / FULL_ROWS[:, None]
        return distance


class Envelope(NamedTuple):
    """What each segment's rows did in the reference, beyond what independent rows do."""

    ordered: Bools
    """``(segments,)``: whether they did anything. If not, the rest is left to the live stream."""
    design_effect: Floats
    """``(segments, 2)``: of the level and of the shape."""
    limit: Floats
    """``(segments, SCALES, 2)``: the distance that a full window may reach."""
    wander: Floats
    """``(segments, SCALES, 2)``: its mean distance, less the part due to sampling."""
    ties: Floats
    """``(segments,)``: the most that rows tied."""
    rhythm: Floats
    """See :mod:`priorwatch.engine.variation.rhythm`. Limits apply once it is divided out."""
    response: float
    """The logits by which the scores fell short for each that their recent mean had moved: 0 if
    they stayed calibrated, as when inputs drift, and ``1 / R2`` under label shift."""
    calibration_wander: float
    """The variance of a stretch's true shares about its mean scores, over ``p (1 - p)``."""

    @classmethod
    def none(cls, segments: int, classes: int) -> "Envelope":
        """That of a reference whose order shows nothing."""
        limit, wander = np.zeros((2, segments, SCALES, 2))
        ordered, effect = np.zeros(segments, bool), np.ones((segments, 2))
        ties, rhythm = np.zeros(segments), np.ones((0, classes))
        return cls(ordered, effect, limit, wander, ties, rhythm, USUAL_RESPONSE, 0.0)
