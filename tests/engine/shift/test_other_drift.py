"""Drift that is not label shift must be named, and not corrected as if it were."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Events
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.simulate import simulate
from priorwatch.stats.correction import normalise
from tests.support.streams import catalog, events, opened, run, simulated, steps

CHANGES = {
    "shifted logits": lambda s: expit(logit(s) + 2),
    "another scale": lambda s: s / 100,
    "the other class": lambda s: 1 - s,
    "a constant": lambda s: np.full(len(s), 0.9),
    "all ones": np.ones_like,
    "noise": lambda s: np.random.default_rng(0).random(len(s)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_new_meaning_of_the_scores_alerts_and_is_not_corrected(change):
    baseline, scores, _ = simulated(0.05, steps((0.05, 40_000)))
    scores[10_000:] = CHANGES[change](scores[10_000:])

    result = run(catalog(baseline), events(scores))

    assert [alert.kind for alert in result.status[0].incidents] == ["other_drift"]
    status, gross = result.status[0], change != "shifted logits"
    assert status.state == ("unreliable" if gross else "drifted")
    assert (status.expected == {}) == gross
    assert status.low["1"] < 0.05 < status.high["1"] or not gross
    assert np.abs(logit(result.timeline["applied_1"][-800:]) - logit(baseline.prior[1])).max() < 0.3
    assert (np.abs(result.timeline["applied_1"] - 0.05) > 0.1).sum() <= 3


@pytest.mark.parametrize("classes", [3, 10, 60])
def test_other_drift_is_seen_with_any_number_of_classes(classes):
    even = np.full(classes, 1 / classes)
    baseline, scores, _ = simulated(even, steps((even, 15_000)), 3.5)
    scores[5000:] = normalise(scores[5000:] ** 0.6 * np.linspace(1, 3, classes))

    result = run(catalog(baseline), events(scores))

    assert [alert.kind for alert in opened(result)] == ["other_drift"]
    assert list(result.policies[-1].applied.values()) == pytest.approx(baseline.prior, rel=0.1)


def test_other_drift_ends_and_a_later_shift_is_corrected():
    baseline, scores, _ = simulated(0.1, steps((0.1, 60_000), (0.3, 40_000)))
    scores[10_000:12_000] = 0.9

    result = run(catalog(baseline), events(scores))

    story = list(dict.fromkeys((alert.kind, alert.status) for alert in result.alerts))
    assert len(opened(result)) == 2
    assert story == [
        ("other_drift", "firing"),
        ("other_drift", "resolved"),
        ("prior_shift", "firing"),
    ]
    assert result.policies[-1].applied["1"] == pytest.approx(0.3, abs=0.03)


def test_a_weak_model_says_so_and_is_left_alone():
    baseline, scores, _ = simulated(0.1, steps((0.5, 100_000)), separation=0.25)

    result = run(catalog(baseline), events(scores))

    assert "too little about the class" in baseline.warnings[0]
    assert (result.status[0].state, len(result.policies), result.alerts) == ("too_weak", 1, [])


@pytest.mark.parametrize("unlabelled_rows", [0, 5000])
def test_a_training_prior_serves_without_labels_and_still_refuses_nonsense(unlabelled_rows):
    priors = steps((0.1, 10_000 + unlabelled_rows), (0.3, 10_000), (0.1, 10_000))
    model = {"reference_prior": 0.1, "overconfidence": 1, "bias": 0.1}
    scores, _ = simulate(priors, **model, rng=np.random.default_rng(0))
    scores[-3000:] = 0.99
    reference = Events(score=scores[:unlabelled_rows])

    baseline = fit_baselines(reference, training_prior=0.1)["default"]
    result = run(catalog(baseline), events(scores[unlabelled_rows:]))

    assert "0.25 logits" in baseline.warnings[0]
    assert [alert.kind for alert in opened(result)] == ["prior_shift", "other_drift"]
    assert result.timeline["applied_1"][600] == pytest.approx(0.3, abs=0.04)
    assert result.policies[-1].applied["1"] < 0.15


@pytest.mark.parametrize(("change", "reliable"), [(lambda s: s, True), (CHANGES["noise"], False)])
def test_a_whole_file_is_corrected_only_if_it_is_label_shift(change, reliable):
    baseline, scores, _ = simulated(0.05, steps((0.2, 20_000)))
    estimator = BatchEstimator(catalog(baseline))
    estimator.add(events(change(scores)))

    (found,) = estimator.finish()

    assert (found.shifted, found.reliable, found.converged) == (True, reliable, True)
    assert found.applied["1"] == pytest.approx(0.2 if reliable else 0.05, abs=0.02)
    assert not reliable or found.low["1"] < 0.2 < found.high["1"]
    assert not reliable or found.cross_check["1"] == pytest.approx(0.2, abs=0.03)


def test_a_short_glitch_does_not_hide_an_open_shift_for_long():
    baseline, scores, _ = simulated(0.02, steps((0.02, 10_000), (0.08, 50_000)))
    scores[30_000:30_200] = 0.5

    result = run(catalog(baseline), events(scores))

    assert [alert.kind for alert in result.status[0].incidents] == ["prior_shift"]
    assert result.alerts[-1].row < 42_000
    assert result.policies[-1].applied["1"] == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize("pure", [True, False], ids=["label shift", "covariate shift"])
def test_a_weak_model_is_corrected_for_a_new_prior_but_not_for_moved_inputs(pure):
    rng = np.random.default_rng(0)

    def draw(rows, mean):
        scores = expit(rng.normal(mean, 1.3, rows))
        return scores, (rng.random(rows) < scores).astype(int)

    baseline = fit_baselines(events(*draw(20_000, -1.5)))["default"]
    scores, labels = draw(120_000 if pure else 50_000, -1.5 if pure else -0.9)
    kept = (labels == 1) | (rng.random(len(labels)) < 0.3) | (not pure)

    result = run(catalog(baseline), events(scores[kept]))

    before, after = (log_loss(labels[kept], s) for s in (result.calibrated, result.corrected))
    assert after / before < (0.85 if pure else 1.02)
    assert [a.kind for a in result.status[0].incidents] == [
        "prior_shift" if pure else "other_drift"
    ]


@pytest.mark.parametrize("seed", range(3))
def test_moved_inputs_do_no_harm_under_a_forest(seed):
    rng = np.random.default_rng(seed)

    def draw(rows, moved=0.0):
        inputs = rng.normal(size=(rows, 5)) + moved * np.eye(5)[0]
        return inputs, (rng.random(rows) < expit(inputs @ [1, 0.6, 0.4, 0, 0] - 4)).astype(int)

    forest = RandomForestClassifier(30, min_samples_leaf=3, random_state=0).fit(*draw(5000))
    reference, (scores, labels) = (
        (forest.predict_proba(inputs)[:, 1], known)
        for inputs, known in (draw(20_000), draw(30_000, 1.0))
    )

    result = run(catalog(fit_baselines(events(*reference))["default"]), events(scores))

    assert log_loss(labels, result.corrected) < 1.02 * log_loss(labels, result.calibrated)


def test_moved_inputs_do_little_harm_to_a_weak_model_of_many_classes():
    rng = np.random.default_rng(0)

    def draw(rows, means):
        scores = softmax(rng.normal(means, 0.55, (rows, 4)), axis=1)
        return scores, (scores.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)

    baseline = fit_baselines(events(*draw(5000, 0)))["default"]
    scores, labels = draw(30_000, [0.12, 0, 0, 0])
    estimator = BatchEstimator(catalog(baseline))
    estimator.add(events(scores))

    (whole,), result = estimator.finish(), run(catalog(baseline), events(scores))

    assert whole.em["0"] > 0.45
    assert whole.contested
    assert whole.applied["0"] < 0.3
    assert log_loss(labels, result.corrected) < 1.02 * log_loss(labels, result.calibrated)
    assert all(alert.details["contested"] for alert in opened(result, "prior_shift"))


def test_with_only_a_training_prior_a_constant_is_never_a_confident_extreme():
    baseline = fit_baselines(Events(score=np.zeros(0)), training_prior=0.02)["default"]
    model = {"reference_prior": 0.02, "overconfidence": 1, "bias": 0}
    scores, _ = simulate(steps((0.02, 8000)), **model, rng=np.random.default_rng(0))
    scores[4000:] = 0.5
    estimator = BatchEstimator(catalog(baseline))
    estimator.add(events(scores[4000:]))

    (whole,), result = estimator.finish(), run(catalog(baseline), events(scores))

    assert (whole.reliable, whole.applied["1"]) == (False, pytest.approx(0.02))
    assert (result.status[0].state, result.policies[-1].applied["1"] < 0.05) == ("unreliable", True)


def test_a_model_trained_on_undersampled_negatives_is_corrected_all_the_way():
    baseline = fit_baselines(Events(score=np.zeros(0)), training_prior=0.5)["default"]
    model = {"reference_prior": 0.5, "overconfidence": 1, "bias": 0, "separation": 3}
    scores, _ = simulate(steps((0.005, 50_000)), **model, rng=np.random.default_rng(0))

    assert run(catalog(baseline), events(scores)).policies[-1].applied["1"] == pytest.approx(
        0.005, abs=0.002
    )


@pytest.mark.parametrize("change", ["another scale", "the other class", "a constant", "all ones"])
def test_with_only_a_training_prior_the_first_rows_are_checked_too(change):
    baseline = fit_baselines(Events(score=np.zeros(0)), training_prior=0.1)["default"]
    model = {"reference_prior": 0.1, "overconfidence": 1, "bias": 0}
    scores, _ = simulate(steps((0.1, 6000)), **model, rng=np.random.default_rng(0))

    result = run(catalog(baseline), events(CHANGES[change](scores)))

    assert result.status[0].state == "unreliable"
    assert result.timeline["applied_1"].max() < 0.2
    assert result.policies[-1].applied == result.policies[0].applied
