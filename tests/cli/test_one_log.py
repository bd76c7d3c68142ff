"""One log is enough: its first part is the reference, and any part of it can be picked."""

import io
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import priorwatch as api
from priorwatch.config import load_config
from priorwatch.runtime import loading
from priorwatch.simulate import simulate
from tests.support.cli import priorwatch, read
from tests.support.following import Following

START = datetime(2024, 3, 1, tzinfo=UTC)
SPLIT, END = "2024-03-02T09:20Z", "2024-03-04 11:20"  # Rows 2,000 and 5,000.


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    score, label = simulate(np.repeat([0.1, 0.3], 3000), reference_prior=0.1, rng=rng)
    ts = [(START + timedelta(minutes=row)).isoformat() for row in range(6000)]
    return pd.DataFrame({"id": range(6000), "ts": ts, "score": score, "label": label})


@pytest.fixture(autouse=True)
def files(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"log": log, "ref": log[:2000], "rest": log[2000:5000]}.items():
        rows.to_csv(f"{name}.csv", index=False)


def outputs(command, *args):
    priorwatch(command, *args, "--out", "out")
    return read("out/scores.parquet"), read("out/summary.json")


@pytest.mark.parametrize("command", ["replay", "estimate"])
@pytest.mark.parametrize("split, end", [(SPLIT, END), ("2,000", 5000), (1709371200, 5000)])
def test_one_log_gives_what_its_two_parts_give(command, split, end):
    flags = ["--reference-until", split, "--until", end, "--batch-rows", 777]
    apart = outputs(command, "rest.csv", "--reference", "ref.csv")
    assert outputs(command, "log.csv", *flags) == apart


def test_a_pipe_a_configuration_file_and_late_labels_can_be_split(log, monkeypatch, tmp_path):
    log.drop(columns="label").to_csv("bare.csv", index=False)
    log[["id", "label"]].to_csv("labels.csv", index=False)
    (tmp_path / "c.toml").write_text("reference_until = 2024-03-02T09:20:00Z\nuntil = 5000")
    apart = outputs("replay", "rest.csv", "--reference", "ref.csv")[0]
    with open("log.csv", "rb") as pipe:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(pipe))
        assert outputs("replay", "-", "--config", "c.toml")[0] == apart
    late = outputs("replay", "bare.csv", "--config", "c.toml", "--labels", "labels.csv")[0]
    assert late["calibrated"] == apart["calibrated"]


@pytest.mark.parametrize("name, split", [("log.csv", SPLIT), ("log.jsonl", 2000)])
def test_a_followed_file_is_split_once_and_for_all(log, tmp_path, name, split):
    apart = outputs("replay", "rest.csv", "--reference", "ref.csv")[0]
    with Following(tmp_path / "live", "replaced.csv", name) as live:
        text = log.to_json(orient="records", lines=True, double_precision=15)
        lines = (log.to_csv(index=False) if name == "log.csv" else text).encode().splitlines()
        live.write(lines[:4000])
        flags = ["--reference-until", str(split), "--until", END]
        live.start(*flags).settle(1999)
        live.stop()
        live.write(lines[4000:])
        live.start(*flags).settle(3000)
        live.stop()
        events = live.records("corrected")
    assert [int(event["id"]) for event in events] == apart["id"].to_pylist()
    assert [event["corrected"] for event in events] == pytest.approx(apart["corrected"].to_pylist())


def test_labels_of_the_references_rows_neither_count_as_lost_nor_hold_up_the_rest(log, tmp_path):
    log.drop(columns="label").to_csv("bare.csv", index=False)
    log[["id", "label"]].to_csv("all.csv", index=False)
    log[2000:][["id", "label"]].to_csv("later.csv", index=False)
    (tmp_path / "c.toml").write_text("since = 2000\nlabels = { horizon = 1000, delay = 300 }")
    flags = ["bare.csv", "--reference", "ref.csv", "--config", "c.toml", "--labels"]

    scores, summary = outputs("replay", *flags, "all.csv")

    assert (summary["labels"]["joined"], summary["labels"]["unknown"]) == (4000, 0)
    assert scores == outputs("replay", *flags, "later.csv")[0]
    assert (
        "past --until" in priorwatch("replay", *flags, "all.csv", "--until", 3000, "--out", "o").err
    )

    with Following(tmp_path / "live", tmp_path / "ref.csv", "log.csv") as live:
        live.write((tmp_path / "bare.csv").read_bytes().splitlines())
        live.start("--since", "2000", "--labels", str(tmp_path / "all.csv")).settle(4000)
        live.stop()
        assert "data_quality" not in [alert["kind"] for alert in live.records("alerts")]


def test_fit_and_evaluate_pick_rows_too(tmp_path):
    priorwatch("fit", "log.csv", "--until", SPLIT, "--out", "picked.json")
    priorwatch("fit", "ref.csv", "--out", "whole.json")
    assert read("picked.json") == read("whole.json")
    for picked, apart in (
        (["--since", SPLIT], []),
        (["--reference-until", 2000], ["--reference", "ref.csv"]),
    ):
        whole = priorwatch("evaluate", "log.csv", "--json", "--until", END, *picked).out
        assert json.loads(whole) == json.loads(
            priorwatch("evaluate", "rest.csv", "--json", *apart).out
        )


def test_python_takes_the_same_bounds(log):
    split = START + timedelta(minutes=2000)
    apart = api.estimate(log[2000:5000], log[:2000])
    assert api.estimate(log, reference_until=split, until=5000).estimate == apart.estimate
    assert api.estimate(log, log[:2000], since=split, until=END).estimate == apart.estimate
    assert api.evaluate(log, since=2000).facts["rows"] == 4000
    for reference in (log, "log.csv"):
        assert api.Monitor(reference, until=split).baselines["default"].rows == 2000


def test_a_log_that_overlaps_its_reference_is_warned_of_by_time_or_by_its_rows(log):
    priorwatch("fit", "ref.csv")
    log.drop(columns="ts")[1000:].to_csv("untimed.csv", index=False)
    for command, reference in (("replay", "baseline.json"), ("estimate", "ref.csv")):
        [warning] = outputs(command, "log.csv", "--reference", reference)[1]["warnings"]
        assert "1,999 rows" in warning
        assert "--since 2024-03-02T09:19:00Z" in warning
        assert not outputs(command, "rest.csv", "--reference", reference)[1]["warnings"]
    [warning] = outputs("replay", "untimed.csv", "--reference", "ref.csv", "--batch-rows", 99)[1][
        "warnings"
    ]
    assert "repeats" in warning


def test_rows_go_by_their_own_time_or_else_with_the_row_before(log):
    odd = log.copy()
    odd.loc[[0, 10, 3000], "ts"] = None
    odd.loc[20, "ts"] = "2099-01-01T00:00:00+00:00"
    odd.to_csv("odd.csv", index=False)
    ids = outputs("replay", "odd.csv", "--reference-until", SPLIT, "--batch-rows", 1000)[0]["id"]
    assert ids.to_pylist() == [20, *range(2000, 6000)]


def test_a_start_cuts_the_reference_only_if_it_lies_within_it():
    for since, first, fitted in ((500, 2000, 1500), (4000, 4000, 2000)):
        flags = ["--reference-until", 2000, "--since", since]
        assert outputs("estimate", "log.csv", *flags)[0]["id"][0].as_py() == first
        priorwatch("fit", "log.csv", *flags)
        assert api.Monitor("baseline.json").baselines["default"].rows == fitted


@pytest.mark.parametrize(
    "flags, cause",
    [
        ([], "--reference-until"),
        (["--reference-until", "2030-01-01"], "it has 6,000, from 2024-03-01T00:00:00Z to"),
        (["--reference-until", "01/02/2024"], "--date-order"),
        (["--reference-until", "0.5"], "whole number of rows"),
        (["--reference-until", 5], "before --reference-until"),
        (["--reference-until", SPLIT, "--time", ""], "--time"),
        (["--reference-until", 2000, "--reference", "ref.csv"], "not both"),
    ],
)
def test_a_bound_that_cannot_work_is_refused_with_the_cause(flags, cause):
    assert cause in priorwatch("replay", "log.csv", "--out", "out", *flags, status=2).err


@pytest.mark.parametrize("spoilt", [None, "01/02/2024", "20240305", "soon"])
def test_a_reference_is_fitted_in_order_with_any_times_that_can_be_read(log, monkeypatch, spoilt):
    seen, fit = [], loading.fit_baselines
    monkeypatch.setattr(
        loading, "fit_baselines", lambda events, **how: seen.append(events) or fit(events, **how)
    )
    (log.assign(ts=spoilt) if spoilt else log).to_csv("ref.csv", index=False)
    config = load_config(None, {"reference": "ref.csv", "input": {"batch_rows": 700}})
    assert loading.read_baselines(config)["default"].rows == 6000
    assert seen[0].score.tolist() == log.score.tolist()
    minutes = [int(START.timestamp() + 60 * row) * 10**6 for row in range(6000)]
    assert seen[0].ts is None if spoilt else seen[0].ts.tolist() == minutes
