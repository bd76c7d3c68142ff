"""A report says what happened to the stream, and its charts hold the run's own figures."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorwatch import Monitor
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
    truth = report.series("Share of class 1", "By the labels")["y"]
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


def test_labels_that_contradict_the_scores_lead(logs, tmp_path):
    hidden = np.random.default_rng(0).random(40_000) < 0.08
    stream = altered(logs(), tmp_path, label=lambda labels: labels | hidden)
    report, printed = replay(logs(), tmp_path, *COSTS, stream=stream)
    rate = read(stream)["label"].to_numpy().mean()
    assert report.headline.startswith("The labels contradict the scores")
    assert f"{rate:.1%} by the labels" in report.headline and report.headline in printed
    assert "prior shift since" in report.text


def test_late_labels_are_named_as_what_moved_the_threshold(logs, tmp_path):
    stable = logs("--shape", "stable")
    bent = altered(stable, tmp_path, score=lambda s: np.append(s[:10_000], s[10_000:] ** 0.6))
    report, printed = replay(stable, tmp_path, *COSTS, "--label-delay", 100, stream=bent)
    cut = f"{read(tmp_path / 'summary.json')['raw_threshold']:.3g}"
    said = report.answers["In force"]
    assert re.fullmatch(
        rf"The raw threshold is {cut} instead of \S+, steered by late labels.", said
    )
    assert f"-> {cut}, steered by late labels" in printed


def test_an_accepted_shift_is_not_said_to_have_ended(logs, tmp_path):
    monitor, stream = Monitor(read(logs() / "reference.parquet")), read(logs() / "stream.parquet")
    monitor.update(stream[:35_000])
    monitor.accept()
    monitor.update(stream[35_000:])
    monitor.report(tmp_path / "report.html")
    report = Report(tmp_path / "report.html")
    assert re.fullmatch(
        r"Class 1 is at .* reference, which was accepted as normal", report.headline
    )
    assert (
        "it was accepted at" in report.answers["When"]
        and "instead of" in report.answers["In force"]
    )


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
    for figure in ("Precision", "Recall", "ROC AUC", "Cost"):
        chart = f"{figure} by period"
        assert [line["label"] for line in report.charts[chart]["series"]] == [
            "Expected",
            "Reference",
        ]
        expected, measured = report.series(chart, "Expected"), graded.series(chart, "By the labels")
        assert np.mean(expected["y"]) == pytest.approx(np.mean(measured["y"]), rel=0.1)
    expected, paid = (each.series("Cumulative cost", "priorwatch") for each in (report, graded))
    assert expected["x"][-1] == 40_000
    assert expected["y"][-1] == pytest.approx(paid["y"][-1], rel=0.2)


def test_labels_on_high_scores_alone_are_not_taken_for_the_truth(logs, tmp_path):
    reviewed = read(logs() / "stream.parquet")["score"].to_numpy() > 0.02
    stream = altered(logs(), tmp_path, label=lambda labels: pa.array(labels, mask=~reviewed))
    report, _ = replay(logs(), tmp_path, *COSTS, stream=stream)
    assert "By the labels" not in [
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


def test_a_segment_that_moves_its_whole_model_leads_with_its_own_threshold(logs, tmp_path):
    folder = logs("--segments", 20, "--prior", 0.03, "--shifted-prior", 0.45, "--rows", 80_000)
    report, printed = replay(folder, tmp_path, "--segment", "segment", *COSTS)
    model = read(tmp_path / "summary.json")["models"]["default"]
    own, wide = (f"{each['raw_threshold']:.3g}" for each in (model["segments"]["segment_1"], model))
    assert report.headline.startswith("In segment segment_1, class 1 rose")
    assert printed.splitlines()[1] == report.headline
    assert "this segment's threshold" in report.answers["What to do"]
    for text in (report.answers["What to do"], printed):
        assert f" {own}" in text and f" {wide}" not in text
    assert own in report.all("td") and "Raw threshold" in report.all("th")


def test_the_charts_by_period_hold_the_file_of_periods(logs, tmp_path):
    report, _ = replay(logs(), tmp_path, *COSTS, "--period", "1h")
    periods = read(tmp_path / "periods.parquet").slice(0, 11)
    assert "Performance, in periods of 1 hour" in report.all("h2")
    rate = report.series("Class 1 by period", "Estimate")
    shown = dict(zip(("estimate_1", "low_1", "high_1"), (rate["y"], *rate["band"]), strict=True))
    shown["flagged"] = report.series("Flagged share", "priorwatch")["y"]
    for chart, column in (("Precision", "precision"), ("Recall", "recall"), ("ROC AUC", "roc_auc")):
        shown[column] = report.series(f"{chart} by period", "By the labels")["y"]
        shown[f"expected_{column}"] = report.series(f"{chart} by period", "Expected")["y"]
        usual = report.series(f"{chart} by period", "Reference")["y"][0]
        assert usual == pytest.approx(np.mean(shown[column][:5]), rel=0.15)
    for column, values in shown.items():
        assert values == pytest.approx(periods[column].to_pylist(), rel=1e-3)


def test_the_first_and_last_tenth_are_those_of_the_rows(logs, tmp_path):
    replay(logs(), tmp_path, *COSTS, stream=altered(logs(), tmp_path, 21_370))
    flags = read(tmp_path / "scores.parquet")["decision"].to_numpy()
    costs = read(tmp_path / "summary.json")["models"]["default"]["costs"]
    wanted = flags[:2137].mean(), flags[-2137:].mean()
    assert (costs["flagged_start"], costs["flagged_end"]) == pytest.approx(wanted, abs=1 / 2137)


@pytest.mark.parametrize("command", ["replay", "estimate"])
def test_a_few_rows_are_too_few_and_it_says_how_many_it_takes(logs, tmp_path, command):
    reference = logs() / "reference.parquet"
    needed = 5 / read(reference)["label"].to_numpy().mean()
    run = priorwatch(
        command, altered(logs(), tmp_path, 8), "--reference", reference, "--out", tmp_path
    )
    said = re.search(
        r"too little data to tell: 8 rows, and about (\d+) are needed", run.out.lower()
    )
    assert int(said[1]) == pytest.approx(needed, rel=0.05) and "no shift" not in run.out.lower()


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
    assert f"report in {tmp_path / 'baseline-report.html'}" in priorwatch(*fit).out
    (tmp_path / "baseline-report.html").write_text("more notes")
    assert "no report was written" in priorwatch(*fit).err
    assert (tmp_path / "report.html").read_text() == "my notes"


def test_fit_keeps_the_report_of_a_replay(logs, tmp_path):
    report, _ = replay(logs(), tmp_path)
    priorwatch("fit", logs() / "reference.parquet", "--out", tmp_path / "baseline.json")
    assert Report(tmp_path / "report.html").text == report.text
    assert "an alert follows" in Report(tmp_path / "baseline-report.html").headline


def test_fit_says_what_its_shares_are_where_they_are_not_the_files(logs, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(2000) % 100
    odds = np.exp(rng.normal(size=(2000, 100)) + 3 * np.eye(100)[labels] + rng.normal(0, 0.1, 100))
    columns = {f"p_{k}": odds[:, k] / odds.sum(axis=1) for k in range(100)}
    pq.write_table(pa.table(columns | {"label": labels}), tmp_path / "equal.parquet")
    run = priorwatch("fit", tmp_path / "equal.parquet", "--out", tmp_path / "baseline.json")
    for text in (run.out, Report(tmp_path / "report.html").text):
        assert "mean calibrated scores. By the labels, each class has 1.0%" in text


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
        ("y_true,y_pred\n" + "1,1\n2,2\n3,2\n" * 5 + "50,49\n", "caught 1 of 6 extreme values"),
        ("y_true,y_pred\n1,1\n2,2\n3,2\n", "No true value is extreme"),
    ],
)
def test_evaluate_has_a_verdict_for_every_kind_of_log(tmp_path, log, headline):
    (tmp_path / "log.csv").write_text(log)
    priorwatch("evaluate", tmp_path / "log.csv", "--out", tmp_path)
    assert headline in Report(tmp_path / "report.html").headline


def test_a_forecast_without_skill_is_not_said_to_catch_extremes(tmp_path):
    y = np.random.default_rng(0).standard_t(3, 2000)
    table = pa.table({"y_true": y, "y_pred": np.full(2000, np.median(y))})
    pq.write_table(table, tmp_path / "log.parquet")
    run = priorwatch("evaluate", tmp_path / "log.parquet", "--json", "--out", tmp_path)
    figures, report = json.loads(run.out), Report(tmp_path / "report.html")
    assert (
        figures["no_skill_recall"] == pytest.approx(figures["recall"]) and figures["recall"] > 0.3
    )
    assert report.headline == f"The forecasts caught 0 of {figures['events']} extreme values"
    assert f"always forecasting the median gets {figures['recall']:.1%}" in report.text


def test_evaluate_without_labels_says_what_to_expect(logs, tmp_path):
    stream, reference = altered(logs(), tmp_path, drop=["label"]), logs() / "reference.parquet"
    priorwatch("evaluate", stream, "--reference", reference, "--out", tmp_path)
    assert "expect recall of" in Report(tmp_path / "report.html").headline
