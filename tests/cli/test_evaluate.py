import json

import numpy as np
import pandas as pd
import pytest
from imblearn.metrics import geometric_mean_score
from sklearn import metrics as sk

from priorwatch.metrics import Extremes, Relevance, UtilitySurface
from priorwatch.simulate import simulate
from tests.support.cli import priorwatch, read
from tests.support.streams import steps

THREE = [0.6, 0.3, 0.1]


def frame(prior=0.1, rows=3000, trained=None, seed=0):
    rng = np.random.default_rng(seed)
    scores, labels = simulate(steps((prior, rows)), reference_prior=trained or prior, rng=rng)
    if scores.ndim == 1:
        return pd.DataFrame({"score": scores, "label": labels, "amount": rng.gamma(2, 5, rows)})
    names = np.array(["cat", "ant", "bee"])
    return pd.DataFrame(scores, columns=[f"p_{name}" for name in names]).assign(label=names[labels])


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.parquet", **options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content)
        elif name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(row) + "\n" for row in content.to_dict("records")))
        else:
            getattr(content, f"to_{path.suffix[1:]}")(path, index=False, **options)
        return path

    return save


def evaluated(*args):
    return json.loads(priorwatch("evaluate", *args, "--json").out, parse_constant=pytest.fail)


def holds(found, **expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-12)
    return True


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log.jsonl"])
def test_the_defaults_are_exact_in_every_format_and_batch_size(save, name):
    log = frame()
    y, guess = log.label, log.score >= 0.5
    for batch in (100_000, 700):
        found = evaluated(save(log, name), "--batch-rows", batch)
        assert holds(
            found,
            rows=3000,
            threshold=0.5,
            beta=1,
            precision=sk.precision_score(y, guess),
            recall=sk.recall_score(y, guess),
            f_beta=sk.f1_score(y, guess),
            g_mean=geometric_mean_score(y, guess, average="binary"),
            roc_auc=sk.roc_auc_score(y, log.score),
            average_precision=sk.average_precision_score(y, log.score),
            log_loss=sk.log_loss(y, log.score),
            total_utility=-(y != guess).sum(),
        )
        assert not any(isinstance(value, dict | list) for value in found.values())


def test_the_table_shows_figures_and_reasons(save):
    lines = priorwatch("evaluate", save("score,label\n0.1,0\n0.2,1\n", "log.csv")).out.splitlines()
    table = {line.split()[0]: " ".join(line.split()[1:]) for line in lines}
    assert (table["roc_auc"], table["precision"]) == ("1", "- no row was predicted positive")


def test_logits_too_large_for_a_probability_keep_their_order(save):
    log = save("score,label\n-50,0\n45,0\n60,1\n", "log.csv")
    assert holds(evaluated(log, "--scale", "logit"), roc_auc=1, precision=0.5)


def test_threshold_beta_and_the_repair_are_applied(save):
    log = frame()
    found = evaluated(save(log), "--threshold", 0.2, "--beta", 2, "--negatives-kept", 0.25)
    assert holds(
        found,
        f_beta=sk.fbeta_score(log.label, log.score >= 0.5, beta=2),
        brier=sk.brier_score_loss(log.label, log.score / (4 - 3 * log.score)),
        rebalancing_factor=0.25,
    )


def test_costs_choose_the_threshold_and_the_best_one_is_reproducible(save):
    log = frame()
    flags = save(log), "--cost-fp", 2, "--cost-fn", "1 + amount"
    found, guess = evaluated(*flags), log.score >= 2 / (3 + log.amount)
    paid = np.where(log.label, ~guess * (1 + log.amount), guess * 2)
    assert holds(found, total_cost=paid.sum(), mean_utility=-paid.mean(), flagged=guess.mean())
    again = evaluated(*flags, "--threshold", found["best_threshold"])
    assert holds(again, mean_cost=found["best_mean_cost"])
    assert evaluated(save(log), "--cost-fn", 10)["threshold"] == 1 / 11


def test_named_actions_and_a_segments_own_costs(save):
    log = frame().assign(shop=np.resize(["web", "till"], 3000), model="m")
    config = """
        [input]
        segment = "shop"
        [costs.matrix]
        approve = {0 = 0, 1 = 10}
        review = {"*" = 1}
        refuse = {0 = 5, 1 = 0}
        [models.m.segments.web.costs.matrix]
        approve = {0 = 0, 1 = 20}
        review = {"*" = 1}
        refuse = {0 = 5, 1 = 0}
    """
    found = evaluated(save(log), "--config", save(config, "c.toml"))
    miss = np.where(log.shop == "web", 20, 10)
    action = np.where(log.score > 0.8, 2, log.score * miss > 1)
    paid = np.choose(action, [log.label * miss, 1, (1 - log.label) * 5])
    assert holds(
        found,
        total_cost=paid.sum(),
        action_review_share=(action == 1).mean(),
        recall=sk.recall_score(log.label, action > 0),
    )


@pytest.mark.parametrize(
    ("how", "weights"),
    [
        ("bee=1, *=0.2", [0.2, 1, 0.2]),
        ("cat<ant<bee", [2, 3, 1]),
        ("cat<ant,cat<bee", [5, 5, 2]),
        ("prevalence", None),
    ],
)
def test_many_classes_are_bound_by_name_and_weighted(save, how, weights):
    log = frame(THREE)
    scores = log[["p_ant", "p_bee", "p_cat"]].to_numpy()
    guess = np.array(["ant", "bee", "cat"])[scores.argmax(axis=1)]
    precision, recall, f1, rows = sk.precision_recall_fscore_support(log.label, guess)
    assert holds(
        evaluated(save(log), "--relevance", how),
        precision=precision.mean(),
        f_beta=f1.mean(),
        class_bee_recall=recall[1],
        relevance_recall=np.average(recall, weights=weights or 1 / rows),
        roc_auc=sk.roc_auc_score(log.label, scores, multi_class="ovr"),
    )


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["false", "TRUE"], []),
        (["no", "yes"], []),
        (["ok", "fraud"], ["--positive", "fraud"]),
        (["1", "0"], ["--positive", "0"]),
    ],
)
def test_labels_of_any_spelling_give_one_answer_even_when_sorted(save, names, flags):
    log = frame(rows=300).sort_values("label")
    spelt = save(log.assign(label=np.array(names)[log.label]), "log.csv")
    found = evaluated(spelt, "--batch-rows", 50, *flags)
    assert holds(found, labelled=300, precision=sk.precision_score(log.label, log.score >= 0.5))


@pytest.mark.parametrize(
    ("label", "flags", "undefined"),
    [
        ("0", [], "recall"),
        ("true", [], "specificity"),
        ("ok", ["--positive", "fraud"], "recall"),
        ("fraud", ["--positive", "fraud"], "specificity"),
    ],
)
def test_a_log_of_one_class_gives_nulls_with_reasons(save, label, flags, undefined):
    found = evaluated(save(f"score,label\n0.1,{label}\n0.9,{label}\n", "log.csv"), *flags)
    assert (found[undefined], found["roc_auc"], found["accuracy"]) == (None, None, 0.5)
    assert all(found[f"{name}_reason"] for name, value in found.items() if value is None)


def test_bad_rows_are_counted_and_a_missing_label_is_not_a_negative(save):
    rows = "0.9,1,x\n" + "0.1,0,\n" * 5 + "0.8,,\nhigh,1,\n1.5,0,\n,1,\n0.7,typo,\n"
    run = priorwatch("evaluate", save("score,label,ts\n" + rows, "log.csv"), "--json")
    assert holds(json.loads(run.out), rows=8, rejected=3, labelled=6, precision=1, flagged=3 / 8)
    assert "out of range" in run.err
    assert "'typo'" in run.err


def test_one_model_can_be_picked_and_pooling_is_pointed_out(save):
    log = frame().assign(model=np.resize(["a", "b"], 3000))
    assert evaluated(save(log), "--model", "b") == evaluated(save(log[1::2], "b.parquet"))
    assert "pooled (a, b)" in priorwatch("evaluate", save(log)).err


def test_a_reference_gives_figures_without_labels(save):
    log, reference = frame(0.06, 60_000, 0.02, seed=1), save(frame(0.02, 50_000), "ref.parquet")
    flags = "--cost-fn", 10, "--threshold", 0.3
    true = evaluated(save(log), *flags)
    found = evaluated(save(log.drop(columns="label")), "--reference", reference, *flags)
    assert found["precision"] is None
    assert found["low_1"] < true["true_rate"] < found["high_1"]
    adjusted = evaluated(save(log), "--cost-fn", 10, "--threshold", found["raw_threshold"])
    for prefix, figures in (("at_threshold", true), ("expected", adjusted)):
        for name in ("precision", "recall", "flagged"):
            assert found[f"{prefix}_{name}"] == pytest.approx(figures[name], abs=0.03)
        assert found[f"{prefix}_cost"] == pytest.approx(figures["mean_cost"], rel=0.1)
    assert found["expected_cost"] < found["unadjusted_cost"]


def test_label_free_figures_are_withheld_under_a_gross_fault(save):
    log = frame(rows=20_000, seed=1).assign(score=lambda rows: rows.score**0.2)
    found = evaluated(save(log), "--reference", save(frame(rows=20_000), "ref.parquet"))
    assert found["expected_precision"] is None
    assert found["expected_precision_reason"].startswith("withheld")


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.4), (THREE, THREE[::-1])])
def test_replays_corrected_scores_give_the_figures_of_its_backtest(save, tmp_path, before, after):
    log, reference = frame(after, 6000, before, seed=1), save(frame(before), "ref.parquet")
    config = save(f"reference = {json.dumps(str(reference))}", "c.toml")
    priorwatch("replay", save(log), "--config", config, "--out", tmp_path / "out")
    backtest = read(tmp_path / "out/summary.json")["costs"]
    for column, rule in (
        ("score", "raw"),
        ("calibrated", "calibrated"),
        ("corrected", "priorwatch"),
    ):
        found = evaluated(tmp_path / "out/scores.parquet", "--score", column, "--config", config)
        assert holds(found, mean_cost=backtest[rule]["cost"], recall=backtest[rule]["recall"])


def test_regression_is_recognised_and_takes_its_options(save):
    rng = np.random.default_rng(0)
    y = rng.standard_t(3, 500)
    log = pd.DataFrame({"y_true": y, "y_pred": y + rng.normal(size=500)})

    def library(relevance, p=0.5, level=0.8):
        return Extremes(UtilitySurface(relevance, p), level).add(y, log.y_pred).figures()

    assert holds(evaluated(save(log)), **library(Relevance.from_boxplot(y)))
    european = save(log, "log.csv", sep=";", decimal=",")
    assert holds(evaluated(european), **library(Relevance.from_boxplot(y)))
    flags = "--control-points=-3:1,0:0,2:1", "--miss-weight", 0.9, "--event-relevance", 1
    wanted = library(Relevance([(-3, 1), (0, 0), (2, 1)]), 0.9, 1)
    assert holds(evaluated(save(log.assign(score=0.5, label=0)), *flags), **wanted)
    wider = save(log * 2, "ref.parquet")
    found = evaluated(save(log), "--reference", wider, "--tails", "high")
    assert holds(found, **library(Relevance.from_boxplot(2 * y, "high")))


def test_curves_are_thinned(save):
    curves = evaluated(save(frame()), "--curves")["curves"]
    assert set(curves) == {"roc", "precision_recall", "cost", "calibration"}
    assert all(2 < len(curve["x"]) == len(curve["y"]) <= 200 for curve in curves.values())


GOOD = "score,label\n0.1,0\n0.9,1\n"


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("score\n0.1\n", [], "no column 'label'"),
        ("prob,label\n0.1,0\n", [], "no column 'score'"),
        ("score,label\n", [], "no rows"),
        ("score,label\n0.1,\n", [], "no row has a label"),
        ("score,label\n7,0\n9,1\n", [], "--scale"),
        ("score,label\n0.1,ok\n0.9,fraud\n", [], "--positive"),
        ("score,label\n0.1,ok\n0.9,fraud\n", ["--positive", "frud"], "'frud'"),
        (GOOD + "0.5,2\n", [], "none of the classes"),
        (GOOD, ["--threshold", 2], "--threshold"),
        (GOOD, ["--beta", "nan"], "--beta"),
        (GOOD, ["--cost-fn", "amount"], "no column 'amount'"),
        (GOOD, ["--relevance", "0<1,1<0"], "cycle"),
        (GOOD, ["--relevance", "rare"], "--relevance takes"),
        (GOOD, ["--model", "x"], "of the model 'x'"),
        (GOOD, ["--regression"], "no column 'y_true'"),
        (GOOD, ["--tails", "low", "--threshold", 0.1], "cannot be mixed"),
        ("p_a,p_b,p_c,label\n0.1,0.1,0.8,a\n", ["--threshold", 0.1], "two classes"),
        ("p_a,p_b,label\n0.2,0.8,a\n", ["--score", "mine"], "no column 'mine'"),
        ("y_true,y_pred\n1,2\n1,3\n", [], "control points"),
        ("y_true,y_pred\n1,2\n", ["--control-points", "1;0"], "--control-points"),
    ],
)
def test_a_mistake_is_named(save, text, flags, cause):
    assert cause in priorwatch("evaluate", save(text, "log.csv"), *flags, status=2).err
