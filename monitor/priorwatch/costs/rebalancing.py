"""Thresholds and the share of negatives in training (Elkan, 2001, theorems 1 and 2)."""

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError


def rebalancing_factor(wanted: float, learner: float = 0.5) -> float:
    """What to multiply the number of negative training rows by, so that a learner which decides
    at the probability ``learner`` decides at ``wanted``.

    >>> round(1 / rebalancing_factor(0.05), 9)
    19.0
    """
    if not (0 < wanted < 1 and 0 < learner < 1):
        raise InputError("thresholds to rebalance between must lie strictly between 0 and 1")
    return wanted / (1 - wanted) * (1 - learner) / learner


def repair_undersampling(scores: ArrayLike, kept: float) -> Floats:
    """True probabilities from a model trained with the share ``kept`` of its negatives, drawn at
    random. ``scores`` are probabilities of the positive class, of any shape.

    >>> repair_undersampling([0.0, 0.5, 1.0], kept=0.25)
    array([0. , 0.2, 1. ])
    """
    if not 0 < kept < np.inf:
        raise InputError("the share of negatives kept must be above 0")
    positive = np.asarray(scores, np.float64)
    return kept * positive / (kept * positive + (1 - positive))
