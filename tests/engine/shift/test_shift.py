"""The life of a shift: noticed, corrected, priced and ended."""

import numpy as np
import pytest
from scipy.special import expit, logit

from priorwatch.costs import CostMatrix
from priorwatch.engine.shift.detectability import detectability
from priorwatch.settings.monitor import MonitorSettings
from tests.support.streams import catalog, events, opened, run, simulated, steps

FRAUD = CostMatrix.binary(fp=1, fn=10)


@pytest.mark.parametrize("seed", range(4))
def test_tripled_fraud_is_one_incident_within_5000_rows(seed):
    priors = steps((0.02, 100_000), (0.06, 100_000))
    baseline, scores, labels = simulated(0.02, priors, separation=2.33, seed=seed)

    result = run(catalog(baseline, FRAUD), events(scores))

    (alert,) = result.alerts
    assert (alert.kind, alert.status) == ("prior_shift", "firing")
    assert 100_000 < alert.row <= 105_000
    assert abs(alert.onset_row - 100_000) < 1500
    assert "class 1: " in alert.message
    assert "per 1,000 events" in alert.message
    assert 0.05 < result.policies[-1].applied["1"] < 0.07
    ours, theirs = (FRAUD.decide(s[110_000:]) for s in (result.corrected, result.calibrated))
    paid = [FRAUD.realised(decisions, labels[110_000:]).sum() for decisions in (ours, theirs)]
    assert paid[0] < 0.95 * paid[1]


def test_the_interval_takes_in_a_step_that_the_estimate_has_yet_to_follow():
    covered = behind = 0
    for seed in range(30):
        baseline, scores, _ = simulated(0.2, steps((0.2, 1000), (0.35, 1200)), 1.0, seed=seed)
        (status,) = run(catalog(baseline), events(scores)).status
        covered += status.low["1"] <= 0.35 <= status.high["1"]
        behind += status.estimate["1"] < 0.275

    assert behind >= 5
    assert covered >= 27


def test_the_policy_returns_to_the_reference_when_the_shift_ends():
    baseline, scores, _ = simulated(0.1, steps((0.1, 20_000), (0.3, 20_000), (0.1, 20_000)))

    result = run(catalog(baseline), events(scores))

    fired, resolved = result.alerts
    assert (resolved.id, resolved.status) == (fired.id, "resolved")
    assert 40_000 < resolved.row < 43_000
    assert result.policies[-1].applied == result.policies[0].applied
    assert result.corrected[-1000:] == pytest.approx(result.calibrated[-1000:])


@pytest.mark.parametrize("second", [0.5, 0.18, 0.02])
def test_a_second_shift_updates_the_incident(second):
    baseline, scores, _ = simulated(0.1, steps((0.1, 5000), (0.3, 20_000), (second, 30_000)))

    result = run(catalog(baseline), events(scores))

    assert len({alert.id for alert in result.alerts}) == 1
    assert result.alerts[-1].status == "firing"
    assert result.alerts[-1].row > 25_000
    assert result.alerts[-1].details["classes"]["1"]["estimate"] == pytest.approx(second, abs=0.06)


def test_two_separate_shifts_are_two_incidents():
    baseline, scores, _ = simulated(0.1, steps(*[(0.1, 10_000), (0.3, 10_000)] * 2))

    assert len(opened(run(catalog(baseline), events(scores)))) == 2


@pytest.mark.parametrize("rows", [2000, 50_000])
def test_a_stable_stream_with_a_small_bias_is_left_alone(rows):
    baseline, scores, _ = simulated(0.3, steps((0.3, 500_000)), 1.2, reference_rows=rows)

    result = run(catalog(baseline), events(expit(logit(scores) + 0.02)))

    assert result.alerts == []
    assert result.status[0].state == "stable"
    assert np.abs(result.corrected - result.calibrated).mean() < 1e-3


def test_the_budget_bounds_false_alerts_under_continuous_checking():
    baseline, scores, _ = simulated(0.3, steps((0.3, 2_000_000)), 1.8, reference_rows=400_000)

    result = run(
        catalog(baseline, false_alarms="one per 50 thousand rows", tolerance=0, min_change=0.1),
        events(scores),
    )

    assert 5 < len(opened(result)) <= 40


def test_a_small_real_shift_is_corrected_without_an_alert():
    baseline, scores, _ = simulated(0.3, steps((0.322, 300_000)), 3.0, reference_rows=200_000)

    result = run(catalog(baseline), events(scores))

    assert result.alerts == []
    assert result.policies[-1].applied["1"] == pytest.approx(0.322, abs=0.006)


def test_the_classes_that_moved_are_named():
    even, moved = np.full(10, 0.1), np.array([0.1] * 3 + [0.18] + [0.1] * 3 + [0.02] + [0.1] * 2)
    baseline, scores, _ = simulated(even, steps((even, 10_000), (moved, 30_000), (even, 10_000)), 4)

    result = run(catalog(baseline), events(scores))

    assert [alert.status for alert in result.alerts] == ["firing", "resolved"]
    assert set(result.alerts[0].details["classes"]) <= {"3", "7"}
    before_end = np.searchsorted(result.timeline["row"], 39_000)
    applied = [result.timeline[f"applied_{k}"][before_end] for k in range(10)]
    assert applied == pytest.approx(moved, abs=0.015)


def test_a_thousand_classes_are_followed():
    even = np.full(1000, 0.001)
    moved = np.append(0.2, even[1:] * 0.8 / 0.999)
    baseline, scores, _ = simulated(
        even, steps((even, 1000), (moved, 6000)), 5, reference_rows=4000
    )

    result = run(catalog(baseline), events(scores))

    (alert,) = opened(result)
    assert next(iter(alert.details["classes"])) == "0"
    assert result.policies[-1].applied["0"] == pytest.approx(0.2, abs=0.05)


def test_a_class_that_vanishes_comes_back():
    even, gone = np.full(3, 1 / 3), np.array([0.5, 0.5, 0])
    baseline, scores, _ = simulated(even, steps((gone, 100_000), (even, 3000)), 3)

    result = run(catalog(baseline), events(scores))

    assert result.timeline["estimate_2"][3000] < 0.01
    assert result.status[0].estimate["2"] == pytest.approx(1 / 3, abs=0.05)
    assert result.status[0].cross_check["2"] == pytest.approx(1 / 3, abs=0.1)


def test_a_few_rows_are_too_little_data_rather_than_no_drift():
    baseline, scores, _ = simulated(0.02, steps((0.02, 7)))

    (status,) = run(catalog(baseline), events(scores)).status

    assert (status.state, status.rows) == ("too_little_data", 7)


def test_the_interval_includes_the_references_error():
    def width(reference_rows):
        baseline, scores, _ = simulated(0.3, steps((0.45, 200_000)), 1.5, reference_rows)
        (status,) = run(catalog(baseline), events(scores)).status
        assert status.low["1"] < 0.45 < status.high["1"]
        return status.high["1"] - status.low["1"]

    assert width(1000) > 2 * width(100_000)


def test_fit_predicts_the_delay():
    delays = []
    for seed in range(9):
        baseline, scores, _ = simulated(0.1, steps((0.1, 2000), (2 / 11, 20_000)), seed=seed)
        (promise,) = detectability(baseline, MonitorSettings())
        delays.append(
            (run(catalog(baseline), events(scores)).alerts[0].row - 2000) / promise.rows_to_double
        )

    assert 0.6 < np.median(delays) < 1.6


def test_fit_says_when_a_reference_cannot_show_a_rare_class_doubling():
    def promise(rows):
        return detectability(simulated(0.002, [0.002], 3.5, rows)[0], MonitorSettings())[0]

    assert promise(2000).smallest_rise > 0.004
    assert promise(200_000).smallest_rise < 0.004
