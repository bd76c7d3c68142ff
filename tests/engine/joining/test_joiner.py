"""Labels find their events by id, the latest holds, and every one is accounted for."""

import numpy as np
import pytest

from priorwatch.engine.pipeline import Engine
from priorwatch.engine.rows.events import Coded, Events
from tests.support.streams import SECOND, START, catalog, events, piece, run, simulated, steps


@pytest.fixture(scope="module")
def stream():
    baseline, scores, labels = simulated(0.05, steps((0.05, 200_000)))
    ids, ts = [f"e{row}" for row in range(len(scores))], START + np.arange(len(scores)) * SECOND
    return baseline, events(scores, ids=ids, ts=ts), labels


def engine_for(baseline, **settings):
    return Engine(catalog(baseline, labels={"file": "labels.csv"} | settings))


def give(engine, rows, labels, ts=None):
    ids = [row if isinstance(row, str | None) else f"e{row}" for row in rows]
    given = Events(ids=ids, label=Coded.of(list(map(str, labels))), ts=ts)
    return engine.add_labels(given, len(ids))


def said(engine):
    return engine.learner.status()[0].labels


def fates(engine):
    return {fate: count for fate, count in said(engine)["received"].items() if count}


@pytest.mark.parametrize("horizon", [20_000, "20000s"])
def test_every_label_has_one_fate_and_a_lost_one_names_its_setting(stream, horizon):
    baseline, rows, _ = stream
    engine = engine_for(baseline, horizon=horizon)
    run(engine, piece(rows, 0, 60_000), finish=False)

    given = [59_000, 59_000, 59_000, 59_001, 35_000, 5, "nobody", None, 59_002]
    rejects = give(engine, given, [1, 1, 0, 1, 1, 1, 1, 1, "maybe"])

    assert rejects == {7: "the id is missing", 8: "no model has the class 'maybe'"}
    lost = {"too_late": 2, "unknown": 1, "rejected": 2}
    assert fates(engine) == {"joined": 2, "repeated": 1, "corrected": 1} | lost
    warnings = said(engine)["warnings"]
    assert warnings[0].startswith("2 of 9 labels") and "labels.horizon" in warnings[0]
    assert "input.id" in warnings[1]


@pytest.mark.parametrize("when", ["before the event", "before it is due", "later"])
def test_a_corrected_label_leaves_the_figures_of_one_that_was_right_at_once(stream, when):
    baseline, rows, labels = stream
    right, mended = (engine_for(baseline, delay=1000, audit_rate=1) for _ in range(2))
    stop = {"before the event": 0, "before it is due": 900, "later": 3000}[when]
    wrong = np.append(1 - labels[:100], labels[100:5000])
    give(right, range(5000), labels[:5000])
    give(mended, range(5000), wrong)

    run(mended, piece(rows, 0, stop), finish=False)
    give(mended, range(100), labels[:100])
    run(mended, piece(rows, stop, 6100))
    run(right, piece(rows, 0, 6100))

    assert fates(mended) == {"joined": 5000, "corrected": 100}
    assert said(mended)["corrected"] == (100 if when == "later" else 0)
    assert said(mended)["so_far"]["rate"]["1"]["value"] == pytest.approx(labels[:5000].mean(), 0.01)
    if when != "later":
        assert said(mended)["so_far"] == said(right)["so_far"]


def test_a_correction_waits_for_its_own_time_and_an_older_label_undoes_nothing(stream):
    baseline, rows, _ = stream
    engine = engine_for(baseline)
    give(engine, [5, 5], [1, 0], START + np.array([2000, 1000]) * SECOND)

    run(engine, piece(rows, 0, 1500), finish=False)
    assert (said(engine)["labelled"], said(engine)["corrected"]) == (1, 0)
    give(engine, [5], [0], np.array([START + 1200 * SECOND]))
    run(engine, piece(rows, 1500, 2500))

    assert (said(engine)["labelled"], said(engine)["corrected"]) == (1, 1)
    assert fates(engine) == {"joined": 1, "corrected": 1, "repeated": 1}


@pytest.mark.parametrize("after", [20_000, "20000s"])
def test_events_that_still_wait_for_the_default_label_bias_nothing(stream, after):
    baseline, rows, labels = stream
    engines = [engine_for(baseline, default_label=0, default_after=after) for _ in range(2)]

    for start in range(0, 60_000, 10_000):
        for engine, batch in zip(engines, (10_000, 1500), strict=True):
            run(engine, piece(rows, start, start + 10_000), batch, finish=False)
            positives = start + np.flatnonzero(labels[start : start + 10_000])
            give(engine, positives, labels[positives])

    first, second = map(said, engines)
    assert first["labelled"] == pytest.approx(40_000, abs=40)
    assert first["so_far"]["rate"]["1"]["value"] == pytest.approx(labels[:40_000].mean(), abs=5e-4)
    assert fates(engines[0]) == {"joined": labels[:60_000].sum()}
    assert first | {"waiting": 0} == second | {"waiting": 0}


def test_past_its_memory_it_keeps_flagged_and_audited_events_and_weighs_up_the_rest(stream):
    baseline, rows, labels = stream
    settings = {"memory_mb": 2, "horizon": "30d", "audit_rate": 0.01}
    engine, other = engine_for(baseline, **settings), engine_for(baseline, **settings)
    result = run(engine, piece(rows, 0, 199_000), finish=False)
    run(other, piece(rows, 0, 199_000), 7001, finish=False)
    assert engine.snapshot() == other.snapshot() and len(engine.snapshot()) < 3 << 20
    engine = Engine.restore(engine.catalog, engine.snapshot())

    preferred = (result.decision == 1) | result.audit
    give(engine, np.flatnonzero(preferred), labels[:199_000][preferred])
    assert fates(engine) == {"joined": preferred.sum()}
    give(engine, np.flatnonzero(~preferred), labels[:199_000][~preferred])
    run(engine, piece(rows, 199_000, 200_000))

    assert list(fates(engine)) == ["joined", "sampled_out"] and fates(engine)["joined"] < 50_000
    assert "labels.memory_mb" in said(engine)["warnings"][0]
    rate = said(engine)["so_far"]["rate"]["1"]
    assert (
        labels.mean() - 0.005 < rate["low"] < labels.mean() < rate["high"] < labels.mean() + 0.005
    )


def test_a_daemon_alerts_while_many_labels_find_no_event(stream):
    baseline, rows, _ = stream
    engine = engine_for(baseline)
    run(engine, piece(rows, 0, 1000), finish=False)

    give(engine, [f"E{row}" for row in range(100)], [0] * 100)
    (firing,) = engine.learner.tick(START).alerts
    give(engine, range(100), [0] * 100)
    (resolved,) = engine.learner.tick(START + SECOND).alerts

    assert firing.message.startswith("100 of 100 labels match no event")
    assert (resolved.id, resolved.status) == (firing.id, "resolved")


def test_models_that_scored_one_event_each_get_its_label(stream):
    baseline, rows, _ = stream
    engine = engine_for(baseline)
    twice = events(
        rows.score[:200], ids=rows.ids[:100] * 2, model=Coded.of(["a"] * 100 + ["b"] * 100)
    )
    give(engine, range(50), [0] * 50)

    run(engine, twice, 30, finish=False)
    give(engine, range(50, 100), [0] * 50)
    engine.finish()

    assert [status.labels["labelled"] for status in engine.learner.status()] == [100, 100]
    assert fates(engine) == {"joined": 100}
