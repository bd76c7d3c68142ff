"""Late labels steer, audit and alert, but only once due and only as far as they can show."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.stats.correction import normalise, two_columns
from tests.support.streams import SECOND, START, catalog, events, opened, run, simulated, steps

LATE = {"delay": 2000}


def paid(costs, decisions, labels):
    return costs.realised(decisions, labels).sum()


def plain(costs, result):
    return costs.decide(result.calibrated)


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
    assert audit["sample"] == "random"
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


@pytest.mark.parametrize("others", [0, 50])
def test_labels_of_flagged_rows_steer_and_measure_precision_but_not_the_rate(others):
    baseline, scores, labels = simulated(0.05, steps((0.05, 60_000)), 2.0)
    scores[10_000:] = expit(logit(scores[10_000:]) * 1.5 + 3)
    known, costs = scores > 0.05, CostMatrix.binary(1, 10)
    known[:: others or len(known)] = True

    watched = catalog(baseline, costs, labels=LATE)
    result = run(watched, events(scores, np.where(known, labels, -1)))

    said, flagged = result.status[0].labels, (result.decision == 1) & known
    assert (said["sample"], said["chosen_by"]) == ("selective", "score")
    assert list(said["so_far"]) == ["precision"] and "--audit-rate" in said["note"]
    precision = labels[:58_000][flagged[:58_000]].mean()
    assert said["so_far"]["precision"]["value"] == pytest.approx(precision, abs=1e-3)
    informed = run(watched, events(scores, labels)).decision
    assert paid(costs, result.decision, labels) < 1.02 * paid(costs, informed, labels)
    assert paid(costs, informed, labels) < 0.95 * paid(costs, plain(costs, result), labels)


def test_complaints_beside_reviews_are_not_taken_for_a_sample_of_the_rows_that_passed():
    baseline, scores, labels = simulated(0.05, steps((0.05, 80_000)), 2.0)
    known = (scores > 0.2) | (labels == 1)

    result = run(catalog(baseline, labels=LATE), events(scores, np.where(known, labels, -1)))

    assert log_loss(labels, result.corrected) < 1.02 * log_loss(labels, result.calibrated)


@pytest.mark.parametrize("delay", [1, 500, "500s"])
def test_a_replay_of_flagged_rows_uses_the_labels_of_its_own_flags_and_audits_alone(delay):
    baseline, scores, labels = (
        each if n == 0 else each[8000:12_000] for n, each in enumerate(drifted())
    )
    ts = START + np.arange(len(scores)) * SECOND
    settings = {"delay": delay, "labels_for": "flagged", "audit_rate": 0.02}
    watched = catalog(baseline, labels=settings)

    whole = run(watched, events(scores, labels, ts=ts))
    hidden = np.where((whole.decision == 1) | whole.audit, labels, 1 - labels)
    pieces = run(watched, events(scores, hidden, ts=ts), batch=777)

    assert whole.policies == pieces.policies and len(whole.policies) > 2
    assert whole.status[0].labels == pieces.status[0].labels


def hiding():
    """From row 30,000 on there is three times the fraud, and it scores almost as honest rows do."""
    baseline, scores, labels = simulated(0.02, steps((0.02, 30_000)), 3)
    rng = np.random.default_rng(1)
    later = (rng.random(70_000) < 0.06).astype(int)
    hidden = expit(3 * (rng.normal(size=len(later)) + 0.5 * later) - 4.5 + logit(0.02))
    return baseline, np.append(scores, hidden), np.append(labels, later)


def test_a_long_delay_does_not_make_the_policy_run_away():
    (baseline, scores, labels), costs = hiding(), CostMatrix.binary(1, 10)

    result = run(catalog(baseline, costs, labels={"delay": 29_000}), events(scores, labels))

    assert paid(costs, result.decision, labels) < 1.02 * paid(costs, plain(costs, result), labels)
    assert result.status[0].estimate["1"] == pytest.approx(0.06, abs=0.01)
    assert result.status[0].low["1"] < 0.06 < result.status[0].high["1"]


@pytest.mark.parametrize(
    "settings", [{"delay": 29_000}, {"default_label": 0, "default_after": 29_000}]
)
def test_positives_alone_show_fraud_that_the_scores_hide(settings):
    baseline, scores, labels = hiding()

    result = run(catalog(baseline, labels=settings), events(scores, np.where(labels, 1, -1)))

    assert result.status[0].estimate["1"] == pytest.approx(0.06, abs=0.01)
    assert 59_000 < opened(result, "performance")[0].row < 65_000
    if "delay" in settings:
        assert result.status[0].policy.applied == result.status[0].reference
        assert "--default-label" in result.status[0].labels["note"]


def test_a_rate_that_the_scores_cannot_show_is_no_fault_of_the_model():
    baseline, scores, labels = simulated(0.05, steps((0.05, 5000), (0.4, 20_000)), 0.2, 5000)
    scores[5000:] = expit(logit(scores[5000:]) - 0.1 * labels[5000:])

    result = run(catalog(baseline, labels={"delay": 500}), events(scores, labels))

    assert not [alert for alert in result.status[0].incidents if alert.kind == "performance"]
    assert result.status[0].estimate["1"] == pytest.approx(0.4, abs=0.03)


def test_corrections_that_labels_show_to_do_harm_are_withdrawn_with_an_alert():
    """The scores move as more positives would move them, but the rows stay as the scores say."""
    baseline, scores, _ = simulated(0.1, steps((0.1, 5000), (0.5, 40_000)), 1.5)
    chances = baseline.calibration(two_columns(scores))[:, 1]
    labels = (np.random.default_rng(0).random(len(scores)) < chances).astype(int)
    costs = CostMatrix.binary(1, 3)

    result = run(catalog(baseline, costs, labels={"delay": 8000}), events(scores, labels))

    (alert,) = (a for a in opened(result) if a.details.get("cause") == "corrections_withdrawn")
    assert 13_000 < alert.row < 18_000
    withdrawn = slice(alert.row, alert.row + 4000)
    assert (result.decision != plain(costs, result))[9000:12_000].mean() > 0.1
    np.testing.assert_array_equal(result.decision[withdrawn], plain(costs, result)[withdrawn])


def test_what_labels_taught_lapses_when_they_stop():
    baseline, scores, labels = simulated(0.2, steps((0.2, 200_000)), 2.0)
    labels[:20_000] |= np.random.default_rng(0).random(20_000) < 0.2
    labels[20_000:] = -1

    result = run(catalog(baseline, labels=LATE), events(scores, labels))

    moved = np.abs(result.corrected - result.calibrated)[:, 1]
    assert moved[25_000:50_000].mean() > 0.1 and moved[180_000:].mean() < 1e-3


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
    given = Events(ids=[ids[row] for row in order], label=Coded(labels[order], ["false", "TRUE"]))
    engine.add_labels(given, len(order))

    joined = run(engine, events(scores, ids=ids), batch=5000)

    own = run(catalog(baseline, labels=LATE), events(scores, labels))
    assert joined.status[0].labels["labelled"] == own.status[0].labels["labelled"]
    assert np.abs(joined.corrected - own.corrected).mean() < 1e-3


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


@pytest.mark.parametrize("share", [1, 0.1])
def test_labels_of_rounded_scores_are_still_seen_to_be_a_random_sample(share):
    baseline, scores, labels = simulated(0.05, steps((0.05, 60_000)))
    known = np.random.default_rng(0).random(len(labels)) < share

    result = run(
        catalog(baseline, labels=LATE), events(scores.round(2), np.where(known, labels, -1))
    )

    assert result.status[0].labels["sample"] == "random"
    assert result.status[0].estimate["1"] == pytest.approx(0.05, abs=0.01)
