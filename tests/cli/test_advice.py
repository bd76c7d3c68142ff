"""What a command says when the flags, the baseline and the log do not quite agree."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorwatch.simulate import simulate
from tests.support.cli import priorwatch
from tests.support.following import Following
from tests.support.pages import Report

USE = ("log.parquet", "--reference", "baseline.json", "--out", "out")


def write(name, rows, regions=("north", "south"), change=lambda scores: scores, **model):
    rng = np.random.default_rng(rows)
    scores, labels = simulate(np.full(rows, 0.1), reference_prior=0.1, rng=rng, **model)
    extras = {"region": rng.choice(regions, rows), "amount": rng.uniform(1, 50, rows)}
    pq.write_table(pa.table({"score": change(scores), "label": labels, **extras}), name)


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("reference.parquet", 5000)
    write("log.parquet", 10 * 256 + 3)


@pytest.mark.parametrize("command", [("replay", *USE), ("estimate", *USE), ("check", *USE[1:3])])
def test_a_flag_given_to_only_fit_or_only_its_user_is_pointed_out(command):
    priorwatch("fit", "reference.parquet", "--segment", "region")
    said = priorwatch(*command, "--cost-fn", "amount").err
    assert "--segment" in said and "lacks 'amount'" in said
    flags = ("--segment", "region", "--cost-fn", "amount")
    priorwatch("fit", "reference.parquet", *flags)
    assert priorwatch(*command, *flags).err == ""


def test_the_daemon_logs_doubts_about_its_baseline(tmp_path):
    priorwatch("fit", "reference.parquet", "--segment", "region")
    with Following(tmp_path / "live", tmp_path / "baseline.json") as daemon:
        assert "name their column with --segment" in daemon.start().log.read_text()


def test_a_new_segment_is_named_and_not_blamed_on_the_input():
    write("log.parquet", 3000, regions=("north", "east"))
    priorwatch("fit", "reference.parquet", "--segment", "region")
    said = priorwatch("replay", *USE, "--segment", "region").out
    assert "Segment 'east' is not in the reference" in said
    assert "what to do: Nothing urgent" in said


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ('labels.file = "typo.csv"', 2, "typo.csv: no such file"),
        ("costs = {fp = 1e15, fn = 1e-15}", 2, "1e12 times"),
        ('hooks = [{type = "command", command = ["true"], models = ["b"]}]', 0, "model 'b'"),
        ('hooks = [{type = "webhook", url = "http://x", secret = "${K}"}]', 2, "_WEBHOOK_SECRET"),
        ('hooks = [{type = "webhook", url = "http://x", secret = "whsec_"}]', 2, "not base64"),
    ],
)
def test_check_finds_what_would_only_show_later(tmp_path, settings, status, words):
    (tmp_path / "c.toml").write_text(f'models.a.reference = "reference.parquet"\n{settings}')
    assert words in priorwatch("check", "c.toml", status=status).err


def test_minus_one_is_a_negative_only_where_no_label_is_zero(tmp_path):
    rows = "score,label\n" + "0.9,1\n0.2,-1\n0.3,-1\n" * 10
    (tmp_path / "two.csv").write_text(rows)
    (tmp_path / "three.csv").write_text(rows + "0.1,0\n0.8,1\n0.7,1\n0.9,1\n0.6,1\n0.7,1\n" * 15)
    assert '"true_negatives": 20' in priorwatch("evaluate", "two.csv", "--json").out
    run = priorwatch("evaluate", "three.csv", "--json")
    assert '"true_negatives": 15' in run.out and "20 of the labels ('-1')" in run.err
    assert "-1, 0 and 1" in priorwatch("fit", "three.csv", status=2).err


def test_an_estimates_cost_says_that_it_includes_the_review_capacity():
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE, "--review-capacity", 0.01).out
    assert "(against no review capacity)" in said


def test_an_unreliable_estimate_does_not_claim_a_shift():
    write("log.parquet", 3000, change=lambda scores: np.full_like(scores, 0.6))
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE).out
    assert "look broken" in said and "have shifted" not in said


def test_an_estimate_blames_a_weak_model_and_not_its_scores():
    write("reference.parquet", 5000, separation=0.3)
    write("log.parquet", 3000, separation=0.3)
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE).out
    assert "cannot show a shift" in said and "scores moved" not in said


def test_the_last_few_rows_are_not_charted_as_a_rate(tmp_path):
    priorwatch("fit", "reference.parquet")
    priorwatch("replay", *USE, "--period", 256)
    report = Report(tmp_path / "out" / "report.html")
    assert len(report.series("Flagged share", "priorwatch")["y"]) == 10
    assert len(report.series("Share of class 1", "By the labels")["y"]) == 10


@pytest.mark.parametrize(
    ("time", "advice"), [("05/03/2024", "--date-order"), ("soon", "--time-format")]
)
def test_a_reference_is_fitted_without_times_that_cannot_be_read_and_says_so(time, advice):
    table = pq.read_table("reference.parquet")
    pq.write_table(table.append_column("ts", pa.repeat(time, len(table))), "reference.parquet")

    warning = priorwatch("fit", "reference.parquet").err

    assert "without the times" in warning and advice in warning and time in warning
