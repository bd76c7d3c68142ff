"""The confusion-matrix estimate of a prior. Unlike EM, it needs no calibration."""

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.stats.shapes import class_indices


def confusion_matrix(
    decisions: ArrayLike, labels: ArrayLike, classes: int, weights: ArrayLike | None = None
) -> Floats:
    """``C[d, j]``, the share of class ``j`` that was decided as ``d``; 0 for an absent class."""
    decided = class_indices(decisions, classes, np.size(decisions))
    cells = decided * classes + class_indices(labels, classes, len(decided))
    counts = np.bincount(cells, weights, classes**2).reshape(classes, classes)
    shares: Floats = counts / np.maximum(counts.sum(axis=0), 1e-300)
    return shares


def confusion_estimate(confusion: ArrayLike, decided: ArrayLike) -> Floats | None:
    """Solve ``decided = confusion @ prior`` (Saerens et al., 2002), clipping negative shares.

    ``decided`` holds the live count or share of each decision. Classes absent from the matrix get
    zero. Returns None when there are no rows, or the decisions cannot tell the classes apart.

    >>> confusion_estimate(np.array([[0.9, 0.2], [0.1, 0.8]]), [76, 24]).round(3)
    array([0.8, 0.2])
    """
    confusion = np.asarray(confusion, np.float64)
    present = confusion.any(axis=0)
    solved, _, rank, _ = np.linalg.lstsq(confusion[:, present], np.asarray(decided, float), 1e-6)
    prior = np.zeros(confusion.shape[1])
    prior[present] = np.maximum(solved, 0)
    return prior / prior.sum() if rank == present.sum() and prior.any() else None
