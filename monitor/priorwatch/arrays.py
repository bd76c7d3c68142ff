"""The array types used throughout."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


def pieces(scores: Floats) -> list[slice]:
    """Spans of a few rows each, so that what is worked out from one stays in the cache.

    >>> pieces(np.zeros((2000, 100)))
    [slice(0, 1024, None), slice(1024, 2048, None)]
    """
    size = max(2**16 // scores.shape[1], 1024)
    return [slice(at, at + size) for at in range(0, len(scores), size)]


def order_by(codes: Ints) -> Ints:
    """A stable ``argsort`` of codes from 0 up. NumPy sorts 16-bit keys in linear time.

    >>> order_by(np.array([1, 0, 1, 0]))
    array([1, 3, 0, 2])
    """
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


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
