"""A report says what happened to the stream, and its charts hold the run's own figures."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import priorwatch, read
from tests.support.pages import Report, replay

COSTS = ("--cost-fp", 1, "--cost-fn", 10)


def altered(folder, to, rows=None, drop=(), **columns):
    """A simulation's stream with some columns passed through functions."""
    table = read(folder / "stream.parquet").slice(0, rows).drop_columns(list(drop))
    for name, change in columns.items():
        values = pa.array(change(table[name].to_numpy()))
        table = table.set_column(table.column_names.index(name), name, values)
    pq.write_table(table, to / "altered.parquet")
    return to / "altered.parquet"


def test_a_shift_is_told_with_its_size_start_cost_and_remedy(logs, tmp_path):
    report, printed = replay(logs(), tmp_path, *COSTS)
    before, after = re.fullmatch(r"Class 1 rose from (.+)% to (.+)%", report.headline).groups()
    assert (float(before), float(after)) == pytest.approx((2, 6), rel=0.2)
    onset = int(re.search(r"\(row ([\d,]+)\)", report.answers["When"])[1].replace(",", ""))
    assert abs(onset - 20_000) < 1500
    scores = read(tmp_path / "scores.parquet")
    label, decision = (scores[name].to_numpy() for name in ("label", "decision"))
    paid = (decision > label).sum() + 10 * (decision < label).sum()
    assert f"less than doing nothing: {paid:,} against" in report.answers["What it costs"]
    assert report.series("Cumulative cost", "priorwatch")["y"][-1] == paid
    assert f"{read(tmp_path / 'summary.json')['raw_threshold']:.3g}" in report.answers["What to do"]
    assert f"what to do: {report.answers['What to do']}\n" in printed
    assert f"report in {tmp_path / 'report.html'}" in printed


def test_the_charts_hold_the_timeline_and_the_incident(logs, tmp_path):
    report, _ = replay(logs(), tmp_path, *COSTS)
    timeline = read(tmp_path / "timeline.parquet")
    seconds = timeline["ts"].cast(pa.int64()).to_numpy() / 1e6
    line = report.series("Share of class 1", "Estimate")
    blocks = np.searchsorted(seconds, line["x"])
    assert blocks[-1] == len(timeline) - 1 and len(blocks) > 300
    for shown, name in zip((line["y"], *line["band"]), ("estimate", "low", "high"), strict=True):
        assert shown == pytest.approx(timeline[f"{name}_1"].to_numpy()[blocks], rel=1e-3)
    [span] = report.charts["Share of class 1"]["spans"]
    assert span["x"] == pytest.approx([seconds[-1] - 20_000, seconds[-1]], abs=1500)
    truth = report.series("Share of class 1", "True rate")["y"]
    assert np.mean(truth[:15]) < 0.025 and np.mean(truth[-15:]) > 0.05


@pytest.mark.parametrize(
    ("flags", "headline", "advice"),
    [
        (("--shape", "stable"), "No shift", "Nothing"),
        (("--shape", "burst", "--at", 8000), r"Class 1 rose .* and came back", "Nothing"),
        (
            ("--shape", "daily", "--rate", 0.093, "--prior", 0.05, "--shifted-prior", 0.5),
            "against .* in the reference, which is within its normal variation",
            "corrected decisions",
        ),
        (("--separation", 0.1), "By the labels, class 1 rose", "--label-delay"),
        (
            ("--separation", 0.8, "--prior", 0.2, "--shifted-prior", 0.4, "--reference-rows", 3000),
            "Class 1 rose",
            "inputs have changed",
        ),
        (("--rows", 60), "Too little data", "Wait"),
        (("--prior", 0.2, "--shifted-prior", 0.05), "Class 1 fell", "corrected decisions"),
    ],
)
def test_each_state_has_its_own_verdict(logs, tmp_path, flags, headline, advice):
    report, _ = replay(logs(*flags), tmp_path, *COSTS)
    assert re.search(headline, report.headline)
    assert advice in report.answers["What to do"]
    assert not re.search(r"\b(nan|inf)\b|None(?! of)", report.text)


def test_other_drift_is_not_told_as_a_shift(logs, tmp_path):
    stable = logs("--shape", "stable")
    bent = altered(stable, tmp_path, score=lambda s: np.append(s[:20_000], s[20_000:] ** 0.2))
    report, _ = replay(stable, tmp_path, stream=bent)
    assert report.headline == "The scores look broken"
    assert "inputs" in report.answers["What to do"] and "Unknown" in report.all("b")


def test_shadow_mode_claims_no_saving(logs, tmp_path):
    report, _ = replay(logs(), tmp_path, *COSTS, "--shadow")
    assert report.answers["What to do"].startswith("Turn shadow mode off")
    assert "would be" in report.answers["In force"]
    assert "would have cost" in report.answers["What it costs"]
    assert not any(report.series("Saved against doing nothing", "priorwatch")["y"])
    live, _ = replay(logs(), tmp_path, *COSTS)
    outlooks = {each.answers["What it costs"].partition("From here")[2] for each in (report, live)}
    assert len(outlooks) == 1 and "if corrected" in outlooks.pop()
    proposed, in_force = (report.series("Threshold", k)["y"] for k in ("Proposed now", "In force"))
    assert proposed[0] < min(in_force) == max(in_force)


def test_without_labels_or_times_the_cost_is_expected_and_the_axis_is_rows(logs, tmp_path):
    graded, _ = replay(logs(), tmp_path, *COSTS)
    report, _ = replay(
        logs(), tmp_path, *COSTS, stream=altered(logs(), tmp_path, drop=["label", "ts"])
    )
    assert report.answers["When"].startswith("Since row ")
    assert "labelled" not in report.answers["What it costs"]
    assert report.charts.keys() == graded.charts.keys()
    expected, paid = (each.series("Cumulative cost", "priorwatch") for each in (report, graded))
    assert expected["x"][-1] == 40_000
    assert expected["y"][-1] == pytest.approx(paid["y"][-1], rel=0.2)


def test_labels_on_high_scores_alone_are_not_taken_for_the_truth(logs, tmp_path):
    reviewed = read(logs() / "stream.parquet")["score"].to_numpy() > 0.02
    stream = altered(logs(), tmp_path, label=lambda labels: pa.array(labels, mask=~reviewed))
    report, _ = replay(logs(), tmp_path, *COSTS, stream=stream)
    assert "True rate" not in [
        line["label"] for line in report.charts["Share of class 1"]["series"]
    ]
    assert "labelled" not in report.answers["What it costs"] and "biased" in report.text


def test_a_surge_of_rejects_leads_and_is_counted_by_reason(logs, tmp_path):
    stream = altered(logs(), tmp_path, 10_000, score=lambda s: np.append(s[:8000], s[8000:] + 7))
    report, _ = replay(logs(), tmp_path, stream=stream)
    assert "rejected" in report.headline
    assert "2,000 rows, or 20.0% of those read." in report.text and "2,000" in report.all("td")


def test_a_model_without_a_baseline_leads_over_stable_ones(logs, tmp_path):
    folder = logs("--models", 2, "--shape", "stable")
    stream = altered(folder, tmp_path, model=lambda names: np.append(names[:-50], ["new"] * 50))
    report, printed = replay(folder, tmp_path, stream=stream)
    assert "model 'new' has no baseline" in printed
    assert report.headline == "Model 'new' has no baseline"
    assert "50 rows have no baseline, and were decided on their raw scores" in report.text


@pytest.mark.parametrize(
    ("rows", "headline"), [(slice(100), "No shift"), (slice(-100, None), "'x'")]
)
def test_an_unknown_segment_does_not_read_as_drift(logs, tmp_path, rows, headline):
    def rename(names):
        names[rows] = "x"
        return names

    folder = logs("--segments", 2, "--shape", "stable")
    stream = altered(folder, tmp_path, segment=rename)
    report, _ = replay(folder, tmp_path, "--segment", "segment", stream=stream)
    assert headline in report.headline and report.answers["What to do"].startswith("Nothing")
    assert not any(chart.get("spans") for chart in report.charts.values())


def test_of_a_hundred_classes_the_one_that_moved_leads(logs, tmp_path):
    flags = ("--classes", 100, "--separation", 5, "--rows", 10_000, "--shifted-prior", 0.1)
    report, _ = replay(logs(*flags), tmp_path)
    assert report.headline.startswith("Class 99 rose")
    assert next(iter(report.charts)) == "Share of class 99" and report.all("td")[0] == "99"


def test_of_many_segments_the_one_that_moved_leads(logs, tmp_path):
    folder = logs("--segments", 20, "--prior", 0.1, "--shifted-prior", 0.4)
    report, _ = replay(folder, tmp_path, "--segment", "segment")
    assert report.headline.startswith("In segment segment_1, class 1 rose")
    assert report.all("div")[0] == "segment_1" and "and 8 more segments" in report.text
    assert len(report.series("Share of class 1 in segment segment_1", "Estimate")["x"]) > 20


def test_fit_reports_beside_the_baseline_and_replaces_only_its_own_report(logs, tmp_path):
    fit = ("fit", logs() / "reference.parquet", "--out", tmp_path / "baseline.json")
    for _ in range(2):
        run = priorwatch(*fit)
        assert not run.err
    report = Report(tmp_path / "report.html")
    rows = re.search(r"in about ([\d,]+) rows", report.headline)[1]
    assert re.search(rf"\n  1 .* {rows}\n", run.out)
    assert {"Calibration", "ROC curve", "Cost curve"} <= report.charts.keys()
    (tmp_path / "report.html").write_text("my notes")
    assert "no report was written" in priorwatch(*fit).err
    assert (tmp_path / "report.html").read_text() == "my notes"


def test_a_baseline_from_a_training_prior_is_not_graded(logs, tmp_path):
    unlabelled = altered(logs(), tmp_path, drop=["label"])
    priorwatch("fit", unlabelled, "--training-prior", 0.02, "--out", tmp_path / "baseline.json")
    report = Report(tmp_path / "report.html")
    assert "No labels were given" in report.answers["Calibration"]
    assert "ROC curve" not in report.charts


def test_evaluate_reports_the_figures_that_it_prints_as_json(logs, tmp_path):
    run = priorwatch("evaluate", logs() / "stream.parquet", "--json", "--out", tmp_path)
    figures, report = json.loads(run.out), Report(tmp_path / "report.html")
    assert f"catches {figures['recall']:.1%} of class 1" in report.headline
    roc = report.series("ROC curve", "Model")
    assert np.trapezoid(roc["y"], roc["x"]) == pytest.approx(figures["roc_auc"], abs=0.002)


@pytest.mark.parametrize(
    ("log", "headline"),
    [
        ("score,label\n0.1,0\n0.2,0\n", "right on 100.0% of rows, but"),
        ("p_a,p_b,p_c,label\n.8,.1,.1,a\n.8,.1,.1,b\n", "right on 50.0% of rows"),
        ("y_true,y_pred\n" + "1,1\n2,2\n3,2\n" * 5 + "50,49\n", "On extreme values"),
        ("y_true,y_pred\n1,1\n2,2\n3,2\n", "No true value is extreme"),
    ],
)
def test_evaluate_has_a_verdict_for_every_kind_of_log(tmp_path, log, headline):
    (tmp_path / "log.csv").write_text(log)
    priorwatch("evaluate", tmp_path / "log.csv", "--out", tmp_path)
    assert headline in Report(tmp_path / "report.html").headline


def test_evaluate_without_labels_says_what_to_expect(logs, tmp_path):
    stream, reference = altered(logs(), tmp_path, drop=["label"]), logs() / "reference.parquet"
    priorwatch("evaluate", stream, "--reference", reference, "--out", tmp_path)
    assert "expect recall of" in Report(tmp_path / "report.html").headline
