"""The backtest against plain arithmetic on every row."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.offline.backtest import MOST_PERIODS, Backtest
from priorwatch.simulate import simulate
from tests.support.streams import SECOND, START, events, piece, steps

ROWS = 90_000
PER_EVENT = CostMatrix("01", "01", [[0, 0.5], [0.7, 0]], {"x": [[0, 1], [0, 0]]})
CASES = {
    "one threshold": (CostMatrix.binary(0.3, 3), {}),
    "per event": (PER_EVENT, {}),
    "by segment": (CostMatrix.binary(1, 10), {"b": PER_EVENT}),
    "three actions": (CostMatrix("01", "ARX", [[0, 10], [0.5, 0.5], [2, 0]]), {}),
    "three classes": (CostMatrix.zero_one("012"), {}),
}


def replayed(case, hide=None):
    """A catalog, and a stream whose prior moves halfway; `hide` picks rows to lose their label."""
    costs, own = CASES[case]
    before, after = (0.03, 0.15) if len(costs.classes) == 2 else ([0.7, 0.2, 0.1], [0.2, 0.2, 0.6])
    rng = np.random.default_rng(0)

    def draw(priors, hide=None):
        scores, labels = simulate(priors, reference_prior=before, rng=rng)
        rows = len(labels)
        return events(
            scores,
            np.where(hide(scores), -1, labels) if hide else labels,
            segment=Coded(rng.integers(2, size=rows), ["a", "b"]),
            fields={"x": rng.gamma(2, 5, rows)},
            ts=START + np.arange(rows) * SECOND,
        )

    baseline = fit_baselines(draw(steps((before, 20_000))))["default"]
    stream = draw(steps((before, ROWS // 2), (after, ROWS // 2)), hide)
    return Catalog([Model("default", baseline, costs, segment_costs=own)]), stream


def graded(catalog, stream, batch=ROWS):
    engine, backtest, parts = Engine(catalog), Backtest(catalog), []
    for start in range(0, len(stream), batch):
        parts = engine.feed(piece(stream, start, start + batch)).parts
        backtest.add(parts)
    return backtest.summary()["default"], backtest.curves("default"), parts[0]


@pytest.mark.parametrize("case", CASES)
def test_every_group_agrees_with_its_rows(case):
    catalog, stream = replayed(case, hide=lambda scores: np.arange(ROWS) % 4 == 0)
    summary, _, part = graded(catalog, stream)
    model, x = part.model, part.fields.get("x", np.zeros(ROWS))
    tables = np.array([model.costs_of(s).constant for s in range(3)])[part.segment]
    factors = [model.costs_of(s).factors.get("x", model.costs.constant * 0) for s in range(3)]
    tables = tables + np.array(factors)[part.segment] * x[:, None, None]
    groups = [({**summary, "rules": summary["overall"]}, np.arange(ROWS))]
    groups += [(p, np.arange(p["row"], p["end_row"])) for p in summary["periods"][::21]]
    groups += [(summary["segments"]["b"], np.flatnonzero(part.segment == 2))]
    scores = {"raw": part.raw, "calibrated": part.calibrated, "priorwatch": part.corrected}
    for rule, posterior in scores.items():
        decisions = np.einsum("nak,nk->na", tables, posterior).argmin(axis=1)
        for record, rows in groups:
            known = rows[part.labels[rows] >= 0]
            y, chosen, figures = part.labels[known], decisions[known], record["rules"][rule]
            assert (record["rows"], record["labelled"]) == (len(rows), len(known))
            assert record["true_rate"]["1"] == pytest.approx((y == 1).mean())
            assert figures["flagged"] == pytest.approx((decisions[rows] > 0).mean())
            assert figures["cost"] == pytest.approx(tables[known, chosen, y].mean())
            guess, average = (
                (chosen, "macro") if case == "three classes" else (chosen > 0, "binary")
            )
            rates = sk.precision_recall_fscore_support(y, guess, average=average)[:3]
            assert (figures["precision"], figures["recall"], figures["f1"]) == pytest.approx(rates)
        known = part.labels >= 0
        loss = sk.log_loss(part.labels[known], posterior[known])
        assert summary["overall"][rule]["log_loss"] == pytest.approx(loss, rel=1e-3)
    cost = {rule: figures["cost"] for rule, figures in summary["overall"].items()}
    assert cost["hindsight"] < cost["calibrated"]
    assert cost["hindsight"] == pytest.approx(cost["priorwatch"], rel=0.1)
    assert summary["cost_change"] == pytest.approx(cost["priorwatch"] / cost["calibrated"] - 1)
    assert not summary["selective_labels"]


@pytest.mark.parametrize("case", ["one threshold", "by segment", "three classes"])
def test_batching_changes_nothing(case):
    catalog, stream = replayed(case)
    whole, pieces = (graded(catalog, stream, batch)[:2] for batch in (ROWS, 7001))
    assert json.dumps(whole, allow_nan=False) == json.dumps(pieces)


def test_periods_tile_the_rows_and_carry_their_time():
    summary, curves, _ = graded(*replayed("one threshold"))
    periods = summary["periods"]
    assert MOST_PERIODS / 2 < len(periods) <= MOST_PERIODS
    assert [p["row"] for p in periods] + [ROWS] == [0] + [p["end_row"] for p in periods]
    for period in periods:
        seconds = np.datetime64(period["ts"].removesuffix("Z")).astype(int)
        assert seconds - START // SECOND - period["row"] in (0, 1)
    roc = curves["priorwatch"]["roc"]
    assert set(curves["raw"]) == {"roc", "precision_recall", "cost", "calibration"}
    auc = summary["overall"]["priorwatch"]["roc_auc"]
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(auc, abs=1e-3)


def test_without_labels_only_the_flagged_share_is_known():
    catalog, stream = replayed("one threshold")
    summary, curves, part = graded(catalog, replace(stream, label=None, ts=None))
    assert (summary["cost_change"], summary["true_rate"], curves) == (None, None, {})
    assert summary["periods"][0]["ts"] is None
    assert summary["overall"]["priorwatch"]["flagged"] == part.decision.mean()
    assert set(summary["overall"]["hindsight"].values()) == {None}
    assert summary["undefined"]["priorwatch"]["cost"] == "there are no labelled rows"
    assert summary["flagged_end"] > 2 * summary["flagged_start"]


@pytest.mark.parametrize(
    ("hide", "selective"),
    [(lambda scores: scores < 0.1, True), (lambda scores: np.arange(ROWS) > 0.6 * ROWS, False)],
)
def test_no_saving_is_claimed_from_labels_that_follow_the_flags(hide, selective):
    summary, _, _ = graded(*replayed("one threshold", hide))
    assert summary["selective_labels"] is selective
    assert (summary["cost_change"] is None) is selective


def test_memory_does_not_grow_with_the_rows():
    catalog, stream = replayed("one threshold")
    parts, backtest, held = Engine(catalog).feed(stream).parts, Backtest(catalog), []
    tracemalloc.start()
    for _ in range(40):
        backtest.add(parts)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < held[3] + 50_000
    assert backtest.summary()["default"]["rows"] == 40 * ROWS


def test_a_model_column_full_of_ids_is_graded_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("priorwatch.runtime.offline.backtest.MOST_BORROWERS", 3)
    catalog, stream = replayed("one threshold")
    names, backtest = [*"abcdea", "default"], Backtest(catalog)

    backtest.add(Engine(catalog).feed(replace(piece(stream, 0, 7), model=Coded.of(names))).parts)

    graded = {name: record["rows"] for name, record in backtest.summary().items()}
    assert graded == {"a": 2, "b": 1, "c": 1, "default": 1}
