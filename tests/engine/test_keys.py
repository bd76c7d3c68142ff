"""Many models, versions and segments at once."""

from dataclasses import replace

import numpy as np
import pytest

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from priorwatch.engine.scorer import score
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.errors import InputError
from priorwatch.simulate import simulate
from tests.support.streams import catalog, events, opened, run, simulated, steps

NAMES = ["north", "south", "tiny", "new"]
RATES = np.array([0.05, 0.15, 0.1, 0.1])


def segmented(rows, factors=(1, 1, 1, 1), shares=(0.495, 0.495, 0.01, 0), seed=0):
    """The model ignores the segment, though base rates differ between them."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(4, rows, p=shares)
    odds = (RATES / (1 - RATES) * factors)[codes]
    return events(
        *simulate(odds / (1 + odds), reference_prior=0.1, rng=rng), segment=Coded(codes, NAMES)
    )


@pytest.fixture(scope="module")
def baseline():
    return fit_baselines(segmented(60_000, seed=1))["default"]


def applied(result):
    return {status.segment: status.policy.applied["1"] for status in result.status}


def test_each_segment_has_its_own_baseline(baseline):
    result = run(catalog(baseline), segmented(100_000))

    assert result.alerts == []
    assert [applied(result)[name] for name in ("north", "south")] == pytest.approx(
        [0.05, 0.15], abs=0.006
    )


def test_a_shift_in_one_segment_is_named_and_leaves_the_other_alone(baseline):
    result = run(catalog(baseline), segmented(100_000, (3, 1, 1, 1)))

    assert [a.segment for a in opened(result, "prior_shift") if a.segment] == ["north"]
    assert [applied(result)[name] for name in ("north", "south")] == pytest.approx(
        [0.136, 0.15], abs=0.012
    )


def test_a_shared_shift_is_one_incident_and_a_small_segment_borrows_it(baseline):
    result = run(catalog(baseline), segmented(8000, (3, 3, 3, 3)))

    assert [alert.segment for alert in opened(result)] == [None]
    assert applied(result)["tiny"] == pytest.approx(0.25, abs=0.07)


def test_a_segment_the_reference_lacks_is_reported_and_still_scored(baseline):
    result = run(catalog(baseline), segmented(5000, shares=(0.45, 0.45, 0, 0.1)))

    (alert,) = result.alerts
    assert (alert.kind, len(result.rows)) == ("data_quality", 5000)
    assert "'new'" in alert.message


def test_a_segment_decides_by_its_own_costs(baseline):
    model = Model(
        "default",
        baseline,
        CostMatrix.binary(1, 1),
        segment_costs={"south": CostMatrix.binary(1, 9)},
    )
    stream = segmented(5000)

    result = run(Catalog([model]), stream)

    cut = np.where(stream.segment.codes == 1, 0.1, 0.5)
    np.testing.assert_array_equal(result.decision, result.corrected[:, 1] >= cut)


@pytest.fixture(scope="module")
def two_models():
    calm, calm_scores, _ = simulated(0.3, steps((0.3, 10_000)))
    moved, moved_scores, _ = simulated(0.05, steps((0.05, 5000), (0.2, 5000)), seed=1)
    costs = CostMatrix.zero_one("01")
    watched = Catalog([Model("m@1", calm, costs), Model("m@2", moved, costs)])
    stream = events(
        np.column_stack([calm_scores, moved_scores]).ravel(),
        model=Coded.of(["m"] * 20_000),
        version=Coded(np.arange(20_000) % 2, ["1", "2", "3"]),
    )
    return watched, stream


def test_each_version_has_its_own_baseline_and_incidents(two_models):
    watched, stream = two_models

    result = run(watched, stream)

    assert [(alert.model, alert.kind) for alert in result.alerts] == [("m@2", "prior_shift")]
    alone = run(catalog(watched.models["m@2"].baseline), events(stream.score[1::2]))
    np.testing.assert_array_equal(result.corrected[1::2], alone.corrected)
    assert run(watched, stream, batch=333).policies == result.policies


def test_a_broken_model_and_an_unknown_one_are_reported_while_the_rest_go_on(two_models):
    watched, stream = two_models
    codes, scores = stream.version.codes.copy(), stream.score.copy()
    codes[:2000:2], scores[10_000::2] = 2, np.nan

    result = run(watched, replace(stream, score=scores, version=Coded(codes, ["1", "2", "3"])))

    said = {(alert.model, alert.kind) for alert in result.alerts}
    assert said == {("m@3", "data_quality"), ("m@1", "data_quality"), ("m@2", "prior_shift")}
    assert result.uncorrected == list(range(0, 2000, 2))
    assert len(result.rows) + len(result.rejects) == 19_000


def test_keys_are_capped_with_an_alert_and_no_row_is_lost():
    baseline, scores, _ = simulated(0.3, steps((0.3, 1000)))
    stream = events(scores, model=Coded.of([f"m{row % 10}" for row in range(1000)]))

    result = run(catalog(baseline, max_keys=4), stream)

    (alert,) = result.alerts
    assert "max_keys" in alert.message
    assert (len(result.status), len(result.rows)) == (4, 1000)


def test_state_made_with_another_baseline_is_refused_unless_refitting():
    old, scores, _ = simulated(0.1, steps((0.4, 3000)))
    new, *_ = simulated(0.4, [0.4], seed=1)
    before = run(catalog(old), events(scores))

    with pytest.raises(InputError, match="another baseline"):
        Engine.restore(catalog(new), before.engine.snapshot())
    after = run(
        Engine.restore(catalog(new), before.engine.snapshot(), refit=True), events(scores[:5])
    )

    assert [(alert.id, alert.status) for alert in after.alerts] == [
        (before.alerts[0].id, "resolved")
    ]
    assert set(after.policy) == {before.policies[-1].version + 1}
    assert after.status[0].rows == 3005


def joined(*parts):
    codes = np.concatenate([part.segment.codes for part in parts])
    return events(np.concatenate([part.score for part in parts]), segment=Coded(codes, NAMES))


def test_segments_that_come_back_with_their_model_raise_nothing(baseline):
    stream = joined(segmented(60_000, (3, 3, 3, 3)), segmented(100_000, seed=2))

    assert [(a.segment, a.status) for a in run(catalog(baseline), stream).alerts] == [
        (None, "firing"),
        (None, "resolved"),
    ]


def test_a_new_mix_of_segments_changes_none_of_their_policies(baseline):
    result = run(catalog(baseline), segmented(60_000, shares=(0.09, 0.9, 0.01, 0)))

    assert [(alert.kind, alert.segment) for alert in result.alerts] == [("prior_shift", None)]
    assert [applied(result)[name] for name in NAMES[:3]] == pytest.approx(RATES[:3], abs=0.015)


def test_one_segments_rejects_name_it_and_hold_no_other(baseline):
    stream = segmented(8000, (4, 1, 1, 1))
    stream.score[stream.segment.codes == 1] = np.nan

    result = run(catalog(baseline), stream)

    assert "'south'" in opened(result, "data_quality")[0].message
    assert applied(result)["north"] == pytest.approx(0.174, abs=0.03)


def test_a_whole_file_is_estimated_by_segment_and_within_the_review_capacity(baseline):
    watched, stream = (
        catalog(baseline, limits={"review_capacity": 0.05}),
        segmented(50_000, (3, 0.5, 1, 1)),
    )
    estimator = BatchEstimator(watched)
    estimator.add(stream)

    (found,) = estimator.finish()

    shares = [found.segments[name].applied["1"] for name in NAMES[:2]]
    assert shares == pytest.approx([0.136, 0.081], abs=0.012)
    assert 0.045 < score(stream, watched, estimator.book).parts[0].decision.mean() <= 0.05
