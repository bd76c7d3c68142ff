"""Labels in a file of their own, and an audit, from one command to the next."""

import json

import numpy as np
import pandas as pd
import pytest

import priorwatch
from priorwatch.cli.main import main
from priorwatch.engine.reference.baseline import load_baselines
from priorwatch.simulate import simulate


@pytest.fixture
def log(tmp_path, monkeypatch):
    """`log.csv` has no labels, and twice the reference's rate. Returns its rows with them."""
    monkeypatch.chdir(tmp_path)
    model = {"reference_prior": 0.03, "rng": np.random.default_rng(0)}
    reference, rows = (
        pd.DataFrame(dict(zip(("score", "label"), simulate(priors, **model), strict=True)))
        for priors in (np.full(5000, 0.03), np.full(40_000, 0.06))
    )
    reference.to_csv("ref.csv", index=False)
    rows[["score"]].to_csv("log.csv", index_label="id")
    return rows.rename_axis("id")


def replay(flags, log="log.csv"):
    assert main(f"replay {log} --reference ref.csv --cost-fn 10 --out out {flags}".split()) == 0
    with open("out/summary.json") as file:
        return json.load(file)


def fitted_rate(flags):
    assert main(f"fit {flags}".split()) == 0
    with open("baseline.json", "rb") as file:
        return load_baselines(file.read())["default"].prior[1]


def test_labels_of_flagged_rows_are_named_used_and_graded(log, capsys):
    flagged = log[log.score > 0.1]
    flagged.label.to_csv("labels.csv")

    summary = replay("--labels labels.csv --label-delay 500")

    model = summary["models"]["default"]
    assert model["costs"]["labelled"] == summary["labels"]["joined"] == len(flagged)
    assert model["costs"]["selective_labels"] and model["labels"]["chosen_by"] == "score"
    assert "only rows with some scores have labels (from 0.1 to 1)" in capsys.readouterr().err


def test_a_bad_label_costs_only_itself(log):
    log.label.to_csv("labels.csv")
    with open("labels.csv", "a") as file:
        file.write("7,perhaps\n,1\n8,1,what\n")

    summary = replay("--labels labels.csv")

    assert (summary["labels"]["joined"], summary["labels"]["rejected"]) == (len(log), 3)
    assert summary["models"]["default"]["costs"]["true_rate"]["1"] == log.label.mean()
    assert any("3 of 40,003 labels cannot be used" in each for each in summary["warnings"])


def test_rows_that_still_wait_for_the_default_label_are_not_graded_or_fitted(log):
    log[(log.label == 1) & (log.index < 30_000)].label.to_csv("labels.csv")
    flags, rate = (
        "--labels labels.csv --default-label 0 --default-after 10000",
        log.label[:30_000].mean(),
    )

    costs = replay(flags)["models"]["default"]["costs"]

    assert (costs["labelled"], costs["true_rate"]["1"]) == (30_000, rate)
    assert fitted_rate(f"log.csv {flags}") == pytest.approx(rate, abs=1e-3)


def test_a_client_marks_the_events_that_a_replay_does(log):
    replay("--audit-rate 2%")

    scores = pd.read_parquet("out/scores.parquet")
    monitor = priorwatch.Monitor("ref.csv", audit_rate=0.02)
    result = monitor.correct_many(log.score, id=log.index)
    np.testing.assert_array_equal(result.audit, scores.audit)
    np.testing.assert_allclose(result.audit_probability, scores.audit_probability)
    row = int(scores.audit.idxmax())
    assert monitor.audit(row, log.score[row]) == (
        True,
        pytest.approx(scores.audit_probability[row]),
    )


@pytest.mark.parametrize("audited_only", [False, True])
def test_fit_and_evaluate_weigh_an_audit_in_our_own_output(log, capsys, audited_only):
    replay("--audit-rate 5%")
    scores = pd.read_parquet("out/scores.parquet")
    log.label[(scores.audit | (scores.decision == 1)).to_numpy()].to_csv("labels.csv")
    scores = scores[scores.audit] if audited_only else scores
    scores.to_json("corrected.jsonl", orient="records", lines=True, double_precision=15)

    assert fitted_rate("corrected.jsonl --labels labels.csv") == pytest.approx(0.06, abs=0.008)
    assert "what an audit would measure" in capsys.readouterr().out
    assert main(["evaluate", "corrected.jsonl", "--labels", "labels.csv", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["true_rate"] == pytest.approx(0.06, abs=0.01)
    assert figures["recall"] == pytest.approx((log.score[log.label == 1] > 0.5).mean(), abs=0.06)


@pytest.mark.parametrize("cut", [0.05, 0.17, 0.5])
@pytest.mark.parametrize("others", ["unlabelled", "left out"])
def test_fit_refuses_a_reference_of_flagged_rows(log, capsys, cut, others):
    rows = log.assign(label=log.label.where(log.score > cut).astype("Int64"))
    (rows.dropna() if others == "left out" else rows).to_csv("flagged.csv")

    assert main(["fit", "flagged.csv"]) != 0
    assert "flagged" in (error := capsys.readouterr().err) and "--audit-rate" in error
    assert main(["fit", "flagged.csv", "--labels-for", "all"]) == 0


def test_a_boosted_models_low_leaves_are_no_cut_off(log, capsys):
    rng = np.random.default_rng(0)
    scores = np.r_[[0.0333] * 100, [0.0341] * 400, rng.uniform(0.05, 0.99, 4500)]
    pd.DataFrame({"score": scores, "label": rng.random(5000) < scores}).to_csv("leaves.csv")

    assert main(["fit", "leaves.csv"]) == 0
    assert "flagged" not in capsys.readouterr().err


def test_a_replay_says_first_that_its_labels_contradict_the_scores(log, capsys):
    scores, labels = simulate(
        np.full(20_000, 0.03), reference_prior=0.03, rng=np.random.default_rng(1)
    )
    labels |= np.random.default_rng(2).random(len(labels)) < 0.05
    pd.DataFrame({"score": scores, "label": labels}).to_csv("hidden.csv", index=False)

    replay("", "hidden.csv")

    assert f"{labels.mean():.1%}" in "".join(capsys.readouterr()[::-1]).splitlines()[0]
