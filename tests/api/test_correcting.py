from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from msgspec.structs import replace as restate
from numpy.testing import assert_allclose, assert_array_equal

from priorwatch import InputError, Monitor
from priorwatch.api.scalar import scalar_rule, vector_rule
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.rows.events import Events, Scale
from priorwatch.engine.rows.probabilities import binary_probabilities, probabilities
from priorwatch.stats.calibration import Calibration, Link, Method
from tests.support.library import THREE, drawn, log

REFERENCE = log(0.1, (0.1, 4000))


@pytest.mark.parametrize("power", [1.0, 0.7])
@pytest.mark.parametrize("scale", get_args(Scale))
@pytest.mark.parametrize("method", get_args(Method))
def test_the_arithmetic_for_one_score_is_the_scorers(method, scale, power):
    monitor = Monitor(REFERENCE, input={"segment": "country"})
    link = Link(method, 1e-9, np.array([[-4.0, -1, 0.5, 6], [-5.0, -2, -2, 3]]))
    slopes = np.array([0.6, 1.3][: 1 + (method == "beta")])
    calibration = Calibration(link, slopes, np.array([0.2, -0.4]))
    baseline = replace(monitor.baselines["default"], calibration=calibration, scale=scale)
    policy = restate(monitor.pin(0.3, segment="fr")[-1], power=power)
    logits = np.concatenate([np.linspace(-40, 40, 801), [-1e6, 1e6]])
    shares = binary_probabilities(logits, "logit")[:, 1]
    scores = {"logit": logits, "probability": shares, "percent": 100 * shares}[scale]

    streams = np.full(len(scores), baseline.segment_index["fr"])
    calibrated = baseline.calibrate(binary_probabilities(scores, scale), streams)
    corrected = RuleTable.of([policy], ("0", "1")).correct(calibrated, 0 * streams)
    ours = np.array(list(map(scalar_rule(baseline, policy), scores.tolist())))
    assert_array_equal(ours.swapaxes(0, 1), [calibrated, corrected])


@pytest.mark.parametrize("power", [1.0, 0.7])
@pytest.mark.parametrize("scale", get_args(Scale))
@pytest.mark.parametrize("method", get_args(Method))
def test_so_is_that_for_a_row_of_scores(method, scale, power):
    even = [0.1] * 10
    scores, labels = drawn(even, (even, 2000))
    monitor = Monitor(log(even, (even, 2000), names=list("abcdefghij")), segment="country")
    link = Link(method, 1e-9, np.array([[-4.0, -1, 0.5, 6], [-5.0, -2, -2, 3]]))
    slopes = np.array([0.6, 1.3][: 1 + (method == "beta")])
    calibration = Calibration(link, slopes, np.linspace(-1, 1, 10))
    baseline = replace(monitor.baselines["default"], calibration=calibration, scale=scale)
    policy = restate(monitor.pin({"c": 0.3}, segment="fr")[-1], power=power)
    scores = np.vstack([scores[:300].round(3), np.eye(10)[labels[:5]]])
    scores = {"logit": 90 * scores - 7, "probability": scores, "percent": 100 * scores}[scale]

    events = Events(class_scores=scores, class_names=baseline.classes.names)
    raw, _ = probabilities(events, np.arange(len(scores)), baseline.classes, scale)
    streams = np.full(len(scores), baseline.segment_index["fr"])
    calibrated = baseline.calibrate(raw, streams)
    corrected = RuleTable.of([policy], baseline.classes.names).correct(calibrated, 0 * streams)
    ours = np.array(list(map(vector_rule(baseline, policy), scores)))
    assert_array_equal(ours.swapaxes(0, 1), [calibrated, corrected])


@pytest.mark.parametrize("limits", [{}, {"review_capacity": 0.2}])
@pytest.mark.parametrize("cost", [9, "amount"])
def test_one_event_gets_what_a_batch_gives_it(cost, limits):
    monitor = Monitor(REFERENCE, cost_fn=cost, limits=limits, input={"segment": "country"})
    monitor.update(log(0.1, (0.3, 3000), seed=1))
    edge = monitor.policy(segment="fr").raw_threshold or 0.5
    scores = [
        0,
        1,
        1 + 1e-9,
        np.float32(0.3),
        edge,
        np.nextafter(edge, 0),
        *REFERENCE["score"][:200],
    ]
    fields = dict.fromkeys(monitor.fields, 30)
    for segment in ("fr", " de", "elsewhere", None):
        many = monitor.correct_many(
            list(map(float, scores)), segment=[segment] * len(scores), **fields
        )
        ones = [monitor.correct(score, segment=segment, **fields) for score in scores]
        calibrated, corrected, decision, policy = zip(*ones, strict=True)
        assert_allclose([calibrated, corrected], [many.calibrated, many.corrected], rtol=1e-12)
        assert (list(decision), list(policy)) == (many.decision.tolist(), many.policy.tolist())
    assert monitor.status().rows == 3000


def test_class_scores_come_back_as_they_were_given():
    monitor = Monitor(*drawn(THREE, (THREE, 3000)))
    monitor.pin({2: 0.8})
    expected = monitor.correct_many([[0.5, 0.2, 0.3]])
    listed, named = monitor.correct([0.5, 0.2, 0.3]), monitor.correct({2: 0.3, 0: 0.5, 1: 0.2})
    assert_allclose(listed.corrected, expected.corrected[0])
    assert named.corrected == pytest.approx(dict(enumerate(listed.corrected)))
    assert monitor.correct(np.array([[0.5, 0.2, 0.3]])).decision == 2
    assert listed.decision == named.decision == 2
    for score in (0.5, [0.5, 0.5], [0.5, 0.5, 0.5], {0: 0.5, 1: 0.5}, {}):
        with pytest.raises(InputError):
            monitor.correct(score)


@pytest.mark.parametrize("score", [float("nan"), None, "oops", -0.1, 2, float("inf"), [0.5]])
def test_a_bad_score_is_refused(score):
    with pytest.raises(InputError, match="score"):
        Monitor(REFERENCE).correct(score)


def test_a_missing_or_misspelt_field_is_refused():
    monitor = Monitor(REFERENCE, cost_fn="amount")
    for fields in ({}, {"amount": float("nan")}, {"amount": 3, "segmnt": "fr"}):
        with pytest.raises(InputError, match=r"amount|segmnt"):
            monitor.correct(0.5, **fields)


def test_a_lone_baseline_follows_the_one_model_that_has_policies():
    monitor = Monitor(REFERENCE)
    monitor.update(drawn(0.1, (0.4, 3000))[0], model="fraud")
    assert monitor.policy() == monitor.policy("fraud") != monitor.policy("new")
    assert monitor.correct_many([0.5]).policy == monitor.policy().version > 0
    monitor.update([0.5], model="new")
    with pytest.raises(InputError, match="fraud, new"):
        monitor.correct(0.5)
