"""The array types used throughout."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


def likeliest(scores: Floats) -> Ints:
    """``scores.argmax(axis=1)``, which NumPy is slow at when scores are stored column by column.

    >>> likeliest(np.asfortranarray([[0.2, 0.4, 0.4], [0.5, 0.1, 0.4]]))
    array([1, 0])
    """
    if scores.strides[0] >= scores.strides[1]:
        return np.asarray(scores.argmax(axis=1))
    classes = scores.shape[1]
    ranks = np.arange(classes, 0, -1, dtype=np.min_scalar_type(classes))
    best = ~(scores < scores.max(axis=1, keepdims=True))
    return np.asarray(classes - (best * ranks).max(axis=1), np.int64)
