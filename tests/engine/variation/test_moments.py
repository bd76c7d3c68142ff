"""Each block's sums, beside NumPy's."""

import numpy as np
import pytest

from priorwatch.engine.variation.moments import Moments
from tests.support.twins import assert_fields, eventful, in_batches

pytestmark = pytest.mark.twin


@pytest.mark.parametrize("classes", [2, 12])
def test_moments_are_the_sums_of_the_scores_and_of_the_cells_indicators(classes):
    stream = eventful(classes)
    cells = len(stream.baseline.cells)
    features = [np.hstack([block.scores, np.eye(cells)[block.cells]]) for block in stream.blocks]

    found = in_batches(stream, lambda blocks: Moments.of(blocks, cells))

    assert_fields(
        found,
        [{"rows": len(f), "sums": f.sum(axis=0), "squares": (f**2).sum(axis=0)} for f in features],
    )
