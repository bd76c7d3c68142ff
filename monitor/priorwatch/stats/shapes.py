"""Checks of the arrays that callers give to the public maths."""

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, Ints
from priorwatch.errors import InputError


def class_scores(scores: ArrayLike, classes: int | None = None) -> Floats:
    """``(n, classes)`` scores as an array, or ``InputError`` if they have another shape."""
    table = np.asarray(scores, np.float64)
    if table.ndim != 2 or classes not in (None, table.shape[1]):
        raise InputError(
            f"expected scores of shape (n, {classes or 'K'}), not {table.shape}; "
            "stats.two_columns() makes two columns from the probabilities of class 1"
        )
    return table


def class_indices(values: ArrayLike, classes: int, rows: int) -> Ints:
    """``values`` as ``(rows,)`` integers, refused unless each is from 0 to ``classes - 1``."""
    given = np.asarray(values)
    if given.shape != (rows,):
        raise InputError(f"expected one label for each of {rows} rows, not the shape {given.shape}")
    whole = given.dtype.kind in "biu" or (
        given.dtype.kind == "f" and (given == given.round()).all()
    )
    if not whole or given.min(initial=0) < 0 or given.max(initial=0) >= classes:
        raise InputError(f"classes and actions must be given as indices from 0 to {classes - 1}")
    return given.astype(np.int64, copy=False)
