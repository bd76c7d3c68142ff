"""Elkan's rules, with the figures of his paper, and decisions against brute force."""

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.linear_model import LogisticRegression

from priorwatch.costs import (
    CostMatrix,
    ThresholdSearch,
    build,
    findings,
    rebalancing_factor,
    repair_undersampling,
)
from priorwatch.errors import InputError
from priorwatch.settings.costs import CostSettings, Entry
from priorwatch.stats import correct_posterior, two_columns
from priorwatch.stats.tree import monotone_tree

CARD = {
    "refuse": {"fraud": 20, "honest": -20},
    "approve": {"fraud": "-amount", "honest": {"factor": 0.02, "field": "amount"}},
}
LOANS = {"approve": {"good": 0, "bad": 5}, "refuse": {"good": 1, "bad": 0}}
RISKS = ["good", "bad"]


def messages(level, classes=RISKS, **settings):
    found = findings(CostSettings(**settings), classes)
    assert {finding.level for finding in found} == {level}
    return " ".join(finding.message for finding in found)


def test_the_threshold_follows_from_all_four_entries():
    c00, c01, c10, c11 = -1, 9, 2, 0.5
    costs = CostMatrix("01", "01", [[c00, c01], [c10, c11]])
    assert costs.threshold == pytest.approx((c10 - c00) / (c10 - c00 + c01 - c11))
    assert build(CostSettings(fp=1, fn=10), "01").threshold == 1 / 11
    assert build(CostSettings(fn=3), "01").threshold == 1 / 4
    assert build(CostSettings(), "01").threshold == 0.5


def test_a_score_exactly_on_the_threshold_is_flagged():
    scores = two_columns([np.nextafter(1 / 11, 0), 1 / 11])
    assert CostMatrix.binary(1, 10).decide(scores).tolist() == [0, 1]


@pytest.mark.parametrize(("actions", "classes"), [(2, 2), (3, 2), (2, 4), (5, 3)])
@pytest.mark.parametrize("per_event", [False, True])
def test_each_decision_has_the_least_expected_cost(actions, classes, per_event):
    rng = np.random.default_rng(actions * classes)
    for _ in range(10):
        constant, factor = rng.normal(size=(2, actions, classes))
        posterior, x = rng.dirichlet(np.ones(classes), 50), rng.normal(size=50)
        costs = CostMatrix(
            "abcd"[:classes], "VWXYZ"[:actions], constant, {"x": factor} if per_event else {}
        )
        tables = [constant + per_event * value * factor for value in x]
        decisions, labels = costs.decide(posterior, {"x": x}), rng.integers(classes, size=50)
        assert decisions.tolist() == [
            np.argmin(t @ p) for t, p in zip(tables, posterior, strict=True)
        ]
        paid = [t[d, y] for t, d, y in zip(tables, decisions, labels, strict=True)]
        assert costs.realised(decisions, labels, {"x": x}) == pytest.approx(paid)


@pytest.mark.parametrize("classes", [2, 5])
def test_scaling_or_adding_to_a_class_changes_no_decision(classes):
    rng = np.random.default_rng(0)
    posterior, names = rng.dirichlet(np.ones(classes), 500), "abcde"[:classes]
    for table in (
        1 - np.eye(classes),
        (1 - np.eye(classes)) * rng.uniform(1, 5, (classes, classes)),
    ):
        moved = CostMatrix(names, names, 7 * table + rng.normal(size=classes))
        assert (moved.decide(posterior) == CostMatrix(names, names, table).decide(posterior)).all()


def test_card_fraud_has_a_threshold_for_each_amount():
    costs = build(CostSettings(benefits=CARD), ["honest", "fraud"])
    amount = {"amount": np.array([0, 100, 1000, 1e9])}
    thresholds = costs.thresholds(amount)
    assert (costs.actions, costs.fields, costs.threshold) == (
        ("approve", "refuse"),
        ("amount",),
        None,
    )
    assert thresholds.round(3).tolist() == [0.5, 0.155, 0.038, 0.02]
    x = amount["amount"]
    assert thresholds == pytest.approx((20 + 0.02 * x) / (40 + 1.02 * x))
    assert costs.decide(two_columns(thresholds + 1e-9), amount).all()
    assert not costs.decide(two_columns(thresholds - 1e-9), amount).any()
    with pytest.raises(InputError, match="'amount'"):
        costs.decide(two_columns([0.5]))


def test_the_order_in_which_names_are_written_does_not_matter():
    backwards = {action: dict(reversed(row.items())) for action, row in reversed(LOANS.items())}
    for table in (LOANS, backwards):
        costs = build(CostSettings(matrix=table), RISKS)
        assert (costs.actions, costs.threshold) == (("approve", "refuse"), 1 / 6)
    square = {"b": {"b": 0, "*": 2}, "c": {"c": 0, "*": 3}, "a": {"a": 0, "*": 1}}
    costs = build(CostSettings(matrix=square), "abc")
    assert costs.predicts_classes
    assert costs.constant.tolist() == [[0, 1, 1], [2, 0, 2], [3, 3, 0]]


def test_review_takes_the_middle_of_the_scale():
    three = {"review": {"*": 0.5}, **LOANS}
    costs = build(CostSettings(matrix=three), RISKS)
    chosen = [costs.actions[i] for i in costs.decide(two_columns([0.09, 0.11, 0.49, 0.51]))]
    assert chosen == ["approve", "review", "review", "refuse"]
    assert costs.flags.tolist() == [True, False, True]
    assert findings(CostSettings(matrix=three), RISKS) == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fp": 0}, "no dearer"),
        ({"fn": -1}, "no dearer"),
        ({"fn": "-amount"}, "no dearer"),
        ({"benefits": {"good": {"good": 0, "bad": 5}, "bad": {"good": 1, "bad": 0}}}, "no dearer"),
        ({"matrix": {"a": {"*": 1}, "b": {"good": 1, "bad": 2}}}, "cheapest for every class"),
        ({"matrix": {"good": {"approve": 0, "refuse": 1}, "bad": {"*": 1}}}, "by action first"),
        ({"matrix": {"approve": {"good": 0}, "refuse": {"*": 1}}}, "no entry for the class 'bad'"),
        ({"matrix": LOANS, "class_independent": ["refuze"]}, "not an action"),
        ({"matrix": LOANS, "class_independent": ["refuse"]}, "different baselines"),
    ],
)
def test_a_matrix_that_cannot_be_meant_is_refused(settings, cause):
    assert cause in messages("error", **settings)
    with pytest.raises(InputError, match=cause):
        build(CostSettings(**settings), RISKS)


def test_german_credit_measured_from_one_baseline_is_accepted_and_decides_alike():
    cash = {"approve": {"good": -1, "bad": 5}, "refuse": {"*": 0}}
    assert build(CostSettings(matrix=cash, class_independent=["refuse"]), RISKS).threshold == 1 / 6


@pytest.mark.parametrize("review", [{"*": 6}, {"*": 0.9}, LOANS["refuse"]])
def test_an_action_that_is_never_best_is_named(review):
    # At 0.9 no single action is always cheaper than review, but one of the two always is.
    warning = messages("warning", matrix={**LOANS, "review": review})
    assert "'review'" in warning
    assert "'refuse'" not in warning


def test_an_action_that_only_large_amounts_justify_is_not_idle():
    table = {
        "approve": {"good": 0, "bad": "amount"},
        "review": {"*": 5000},
        "refuse": {"good": "0.1 * amount", "bad": 0},
    }
    assert findings(CostSettings(matrix=table), RISKS) == []


def test_field_values_that_turn_the_matrix_around_are_named():
    assert "amount = 10" in messages("warning", fp="amount - 50", fn="amount - 50")


def test_two_costs_cannot_describe_three_classes():
    assert "two classes" in messages("error", "abc", fn=5)


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("2.5", (2.5, 1, None)),
        ("amount", (0, 1, "amount")),
        ("-amount * 2 + 1e3", (1000, -2, "amount")),
        (" 20+.02*order.montant_dû ", (20, 0.02, "order.montant_dû")),
    ],
)
def test_entries_can_be_written_as_text(text, entry):
    read = Entry.model_validate(text)
    assert (read.constant, read.factor, read.field) == entry


@pytest.mark.parametrize(
    "entry",
    ["", "nan", "1e999", "1,5", "a + b", "a * b", "2 amount", "abs(a)", True, [1], {"factor": 2}],
)
def test_anything_else_is_no_entry(entry):
    with pytest.raises(ValidationError):
        CostSettings(fn=entry)


def test_only_one_form_of_costs_is_taken():
    with pytest.raises(ValidationError, match="give one of"):
        CostSettings(fp=1, matrix=LOANS)


def test_rebalancing_moves_a_learner_to_the_wanted_threshold():
    assert rebalancing_factor(0.05) == pytest.approx(1 / 19)
    assert repair_undersampling(0.3, rebalancing_factor(0.05, learner=0.3)) == pytest.approx(0.05)
    with pytest.raises(InputError):
        rebalancing_factor(1)


def test_a_new_base_rate_adds_to_the_logit():
    def logit(p):
        return np.log(p / (1 - p))

    scores = np.array([0.01, 0.4, 0.9])
    corrected = correct_posterior(two_columns(scores), [0.98, 0.02], [0.94, 0.06])[:, 1]
    assert logit(corrected) == pytest.approx(logit(scores) + logit(0.06) - logit(0.02))


def test_the_repair_recovers_the_probabilities_of_an_undersampled_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 1))
    true = 1 / (1 + np.exp(4 - 1.5 * x[:, 0]))
    y = rng.random(len(x)) < true
    kept = y | (rng.random(len(x)) < 0.1)
    scores = LogisticRegression().fit(x[kept], y[kept]).predict_proba(x)[:, 1]
    assert np.abs(scores - true).mean() > 0.1
    assert np.abs(repair_undersampling(scores, 0.1) - true).mean() < 0.002


@pytest.mark.parametrize("settings", [{"fn": 4}, {"fp": 3, "fn": "x"}, {"fp": 1e6}, {"fn": 1e6}])
def test_the_best_threshold_is_the_cheapest_of_all_cuts(settings):
    rng = np.random.default_rng(1)
    scores, x = rng.random(400).round(1), rng.exponential(10, 400)
    y = (rng.random(400) < 0.1 + 0.7 * scores).astype(int)
    costs = build(CostSettings(**settings), "01")

    def cost(threshold):
        return costs.realised((scores >= threshold).astype(int), y, {"x": x}).mean()

    halves = [ThresholdSearch(costs).add(y[i::2], scores[i::2], {"x": x[i::2]}) for i in (0, 1)]
    best = halves[0].merge(halves[1]).best()
    assert best.mean_cost == pytest.approx(min(map(cost, [*scores, 2])))
    assert best.mean_cost == pytest.approx(cost(best.threshold))
    assert ThresholdSearch(costs).best() is None


def test_the_square_root_split_ignores_the_base_rate_where_ginis_does_not():
    def sides(negatives_times):
        """Whether a small middle group goes with the high scores: in the tree, and by Gini."""
        ones = np.array([50_000, 12, 450_000.0])
        rows = ones + negatives_times * np.array([450_000, 8, 50_000.0])
        low_leaf = monotone_tree(np.arange(3.0), ones, rows)[0, 0]
        gini = [
            sum(
                k * (n - k) / n
                for k, n in zip(*(np.add.reduceat(v, [0, cut]) for v in (ones, rows)), strict=True)
            )
            for cut in (1, 2)
        ]
        return low_leaf == 0, gini[0] < gini[1]

    assert (sides(1), sides(10)) == ((True, True), (True, False))


def test_leaves_are_smoothed_and_a_split_that_gains_too_little_is_pruned():
    def leaves(*ones):
        logits = monotone_tree(np.arange(2.0), np.array(ones, float), np.full(2, 20.0))[1]
        return 1 / (1 + np.exp(-logits))

    assert leaves(0, 15) == pytest.approx([1 / 22, 16 / 22])
    assert leaves(1, 2) == pytest.approx([4 / 42])
