"""Rows given one at a time fare exactly as one batch does, though most wait for their block."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from priorwatch import Monitor
from priorwatch.engine.pipeline import Engine
from tests.support.library import THREE, cut, drawn, log

ROWS = 1300
REFERENCE = log(0.1, (0.1, 4000))
STREAM = log(0.1, (0.5, ROWS), seed=1)


def one_by_one(monitor, scores, columns, between=lambda row: None):
    results = []
    for row in range(len(scores)):
        between(row)
        own = {name: values[row] for name, values in columns.items()}
        results.append(monitor.update(scores[row : row + 1], **own))
    return results


def assert_alike(singles, whole, monitor, twin):
    tables = [each.table() for each in singles]
    assert pa.concat_tables(tables, promote_options="default") == whole.table()
    last, theirs = monitor.finish(), twin.finish()
    for kind in ("policies", "alerts"):
        ours = [record for each in (*singles, last) for record in getattr(each, kind)]
        assert ours == [*getattr(whole, kind), *getattr(theirs, kind)]
    assert monitor.statuses().to_json() == twin.statuses().to_json()
    assert len(set(whole.policy)) > 2


def ragged_times(seed):
    """Mostly in order, with pauses that close blocks, late rows, and a clock that is set back."""
    rng = np.random.default_rng(seed)
    steps = rng.exponential(20, ROWS) + 4000 * (rng.random(ROWS) < 0.01)
    late = rng.choice([0, 100, 5000, -5000, 2e5], ROWS, p=[0.9, 0.07, 0.01, 0.01, 0.01])
    return (1.7e9 + steps.cumsum() - late - 3e5 * (np.arange(ROWS) > 900)).tolist()


CASES = {
    "scores alone": ({"cost_fn": 9}, {}),
    "seconds": ({}, {"ts": ragged_times(0)}),
    "datetimes": ({}, {"ts": [datetime.fromtimestamp(ts, UTC) for ts in ragged_times(1)]}),
    "segments and costs": (
        {"segment": "country", "cost_fp": 20, "cost_fn": "amount", "review_capacity": 0.3},
        {"segment": np.resize(["fr", "de", "fr"] * 30 + ["xx"], ROWS), "amount": STREAM["amount"]},
    ),
    "segments and times": (
        {"segment": "country"},
        {"segment": STREAM["country"], "ts": ragged_times(2)},
    ),
    "labels": ({"label_delay": 10}, {"label": STREAM["label"]}),
    "models in turn": ({}, {"model": np.array(["a", "b"])[np.arange(ROWS) // 100 % 2]}),
}


@pytest.mark.parametrize("case", CASES)
def test_single_rows_get_what_one_batch_gets(case, monkeypatch):
    settings, columns = CASES[case]
    monitor, twin = (Monitor(REFERENCE, **settings) for _ in range(2))
    scores = STREAM["score"].copy()
    scores[[40, 41, 700]] = np.nan, 7, 1 + 1e-9
    whole = twin.update(scores, **columns)
    feed, fed = Engine.feed, []
    monkeypatch.setattr(Engine, "feed", lambda *given: fed.append(1) or feed(*given))

    singles = one_by_one(monitor, scores, columns)

    assert_alike(singles, whole, monitor, twin)
    assert len(fed) < ROWS / 2


@pytest.mark.parametrize("classes", [["2", "0", "1"], ["0", "1"]])
def test_so_do_rows_of_class_scores(classes):
    prior = THREE if len(classes) == 3 else 0.1
    before, after = (
        drawn(prior, (prior, 3000)),
        drawn(prior, (THREE[::-1] if prior == THREE else 0.5, ROWS)),
    )
    reference, scores = (
        (each if each.ndim == 2 else np.stack([1 - each, each], axis=1))[:, list(map(int, classes))]
        for each, _ in (before, after)
    )
    monitor, twin = (Monitor(reference, before[1], classes=classes) for _ in range(2))

    assert_alike(one_by_one(monitor, scores, {}), twin.update(scores), monitor, twin)


@pytest.mark.parametrize("time", ["ts", "TS"])
def test_so_do_events_as_dicts_that_the_caller_reuses(time):
    monitor, twin = (Monitor(REFERENCE, cost_fn="amount") for _ in range(2))
    columns = {key: STREAM[key] for key in ("score", "amount", "id")} | {time: ragged_times(3)}
    event, singles = {}, []
    for values in pa.table(columns).to_pylist():
        event.update(values)
        singles.append(monitor.update([event]))

    assert_alike(singles, twin.update(columns), monitor, twin)


def test_under_an_audit_every_single_row_has_its_mark():
    monitor, twin = (Monitor(REFERENCE, audit_rate=0.2) for _ in range(2))
    scores, columns = STREAM["score"][:70], {"id": STREAM["id"][:70]}

    marks = [each.audit[0] for each in one_by_one(monitor, scores, columns)]

    assert any(marks) and marks == twin.update(scores, **columns).audit.tolist()


def test_whatever_is_asked_between_rows_sees_them_all():
    monitor, twin = (Monitor(REFERENCE, late_labels=True) for _ in range(2))
    columns = {"id": STREAM["id"]}

    def ask(row):
        if row % 101 == 0:
            assert monitor.status().rows == pickle.loads(pickle.dumps(monitor)).status().rows == row
        if row == 777:
            monitor.add_labels(STREAM["id"][:777], STREAM["label"][:777])
        if row == 1203:
            monitor.pin(0.2)

    singles = one_by_one(monitor, STREAM["score"], columns, ask)

    batches = [twin.update(cut(columns | {"score": STREAM["score"]}, 0, 777))]
    twin.add_labels(STREAM["id"][:777], STREAM["label"][:777])
    batches.append(twin.update(cut(columns | {"score": STREAM["score"]}, 777, 1203)))
    twin.pin(0.2)
    batches.append(twin.update(cut(columns | {"score": STREAM["score"]}, 1203)))
    ours, theirs = (pa.concat_tables(r.table() for r in each) for each in (singles, batches))
    assert ours == theirs and monitor.statuses().to_json() == twin.statuses().to_json()
