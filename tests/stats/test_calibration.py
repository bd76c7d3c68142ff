import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

from priorwatch.simulate import simulate
from priorwatch.stats import estimate_prior, fit_calibration, two_columns
from priorwatch.stats.tree import monotone_tree


def distorted(distort, rows=30_000):
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(-1, 2, rows))
    return two_columns(distort(truth)), (rng.random(rows) < truth).astype(int), truth


def test_temperature_with_bias_agrees_with_logistic_regression():
    scores, labels, _ = distorted(lambda p: expit(2 * logit(p) + 1))
    feature = logit(scores[:, 1:])

    fitted = fit_calibration(scores, labels)

    assert fitted.link.method == "temperature"
    expected = LogisticRegression(C=1e6).fit(feature, labels).predict_proba(feature)
    assert fitted(scores) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("method", "distort"),
    [
        ("beta", lambda p: p**4),
        ("tree", lambda p: expit(logit(p) + 0.9 * np.sin(logit(p)) + 4 * (p > 0.4))),
    ],
)
def test_cross_validation_picks_a_richer_map_where_it_is_needed(method, distort):
    scores, labels, truth = distorted(distort)

    fitted, plain = fit_calibration(scores, labels), fit_calibration(scores, labels, "temperature")

    assert fitted.link.method == method
    assert abs(fitted(scores)[:, 1] - truth).mean() < abs(plain(scores)[:, 1] - truth).mean() / 2


@pytest.mark.parametrize("method", ["temperature", "beta", "tree"])
def test_a_binary_map_is_strictly_increasing_and_inside_the_unit_interval(method):
    scores, labels, _ = distorted(lambda p: p.round(1), rows=2000)

    mapped = fit_calibration(scores, labels, method)(two_columns(np.linspace(0, 1, 500)))

    assert (np.diff(mapped[:, 1]) > 0).all()
    assert mapped.min() > 0


@pytest.mark.parametrize("kind", ["naive Bayes", "forest", "undersampled"])
def test_real_models_reveal_a_new_prior_once_calibrated(kind):
    shape = {"n_informative": 4, "n_redundant": 12, "class_sep": 1.5, "weights": [0.9]}
    x, y = make_classification(60_000, **shape, random_state=0)
    train = np.arange(6000)
    model = GaussianNB() if kind == "naive Bayes" else RandomForestClassifier(10, random_state=0)
    if kind == "undersampled":
        model, train = LogisticRegression(), train[(y[train] == 1) | (train % 10 == 0)]
    scores = model.fit(x[train], y[train]).predict_proba(x)
    reference, later = np.arange(6000, 20_000), np.arange(20_000, 60_000)
    live = later[(y[later] == 1) | (later % 4 == 0)]

    fitted = fit_calibration(scores[reference], y[reference])

    assert log_loss(y[later], fitted(scores[later])) < log_loss(y[later], scores[later])
    estimate = estimate_prior(fitted(scores[live]), fitted(scores[reference]).mean(axis=0))
    assert estimate.prior[1] == pytest.approx(y[live].mean(), abs=0.03)


def test_a_separable_reference_gives_finite_doubt():
    scores, labels = two_columns(np.repeat([0.3, 0.7], 15)), np.repeat([0, 1], 15)

    assert 0.7 < fit_calibration(scores, labels)(scores)[-1, 1] < 0.999


def test_many_classes_with_few_rows_are_not_overfitted():
    prior, rng = np.full(100, 0.01), np.random.default_rng(0)
    model = {"reference_prior": prior, "separation": 3.5, "rng": rng, "bias": 0}
    reference, (scores, labels) = (simulate(np.tile(prior, (n, 1)), **model) for n in (400, 5000))
    best = scores ** (1 / 1.5) / (scores ** (1 / 1.5)).sum(axis=1, keepdims=True)

    fitted = fit_calibration(*reference)

    assert log_loss(labels, fitted(scores)) < 1.02 * log_loss(labels, best)


def test_the_trees_split_does_not_depend_on_the_base_rate():
    score = np.linspace(-3, 3, 60)
    ones, zeros = 1e7 * np.exp(-((score - 1) ** 2) / 2), 1e7 * np.exp(-(score**2) / 2)

    even, rare = (monotone_tree(score, ones, ones + zeros * factor, depth=1) for factor in (1, 50))

    # Leaves cut at the same place have odds exactly 50 times lower.
    assert even[1] - rare[1] == pytest.approx(np.full(2, np.log(50)), abs=1e-4)


def test_laplace_pruning_drops_a_split_that_gains_nothing():
    assert monotone_tree(np.arange(2.0), np.array([1.0, 2]), np.array([40.0, 40])).shape == (2, 1)
