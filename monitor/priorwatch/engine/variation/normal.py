"""What live windows are compared with, and how far from it they may be."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.variation.envelope import Components


class Normal(NamedTuple):
    """What each segment's windows are compared with: the reference, or what was accepted since."""

    level: Floats
    cells: Floats
    residual: Floats
    rows: Floats
    """The independent rows that it was accepted on; infinite for the reference."""

    @classmethod
    def of(cls, parts: Components) -> "Normal":
        """The reference itself."""
        cells, residual = np.zeros((2, *parts.cells.shape[:2]))
        return cls(parts.prior.copy(), cells, residual, np.full(len(cells), np.inf))


class Limits(NamedTuple):
    """How far a window may be from the normal. The first three have an entry for each block."""

    design_effect: Floats
    """``(blocks, 2)``"""
    distance: Floats
    """``(blocks, SCALES, 2)``: what normal variation allows a full window."""
    checked: Bools
    """Whether the reference's cell shares are known yet."""
    least: Floats
    """``(segments, 2)``: the smallest further change of level or shape that is worth telling."""
    misfit: Floats
    """``(segments, 2)``: chi-square limits for a mixture's residuals."""
    change: Floats
    """``(segments, 2)``: the same for the difference between two windows."""
