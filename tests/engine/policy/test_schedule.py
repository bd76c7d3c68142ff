"""Which blocks get a policy or a look at their alerts, beside twins that take one segment."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from priorwatch.engine.policy.schedule import Schedule
from priorwatch.stats.correction import normalise
from tests.support.twins import eventful, in_batches

pytestmark = pytest.mark.twin


def as_mask(blocks, due):
    return np.isin(np.arange(len(blocks.segment)), due)


def policies_due(rows, row, priors, powers, held, home, review):
    prior, power, since, reviewed = home, 1, 0, 0
    for b in range(len(rows)):
        past = slice(since, b + 1)
        divergences = ((priors[past] - prior) ** 2 / (priors[past] + prior)).sum(axis=1)
        divergences += (powers[past] - power) ** 2 / 10
        come_home = (priors[b] == home).all() and powers[b] == 1 and divergences[-1] > 0
        stale = come_home or rows[past] @ divergences > 0.1 * (len(home) - 1) ** 0.5
        if stale and not held[b]:
            prior, power, since = priors[b], powers[b], b + 1
        if looked := review and rows[reviewed : b + 1].sum() >= min(512, row[b] // 2):
            reviewed = b + 1
        yield (stale or looked) and not held[b]


@pytest.mark.parametrize("review", [True, False])
@pytest.mark.parametrize("classes", [3, 2])
def test_a_policy_is_due_once_keeping_the_last_has_cost_enough(classes, review):
    rng, stream = np.random.default_rng(0), eventful(classes)
    segment, rows, row = np.array([(b.segment, b.rows, b.row) for b in stream.blocks]).T
    home, size = stream.baseline.profiles.prior, len(rows)
    priors = normalise(home[segment] * rng.lognormal(0, 0.05, (size, classes)))
    priors = np.where(rng.random((size, 1)) < 0.2, home[segment], priors)
    powers = np.where(rng.random(size) < 0.7, 1, rng.normal(1, 0.1, size))
    given, schedule = (priors, powers, rng.random(size) < 0.1), Schedule.at(home)

    found = in_batches(
        stream, lambda b, *more: as_mask(b, schedule.policies(b, *more, home, review)), *given
    )

    for s in range(3):
        own = (array[segment == s] for array in (rows, row, *given))
        assert_array_equal(found[segment == s], list(policies_due(*own, home[s], review)))
    assert 0.1 < found.mean() < 0.5


def test_alerts_are_looked_at_when_their_code_changes_and_now_and_then_while_abnormal():
    rng, stream = np.random.default_rng(0), eventful(2)
    segment, rows = np.array([(b.segment, b.rows) for b in stream.blocks]).T
    codes, abnormal = np.arange(len(rows)) // 330 % 2, rng.random(len(rows)) < 0.3
    schedule = Schedule.at(stream.baseline.profiles.prior)

    found = in_batches(
        stream, lambda b, *more: as_mask(b, schedule.alerts(b, *more)), codes, abnormal
    )

    for own in segment == np.arange(3)[:, None]:
        due, ends, seen = np.diff(codes[own], prepend=0) != 0, rows[own].cumsum(), 0
        for b in np.flatnonzero(due | abnormal[own]):
            if due[b] or ends[b] >= seen + 2048:
                due[b], seen = True, ends[b]
        assert_array_equal(found[own], due)
    assert found.sum() > 3 * len(np.flatnonzero(np.diff(codes)))
