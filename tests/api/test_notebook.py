"""What a notebook's user types, and sees."""

import gc
import json
import tempfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import priorwatch
from priorwatch import InputError, Monitor
from tests.support import cli
from tests.support.library import THREE, cut, drawn, log
from tests.support.pages import Report

LOG = log(0.1, (0.1, 8000), (0.35, 4000))
FRAME = pd.DataFrame(LOG).rename(columns={"score": "proba", "label": "y"})
REFERENCE, STREAM = FRAME[:4000], FRAME[4000:]
NAMES = {"score": "proba", "label": "y", "cost_fn": 9}


def test_a_frame_is_replayed_as_the_command_replays_its_file(tmp_path):
    FRAME.to_csv(path := tmp_path / "log.csv", index=False)
    flags = "--score", "proba", "--label", "y", "--cost-fn", 9, "--segment", "country"
    run = cli.priorwatch("replay", path, "--reference-until", 4000, *flags, "--out", tmp_path)

    for given, reference in (
        (STREAM.set_index("id"), {"reference": REFERENCE}),
        (pl.from_pandas(FRAME), {"reference_until": 4000}),
        ([path], {"reference_until": 4000, "out": tmp_path / "kept"}),
    ):
        result = priorwatch.replay(given, segment="country", **reference, **NAMES)

        assert json.loads(result.to_json()) == json.loads((tmp_path / "summary.json").read_text())
        theirs = pq.read_table(tmp_path / "scores.parquet").to_pandas()
        pd.testing.assert_frame_equal(result.to_pandas()[list(theirs)], theirs)
        assert run.out.startswith(repr(result)) and "prior_shift" in repr(result.alerts)
    assert (
        Report(tmp_path / "kept/report.html").headline == Report(tmp_path / "report.html").headline
    )


def test_arrays_and_late_labels_are_replayed_too():
    result = priorwatch.replay(drawn(THREE, (THREE[::-1], 3000))[0], *drawn(THREE, (THREE, 3000)))
    assert result.summary["estimate"]["2"] == pytest.approx(0.6, abs=0.05)

    late = STREAM[["id", "y"]]
    result = priorwatch.replay(STREAM.drop(columns="y"), REFERENCE, labels=late, **NAMES)
    assert result.summary["models"]["default"]["labels"]["labelled"] > 1000


def test_every_output_is_a_frame_and_none_outlives_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spoilt = STREAM.assign(proba=[7, *STREAM.proba[1:]], odd=[{1}, *range(len(STREAM) - 1)])

    result = priorwatch.replay(spoilt, REFERENCE, **NAMES)

    assert pl.DataFrame(result).height == 7999
    assert result.to_pandas("rejected").input_proba.tolist() == [7]
    assert result.table("policies") == result.policies.table()
    assert result.to_pandas("timeline").estimate_1.iloc[-1] == result.summary["estimate"]["1"]
    with pytest.raises(InputError, match="timeline"):
        result.table("nothing")
    with pytest.raises(InputError, match=r"every row was rejected.*scale="):
        priorwatch.replay(STREAM.assign(proba=50), REFERENCE, **NAMES)
    del result
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_monitor_reports_on_its_stream_so_far(tmp_path):
    monitor = Monitor(REFERENCE, **NAMES)
    assert "No rows yet" in repr(monitor.report())
    for start in range(0, 8000, 500):
        monitor.update(STREAM[start : start + 500])
    priorwatch.replay(STREAM, REFERENCE, **NAMES).report.save(tmp_path / "replayed.html")

    report = monitor.report(tmp_path / "so far.html")

    ours, theirs = (Report(tmp_path / name) for name in ("so far.html", "replayed.html"))
    assert ours.headline == theirs.headline and "8,000 rows" in ours.text
    assert ours.charts and ours.charts.keys() <= theirs.charts.keys()
    assert report.html == (tmp_path / "so far.html").read_text()
    monitor.save(tmp_path / "saved")
    assert repr(Monitor.load(tmp_path / "saved").report()) == repr(report)


def test_records_print_briefly_and_convert():
    monitor = Monitor(REFERENCE, segment="country", **NAMES)
    result, status = monitor.update(STREAM), monitor.status()
    estimate = monitor.estimate(STREAM).estimate
    evaluation = priorwatch.evaluate(STREAM, beta=2, threshold=0.3, **NAMES)

    for each in (result, status, estimate, evaluation, monitor.policy(), monitor.alerts[0]):
        assert len(repr(each).partition("\n")[0]) < 400 and repr(each).startswith("<")
        assert json.loads(each.to_json()) == each.to_dict()
        assert len(each.to_pandas()) == pl.DataFrame(each).height == (8000 if each is result else 1)
    assert "shifted after 8,000 rows" in repr(status) and repr(status) in repr(monitor)
    assert result.to_dict()["rows"][5]["corrected"] == result.corrected[5]
    assert (
        evaluation.to_dict()["recall"] == ((STREAM.proba >= 0.3) & STREAM.y).sum() / STREAM.y.sum()
    )
    table = monitor.statuses().table()
    assert table["segment"].to_pylist() == [None, *monitor.baselines["default"].segments]
    assert table["estimate_1"][0].as_py() == status.estimate["1"]
    assert table["ts"].type == pa.timestamp("us", "UTC") and table["ts"][0].as_py() == status.ts
    assert monitor.portable_policy(segment="fr")["rule"]["costs"]["constant"] == [[0, 9], [1, 0]]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: Monitor(REFERENCE), "name it with score="),
        (lambda: Monitor(REFERENCE, scor="proba"), "did you mean score"),
        (lambda: Monitor(REFERENCE, scale="odds"), "^scale: "),
        (lambda: Monitor([0.1, 0.9], ["ok", "bad"]), "with positive="),
        (lambda: Monitor(LOG).update([0.5], ts=["01/02/2024"]), 'date_order="day-first"'),
        (lambda: Monitor(LOG).correct(50), "scale="),
        (lambda: priorwatch.replay(LOG, REFERENCE), "^the reference: no column 'score'"),
        (lambda: priorwatch.replay(STREAM, cut(LOG, 4000)), "^the data: .* with score="),
        (lambda: priorwatch.replay(LOG), "reference="),
        (lambda: priorwatch.evaluate(LOG, threshold=3), "^threshold: "),
        (lambda: priorwatch.PolicyClient(LOG), "brokers="),
    ],
)
def test_errors_name_the_keyword(call, advice):
    with pytest.raises(InputError, match=advice) as caught:
        call()
    assert "--" not in str(caught.value)


def test_so_does_the_reason_for_a_reject():
    assert "scale=" in Monitor(LOG).update([50]).rejects[0]
