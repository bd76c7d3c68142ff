"""Expected performance under recalibrated scores, beside a filter over the rows."""

from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Model
from priorwatch.engine.labels.expectation import Expectation
from priorwatch.engine.labels.trust import Stakes
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.records import Guess, Timeline
from priorwatch.stats.correction import normalise
from tests.support.twins import eventful, in_batches

pytestmark = pytest.mark.twin

COSTS = {
    "three actions": CostMatrix(
        "012", ["pass", "review", "block"], [[0, 4, 9], [1, 1, 1], [5, 0, 0]]
    ),
    "two classes": CostMatrix.binary(1, 5),
    "likeliest": CostMatrix.zero_one("01"),
}


@pytest.mark.parametrize("name", COSTS)
def test_each_row_counts_as_each_class_by_its_recalibrated_probability(name):
    rng, costs = np.random.default_rng(0), COSTS[name]
    stream = eventful(classes := len(costs.classes))
    size, model = len(stream.blocks), Model("default", stream.baseline, costs)
    stakes = Stakes(
        costs.constant / 2, np.zeros((0, *costs.constant.shape)), 2.0, name == "likeliest"
    )
    rules = rng.lognormal(0, 1, (4, classes)), rng.uniform(0.5, 1.5, 4), rng.uniform(1, 2, 4)
    table = RuleTable(*rules, np.full(4, np.nan), version=np.array([7, 3, 9, 5]))
    policy, taught = rng.integers(4, size=size), rng.random(size) < 0.8
    weights, power = rng.lognormal(0, 1, (size, classes)), rng.uniform(0.5, 1.5, size)
    keys = [f"{p}_{f}" for p in ("expected", "unadjusted") for f in ("cost", "flagged", "recall")]
    state = Expectation.none()

    def revise(blocks, policy, taught, weights, power):
        columns = defaultdict(lambda: np.zeros(len(policy)), policy=table.version[policy])
        figures = tuple(columns[key] for key in keys)
        timeline = Timeline("default", columns, None, Guess(weights, None, None, power))
        state.revise(model, stakes, blocks, taught, timeline, table)
        return figures

    found = np.array(in_batches(stream, revise, policy, taught, weights, power))

    taught &= [block.segment == 0 for block in stream.blocks]
    rows = np.array([block.rows for block in stream.blocks])[taught]
    scores = np.vstack([stream.blocks[b].scores for b in np.flatnonzero(taught)])
    block = np.flatnonzero(taught).repeat(rows)
    truth, rule = normalise(scores ** power[block, None] * weights[block]), policy[block]
    corrected = scores ** table.power[rule, None] * table.weights[rule]
    corrected[:, 0] *= table.caution[rule]
    for figures, posterior in zip(np.split(found, 2), (corrected, scores), strict=True):
        actions = costs.decide(normalise(posterior))
        flagged, positive = costs.flags[actions], truth @ costs.positives
        cost = (costs.constant[actions] * truth).sum(axis=1)
        terms = [[cost, flagged, flagged * positive], [*np.ones((2, len(cost))), positive]]
        top, bottom = lfilter([1], [1, 1 / 2000 - 1], terms)[..., rows.cumsum() - 1]
        assert_allclose(figures[:, taught], top / bottom)
    assert not found[:, ~taught].any()
