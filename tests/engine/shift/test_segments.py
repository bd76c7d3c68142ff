"""What segments borrow from their model, beside the closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from priorwatch.engine.shift.segments import Traffic
from priorwatch.stats.correction import normalise
from tests.support.twins import eventful, in_batches

pytestmark = pytest.mark.twin


@pytest.mark.parametrize("classes", [3, 2])
def test_a_segment_moves_as_its_model_has_moved_from_what_the_traffic_alone_would_give(classes):
    rng, stream = np.random.default_rng(0), eventful(classes)
    segment, rows, row = np.array([(b.segment, b.rows, b.row) for b in stream.blocks]).T
    reference, size = rng.dirichlet(np.full(classes, 5), 3), len(rows)
    aims, variances = rng.dirichlet(np.ones(classes), size), rng.random((size, classes))
    aims[rng.random(size) < 0.2], traffic = reference[0], Traffic.at(reference, 0)

    prior, variance = in_batches(stream, lambda *a: traffic.lend(*a, reference), aims, variances)

    steps = (rows / 1000 * (segment > 0))[:, None]
    left = (1 - steps).cumprod(axis=0)
    mixed = left * (reference[0] + (steps * reference[segment] / left).cumsum(axis=0))
    latest = np.maximum.accumulate(np.where(segment == 0, np.arange(size), -1))
    aim, own = np.vstack([aims, reference[0]])[latest], reference[segment]
    still = (aim == reference[0]).all(axis=1, keepdims=True)
    assert_allclose(prior, np.where(still, own, normalise(own * aim / mixed)))
    for s in range(3):
        passed = np.maximum(np.diff(row[segment == s], prepend=0) / rows[segment == s], 1)
        models = np.vstack([variances, np.zeros(classes)])[latest[segment == s]]
        assert_allclose(variance[segment == s], models * passed[:, None])
