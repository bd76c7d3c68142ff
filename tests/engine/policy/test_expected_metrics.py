"""Label-free figures against what hidden labels say."""

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from priorwatch.costs import CostMatrix
from priorwatch.engine.policy.expected_metrics import FIGURES, ExpectedMetrics
from priorwatch.simulate import simulate
from priorwatch.stats import two_columns
from priorwatch.stats.correction import reweight
from priorwatch.stats.sample import Sample, subsample
from tests.support.streams import catalog, events, run, simulated, steps

RARE, THREE = ([0.98, 0.02], [0.94, 0.06]), ([0.7, 0.2, 0.1], [0.3, 0.3, 0.4])
CASES = {
    "one threshold": (CostMatrix.binary(1, 10), *RARE),
    "per event": (CostMatrix("01", "01", [[0, 0], [1, 0]], {"x": [[0, 1], [0, 0]]}), *RARE),
    "three actions": (CostMatrix("01", "RAX", [[0.5, 0.5], [0, 10], [2, 0]]), *RARE),
    "three classes": (CostMatrix.zero_one("012"), *THREE),
    "three classes, two actions": (CostMatrix("012", "AX", [[0, 0, 4], [1, 1, 0]]), *THREE),
}


def draw(rng, before, now, rows):
    """Calibrated scores, labels and fields."""
    model = {"reference_prior": before, "overconfidence": 1, "bias": 0, "rng": rng}
    return *simulate(steps((now, rows)), **model), {"x": rng.gamma(2, 5, rows)}


def realised(costs, scores, labels, fields, weights=1.0, power=1.0):
    decisions = costs.decide(reweight(scores, weights, power), fields)
    if len(costs.classes) > 2 and costs.predicts_classes:
        rates = precision_recall_fscore_support(labels, decisions, average="macro")
    else:
        sides = labels == len(costs.classes) - 1, costs.flags[decisions]
        rates = precision_recall_fscore_support(*sides, average="binary")
    paid = costs.realised(decisions, labels, fields)
    return np.array([*rates[:3], costs.flags[decisions].mean(), paid.mean()])


def expected(outlook, prior, low, high, weights, power=1.0, prefix="expected"):
    """``(3, figures)``: values, low ends and high ends."""
    bounds = (np.array([each]) for each in (prior, low, high))
    columns = outlook.columns(*bounds, np.array([power]), np.log([weights]), np.zeros(1, int))
    ends = ("", "_low", "_high")
    return np.array([[columns[f"{prefix}_{name}{end}"][0] for name in FIGURES] for end in ends])


@pytest.mark.parametrize("case", CASES)
def test_figures_are_right_under_label_shift(case):
    costs, before, after = CASES[case]
    rng, weights = np.random.default_rng(0), np.divide(after, before)
    outlook = ExpectedMetrics(subsample(*draw(rng, before, before, 200_000), 4000), costs)
    stream = draw(rng, before, after, 200_000)
    for prefix, rule in (("expected", (weights, 0.8)), ("unadjusted", ())):
        found = expected(outlook, after, after, after, weights, 0.8, prefix)[0]
        true = realised(costs, *stream, *rule)
        assert found[:4] == pytest.approx(true[:4], abs=0.03)
        assert found[4] == pytest.approx(true[4], rel=0.1)
    flagged = expected(outlook, after, after, after, weights)[0][3]
    assert flagged == pytest.approx(realised(costs, *stream, weights)[3], abs=0.01)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("reference_rows", "live_rows"), [(3000, 10**6), (15_000, 1000)])
def test_intervals_cover_whichever_error_dominates(case, reference_rows, live_rows):
    costs, before, after = CASES[case]
    rng, weights = np.random.default_rng(1), np.divide(after, before)
    true, found = realised(costs, *draw(rng, before, after, 400_000), weights), []
    for _ in range(150):
        scores, labels, fields = draw(rng, before, before, reference_rows)
        outlook = ExpectedMetrics(Sample(scores, labels, np.ones(len(labels)), fields), costs)
        prior = rng.multinomial(live_rows, after) / live_rows
        half = 1.96 * np.sqrt(prior * (1 - prior) / live_rows)
        found.append(expected(outlook, prior, prior - half, prior + half, weights))
    values, low, high = np.moveaxis(found, 1, 0)
    assert (((low <= true) & (true <= high)).mean(axis=0) >= 0.9).all()
    assert ((high - low).mean(axis=0) < 2 * 3.92 * values.std(axis=0)).all()


@pytest.mark.parametrize("case", CASES)
def test_many_blocks_give_what_each_gives_alone(case):
    costs, before, _ = CASES[case]
    rng = np.random.default_rng(2)
    outlook = ExpectedMetrics(subsample(*draw(rng, before, before, 5000), 1000), costs)
    priors, rule = rng.dirichlet(np.ones(len(before)), 5000), rng.integers(3, size=5000)
    rules = np.array([1, 0.7, 1.2]), rng.normal(size=(3, len(before)))
    bounds = priors, priors * 0.9, priors * 0.9 + 0.1
    together = outlook.columns(*bounds, *rules, rule)
    for block in (0, 1, 2, 4999):
        alone = outlook.columns(*(b[[block]] for b in bounds), *rules, rule[[block]])
        assert [c[block] for c in together.values()] == pytest.approx(
            [c[0] for c in alone.values()]
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_priors_and_rules_at_the_extremes_give_ordered_intervals(case):
    costs, before, _ = CASES[case]
    outlook = ExpectedMetrics(
        subsample(*draw(np.random.default_rng(3), before, before, 2000), 500), costs
    )
    for prior in np.eye(len(before)):
        for weights in (np.ones(len(before)), prior + 1e-200):
            values, low, high = expected(outlook, prior, prior * 0, prior * 0 + 1, weights)
            assert np.isfinite(values[3:]).all()
            assert ((low <= values + 1e-12) & (values <= high + 1e-12) | np.isnan(values)).all()


def test_a_vanished_class_does_not_drag_the_means_down():
    costs, before, _ = CASES["three classes"]
    rng, after = np.random.default_rng(4), np.array([0.5, 0.5 - 1e-9, 1e-9])
    outlook = ExpectedMetrics(subsample(*draw(rng, before, before, 50_000), 4000), costs)
    true = realised(costs, *draw(rng, before, after, 50_000), after / before)
    found = expected(outlook, after, after, after, after / before)[0]
    assert found == pytest.approx(true, abs=0.02)


def test_without_the_costs_field_or_any_rows_nothing_is_claimed():
    scores, labels = two_columns([0.1, 0.9]), np.array([0, 1])
    for outlook in (
        ExpectedMetrics(Sample(scores, labels, np.ones(2), {}), CASES["per event"][0]),
        ExpectedMetrics(Sample(scores[:0], labels[:0], np.ones(0), {}), CASES["one threshold"][0]),
    ):
        assert np.isnan(expected(outlook, *[[0.5, 0.5]] * 4)).all()


def test_the_alert_says_what_ignoring_the_shift_costs():
    priors = steps((0.02, 20_000), (0.1, 60_000))
    baseline, scores, _ = simulated(0.02, priors, reference_rows=50_000)
    said = run(catalog(baseline, CostMatrix.binary(1, 10)), events(scores))
    assert any("ignoring this costs about" in alert.message for alert in said.alerts)
