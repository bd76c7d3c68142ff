"""Limits on what a policy may change, and an operator's orders."""

import numpy as np
import pytest
from scipy.special import logit

from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Command
from priorwatch.errors import InputError
from tests.support.streams import catalog, events, opened, run, simulated, steps

FRAUD = CostMatrix.binary(fp=1, fn=10)


@pytest.fixture(scope="module")
def tripled():
    baseline, scores, _ = simulated(0.02, steps((0.02, 20_000), (0.08, 60_000)))
    return baseline, scores


def limited(tripled, **limits):
    return run(catalog(tripled[0], FRAUD, limits=limits), events(tripled[1]))


def test_shadow_mode_publishes_the_change_and_applies_nothing(tripled):
    shadow, live = limited(tripled, shadow=True), limited(tripled)

    assert shadow.corrected == pytest.approx(shadow.calibrated)
    assert len({policy.raw_threshold for policy in shadow.policies}) == 1
    assert [p.proposed["raw_threshold"] for p in shadow.policies] == [
        p.raw_threshold for p in live.policies
    ]
    assert "per 1,000 events" in opened(shadow, "prior_shift")[0].message


def test_the_prior_stays_within_its_bounds(tripled):
    result = limited(tripled, max_prior={"1": 0.03})

    assert max(policy.applied["1"] for policy in result.policies) == pytest.approx(0.03)
    assert "bounds" in result.policies[-1].reason


def test_the_prior_moves_by_steps_and_still_arrives(tripled):
    policies = limited(tripled, max_step=1.2).policies

    assert np.abs(np.diff(logit([p.applied["1"] for p in policies]))).max() == pytest.approx(
        np.log(1.2)
    )
    assert np.diff([policy.row for policy in policies]).min() >= 512
    assert policies[-1].applied["1"] == pytest.approx(0.08, abs=0.01)


def test_the_review_capacity_is_kept_and_used(tripled):
    free, capped = limited(tripled), limited(tripled, review_capacity=0.08)

    assert free.decision[22_000:].mean() > 0.15
    assert 0.07 < capped.decision[22_000:].mean() <= 0.08
    assert capped.decision[:20_000].mean() == pytest.approx(
        free.decision[:20_000].mean(), abs=0.002
    )
    assert capped.corrected[30_000:, 1].mean() == pytest.approx(0.08, abs=0.01)
    assert "review capacity" in capped.policies[-1].reason


def test_the_review_capacity_holds_with_costs_that_vary_by_event(tripled):
    costs = CostMatrix("01", "01", [[0, 0], [5, 0]], {"amount": [[0, 1], [0, 0]]})
    stream = events(tripled[1], fields={"amount": np.random.default_rng(0).lognormal(4, 1, 80_000)})

    result = run(catalog(tripled[0], costs, limits={"review_capacity": 0.1}), stream)

    assert 0.085 < result.decision[22_000:].mean() <= 0.1


def test_freeze_pin_rollback_and_release(tripled):
    baseline, scores = tripled
    engine = Engine(catalog(baseline, FRAUD))
    run(engine, events(scores[:40_000]), finish=False)

    def order(**command):
        (policy,) = engine.learner.command(Command(**command)).policies
        return policy

    frozen = order(action="freeze", note="audit")
    pinned = order(action="pin", prior={"1": 0.3})
    engine = Engine.restore(engine.catalog, engine.snapshot())
    during = run(engine, events(scores[40_000:60_000]), finish=False)
    back, first = order(action="rollback"), order(action="rollback", version=0)
    order(action="release")
    after = run(engine, events(scores[60_000:]))

    assert frozen.reason == "frozen by an operator: audit"
    assert pinned.applied == pytest.approx({"0": 0.7, "1": 0.3})
    assert (during.policies, set(during.policy)) == ([], {pinned.version})
    assert (back.applied, back.version) == (frozen.applied, pinned.version + 1)
    assert first.applied == baseline.named(baseline.prior)
    assert after.policies[0].row <= 60_032
    assert after.policies[0].applied["1"] == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ({"action": "pin", "prior": {"fraud": 0.1}}, "'fraud'"),
        ({"action": "pin", "prior": {"1": 1.5}}, "between 0 and 1"),
        ({"action": "rollback"}, "no earlier policy"),
        ({"action": "rollback", "version": 99}, "version 99"),
        ({"action": "freeze", "model": "other"}, "name one of the models"),
        ({"action": "freeze", "segment": "north"}, "'north'"),
    ],
)
def test_an_impossible_order_is_refused_by_cause(tripled, command, cause):
    with pytest.raises(InputError, match=cause):
        Engine(catalog(tripled[0])).learner.command(Command(**command))


def test_new_costs_are_published_as_a_new_policy_after_a_restore(tripled):
    before = limited(tripled)

    engine = Engine.restore(catalog(tripled[0], CostMatrix.binary(1, 4)), before.engine.snapshot())

    (policy,) = engine.learner.go_live().policies
    assert (policy.threshold, policy.applied) == (0.2, before.policies[-1].applied)
    assert policy.version == before.policies[-1].version + 1
