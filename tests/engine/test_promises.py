"""What holds for any stream: causality, reproducibility, and thresholds that mean what they say."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from priorwatch.costs import CostMatrix
from priorwatch.engine.learner import Learner
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import NO_TIME, Coded
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import PolicyBook, score
from priorwatch.simulate import simulate
from tests.support.streams import (
    HOUR,
    SECOND,
    START,
    catalog,
    events,
    opened,
    piece,
    run,
    simulated,
    steps,
)

FRAUD = CostMatrix.binary(fp=1, fn=10)


def eventful(classes):
    """A baseline with segments, and a stream with a shift, a surge of rejects and a gap in time."""
    rng = np.random.default_rng(0)
    old = np.full(classes, 1 / classes)
    new = np.append(old[1:] / 3, 1 - old[1:].sum() / 3)

    def draw(priors):
        scores, labels = simulate(priors, reference_prior=old, rng=rng)
        segment = Coded(rng.integers(-1, 3, len(labels)), ["a", "b", "c"])
        return events(scores[:, 1] if classes == 2 else scores, labels, segment=segment)

    stream = draw(steps((old, 2000), (new, 3000), (old, 3000)))
    (stream.score if classes == 2 else stream.class_scores)[3500:3600] = np.nan
    ts = START + np.arange(8000) * 20 * SECOND + (np.arange(8000) > 1000) * 5 * HOUR
    return fit_baselines(draw(steps((old, 5000))))["default"], replace(stream, ts=ts)


SETUPS = {
    "plain": {"silence": "2h"},
    "late labels": {"labels": {"delay": 300}},
    "labels by time": {"labels": {"delay": "1h"}},
    "limits": {"limits": {"review_capacity": 0.6, "max_step": 1.5}},
}


def assert_same(first, second):
    for name in ("rows", "calibrated", "corrected", "decision", "policy"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    assert (first.policies, first.alerts, first.rejects) == (
        second.policies,
        second.alerts,
        second.rejects,
    )
    for name, column in first.timeline.items():
        np.testing.assert_allclose(column, second.timeline[name], rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("setup", SETUPS)
def test_output_does_not_depend_on_batching(classes, setup):
    baseline, stream = eventful(classes)
    watched = catalog(baseline, **SETUPS[setup])

    whole = run(watched, stream)

    assert {"prior_shift", "data_quality"} <= {alert.kind for alert in whole.alerts}
    for batch in (17, 1000):
        assert_same(whole, run(watched, stream, batch))


@pytest.mark.parametrize("setup", SETUPS)
def test_a_restart_changes_nothing(setup):
    baseline, stream = eventful(2)
    watched = catalog(baseline, **SETUPS[setup])
    unbroken, engine = Engine(watched), Engine(watched)

    for start in range(0, len(stream), 710):
        engine = Engine.restore(watched, engine.snapshot())
        rows = piece(stream, start, start + 710)
        assert_same(run(unbroken, rows, finish=False), run(engine, rows, finish=False))

    assert engine.learner.status() == unbroken.learner.status()


@pytest.mark.parametrize("setup", SETUPS)
def test_a_row_never_depends_on_a_later_one(setup):
    baseline, stream = eventful(2)
    watched = catalog(baseline, **SETUPS[setup])
    whole = run(watched, stream)

    for stop in (2111, 2500, 3333):
        other = replace(stream, score=np.append(stream.score[:stop], 1 - stream.score[stop:]))
        np.testing.assert_array_equal(run(watched, other).corrected[:stop], whole.corrected[:stop])


@pytest.mark.parametrize("scale", ["probability", "logit", "percent"])
@pytest.mark.parametrize("setup", ["plain", "late labels", "limits"])
def test_each_decision_follows_both_thresholds_of_its_policy(scale, setup):
    rescale = {"probability": lambda s: s, "logit": logit, "percent": lambda s: 100 * s}[scale]
    model = {"reference_prior": 0.1, "rng": np.random.default_rng(0)}
    reference, truth = simulate(steps((0.1, 5000)), **model)
    baseline = fit_baselines(events(rescale(reference), truth), scale=scale)["default"]
    scores, labels = simulate(steps((0.1, 3000), (0.5, 10_000)), **model)
    scores, watched = rescale(scores), catalog(baseline, FRAUD, **SETUPS[setup])
    edge = run(watched, events(scores[:1])).policies[0].raw_threshold
    scores[:2] = edge, np.nextafter(edge, -np.inf)

    result = run(watched, events(scores, labels))

    cut, raw_cut = np.array([(p.threshold, p.raw_threshold) for p in result.policies])[
        result.policy
    ].T
    assert len(result.policies) > 3
    assert result.decision[:2].tolist() == [1, 0]
    assert setup == "limits" or set(cut) == {1 / 11}
    np.testing.assert_array_equal(result.decision, result.corrected[:, 1] >= cut)
    np.testing.assert_array_equal(result.decision, scores >= raw_cut)


def test_summaries_over_the_wire_teach_the_same_and_count_every_row():
    baseline, stream = eventful(12)
    watched = catalog(baseline)
    learner, book, alerts = Learner(watched), PolicyBook(watched), []

    for start in range(0, len(stream), 1000):
        (summary,) = score(piece(stream, start, start + 1000), watched, book).summaries
        data = summary.encode(max_bytes=20_000)
        assert len(data) <= 20_000
        assert len(Summary.decode(data)) < 600
        update = learner.update(Summary.decode(data))
        alerts += update.alerts
        for policy in update.policies:
            book.put(policy)

    assert (learner.rows, learner.status()[0].rejected) == (7900, 100)
    assert [a.kind for a in alerts if a.update == 0 and not a.segment] == [
        "prior_shift",
        "data_quality",
    ]


def test_a_surge_of_rejects_alerts_and_holds_the_policy():
    baseline, scores, _ = simulated(0.1, steps((0.1, 5000), (0.4, 10_000)))
    scores[4000:9000:4] = 7

    result = run(catalog(baseline), events(scores))

    surge, calm, shift = result.alerts
    assert [a.kind for a in result.alerts] == ["data_quality", "data_quality", "prior_shift"]
    assert (calm.id, calm.status) == (surge.id, "resolved")
    assert not [policy for policy in result.policies if surge.row < policy.row <= calm.row]
    assert calm.row < shift.row < calm.row + 100
    assert len(result.rejects) == 1250
    assert "out of range" in result.rejects[4000]


def test_scattered_rejects_change_nothing_else():
    baseline, scores, _ = simulated(0.1, steps((0.1, 5000), (0.4, 5000)))

    clean = run(catalog(baseline), events(scores))
    dirty = run(catalog(baseline), events(np.insert(scores, np.arange(0, 10_000, 100), np.inf)))

    np.testing.assert_array_equal(clean.corrected, dirty.corrected)
    assert clean.alerts == dirty.alerts


def test_blocks_close_by_event_time_and_no_single_row_moves_the_clock():
    baseline, scores, _ = simulated(0.1, steps((0.1, 300)))
    ts = START + np.arange(300) * HOUR // 4
    ts[[0, 100, 200]] = START + 10**6 * HOUR, 0, START + 10**6 * HOUR

    timeline = run(catalog(baseline), events(scores, ts=ts)).timeline

    assert np.diff(timeline["row"])[1:].max() <= 7
    assert (np.diff(timeline["ts"]) >= 0).all()
    assert START <= timeline["ts"].min() <= timeline["ts"].max() <= ts[-1]


def test_silence_fires_by_the_wall_clock_and_resolves():
    baseline, scores, _ = simulated(0.1, steps((0.1, 100)))
    engine = Engine(catalog(baseline, silence="10m"))
    engine.feed(events(scores))

    said = [engine.learner.tick(START + minutes * 60 * SECOND).alerts for minutes in (0, 9, 11, 12)]
    engine.feed(events(scores))

    assert [len(alerts) for alerts in said] == [0, 0, 1, 0]
    (resolved,) = engine.learner.tick(START + HOUR).alerts
    assert (resolved.id, resolved.kind, resolved.status) == (said[2][0].id, "silence", "resolved")


def test_a_gap_in_event_time_is_a_silence_when_one_is_configured():
    baseline, stream = eventful(2)

    (alert,) = opened(run(catalog(baseline, silence="2h"), stream), "silence")

    assert alert.details["seconds"] == pytest.approx(5 * 3600, abs=60)
    assert opened(run(catalog(baseline), stream), "silence") == []


BASELINES = {classes: eventful(classes)[0] for classes in (2, 3)}
NUMBERS = st.one_of(st.floats(), st.floats(0, 1), st.sampled_from([0.0, 1.0, 5e-324]))
TIMES = st.one_of(st.just(NO_TIME), st.integers(-(2**62), 2**62), st.integers(START, START + HOUR))
RUNS = st.tuples(
    NUMBERS, NUMBERS, TIMES, st.integers(-1, 2), st.integers(-1, 3), st.integers(1, 600)
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.lists(RUNS, min_size=1, max_size=12), st.sampled_from([2, 3]), st.sampled_from(list(SETUPS))
)
def test_any_input_is_accepted_or_rejected_and_nothing_published_is_nan(runs, classes, setup):
    *columns, counts = zip(*runs, strict=True)
    first, second, ts, labels, segment = (np.repeat(column, counts) for column in columns)
    with np.errstate(all="ignore"):
        scores = (
            first
            if classes == 2
            else np.column_stack([first, second * (1 - first), (1 - second) * (1 - first)])
        )
    stream = events(scores, labels % classes, ts=ts, segment=Coded(segment, ["a", "b", "c", "new"]))
    watched = catalog(BASELINES[classes], **SETUPS[setup])

    result = run(watched, stream, batch=997)

    assert sorted([*result.rows, *result.rejects]) == list(range(len(stream)))
    if len(result.rows):
        assert np.allclose(result.corrected.sum(axis=1), 1)
        assert result.corrected.min() >= 0
    shares = [
        v
        for k, v in result.timeline.items()
        if k.startswith(("estimate", "low", "high", "applied"))
    ]
    assert all(((column >= 0) & (column <= 1)).all() for column in shares)
    published = msgspec.to_builtins([result.policies, result.alerts, result.status])
    assert msgspec.json.decode(msgspec.json.encode(published)) == published
    assert Engine.restore(watched, result.engine.snapshot()).learner.rows == len(result.rows)


def test_steady_rejects_are_one_incident_and_do_not_blind_the_monitor():
    baseline, scores, _ = simulated(0.02, steps((0.02, 50_000), (0.06, 50_000)))
    scores[np.random.default_rng(0).random(len(scores)) < 0.045] = np.nan

    result = run(catalog(baseline), events(scores))

    assert [alert.kind for alert in result.alerts] == ["data_quality", "prior_shift"]
    assert result.policies[-1].applied["1"] == pytest.approx(0.06, abs=0.012)
