"""The estimate with labels beside a filter over each segment's rows, and the size of its error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from priorwatch.engine.labels.estimation import Advice, Refinement, Residuals, add_residual, wander
from priorwatch.engine.shift.best_estimate import Shares
from priorwatch.stats.correction import normalise
from tests.support.label_twins import posteriors
from tests.support.twins import eventful, in_batches

pytestmark = pytest.mark.twin


@pytest.mark.parametrize("classes", [3, 2])
def test_the_estimate_moves_by_the_fading_mean_of_what_labels_change_in_each_row(classes):
    rng, stream = np.random.default_rng(0), eventful(classes)
    reference, size = stream.baseline.profiles.prior, len(stream.blocks)
    segment, rows = np.array([(block.segment, block.rows) for block in stream.blocks]).T
    estimate, aims = rng.dirichlet(np.full(classes, 20), (2, size))
    weights, wide = estimate / reference[segment], np.ones((size, classes))
    alone = Shares(estimate, estimate - 1, estimate + 1, weights, wide, wide)
    advice = Advice.none(size, classes)._replace(
        departure=rng.normal(0, 0.3, (size, classes + 1)),
        weight=rng.uniform(0.1, 1, size),
        wander=np.full((size, classes), 0.03),
    )
    state = Refinement.none(stream.baseline)

    def refine(blocks, aims, *rest):
        return state.refine(blocks, reference, Shares(*rest[:6]), aims, Advice(*rest[6:]))[0]

    found = in_batches(stream, refine, aims, *alone, *advice)

    trust = advice.weight[:, None]
    bias = np.log(aims**trust * estimate ** (1 - trust) / reference[segment])
    helped = advice.departure + np.column_stack([bias, np.zeros(size)])
    for s, own in enumerate(segment == np.arange(3)[:, None]):
        scores = np.vstack([block.scores for block in stream.blocks if block.segment == s])
        before = normalise(scores * weights[own].repeat(rows[own], axis=0))
        after = posteriors(scores, helped[own].repeat(rows[own], axis=0), reference[s])
        terms = np.array([after - before, after * (1 - after), np.ones_like(after)])
        sums = lfilter([1], [1, 1 / 500 - 1], terms, axis=1)[:, rows[own].cumsum() - 1]
        difference, softness = sums[:2] / sums[2]
        assert_allclose(found.estimate[own], estimate[own] + difference)
        assert_allclose(found.above[own], 1.96 * 0.2 * softness)


@pytest.mark.parametrize("error", [0.0, 0.5])
def test_the_wander_is_the_square_of_a_lasting_error_in_logits(error):
    rng, sums = np.random.default_rng(0), Residuals.none(2)
    odds = np.exp(rng.normal(-1, 1, 20_000))
    wrong = odds * np.exp(error * rng.choice([-1, 1], 4).repeat(5000))

    for each, label in zip(odds, rng.random(len(odds)) < wrong / (1 + wrong), strict=True):
        add_residual(sums, np.array([1, each]) / (1 + each), int(label), 1.0, 1.0)

    assert wander(sums, 1) == pytest.approx(error**2, rel=0.3, abs=0.01)
