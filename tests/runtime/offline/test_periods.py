"""Periods against plain arithmetic, and scikit-learn, on the rows of each."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from priorwatch.errors import InputError
from priorwatch.runtime.offline.periods import Periods
from tests.support.cli import priorwatch, read
from tests.support.streams import HOUR, START, catalog, events, piece, run, simulated, steps

FRAUD = CostMatrix.binary(fp=1, fn=10)


def periods(watched, stream, length=None, batch=7001):
    """The table, and the account of the whole log."""
    engine, written = Engine(watched), []
    cutter = Periods(watched, length, written.append)
    for start in range(0, len(stream), batch):
        output = engine.feed(piece(stream, start, start + batch))
        cutter.add(output.parts, output.update.timelines)
    cutter.add([], engine.finish().timelines)
    (account,) = cutter.finish().values()
    frames = [pd.DataFrame(each.columns | {"segment": each.segment.codes}) for each in written]
    return pd.concat(frames, ignore_index=True), account


@pytest.mark.parametrize("prior", [0.1, np.array([0.5, 0.3, 0.2])], ids=["two", "three"])
def test_measured_figures_are_those_of_each_periods_labelled_rows(prior):
    baseline, scores, labels = simulated(prior, steps((prior, 20_300)))
    labels[::3], binary = -1, np.ndim(prior) == 0
    watched = catalog(baseline, FRAUD if binary else None)
    decision = run(watched, events(scores)).decision

    table, account = periods(watched, events(scores, labels))

    assert table.first_row.tolist() == list(range(0, 20_300, 500))
    assert (table.rows.sum(), account["period_rows"]) == (20_300, 500)
    assert account["actual"]["1"] == pytest.approx(np.mean(labels[labels >= 0] == 1))
    for line in table.iloc[::8].itertuples():
        rows = np.arange(line.first_row, line.first_row + line.rows)
        assert line.flagged == pytest.approx(np.mean(decision[rows] != 0))
        rows = rows[labels[rows] >= 0]
        pair, how = (labels[rows], decision[rows]), "binary" if binary else "macro"
        assert (line.labelled, line.actual_1) == (len(rows), np.mean(labels[rows] == 1))
        assert line.precision == pytest.approx(precision_score(*pair, average=how))
        assert line.recall == pytest.approx(recall_score(*pair, average=how))
        assert line.cost == pytest.approx(
            watched.models["default"].costs.realised(*pair[::-1]).mean()
        )
        assert not binary or line.roc_auc == pytest.approx(roc_auc_score(pair[0], scores[rows]))


def test_under_label_shift_the_rate_is_ems_and_expected_figures_come_true():
    baseline, scores, labels = simulated(0.02, steps((0.02, 50_000), (0.06, 150_000)), 2.5, 100_000)

    table, account = periods(catalog(baseline, FRAUD), events(scores, labels), 5000)

    late = table[12:].mean()
    assert ((table.low_1 <= table.actual_1) & (table.actual_1 <= table.high_1)).mean() >= 0.9
    assert (table.high_1 - table.low_1).median() < 0.02
    assert late.estimate_1 == pytest.approx(late.actual_1, abs=0.002)
    for name in ("precision", "recall", "cost"):
        assert late[f"expected_{name}"] == pytest.approx(late[name], rel=0.06)
    assert (account["lowest"]["1"], account["highest"]["1"]) == pytest.approx(
        (0.02, 0.06), abs=0.008
    )


@pytest.fixture(scope="module")
def segmented():
    def draw(rows, seed):
        _, scores, labels = simulated(0.1, steps((0.1, rows), (0.1 + 0.2 * seed, rows)), seed=seed)
        codes = np.random.default_rng(seed).choice([-1, 0, 1], 2 * rows, p=[0.1, 0.89, 0.01])
        ts = START + np.arange(2 * rows) * HOUR // 100
        return events(scores, labels, segment=Coded(codes, ["a", "b"]), ts=ts)

    return catalog(fit_baselines(draw(5000, 0))["default"], FRAUD), draw(40_000, 1)


@pytest.mark.parametrize("length", [None, 777, timedelta(days=1)])
def test_periods_depend_on_neither_the_batches_nor_later_rows(segmented, length):
    watched, stream = segmented
    table, account = periods(watched, stream, length)
    other = replace(stream, score=np.append(stream.score[:50_000], 1 - stream.score[50_000:]))

    again, same = periods(watched, stream, length, batch=80_000)

    pd.testing.assert_frame_equal(table, again, check_exact=True)
    assert account == same
    early = table.first_row < 47_000
    pd.testing.assert_frame_equal(table[early], periods(watched, other, length)[0][early])
    assert table.groupby("segment").rows.sum().tolist() == [
        80_000,
        *np.bincount(stream.segment.codes + 1)[1:],
    ]


def test_a_period_in_time_follows_the_calendar_and_no_absurd_time_ends_one(segmented):
    watched, stream = segmented
    ts = stream.ts.copy()
    ts[[5000, 9000]] = START + 10**6 * HOUR, 0

    table = periods(watched, replace(stream, ts=ts), timedelta(days=1))[0].query("segment < 0")

    assert set(table.rows[1:-1]) == {2400}
    assert (table.ts[1:] % (24 * HOUR) < HOUR // 100).all()
    with pytest.raises(InputError, match="needs a time column"):
        periods(watched, replace(stream, ts=None), timedelta(days=1))


def test_replay_writes_them(tmp_path):
    priorwatch("simulate", "--out", tmp_path, "--rows", 5000, "--reference-rows", 5000)
    logs = tmp_path / "stream.csv", "--reference", tmp_path / "reference.csv"

    priorwatch("replay", *logs, "--out", tmp_path / "out", "--period", 2000)

    table = read(tmp_path / "out" / "periods.parquet").to_pydict()
    assert (table["rows"], table["segment"]) == ([2000, 2000, 1000], [None] * 3)
    assert read(tmp_path / "out" / "summary.json")["models"]["default"]["whole_log"]["periods"] == 3
