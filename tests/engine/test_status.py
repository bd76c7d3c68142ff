"""A status speaks of the present, also while no rows come."""

import numpy as np
import pytest

from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Command
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from priorwatch.simulate import simulate
from tests.support.streams import catalog, events, run, simulated, steps

FRAUD = CostMatrix.binary(fp=1, fn=10)


@pytest.fixture(scope="module")
def tripled():
    return simulated(0.02, steps((0.02, 5000), (0.06, 60_000)))


@pytest.fixture
def engine(tripled):
    return run(catalog(tripled[0], FRAUD), events(tripled[1]), finish=False).engine


@pytest.mark.parametrize(
    "orders",
    [
        [Command(action="pin", prior={"1": 0.4})],
        [Command(action="rollback", version=0)],
        [Command(action="pin", prior={"1": 0.4}), Command(action="release")],
    ],
)
def test_expected_performance_is_that_of_the_policy_in_force(tripled, engine, orders):
    for order in orders:
        engine.learner.command(order)
    [status] = engine.learner.status()

    flagged, positive = tripled[1][5000:] >= status.policy.raw_threshold, tripled[2][5000:] == 1
    cost = np.mean(flagged & ~positive) + 10 * np.mean(~flagged & positive)
    assert status.expected["expected_flagged"] == pytest.approx(flagged.mean(), rel=0.1)
    assert status.expected["expected_recall"] == pytest.approx(flagged[positive].mean(), abs=0.05)
    assert status.expected["expected_cost"] == pytest.approx(cost, rel=0.15)


def test_new_costs_restate_the_expectation_and_keep_the_note_of_a_hold(tripled, engine):
    engine.learner.command(Command(action="freeze", note="sale weekend"))
    engine.learner.command(Command(action="accept"))
    dearer = catalog(tripled[0], CostMatrix.binary(fp=1, fn=100))
    learner = Engine.restore(dearer, engine.snapshot()).learner
    [status] = learner.status()

    flagged = np.mean(tripled[1][5000:] >= status.policy.raw_threshold)
    assert status.expected["expected_flagged"] == pytest.approx(flagged, rel=0.1)
    assert status.policy.reason == "the configuration changed"
    assert status.hold == {
        "reason": "frozen by an operator: sale weekend",
        "row": 65_000,
        "ts": None,
    }
    learner.command(Command(action="release"))
    assert learner.status()[0].hold is None


@pytest.mark.parametrize(
    "fault", [lambda s: 1 - s, lambda s: 0.1 + 0.5 * s], ids=["flip", "squeeze"]
)
def test_a_segment_that_goes_from_a_shift_to_other_drift_has_one_incident(fault):
    rng, names = np.random.default_rng(0), ["de", "fr", "it", "es"]

    def rows(shifted, size):
        codes = np.arange(size) % 4
        priors = np.where(codes == 0, shifted, 0.05)
        return *simulate(priors, reference_prior=0.05, separation=2.5, rng=rng), Coded(codes, names)

    scores, labels, segment = rows(0.05, 40_000)
    fitted = fit_baselines(events(scores, labels, segment=segment))["default"]
    scores, _, segment = rows(0.25, 30_000)
    shifted = run(catalog(fitted), events(scores, segment=segment), finish=False)
    scores[::4] = fault(scores[::4])
    drifted = run(shifted.engine, events(scores, segment=segment))

    for result, kind in ((shifted, "prior_shift"), (drifted, "other_drift")):
        [own] = (status for status in result.status if status.segment == "de")
        assert [alert.kind for alert in own.incidents] == [kind]
    told = [(a.kind, a.status) for a in drifted.alerts if a.segment == "de"]
    assert told.index(("prior_shift", "resolved")) < told.index(("other_drift", "firing"))
