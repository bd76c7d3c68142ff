"""The share of tied scores, beside a filter over whole rows compared."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from priorwatch.engine.variation.ties import Ties
from tests.support.twins import apart, eventful, in_batches

pytestmark = pytest.mark.twin


@pytest.mark.parametrize("classes", [3, 2])
def test_ties_are_the_fading_share_of_rows_that_equal_the_one_64_before(classes):
    rng, batches = np.random.default_rng(0), []
    common = rng.dirichlet(np.ones(classes), 2)
    for batch, share in zip(eventful(classes).batches, (0, 0, 0.4, 1, 0.9, 0), strict=True):
        scores, stuck = batch.scores.copy(), rng.random(len(batch.scores)) < share
        scores[stuck] = common[rng.integers(2, size=stuck.sum())]
        batches.append(batch._replace(scores=scores))
    blocks = [block for batch in batches for block in apart(batch)]

    found = in_batches(SimpleNamespace(batches=batches), Ties.at(3).follow)

    for s in range(3):
        own = [block for block in blocks if block.segment == s]
        scores, ends = np.vstack([b.scores for b in own]), np.cumsum([b.rows for b in own]) - 1
        tied = np.append(np.zeros(64), (scores[64:] == scores[:-64]).all(axis=1))
        slow, fast = (
            lfilter([1 - k], [1, -k], tied)[ends] for k in 0.5 ** (1 / np.array([256, 32]))
        )
        assert_allclose(found[[b.segment == s for b in blocks]], np.minimum(slow, 4 * fast))
    assert found.max() == pytest.approx(2 * 0.45**2, abs=0.1)
