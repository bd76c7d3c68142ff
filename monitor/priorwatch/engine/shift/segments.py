"""What a segment borrows from its model.

A small segment cannot show a shift soon, so it is corrected as its model is until its own rows say
otherwise. Traffic that moves between segments is no shift within any of them, so the model's move
is counted from the prior that the segments' shares of the traffic alone would give.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.stats.correction import normalise


def borrow(own: Floats, reference: Floats, aim: Floats, mixed: Floats) -> Floats:
    """The ``(n, K)`` references ``own``, moved as their model's moved from ``mixed`` to ``aim``."""
    moved = (aim != reference).any(axis=-1, keepdims=True)
    return np.where(moved, normalise(own * aim / mixed), own)


class Traffic(NamedTuple):
    """How a model's rows fall into its segments, and where the model last stood."""

    mixed: Floats
    """``(K,)``: the fading mean of the rows' own segments' references."""
    last_row: Floats
    """``(segments,)``: the model's rows as each segment's last block ended."""
    aim: Floats
    variance: Floats

    @classmethod
    def at(cls, reference: Floats, row: int) -> "Traffic":
        """After ``row`` rows of the usual traffic."""
        whole, last_row = reference[0], np.full(len(reference), float(row))
        return cls(whole.copy(), last_row, whole.copy(), np.zeros_like(whole))

    def lend(
        self, blocks: Blocks, aims: Floats, variances: Floats, reference: Floats
    ) -> tuple[Floats, Floats]:
        """For each block, the borrowed prior, and the variance of an estimate from only its
        segment's part of the rows behind the model's. Only the model's entries are read."""
        aim, variance, mixed = np.empty((3, *aims.shape))
        _lend(self, blocks, aims, variances, reference, aim, variance, mixed)
        return borrow(reference[blocks.segment], reference[0], aim, mixed), variance


@kernel
def _lend(
    state: Traffic,
    blocks: Blocks,
    aims: Floats,
    variances: Floats,
    reference: Floats,
    aim: Floats,
    variance: Floats,
    mixed: Floats,
) -> None:
    memory = max(1000, 64 * len(reference))
    for b in range(len(blocks.segment)):
        s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
        share = rows / max(blocks.row[b] - state.last_row[s], rows)
        state.last_row[s] = blocks.row[b]
        for k in range(reference.shape[1]):
            if s:
                state.mixed[k] += rows / memory * (reference[s, k] - state.mixed[k])
            else:
                state.aim[k], state.variance[k] = aims[b, k], variances[b, k]
            aim[b, k], mixed[b, k] = state.aim[k], state.mixed[k]
            variance[b, k] = state.variance[k] / share
