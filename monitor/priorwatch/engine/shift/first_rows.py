"""With only a training prior, the stream's first rows stand in for a reference."""

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.variation.envelope import Components
from priorwatch.stats.correction import normalise, reweight
from priorwatch.stats.em import estimate_prior

FIRST_ROWS = 2000
_FILLED, _ENOUGH_ROWS = 0.9, 500


def harmless(estimate: Floats, trained: Floats) -> Bools:
    """Which estimates may be acted on before those rows are in: no minority class has doubled."""
    return np.asarray(((estimate < 2 * trained) | (trained >= 0.5)).all(axis=1))


def implausible(estimate: Floats, trained: Floats, cells: Floats, rows: Floats) -> Bools:
    """Where a minority class seems to fill the traffic, or no score reaches the training prior."""
    odd = np.asarray(((estimate > _FILLED) & (trained < 0.5)).any(axis=1))
    if estimate.shape[1] == 2:
        odd |= (rows > _ENOUGH_ROWS) & ~cells[:, cells.shape[1] // 2 + 1 :].any(axis=1)
    return odd


def gather(sums: Floats, blocks: Blocks) -> Bools:
    """Add scores to their cells' ``(cells, K)`` sums until there are enough. Returns which blocks
    came after that."""
    after: Bools = round(sums.sum()) + blocks.starts[:-1] >= FIRST_ROWS
    stop = blocks.starts[np.count_nonzero(~after)]
    np.add.at(sums, blocks.cells[:stop], blocks.scores[:stop])
    return after


def adopt(sums: Floats, parts: Components) -> Floats:
    """Write the classes that those rows show into ``parts``, and return their shares."""
    rows, trained = sums.sum(axis=1), parts.prior[0]
    means = normalise(sums + 1e-9 * trained)
    prior = np.maximum(estimate_prior(means, trained, rows, tolerance=1e-6).prior, 1e-9)
    counts = reweight(means, prior / trained) * rows[:, None]
    parts.counts[0] = counts.sum(axis=0)
    parts.cells[0] = (counts + 1 / len(rows)) / (parts.counts[0] + 1)
    return prior
