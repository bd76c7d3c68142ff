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
    assert "segment 'east' is not in the reference" in said
    assert "what to do: Nothing urgent" in said


def test_an_estimates_cost_says_that_it_includes_the_review_capacity():
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE, "--review-capacity", 0.01).out
    assert "(against no review capacity)" in said


def test_an_unreliable_estimate_does_not_claim_a_shift():
    write("log.parquet", 3000, change=lambda scores: np.full_like(scores, 0.6))
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE).out
    assert "unreliable" in said and "has shifted" not in said


def test_an_estimate_blames_a_weak_model_and_not_its_scores():
    write("reference.parquet", 5000, separation=0.3)
    write("log.parquet", 3000, separation=0.3)
    priorwatch("fit", "reference.parquet")
    said = priorwatch("estimate", *USE).out
    assert "too weak" in said and "scores moved" not in said


def test_the_last_few_rows_are_not_charted_as_a_rate(tmp_path):
    priorwatch("fit", "reference.parquet")
    priorwatch("replay", *USE)
    report = Report(tmp_path / "out" / "report.html")
    assert len(report.series("Flagged share", "priorwatch")["y"]) == 10
    assert len(report.series("Share of class 1", "True rate")["y"]) == 10
