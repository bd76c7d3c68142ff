import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import priorwatch, read

OUTPUTS = (
    "scores.parquet",
    "timeline.parquet",
    "policies.jsonl",
    "alerts.jsonl",
    "rejected.jsonl",
    "summary.json",
)
SMALL = ("--rows", 6000, "--reference-rows", 5000, "--prior", 0.2, "--shifted-prior", 0.5)


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    """A replay of a base rate that goes from 2% to 6% at row 100,000 of 200,000."""
    folder = tmp_path_factory.mktemp("fraud")
    priorwatch("simulate", "--out", folder, "--format", "parquet")
    costs = ("--cost-fp", 1, "--cost-fn", 10)
    logs = (folder / "stream.parquet", "--reference", folder / "reference.parquet")
    return folder, priorwatch("replay", *logs, *costs, "--out", folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A short stream in every format, its baseline, and its replay in ``expected``."""
    folder = tmp_path_factory.mktemp("small")
    for kind in ("csv", "jsonl", "parquet"):
        priorwatch("simulate", "--out", folder, "--format", kind, *SMALL)
    priorwatch("fit", folder / "reference.csv", "--out", folder / "baseline.json")
    replay(folder, folder / "expected", folder / "stream.parquet")
    return folder


def replay(small, out, *args, status=0):
    reference = ("--reference", small / "baseline.json")
    return priorwatch("replay", *args, *reference, "--out", out, status=status)


def assert_same_results(one, other):
    for name in OUTPUTS:
        assert read(one / name) == read(other / name), name


def test_a_tripled_base_rate_is_one_prompt_incident_and_is_followed(fraud):
    folder, run = fraud
    alerts, summary = read(folder / "alerts.jsonl"), read(folder / "summary.json")
    assert {(alert["kind"], alert["id"]) for alert in alerts} == {("prior_shift", alerts[0]["id"])}
    assert 100_000 < alerts[0]["row"] <= 105_000
    assert 0.05 <= summary["applied"]["1"] <= 0.07
    assert (summary["rows"], summary["rejected"]) == (200_000, 0)
    for words in ("class 1: ", " since 2026-01-02 ", "raw threshold ", "flagged ", "cost -"):
        assert words in run.out


def test_each_decision_follows_both_thresholds_of_the_policy_it_names(fraud):
    scores = read(fraud[0] / "scores.parquet")
    policies = {policy["version"]: policy for policy in read(fraud[0] / "policies.jsonl")}
    assert len(policies) > 1
    assert all(policy["threshold"] == pytest.approx(1 / 11) for policy in policies.values())
    for column, key in (("corrected", "threshold"), ("score", "raw_threshold")):
        limits = np.array([policies[version][key] for version in scores["policy"].to_pylist()])
        assert np.array_equal(scores["decision"], scores[column].to_numpy() >= limits)


def test_the_timeline_has_its_public_columns(fraud):
    timeline = read(fraud[0] / "timeline.parquet")
    kinds = ("estimate", "low", "high", "applied")
    assert {"row", "ts", *(f"{kind}_{c}" for kind in kinds for c in "01")} <= {
        *timeline.schema.names
    }
    assert timeline["row"][-1].as_py() == 200_000


@pytest.mark.parametrize("kind, batch", [("csv", 10**6), ("jsonl", 1001), ("parquet", 37)])
def test_format_and_batch_size_change_no_output(small, tmp_path, kind, batch):
    replay(small, tmp_path, small / f"stream.{kind}", "--batch-rows", batch)
    assert read(small / "expected/alerts.jsonl")
    assert_same_results(tmp_path, small / "expected")


def test_a_pattern_of_files_in_mixed_formats_is_one_stream(small, tmp_path):
    pq.write_table(read(small / "stream.parquet")[:2500], tmp_path / "part-9")
    header, *lines = (small / "stream.csv").read_text().splitlines(keepends=True)
    (tmp_path / "part-10").write_text("".join([header, *lines[2500:]]))
    replay(small, tmp_path / "out", tmp_path / "part-*")
    assert_same_results(tmp_path / "out", small / "expected")


def test_standard_input_is_read_like_a_file(small, tmp_path):
    command = ["replay", "-", "--reference", small / "baseline.json", "--out", tmp_path]
    log = (small / "stream.jsonl").read_bytes()
    subprocess.run([sys.executable, "-m", "priorwatch", *command], input=log, check=True)
    assert_same_results(tmp_path, small / "expected")


def test_a_row_never_depends_on_a_later_one(small, tmp_path):
    pq.write_table(read(small / "stream.parquet")[:3777], tmp_path / "head.parquet")
    replay(small, tmp_path, tmp_path / "head.parquet")
    assert read(tmp_path / "scores.parquet") == read(small / "expected/scores.parquet")[:3777]


def test_a_european_export_gives_the_results_of_the_clean_file(small, tmp_path):
    lines = ["Export of 5 March", "", " Ref ;Event Time;Risk;Fraud;Amount"]
    for row in read(small / "stream.parquet").to_pylist():
        score, amount = (str(row[name]).replace(".", ",") for name in ("score", "amount"))
        when = f"{row['ts']:%d.%m.%Y %H:%M:%S}"
        lines.append(f"{row['id']};{when};{score};{bool(row['label'])};{amount}")
    (tmp_path / "export.csv").write_text("\r\n".join(lines), "utf-8-sig")
    columns = ("--score", "risk", "--time", "event_time", "--label", "fraud")
    replay(small, tmp_path, tmp_path / "export.csv", *columns)
    for name in set(OUTPUTS) - {"scores.parquet"}:
        assert read(tmp_path / name) == read(small / "expected" / name)


def test_bad_rows_are_rejected_with_their_place_and_the_rest_go_on(small, tmp_path):
    scores = ["0.5", "NaN", "", "inf", "high", "1.5", "-0.1", "0.2,extra", "0", "1"]
    log = tmp_path / "log.csv"
    log.write_text("id,score\n" + "".join(f"{i},{score}\n" for i, score in enumerate(scores)))
    replay(small, tmp_path, log)
    rejected, summary = read(tmp_path / "rejected.jsonl"), read(tmp_path / "summary.json")
    assert read(tmp_path / "scores.parquet")["id"].to_pylist() == [0, 8, 9]
    assert [(each["row"], each["line"]) for each in rejected] == [(n, n + 2) for n in range(1, 8)]
    assert (rejected[3]["input"]["score"], rejected[6]["input"]) == ("high", "7,0.2,extra")
    assert "not a number" in rejected[3]["reason"]
    assert (summary["read"], summary["rows"], summary["rejected"]) == (10, 3, 7)


def test_other_fields_pass_through_unchanged(small, tmp_path):
    events = [
        {"id": "007", "score": 0.1, "policy": "gold", "day": "2024-03-05", "code": 1},
        {"id": "8", "score": 0.2, "policy": None, "input_policy": 2, "code": "x"},
        {"id": "9", "score": 0.3, "late": {"a": [1]}},
    ]
    for index, event in enumerate(events):
        (tmp_path / f"{index}.log").write_text(json.dumps(event))
    replay(small, tmp_path, tmp_path / "*.log")
    table = read(tmp_path / "scores.parquet").drop_columns(["calibrated", "corrected", "decision"])
    assert table.to_pydict() == {
        "id": ["007", "8", "9"],
        "score": [0.1, 0.2, 0.3],
        "input_policy": ["gold", None, None],
        "input_input_policy": [None, 2, None],
        "day": ["2024-03-05", None, None],
        "code": ["1", "x", None],
        "late": [None, None, '{"a":[1]}'],
        "policy": [0, 0, 0],
    }


@pytest.mark.parametrize(
    "log, flags, cause",
    [
        ("id,risk\n1,0.5", (), "no column 'score' and no p_<class> columns; name it with --score"),
        ("id,risk\n1,0.5", (), "Found: 'id', 'risk'"),
        ("score\n0.5", ("--segment", "region"), "no column 'region'"),
        ("score,region\n0.5,a", ("--segment", "region"), "the reference has no segments"),
        ("Score,SCORE\n0.5,0.1", (), "both 'Score' and 'SCORE'"),
        ("score\n0.5", ("--label-delay", "10"), "no column 'label'"),
        ("score,label\n0.5,1", ("--label-delay", "2h"), "no column 'ts'"),
        ("score\n0.5", ("--cost-fn", "amount"), "no column 'amount'"),
        ("score,ts\n0.5,01/02/2024", (), "--date-order"),
        ("score\n0.5", ("--false-alarms", "never"), "false_alarms"),
        ("score\n0.5", ("--cost-fp", "-1"), "costs"),
        ("score\n0.5", ("--scale", "logit"), "probability scale"),
        ("score\n0.5", ("missing.csv",), "missing.csv: no such file"),
    ],
)
def test_a_wrong_input_gets_one_message_and_leaves_nothing(small, tmp_path, log, flags, cause):
    (tmp_path / "log.csv").write_text(log)
    run = replay(small, tmp_path / "out", tmp_path / "log.csv", *flags, status=2)
    assert cause in run.err
    assert run.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_failure_halfway_keeps_the_earlier_results(small, tmp_path):
    replay(small, tmp_path / "out", small / "stream.parquet")
    (tmp_path / "cut.parquet").write_bytes((small / "stream.parquet").read_bytes()[:-20])
    replay(small, tmp_path / "out", small / "stream.csv", tmp_path / "cut.parquet", status=2)
    assert_same_results(tmp_path / "out", small / "expected")


def test_an_input_is_never_overwritten(small):
    run = replay(small, small / "expected", small / "expected/scores.parquet", status=2)
    assert "is an input" in run.err


def test_a_log_with_no_good_row_is_an_error_that_names_the_reason(small, tmp_path):
    (tmp_path / "log.csv").write_text("score\n" + "12\n55\n" * 200)
    assert "--scale" in replay(small, tmp_path, tmp_path / "log.csv", status=2).err


@pytest.mark.parametrize("content", ["", "id,score\n"])
def test_an_empty_log_gives_empty_results(small, tmp_path, content):
    (tmp_path / "log.csv").write_text(content)
    assert "0 rows scored" in replay(small, tmp_path, tmp_path / "log.csv").out
    assert len(read(tmp_path / "scores.parquet")) == len(read(tmp_path / "timeline.parquet")) == 0


@pytest.mark.parametrize("batch", [10**6, 333])
def test_a_label_file_longer_than_the_horizon_acts_like_the_logs_own(small, tmp_path, batch):
    table = read(small / "stream.parquet")
    # Labels that merely confirm the estimate would change nothing.
    told = pa.array(table["label"].to_numpy() | (np.arange(len(table)) % 4 == 0))
    table = table.set_column(table.column_names.index("label"), "label", told)
    pq.write_table(table, tmp_path / "own.parquet")
    pq.write_table(table.select(["id", "label"]), tmp_path / "labels.parquet")
    pq.write_table(table.drop_columns("label"), tmp_path / "bare.parquet")
    (tmp_path / "c.toml").write_text("[labels]\nhorizon = 1000\ndelay = 200")
    flags = ("--config", tmp_path / "c.toml", "--batch-rows", batch)
    replay(small, tmp_path / "own", tmp_path / "own.parquet", *flags)
    labels = ("--labels", tmp_path / "labels.parquet")
    replay(small, tmp_path / "joined", tmp_path / "bare.parquet", *flags, *labels)
    own, joined, without = (
        read(folder / "scores.parquet")["corrected"].to_numpy()
        for folder in (tmp_path / "own", tmp_path / "joined", small / "expected")
    )
    assert abs(joined - own).max() < 1e-5 < 1e-2 < abs(without - own).max()


@pytest.mark.parametrize(
    "amounts", [("1.234,5", "2,25 €", "1.000"), ('"1,234.5"', "$2.25", '"1,000"')]
)
def test_amounts_are_read_with_the_files_own_marks(small, tmp_path, amounts):
    (tmp_path / "log.csv").write_text("score;amount\n" + "".join(f"0.5;{a}\n" for a in amounts))
    replay(small, tmp_path, tmp_path / "log.csv", "--cost-fn", "amount")
    assert read(tmp_path / "scores.parquet")["amount"].to_pylist() == [1234.5, 2.25, 1000]


def test_a_reversed_log_and_labels_of_no_class_are_warned_of(small, tmp_path):
    rows = "".join(f"{1_700_000_000 - n},0.5,{'maybe' if n < 3 else ''}\n" for n in range(50))
    (tmp_path / "log.csv").write_text(f"ts,score,label\n{rows}")
    run = replay(small, tmp_path, tmp_path / "log.csv")
    assert "oldest first" in run.err
    assert "3 labels name no class" in run.err


def test_parquet_columns_of_any_type_pass_through(small, tmp_path):
    given = pa.table(
        {
            "score": [0.5, 7.0, 0.25],
            "a": [{"b": 0.5}, {"b": 1.5}, None],
            "a.b": [1, 2, 3],
            "blob": [b"\xff"] * 3,
            "big": pa.array([2**63 + 5] * 3, pa.uint64()),
            "tags": [["x"], None, []],
            "p_value": ["low", None, "high"],
        }
    )
    pq.write_table(given, tmp_path / "log")
    replay(small, tmp_path, tmp_path / "log")
    assert read(tmp_path / "scores.parquet").select(given.schema.names) == given.take([0, 2])


def test_nested_fields_can_be_mapped(small, tmp_path):
    events = (
        {"meta": {"at": row["ts"].timestamp()}, "out": {"p": row["score"]}, "label": row["label"]}
        | {"amount": row["amount"]}
        for row in read(small / "stream.parquet").to_pylist()
    )
    (tmp_path / "log").write_text("\n".join(map(json.dumps, events)))
    replay(small, tmp_path, tmp_path / "log", "--score", "out.p", "--time", "meta.at")
    assert read(tmp_path / "summary.json") == read(small / "expected/summary.json")


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("seed", range(3))
def test_every_line_of_a_damaged_log_is_accepted_or_rejected(small, tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    lines = [bytearray(line) for line in (small / f"stream.{kind}").read_bytes().splitlines()]
    for line in lines[1 + seed :: 5]:
        line[rng.integers(len(line))] = rng.choice(list(b"0123456789,.-e:{}[]x \\\0\xff"))
    (tmp_path / "log").write_bytes(b"\n".join(lines))
    replay(small, tmp_path, tmp_path / "log")
    scores, rejected = read(tmp_path / "scores.parquet"), read(tmp_path / "rejected.jsonl")
    assert len(scores) + len(rejected) == 6000
    assert 0 < len(rejected) <= 1200
    assert np.isfinite([scores["calibrated"], scores["corrected"]]).all()


def test_shadow_mode_applies_nothing(small, tmp_path):
    assert "shadow" in replay(small, tmp_path, small / "stream.parquet", "--shadow").out
    scores = read(tmp_path / "scores.parquet")
    np.testing.assert_allclose(scores["corrected"], scores["calibrated"])


def test_a_training_prior_serves_without_a_reference(small, tmp_path):
    run = priorwatch("replay", small / "stream.csv", "--training-prior", "20%", "--out", tmp_path)
    assert "no labels" in run.err
    assert read(tmp_path / "summary.json")["estimate"]["1"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("flags, sent", [((), False), (("--hooks",), True)])
def test_hooks_are_off_unless_asked_for(small, tmp_path, flags, sent):
    command = json.dumps(["tee", "-a", str(tmp_path / "got")])
    (tmp_path / "c.toml").write_text(f'[[hooks]]\ntype = "command"\ncommand = {command}')
    replay(small, tmp_path, small / "stream.parquet", "--config", tmp_path / "c.toml", *flags)
    assert (tmp_path / "got").exists() == sent


def test_only_the_model_and_segment_that_moved_have_incidents(tmp_path):
    shape = ("--rows", 30_000, "--prior", 0.2, "--models", 2, "--segments", 3)
    priorwatch("simulate", "--out", tmp_path, "--format", "parquet", *shape)
    logs = (tmp_path / "stream.parquet", "--reference", tmp_path / "reference.parquet")
    for out, batch in (("a", 10**6), ("b", 1111)):
        flags = ("--segment", "segment", "--batch-rows", batch, "--out", tmp_path / out)
        run = priorwatch("replay", *logs, *flags)
    assert_same_results(tmp_path / "a", tmp_path / "b")
    moved = {(alert["model"], alert["segment"]) for alert in read(tmp_path / "a/alerts.jsonl")}
    assert moved - {("model_1", None)} == {("model_1", "segment_1")}
    assert "In segment segment_1 of model model_1, class 1 rose" in run.out
    assert read(tmp_path / "a/scores.parquet")["id"].to_pylist() == list(range(30_000))


def test_models_with_different_classes_share_one_log(small, tmp_path):
    shape = ("--rows", 100, "--reference-rows", 2000, "--classes", "a,b,c")
    priorwatch("simulate", "--out", tmp_path, "--format", "parquet", *shape)
    (tmp_path / "c.toml").write_text(
        f"[models.fraud]\nreference = '{small / 'baseline.json'}'\n"
        "[models.route]\nreference = 'reference.parquet'"
    )
    table = {
        "model": ["route", "fraud", "unknown"],
        "score": [None, 0.9999, 0.5],
        **{
            name: [share, None, None]
            for name, share in (("p_c", 0.98), ("p_a", 0.01), ("p_b", 0.01))
        },
    }
    pq.write_table(pa.table(table), tmp_path / "log")
    priorwatch("replay", tmp_path / "log", "--config", tmp_path / "c.toml", "--out", tmp_path)
    route, fraud, unknown = read(tmp_path / "scores.parquet").to_pylist()
    assert (route["decision"], route["corrected"]) == ("c", None)
    assert (fraud["decision"], fraud["corrected_c"]) == ("1", None)
    assert (unknown["corrected"], unknown["uncorrected"], unknown["policy"]) == (0.5, True, -1)
