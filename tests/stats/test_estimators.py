from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2

from priorwatch.errors import InputError
from priorwatch.simulate import simulate
from priorwatch.stats import (
    confusion_estimate,
    confusion_matrix,
    correct_posterior,
    estimate_prior,
    guard_tolerance,
    log_likelihood,
    two_columns,
    wilks_test,
)
from priorwatch.stats.correction import row_totals


def calibrated(trained, live, rows, separation=2.0, seed=0, bias=0.0):
    rng = np.random.default_rng(seed)
    priors = np.tile(live, (rows, 1))
    model = {"reference_prior": trained, "separation": separation, "overconfidence": 1}
    return simulate(priors, **model, bias=bias, rng=rng)


def test_correction_is_bayes_rule_under_the_new_prior():
    likelihood = np.random.default_rng(0).random((50, 4))
    old, new = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.7, 0.0, 0.2, 0.1])

    def bayes(prior):
        return likelihood * prior / (likelihood @ prior)[:, None]

    assert correct_posterior(bayes(old), old, new) == pytest.approx(bayes(new))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [1, 99, 100, 500])
def test_a_rows_total_is_its_plain_running_sum_in_any_batch(rows, order):
    values = np.asarray(np.random.default_rng(0).random((rows, 300)), order=order)

    assert row_totals(values).tolist() == [reduce(add, row) for row in values.tolist()]


def test_correction_keeps_a_certain_row_whose_class_has_vanished():
    assert correct_posterior([[0, 1]], [0.5, 0.5], [1, 0]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("scores", "trained", "cause"),
    [
        ([0.2, 0.3, 0.9], [0.5, 0.5], "two_columns"),
        ([[np.nan, 1]], [0.5, 0.5], "finite"),
        ([[0.5, 0.5]], [1, 0], "positive shares"),
        (np.zeros((0, 2)), [0.5, 0.5], "at least one row"),
    ],
)
def test_bad_arrays_are_refused_by_cause(scores, trained, cause):
    with pytest.raises(InputError, match=cause):
        estimate_prior(scores, trained)


@pytest.mark.parametrize(("classes", "separation"), [(2, 0.4), (2, 3), (5, 1), (30, 2.5)])
def test_em_agrees_with_a_general_optimiser(classes, separation):
    trained = np.full(classes, 1 / classes)
    live = np.random.default_rng(1).dirichlet(np.ones(classes))
    scores, _ = calibrated(trained, live, 3000, separation)
    ratios = scores / trained

    best = minimize(
        lambda prior: -np.log(ratios @ prior).mean(),
        trained,
        method="SLSQP",
        bounds=[(0, 1)] * classes,
        constraints={"type": "eq", "fun": lambda prior: prior.sum() - 1},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    found = estimate_prior(scores, trained)

    assert found.converged
    assert found.prior == pytest.approx(best.x, abs=1e-4)
    assert found.log_likelihood == pytest.approx(-3000 * best.fun, abs=1e-4)
    assert log_likelihood(scores, trained, found.prior) == pytest.approx(found.log_likelihood)


def test_em_says_when_it_has_not_converged():
    scores, _ = calibrated([0.5, 0.5], [0.9, 0.1], 1000, separation=0.3)

    assert not estimate_prior(scores, [0.5, 0.5], max_iterations=2).converged


def test_em_finds_the_prior_of_a_thousand_classes():
    trained, live = np.full(1000, 1e-3), softmax(np.linspace(0, 3, 1000))
    scores, labels = calibrated(trained, live, 4000, separation=6)

    found = estimate_prior(scores, trained, tolerance=1e-5)

    assert found.converged
    assert np.abs(found.prior - np.bincount(labels, minlength=1000) / 4000).sum() < 0.2


def test_weighted_rows_count_as_repeated_rows():
    scores, weights = two_columns([0.1, 0.6, 0.9]), [50, 7, 20]

    weighted = wilks_test(scores, [0.5, 0.5], weights, tolerance=0.01)
    repeated = wilks_test(np.repeat(scores, weights, axis=0), [0.5, 0.5], tolerance=0.01)

    assert weighted.statistic == pytest.approx(repeated.statistic)


def test_confusion_estimate_needs_no_calibration():
    held, truth = calibrated([1 / 3] * 3, [1 / 3] * 3, 60_000, bias=2)
    live, _ = calibrated([1 / 3] * 3, [0.6, 0.3, 0.1], 60_000, bias=2, seed=1)

    matrix = confusion_matrix(held.argmax(axis=1), truth, 3)

    estimate = confusion_estimate(matrix, np.bincount(live.argmax(axis=1)))
    assert estimate == pytest.approx([0.6, 0.3, 0.1], abs=0.02)


def test_confusion_estimate_is_none_when_decisions_say_nothing():
    assert confusion_estimate(np.array([[1.0, 1.0], [0.0, 0.0]]), [10, 0]) is None


@pytest.mark.parametrize("live", [[0.4, 0.6], [0.2, 0.3, 0.5]])
def test_guarded_statistic_equals_wilks_at_zero_tolerance(live):
    trained = np.full(len(live), 1 / len(live))
    scores, _ = calibrated(trained, live, 500)
    wilks = 2 * np.log(scores @ (estimate_prior(scores, trained).prior / trained)).sum()

    for tolerance in (0, 1e-12):
        test = wilks_test(scores, trained, tolerance=tolerance)
        assert test.statistic == pytest.approx(wilks)
        assert test.p_value == pytest.approx(chi2.sf(wilks, len(live) - 1), rel=1e-4)


def test_guarded_statistic_is_the_maximum_over_a_grid():
    trained, tau = np.array([0.8, 0.2]), np.array([0.01, 0.04])
    scores, _ = calibrated(trained, [0.7, 0.3], 2000)
    grid = two_columns(np.linspace(0.001, 0.999, 2000))

    values = np.log(scores / trained @ grid.T).sum(axis=0) - 2000 * np.log1p(
        abs(grid - trained) @ tau
    )

    statistic = wilks_test(scores, trained, tolerance=tau).statistic
    assert statistic == pytest.approx(2 * values.max(), rel=1e-3)


def test_wilks_holds_its_level():
    draws = (calibrated([0.7, 0.3], [0.7, 0.3], 400, seed=seed)[0] for seed in range(400))

    assert 0.02 < np.mean([wilks_test(s, [0.7, 0.3]).p_value < 0.05 for s in draws]) < 0.08


def test_guard_ignores_the_calibration_error_that_plain_wilks_rejects():
    reference, _ = calibrated([0.7, 0.3], [0.7, 0.3], 200_000, separation=1)
    live, _ = calibrated([0.7, 0.3], [0.7, 0.3], 500_000, separation=1, seed=1, bias=0.02)
    prior = reference.mean(axis=0)

    assert wilks_test(live, prior).p_value < 1e-6
    assert wilks_test(live, prior, tolerance=guard_tolerance(reference)).p_value > 0.05
