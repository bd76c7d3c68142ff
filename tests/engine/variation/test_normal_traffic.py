"""Traffic that varies as it always has is quiet, and hides no real change."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit, logit

from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Command
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.shift.detectability import detectability
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.report.variation import normal_variation
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.simulate import simulate
from tests.support.streams import HOUR, START, catalog, events, opened, run, simulated, steps

FRAUD = CostMatrix.binary(fp=1, fn=10)
FAULTS = {
    "flipped": lambda s: 1 - s,
    "constant": lambda s: 0 * s + s.mean(),
    "raised": lambda s: expit(logit(s) + 2),
    "a third zeroed": lambda s: s * (np.random.default_rng(0).random(len(s)) > 1 / 3),
}


def fit(*rows, **more):
    return fit_baselines(events(*rows, **more))["default"]


def wandering(rows, seed):
    """Inputs that wander over some hundreds of rows, under a model that stays right."""
    rng = np.random.default_rng(seed)
    level = lfilter([0.035], [1, -0.997], rng.normal(size=rows))
    scores = expit(rng.normal(level - 2, 1.8))
    return scores, (rng.random(rows) < scores).astype(int)


@pytest.fixture(scope="module")
def ordered():
    return fit(*wandering(30_000, 0))


def test_wander_that_the_reference_had_is_normal(ordered):
    scores, labels = wandering(100_000, 1)

    result = run(catalog(ordered, FRAUD), events(scores))

    assert run(catalog(ordered), events(wandering(30_000, 0)[0])).alerts == result.alerts == []
    ours, idle = (FRAUD.decide(s) for s in (result.corrected, result.calibrated))
    assert FRAUD.realised(ours, labels).sum() < 1.01 * FRAUD.realised(idle, labels).sum()
    assert "is normal and raises no alert" in normal_variation(ordered)[-1]


@pytest.mark.parametrize("arrange", ["shuffled", "by label", "by score"])
def test_a_reference_without_order_leaves_wander_to_the_stream(arrange):
    scores, labels = wandering(30_000, 0)
    keys = {"shuffled": np.random.default_rng(0).random(30_000), "by label": labels}
    order = np.argsort(keys.get(arrange, scores))
    baseline = fit(scores[order], labels[order])
    live = wandering(100_000, 1)[0]
    live[90_000:] = 1 - live[90_000:]

    alerts = run(catalog(baseline), events(live)).alerts

    before = [alert for alert in alerts if alert.row <= 90_000]
    ended = sum(alert.row for alert in before if alert.status == "resolved")
    fault = alerts[len(before)]

    assert "learnt from the live stream" in normal_variation(baseline)[0]
    assert 0 < ended - sum(alert.row for alert in before if not alert.update) < 0.1 * 90_000
    assert fault.update == 0 and fault.row < 90_500


def test_times_give_a_shuffled_reference_its_order_back(ordered):
    scores, labels = wandering(30_000, 0)
    order = np.random.default_rng(0).permutation(30_000)

    baseline = fit(scores[order], labels[order], ts=START + order * 1000)

    np.testing.assert_allclose(baseline.envelope.limit, ordered.envelope.limit, rtol=0.05)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_gross_fault_is_told_in_wandering_traffic(ordered, fault):
    scores = wandering(20_000, 2)[0]
    scores[10_000:] = FAULTS[fault](scores[10_000:])

    first = opened(run(catalog(ordered), events(scores)))[0]

    assert 10_000 < first.row < 12_000


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("first", ["shift", "drift"])
def test_an_open_incident_hides_no_further_change(first, fault):
    prior = 0.25 if first == "shift" else 0.1
    baseline, scores, _ = simulated(0.1, steps((prior, 30_000)))
    scores = expit(logit(scores) * 0.7) if first == "drift" else scores
    scores[20_000:] = FAULTS[fault](scores[20_000:])

    told = [a.row for a in run(catalog(baseline), events(scores)).alerts if a.status == "firing"]

    assert told[0] < 2000
    assert 20_000 < told[1] < 21_500


def test_a_change_that_creeps_on_is_told_again():
    baseline, scores, _ = simulated(0.02, np.geomspace(0.02, 0.3, 300_000))

    alerts = run(catalog(baseline), events(scores)).alerts

    assert len({alert.id for alert in alerts}) == 1 and 2 < len(alerts) < 15
    assert alerts[-1].details["classes"]["1"]["estimate"] > 0.15


def bursts(prior, rows, size, rng):
    scores, labels = simulate(steps((prior, rows)), reference_prior=0.02, rng=rng)
    chosen = np.arange(rows).repeat(rng.geometric(1 / size, rows))[:rows]
    return scores[chosen], labels[chosen]


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("reference_size", [None, 1], ids=["in both", "only live"])
def test_bursts_raise_nothing_and_a_shift_is_still_corrected(size, reference_size):
    rng = np.random.default_rng(0)
    baseline = fit(*bursts(0.02, 50_000, reference_size or size, rng))
    scores = np.append(bursts(0.02, 400_000, size, rng)[0], bursts(0.06, 100_000, size, rng)[0])

    result = run(catalog(baseline), events(scores))

    (alert,) = (alert for alert in opened(result) if alert.row > 2000)
    assert 400_000 < alert.row < 430_000
    assert result.timeline["applied_1"][-1000:].mean() == pytest.approx(0.06, abs=0.012)
    assert reference_size or baseline.envelope.design_effect[0, 1] == pytest.approx(
        2 * size - 1, rel=0.25
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.round(2),
        lambda s: s.round(3).astype(np.float32),
        lambda s: np.sort(s.reshape(-1, 500)).ravel(),
        lambda s: s.repeat(1 + (np.arange(len(s)) % 10 == 0))[: len(s)],
    ],
    ids=["two decimals", "three decimals", "sorted batches", "retries"],
)
def test_the_way_that_scores_are_logged_is_no_drift(change):
    baseline, scores, _ = simulated(0.02, steps((0.02, 100_000), (0.06, 60_000)))
    scores = np.append(change(scores[:100_000]), change(scores[100_000:]))

    result = run(catalog(baseline), events(scores))

    assert 100_000 < min(alert.row for alert in opened(result) if alert.row > 2000) < 105_000
    assert [alert.kind for alert in result.status[0].incidents] == ["prior_shift"]
    assert result.policies[-1].applied["1"] == pytest.approx(0.06, abs=0.012)


@pytest.mark.parametrize("decimals", [2, 4, 6])
def test_a_rare_class_whose_scores_round_to_zero_has_not_vanished(decimals):
    baseline, scores, _ = simulated(0.002, steps((0.002, 30_000)), 3.5, 50_000)
    estimator = BatchEstimator(watched := catalog(baseline))
    estimator.add(stream := events(scores.round(decimals)))

    (whole,), result = estimator.finish(), run(watched, stream)

    assert (stream.score == 0).mean() > 0.3
    assert (result.alerts, whole.reliable, whole.shifted) == ([], True, False)
    assert run(watched, stream, batch=997).status == result.status


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_scores_of_many_classes_are_no_drift_and_hide_no_shift(decimals):
    before, after = [0.9, 0.08, 0.02], [0.8, 0.08, 0.12]
    baseline, scores, _ = simulated(before, steps((before, 10_000), (after, 10_000)), 3.5)

    result = run(watched := catalog(baseline), stream := events(scores.round(decimals)))

    assert [(a.kind, a.row > 10_000) for a in opened(result)] == [("prior_shift", True)]
    assert result.policies[-1].applied["2"] == pytest.approx(0.12, abs=0.015)
    assert run(watched, stream, batch=997).status == result.status


RHYTHMS = {
    "sine": lambda hours: expit(logit(0.1) + 0.8 * np.sin(hours * np.pi / 12)),
    "nights": lambda hours: np.where(hours % 24 > 18, 0.25, 0.1),
    "weekends": lambda hours: np.where(hours % 168 > 120, 0.25, 0.1),
}


def rhythmic(days, shape, seed=0, per_hour=1000):
    hours = np.arange(days * 24 * per_hour) / per_hour
    rng, priors = np.random.default_rng(seed), shape(hours)
    ts = START + (hours * HOUR).astype(np.int64)
    return events(*simulate(priors, reference_prior=0.1, rng=rng), ts=ts), priors


@pytest.mark.parametrize("shape", RHYTHMS)
def test_a_rhythm_of_the_reference_is_followed_without_a_page(shape):
    baseline = fit_baselines(rhythmic(21, RHYTHMS[shape], 1)[0])["default"]
    stream, priors = rhythmic(14, RHYTHMS[shape])

    result = run(catalog(baseline), stream)

    assert result.alerts == []
    assert ("weekly" if shape == "weekends" else "daily") in normal_variation(baseline)[0]
    assert np.corrcoef(result.timeline["applied_1"], priors[result.timeline["row"] - 1])[0, 1] > 0.8


@pytest.mark.parametrize("shape", RHYTHMS)
def test_a_rhythm_that_the_reference_lacks_is_learnt(shape):
    stream, priors = rhythmic(29, RHYTHMS[shape])

    result = run(catalog(simulated(0.1, [0.1])[0]), stream)

    assert 1 <= len(opened(result)) <= 3
    assert max(a.row for a in result.alerts) < (22 if shape == "weekends" else 4) * 24_000
    assert np.corrcoef(result.timeline["applied_1"], priors[result.timeline["row"] - 1])[0, 1] > 0.9


@pytest.mark.parametrize("shape", ["sine", "nights"])
@pytest.mark.parametrize("attack", [(0.5, 6), (0.22, 72)], ids=["larger", "longer"])
def test_a_rhythm_does_not_hide_a_real_shift(shape, attack):
    start = 6 * 24 + (2 if shape == "sine" else 18)

    def priors(hours):
        attacked = (hours > start) & (hours < start + attack[1])
        return np.where(attacked, attack[0], RHYTHMS[shape](hours))

    baseline = fit_baselines(rhythmic(7, RHYTHMS[shape], 1)[0])["default"]

    first = opened(run(catalog(baseline), rhythmic(10, priors)[0]))[0]

    assert start * 1000 < first.row < (start + 24) * 1000


def test_two_attacks_a_day_apart_both_alert():
    stream, _ = rhythmic(4, lambda h: np.where((abs(h - 36) < 3) | (abs(h - 60) < 3), 0.3, 0.1))

    assert len(opened(run(catalog(simulated(0.1, [0.1])[0]), stream))) == 2


def test_the_smallest_detectable_shift_allows_for_wander(ordered):
    scores, labels = wandering(30_000, 0)
    order = np.random.default_rng(0).permutation(30_000)
    plain, wary = (
        detectability(baseline, MonitorSettings())[0]
        for baseline in (fit(scores[order], labels[order]), ordered)
    )
    live, truth = wandering(300_000, 3)
    odds = np.exp(logit(wary.smallest_rise) - logit(wary.prior))
    kept = (truth == 1) | (np.random.default_rng(0).random(len(live)) < 1 / odds)

    assert wary.smallest_rise - wary.prior > 2 * (plain.smallest_rise - plain.prior)
    assert opened(run(catalog(ordered), events(live[kept])))


@pytest.mark.parametrize("change", ["shift", "drift"])
@pytest.mark.parametrize("after", [3000, 30_000])
def test_accepting_ends_the_incident_keeps_the_correction_and_watches_on(change, after):
    prior = 0.3 if change == "shift" else 0.1
    baseline, scores, _ = simulated(0.1, steps((0.1, 10_000), (prior, after + 60_000), (0.1, 5000)))
    if change == "drift":
        scores[10_000:-5000] = expit(logit(scores[10_000:-5000]) * 0.5)
    watched = catalog(baseline)
    before = run(watched, events(scores[: 10_000 + after]), finish=False)

    update = before.engine.learner.command(Command(action="accept", note="a new market"))
    engine = Engine.restore(watched, before.engine.snapshot())
    calm = run(engine, events(scores[10_000 + after : -5000]), finish=False)
    back = run(engine, events(scores[-5000:]))

    (ended,) = update.alerts
    assert (ended.id, ended.status) == (before.alerts[0].id, "resolved")
    assert ended.message.startswith("accepted as normal: a new market; it was: ")
    assert ended.details["classes"] == before.alerts[-1].details["classes"]
    assert update.policies[0].applied == before.policies[-1].applied
    assert (calm.alerts, calm.status[0].state, calm.status[0].frozen) == ([], "stable", False)
    assert calm.status[0].accepted == before.status[0].estimate
    assert calm.status[0].policy.applied["1"] == pytest.approx(prior, abs=0.02)
    assert opened(back)[0].row < calm.status[0].rows + 1000


def test_a_costly_class_that_seems_to_vanish_keeps_a_third_of_its_odds():
    baseline, scores, _ = simulated(0.05, steps((0.0005, 50_000)), 3)

    dear, plain = (run(catalog(baseline, costs), events(scores)) for costs in (FRAUD, None))

    assert dear.status[0].estimate["1"] < 0.005
    assert "learnt to score like the rest" in dear.alerts[-1].message
    assert min(p.applied["1"] for p in dear.policies) == pytest.approx(0.05 / 3, rel=0.1)
    assert plain.policies[-1].applied["1"] < 0.005


def test_an_incident_does_not_begin_before_the_last_one_ended(ordered):
    scores = wandering(60_000, 1)[0]
    for start in (10_000, 16_000, 22_000):
        scores[start : start + 2000] = FAULTS["raised"](scores[start : start + 2000])

    result = run(catalog(ordered), events(scores))

    calm = [alert.row for alert in result.alerts if "back to normal" in alert.message]
    later = [(alert, row) for alert in opened(result) for row in calm if row < alert.row]
    assert later and all(alert.onset_row >= row for alert, row in later)
