"""What a reference may look like, and what is stored of it."""

from dataclasses import replace

import numpy as np
import pytest

import priorwatch
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.baseline import dump_baselines, load_baselines
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.errors import InputError
from priorwatch.simulate import simulate
from tests.support.streams import catalog, events, opened, run, simulated, steps


def reference(prior=0.2, rows=2000):
    return simulate(steps((prior, rows)), reference_prior=prior, rng=np.random.default_rng(0))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s, y: events(s, 0 * y), "every label is '0'"),
        (lambda s, y: events(1 - s, y), "rank backwards.*--positive"),
        (lambda s, y: events(0 * s + 0.5, y), "every reference score is the same"),
        (lambda s, y: events(100 * s, y), "out of range.*--scale"),
        (lambda s, y: events(s), "--training-prior"),
        (lambda s, y: events(s[:10], np.arange(10) % 2), "at least 20"),
        (lambda s, y: Events(score=s, label=Coded(y, ["ok", "fraud"])), "--positive"),
        (lambda s, y: Events(score=s, label=Coded(np.arange(2000) % 3, "abc")), "p_<class>"),
    ],
)
def test_an_unusable_reference_is_refused_by_cause(spoil, cause):
    with pytest.raises(InputError, match=cause):
        fit_baselines(spoil(*reference()))


@pytest.mark.parametrize(
    ("labels", "positive", "values"),
    [
        (["1", "0"], None, (0, 1)),
        (["1.0", "0.0", "1"], None, (0, 1)),
        (["True", "FALSE"], None, (False, True)),
        (["yes", "no"], None, ("no", "yes")),
        (["-1", "1"], None, (-1, 1)),
        (["fraud", "ok", "Fraud"], "FRAUD", ("ok", "fraud")),
        (["0", "1"], "0", (1, 0)),
    ],
)
def test_classes_keep_the_labels_spelling(labels, positive, values):
    classes = Classes.infer(labels, [], positive)

    assert [repr(value) for value in classes.values] == [repr(value) for value in values]
    assert min(map(classes.index, labels)) == 0


def test_columns_are_bound_by_name_in_any_order():
    scores, labels = reference([0.5, 0.3, 0.2])
    names, label = np.array(["cat", "Dog", "10"]), Coded(labels, ["cat", "Dog", "10"])
    first, second = (
        Events(class_scores=scores[:, order], class_names=names[order].tolist(), label=label)
        for order in ([0, 1, 2], [2, 0, 1])
    )

    results = [
        run(catalog(fit_baselines(a)["default"]), b) for a, b in ((first, second), (second, first))
    ]

    np.testing.assert_array_equal(results[0].corrected, results[1].corrected)
    assert results[0].policies[0].applied["Dog"] == pytest.approx(0.3, abs=0.03)


def test_rounded_scores_are_accepted_and_a_wrong_total_is_not():
    scores, labels = reference(np.full(10, 0.1))
    rows = np.vstack([scores.round(2), np.eye(10), np.full((1, 10), 0.2)])

    result = run(catalog(fit_baselines(events(scores, labels))["default"]), events(rows))

    assert result.rejects == {2010: "class scores do not add up to 1: 2"}
    assert np.isfinite(result.corrected).all()


def test_missing_and_tiny_classes_are_named_and_the_rest_are_monitored():
    trained, rng = np.full(5, 0.2), np.random.default_rng(0)
    seen, moved = np.array([0.333, 0.333, 0.333, 0.001, 0]), np.array([0.6, 0.2, 0.199, 0.001, 0])
    model = {"reference_prior": trained, "rng": rng}

    baseline = fit_baselines(events(*simulate(steps((seen, 4000)), **model)))["default"]
    result = run(
        catalog(baseline), events(simulate(steps((seen, 50_000), (moved, 5000)), **model)[0])
    )

    assert "no rows of class 4" in baseline.warnings[0]
    assert "under 10 rows of class 3" in baseline.warnings[1]
    assert [(alert.kind, alert.row > 50_000) for alert in opened(result)] == [("prior_shift", True)]


def test_one_unusable_model_does_not_stop_the_others():
    scores, labels = reference()
    labels[1000:] = 0

    baselines = fit_baselines(events(scores, labels, model=Coded(np.arange(2000) // 1000, "ab")))

    assert list(baselines) == ["a"]
    assert "left out model 'b'" in baselines["a"].warnings[0]


def test_an_unlabelled_reference_undoes_training_on_undersampled_negatives():
    model = {
        "reference_prior": 0.5,
        "overconfidence": 1,
        "bias": 0,
        "rng": np.random.default_rng(0),
    }
    scores, _ = simulate(steps((0.03, 30_000)), **model)

    baseline = fit_baselines(events(scores), training_prior=0.5)["default"]

    assert baseline.prior[1] == pytest.approx(0.03, abs=0.005)


@pytest.mark.parametrize("prior", [0.2, np.full(40, 0.025)], ids=["two", "forty"])
def test_a_stored_baseline_gives_the_same_results(prior):
    baseline, scores, _ = simulated(prior, steps((prior, 500)), reference_rows=2000)

    stored = load_baselines(dump_baselines({"default": baseline}))["default"]

    first, second = (run(catalog(b), events(scores)) for b in (baseline, stored))
    np.testing.assert_array_equal(first.corrected, second.corrected)
    assert first.status == second.status


def test_damaged_and_newer_files_are_refused():
    baseline, scores, _ = simulated(0.2, steps((0.2, 100)), reference_rows=500)
    text, state = (
        dump_baselines({"default": baseline}),
        run(catalog(baseline), events(scores)).engine.snapshot(),
    )

    for data, cause in (
        (text[:-40], "damaged"),
        (text.replace(b'"version":2', b'"version":3'), "upgrade"),
    ):
        with pytest.raises(InputError, match=cause):
            load_baselines(data)
    for data in (state[:-40], state[:1000] + bytes([state[1000] ^ 1]) + state[1001:]):
        with pytest.raises(InputError, match="damaged"):
            Engine.restore(catalog(baseline), data)
    with pytest.raises(InputError, match="damaged"):
        replace(baseline, segments=("added",))


@pytest.mark.parametrize("prior", [[0.9, 0.1], [0.2, 0.3, 0.5]])
def test_fit_and_evaluate_grade_the_same_rows_alike(prior):
    rng = np.random.default_rng(0)
    scores, labels = simulate(np.tile(prior, (40_000, 1)), reference_prior=prior, rng=rng)

    fitted = priorwatch.Monitor(scores, labels).baselines["default"].quality["before"]
    evaluated = priorwatch.evaluate(scores, labels).figures

    for name in ("log_loss", "brier", "calibration_error"):
        assert fitted[name] == pytest.approx(evaluated[name], rel=1e-9)
