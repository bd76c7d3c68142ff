"""Late labels steer, audit and alert, but only once due and only if they are a fair sample."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from priorwatch.engine.labels.joiner import Joiner
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.rows.events import Coded
from priorwatch.stats.correction import normalise, two_columns
from tests.support.streams import SECOND, START, catalog, events, opened, run, simulated, steps

LATE = {"delay": 2000}


def drifted():
    """From row 10,000 on the model is biased, which no change of prior mends."""
    baseline, scores, labels = simulated(0.2, steps((0.2, 40_000)), 2.0)
    scores[10_000:] = expit(logit(scores[10_000:]) * 1.5 + 3)
    return baseline, scores, labels


def test_labels_repair_what_a_prior_cannot_and_raise_a_performance_alert():
    baseline, scores, labels = drifted()

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    healthy = log_loss(labels[:10_000], result.calibrated[:10_000])
    assert log_loss(labels[20_000:], result.calibrated[20_000:]) > 1.4 * healthy
    assert log_loss(labels[20_000:], result.corrected[20_000:]) < 1.05 * healthy
    (alert,) = opened(result, "performance")
    assert 12_000 < alert.row < 15_000


def test_labels_that_only_confirm_a_stable_model_hardly_touch_it():
    baseline, scores, labels = simulated(0.1, steps((0.1, 200_000)))

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    assert result.status[0].labels["sample"] == "random"
    assert np.abs(result.corrected - result.calibrated).mean() < 1e-3


def test_swings_that_are_over_before_their_labels_arrive_are_not_chased():
    baseline, scores, _ = simulated(0.2, steps((0.2, 100_000)), 1.0)
    swings = np.repeat(np.random.default_rng(0).normal(0, 1.2, 200), 500)
    chances = expit(logit(baseline.calibration(two_columns(scores))[:, 1]) + swings)
    labels = (np.random.default_rng(1).random(len(scores)) < chances).astype(int)

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    assert log_loss(labels, result.corrected) < 1.01 * log_loss(labels, result.calibrated)


@pytest.mark.parametrize(("old", "new", "separation"), [(0.2, 0.35, 0.9), (0.05, 0.2, 1.2)])
@pytest.mark.parametrize("seed", range(3))
def test_labels_settle_a_weak_models_shift_without_blaming_it(old, new, separation, seed):
    priors = steps((old, 60_000), (new, 60_000))
    baseline, scores, labels = simulated(old, priors, separation, 5000, seed)

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    assert [alert.kind for alert in opened(result)] == ["prior_shift"]
    assert result.corrected[80_000:, 1].mean() == pytest.approx(new, abs=0.02)


def test_labels_recalibrate_many_classes():
    even = np.full(6, 1 / 6)
    baseline, scores, labels = simulated(even, steps((even, 30_000)))
    scores = normalise(scores**2 * np.geomspace(1, 30, 6))

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    healthy = baseline.quality["after"]["log_loss"]
    assert log_loss(labels[15_000:], result.calibrated[15_000:]) > 1.3 * healthy
    assert log_loss(labels[15_000:], result.corrected[15_000:]) < 1.05 * healthy


def test_the_performance_alert_resolves_when_the_model_recovers():
    baseline, scores, labels = simulated(0.2, steps((0.2, 40_000)))
    labels[10_000:20_000] = np.random.default_rng(0).permutation(labels[10_000:20_000])

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    assert [(a.kind, a.status) for a in result.alerts] == [
        ("performance", "firing"),
        ("performance", "resolved"),
    ]


@pytest.mark.parametrize("delay", [500, 60_000])
def test_under_pure_label_shift_labels_confirm_the_estimate_and_hold_nothing_back(delay):
    baseline, scores, labels = simulated(0.05, steps((0.05, 100_000), (0.25, 90_000)))

    result = run(catalog(baseline, labels={"delay": delay}), events(scores, labels))

    audit = result.status[0].labels
    assert [alert.kind for alert in opened(result)] == ["prior_shift"]
    assert (audit["sample"], audit["too_late"]) == ("random", 0)
    assert audit["prior"]["1"] == pytest.approx(audit["estimate_then"]["1"], abs=0.03)
    assert result.timeline["applied_1"][3200:3300].mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("delay", [2000, "2000s"])
def test_a_label_not_yet_due_changes_nothing(delay):
    baseline, scores, labels = drifted()
    ts, watched = START + np.arange(40_000) * SECOND, catalog(baseline, labels={"delay": delay})
    altered = np.append(labels[:20_000], 1 - labels[20_000:])

    first, second = (run(watched, events(scores, known, ts=ts)) for known in (labels, altered))

    np.testing.assert_array_equal(first.corrected[:22_000], second.corrected[:22_000])
    assert not np.array_equal(first.corrected[:22_500], second.corrected[:22_500])


def test_without_a_delay_labels_only_grade():
    baseline, scores, labels = drifted()

    assert (
        run(catalog(baseline), events(scores, labels)).policies
        == run(catalog(baseline), events(scores)).policies
    )


@pytest.mark.parametrize("chosen", ["flagged", "positive", "flagged and a few others"])
def test_selective_labels_are_noticed_and_steer_nothing(chosen):
    baseline, scores, labels = simulated(0.05, steps((0.05, 60_000), (0.15, 60_000)))
    known = labels == 1 if chosen == "positive" else scores > 0.2
    known[:: 50 if "others" in chosen else len(known)] = True

    result = run(catalog(baseline, labels=LATE), events(scores, np.where(known, labels, -1)))

    assert result.status[0].labels["sample"] == "selective"
    assert "prior" not in result.status[0].labels
    np.testing.assert_array_equal(
        result.corrected, run(catalog(baseline), events(scores)).corrected
    )
    assert opened(result, "performance") == []


def test_labels_of_flagged_rows_still_show_a_failing_model():
    baseline, scores, labels = simulated(0.1, steps((0.1, 80_000)))
    labels[40_000:] = np.random.default_rng(0).permutation(labels[40_000:])

    result = run(catalog(baseline, labels=LATE), events(scores, np.where(scores > 0.3, labels, -1)))

    assert [alert.row > 42_000 for alert in opened(result, "performance")] == [True]


def test_a_few_random_labels_are_used_and_missing_is_not_negative():
    baseline, scores, labels = drifted()
    known = np.random.default_rng(0).random(len(labels)) < 0.1

    result = run(catalog(baseline, labels=LATE), events(scores, np.where(known, labels, -1)))

    assert result.status[0].labels["sample"] == "random"
    assert result.corrected[30_000:, 1].mean() == pytest.approx(0.2, abs=0.03)


def test_labels_joined_by_id_teach_what_the_rows_own_would():
    baseline, scores, labels = drifted()
    ids = [f"e{row}" for row in range(len(labels))]
    order = np.random.default_rng(0).integers(len(ids), size=5000).tolist() + list(range(len(ids)))
    engine = Engine(catalog(baseline, labels=LATE | {"file": "labels.csv"}))
    engine.add_labels([ids[row] for row in order], Coded(labels[order], ["false", "TRUE"]))

    joined = run(engine, events(scores, ids=ids), batch=5000)

    own = run(catalog(baseline, labels=LATE), events(scores, labels))
    assert joined.status[0].labels["labelled"] == own.status[0].labels["labelled"]
    assert np.abs(joined.corrected - own.corrected).mean() < 1e-3


def test_the_joiner_is_bounded_and_counts_a_repeat_once():
    baseline, *_ = simulated(0.2, [0.2])
    joiner = Joiner(catalog(baseline, labels={"topic": "labels", "horizon": 100}))
    joiner.remember("default", list(map(str, range(300))), np.full((300, 2), 0.5), np.arange(300))

    (found,) = joiner.match(["5", "250", "250", "299", None], Coded.of(["1", "1", "0", "0", "1"]))
    joiner.match([f"x{n}" for n in range(1000)], Coded.of(["1"] * 1000))

    assert (found.ts.tolist(), found.labels.tolist()) == ([250, 299], [1, 0])
    assert (len(joiner.state.events), joiner.waiting) == (98, 100)


@pytest.mark.parametrize(("positives", "negatives"), [(0, 1), (0.3, 1), (1, 0.3)])
def test_labels_chosen_by_a_rare_class_steer_nothing(positives, negatives):
    baseline, scores, labels = simulated(0.01, steps((0.01, 200_000)), 3)
    known = np.random.default_rng(0).random(len(labels)) < np.where(labels, positives, negatives)

    result = run(catalog(baseline, labels=LATE), events(scores, np.where(known, labels, -1)))

    assert result.status[0].labels["sample"] == "selective"
    assert log_loss(labels, result.corrected) < 1.005 * log_loss(labels, result.calibrated)
    assert result.alerts == []


@pytest.mark.parametrize("absurd", [3, 100])
def test_times_from_the_future_release_no_later_labels_whatever_the_batch(absurd):
    baseline, scores, labels = drifted()
    ts = START + np.arange(40_000) * SECOND
    ts[5000 : 5000 + absurd] += 10**9 * SECOND
    watched = catalog(baseline, labels={"delay": "30d"})

    whole, pieces = (run(watched, events(scores, labels, ts=ts), batch) for batch in (40_000, 1000))

    assert whole.status[0].labels["labelled"] <= (0 if absurd == 3 else 5400)
    assert whole.policies == pieces.policies
