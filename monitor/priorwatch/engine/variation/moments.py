"""Each block as sums: all that the measures of variation need of its rows."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.variation.rhythm import ratios_at


class Moments(NamedTuple):
    """One entry for each block."""

    segment: Ints
    rows: Floats
    sums: Floats
    """``(blocks, K + cells)``: the sum of each class's scores, then the rows in each cell."""
    squares: Floats
    """The same for their squares."""

    @classmethod
    def of(cls, blocks: Blocks, cells: int) -> "Moments":
        """Add up the blocks."""
        size = len(blocks.segment)
        sums, squares = np.zeros((2, size, blocks.scores.shape[1] + cells))
        moments = cls(blocks.segment, np.empty(size), sums, squares)
        _add_up(blocks, moments)
        return moments

    def without(self, rhythm: Floats, clock: Ints) -> "Moments":
        """The blocks, at these times, with a rhythm divided out of their scores."""
        if not len(rhythm):
            return self
        ratios, sums, squares = ratios_at(rhythm, clock), self.sums.copy(), self.squares.copy()
        sums[:, : ratios.shape[1]] /= ratios
        squares[:, : ratios.shape[1]] /= ratios**2
        return self._replace(sums=sums, squares=squares)


@kernel
def _add_up(blocks: Blocks, out: Moments) -> None:
    classes = blocks.scores.shape[1]
    for b in range(len(out.rows)):
        out.rows[b] = blocks.starts[b + 1] - blocks.starts[b]
        for r in range(blocks.starts[b], blocks.starts[b + 1]):
            for k in range(classes):
                out.sums[b, k] += blocks.scores[r, k]
                out.squares[b, k] += blocks.scores[r, k] ** 2
            out.sums[b, classes + blocks.cells[r]] += 1
            out.squares[b, classes + blocks.cells[r]] += 1
