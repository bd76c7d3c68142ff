"""Against scikit-learn, imbalanced-learn, and the code of Branco, Torgo and Ribeiro (2017)."""

import numpy as np
import pytest
from imblearn.metrics import geometric_mean_score
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from priorwatch import metrics
from priorwatch.errors import InputError
from priorwatch.metrics import Confusion, ProbabilityLoss, Ranking, ScoreHistogram
from priorwatch.simulate import simulate
from priorwatch.stats import two_columns

X = [[5, 0, 0], [0, 10, 0], [0, 300, 0]]
Y = [[1, 3, 0, 0], [9, 1, 0, 0], [0, 0, 100, 0], [0, 0, 0, 200]]


def scored(prior=0.1, rows=3000, decimals=None):
    priors = np.repeat([prior], rows, axis=0)
    rng = np.random.default_rng(0)
    scores, labels = simulate(priors, reference_prior=prior, separation=1.5, rng=rng)
    return labels, scores if decimals is None else scores.round(decimals)


@pytest.mark.parametrize("beta", [0.5, 1, 2])
def test_binary_metrics_agree_with_the_libraries(beta):
    y, scores = scored()
    guess = scores >= 0.3
    g_mean, specificity = geometric_mean_score(y, guess, average="binary"), (~guess[y == 0]).mean()
    assert metrics.binary_metrics(Confusion(2).add(y, guess).matrix, beta) == pytest.approx(
        {
            "accuracy": sk.accuracy_score(y, guess),
            "precision": sk.precision_score(y, guess),
            "recall": sk.recall_score(y, guess),
            "specificity": specificity,
            "f_beta": sk.fbeta_score(y, guess, beta=beta),
            "g_mean": g_mean,
            "adjusted_g_mean": (g_mean + specificity * (1 - y.mean())) / (2 - y.mean()),
            "mcc": sk.matthews_corrcoef(y, guess),
        }
    )


@pytest.mark.parametrize(
    ("matrix", "undefined"),
    [
        ([[9, 0], [1, 0]], {"precision", "mcc"}),
        ([[9, 1], [0, 0]], {"recall", "g_mean", "adjusted_g_mean", "mcc"}),
        ([[0, 0], [1, 9]], {"specificity", "g_mean", "adjusted_g_mean", "mcc"}),
        ([[9, 0], [0, 0]], {"precision", "recall", "f_beta", "g_mean", "adjusted_g_mean", "mcc"}),
    ],
)
def test_undefined_is_none_with_a_reason(matrix, undefined):
    figures = metrics.binary_metrics(matrix)
    assert {name for name, value in figures.items() if value is None} == undefined
    assert {name for name, reason in figures.reasons.items() if reason} == undefined


def test_no_rows_give_no_figures_and_no_curves():
    accumulators = Ranking().add([], []), ProbabilityLoss().add([], []), ScoreHistogram()
    found = [metrics.binary_metrics(np.zeros((2, 2))), metrics.multiclass_metrics(np.zeros((3, 3)))]
    for figures in found + [each.figures() for each in accumulators]:
        assert set(figures.values()) == {None}
    assert [each.curves() for each in accumulators] == [{}, {}, {}]


def test_utility_is_the_sum_over_rows():
    y, scores = scored()
    actions, utility = np.digitize(scores, [0.1, 0.6]), np.array([[1, -0.5, -2], [-9, 3, 4]])
    figures = metrics.utility_metrics(Confusion(2, 3).add(y, actions).matrix, utility)
    rows = utility[y, actions]
    assert figures == pytest.approx({"total_utility": rows.sum(), "mean_utility": rows.mean()})


def test_multiclass_metrics_agree_with_the_libraries():
    y, scores = scored([0.6, 0.25, 0.1, 0.05])
    guess, phi = scores.argmax(axis=1), [0.1, 0.4, 0.5, 1]
    matrix = Confusion(4).add(y, guess).matrix
    precision, recall, f2, _ = sk.precision_recall_fscore_support(y, guess, beta=2)
    plain, weighted = (
        metrics.multiclass_metrics(matrix, 2),
        metrics.relevance_metrics(matrix, phi, 2),
    )
    for name, other, values in zip(
        ("precision", "recall", "f_beta"),
        ("precision", "recall", "average_f_beta"),
        (precision, recall, f2),
        strict=True,
    ):
        assert plain[name] == pytest.approx(values.mean())
        assert weighted[other] == pytest.approx(np.average(values, weights=phi))
    assert plain["g_mean"] == pytest.approx(geometric_mean_score(y, guess))
    assert plain["mcc"] == pytest.approx(sk.matthews_corrcoef(y, guess))


@pytest.mark.parametrize(
    ("matrix", "how", "expected"),
    [
        (X, None, (0.989011, 0.677419, 0.804084, 0.679945, 0.669975)),
        (X, [1, 0.9, 0.1], (0.950000, 0.541596, 0.689887, 0.528125, 0.514516)),
        (X, "CA CB", (0.833333, 0.516129, 0.637450, 0.442708, 0.430108)),
        (X, "CBA", (0.833333, 0.612903, 0.706320, 0.520833, 0.510753)),
        (Y, None, (0.239726, 0.178082, 0.204357, 0.178082, 0.136986)),
        (Y, [1, 0.9, 0.2, 0.1], (0.290909, 0.284091, 0.287460, 0.259740, 0.222727)),
        (Y, "DA CA DB", (0.467500, 0.460000, 0.463720, 0.442857, 0.415000)),
        (Y, "DCBA", (0.430000, 0.415000, 0.422367, 0.400000, 0.370000)),
    ],
)
def test_relevance_weighted_metrics_match_their_authors_code(matrix, how, expected):
    if how is None:
        how = metrics.relevance_from_prevalence(np.sum(matrix, axis=1))
    elif isinstance(how, str):
        how = metrics.relevance_from_order("ABCD"[: len(matrix)], how.split())
    assert tuple(metrics.relevance_metrics(matrix, how).values()) == pytest.approx(
        expected, abs=1e-6
    )


def test_unweighted_metrics_match_their_authors_code():
    figures = metrics.multiclass_metrics(Y)
    found = figures["g_mean"], figures["cba"], figures["mcc"]
    assert found == pytest.approx((0.397635, 0.55, 0.923020), abs=1e-6)
    assert metrics.multiclass_metrics(X)["g_mean"] == 0
    assert metrics.multiclass_metrics(X)["precision"] == pytest.approx((1 + 10 / 310 + 0) / 3)


def test_a_class_without_rows_is_left_out_and_the_rest_rescaled():
    padded = np.pad(Y, (0, 1))
    assert metrics.multiclass_metrics(padded) == pytest.approx(metrics.multiclass_metrics(Y))
    assert metrics.relevance_metrics(padded, [1, 0.9, 0.2, 0.1, 1]) == pytest.approx(
        metrics.relevance_metrics(Y, [1, 0.9, 0.2, 0.1])
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: metrics.relevance_from_order("ABC", ["AB", "BC", "CA"]),
        lambda: metrics.relevance_from_order("ABC", ["AZ"]),
        lambda: metrics.relevance_from_names("ABC", {"A": 1}),
        lambda: metrics.relevance_metrics(X, [0, 0, 0]),
        lambda: metrics.relevance_metrics(X, [1, 2, 0]),
        lambda: metrics.relevance_metrics(X, [1, 1]),
        lambda: metrics.binary_metrics(X),
        lambda: metrics.multiclass_metrics([[1, 2, 3]]),
        lambda: Confusion(2).add([-1, 1], [0, 1]),
        lambda: Confusion(2).add([0, 1], [0.2, 0.9]),
        lambda: Confusion(2).add([0], [0, 1]),
        lambda: Ranking().add([0, 1], [0.5, np.nan]),
        lambda: Ranking().add([0, 1], [0.5]),
        lambda: ProbabilityLoss().add([0, 1], [0.5, 3]),
        lambda: ProbabilityLoss().add([0], [0.5, 0.3]),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(InputError):
        call()


@pytest.mark.parametrize("decimals", [None, 1])
def test_curves_and_areas_agree_with_scikit_learn(decimals):
    y, scores = scored(decimals=decimals)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    ranking, given = Ranking().add(y, scores, weights), {"sample_weight": weights}
    assert ranking.figures() == pytest.approx(
        {
            "roc_auc": sk.roc_auc_score(y, scores, **given),
            "average_precision": sk.average_precision_score(y, scores, **given),
        }
    )
    curves = ranking.curves()
    fpr, tpr, _ = sk.roc_curve(y, scores, drop_intermediate=False, **given)
    np.testing.assert_allclose(curves["roc"], [fpr, tpr])
    precision, recall, _ = sk.precision_recall_curve(y, scores, **given)
    np.testing.assert_allclose(
        np.array(curves["precision_recall"])[:, :0:-1], [recall[:-1], precision[:-1]]
    )
    stakes = np.linspace(0, 1, 101)[:, None]
    envelope = ((1 - tpr) * stakes + fpr * (1 - stakes)).min(axis=1)
    np.testing.assert_allclose(np.interp(stakes[:, 0], *curves["cost"]), envelope, atol=1e-12)


def test_a_thinned_curve_keeps_its_ends_and_its_area():
    curve = Ranking().add(*scored(rows=50_000)).curves()["roc"]
    thin = curve.thinned(200)
    assert len(thin.x) <= 200
    assert (thin.x[0], thin.y[0], thin.x[-1], thin.y[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(thin.y, thin.x) == pytest.approx(np.trapezoid(curve.y, curve.x), abs=1e-3)


@pytest.mark.parametrize(("prior", "decimals"), [(0.1, None), (0.1, 2), ([0.5, 0.3, 0.2], None)])
def test_probability_losses_agree_with_scikit_learn(prior, decimals):
    y, scores = scored(prior, decimals=decimals)
    happened, stated = (y, scores) if scores.ndim == 1 else (scores.argmax(1) == y, scores.max(1))
    rate, mean = calibration_curve(happened, stated, n_bins=10)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], stated))
    assert ProbabilityLoss().add(y, scores).figures() == pytest.approx(
        {
            "log_loss": sk.log_loss(y, scores),
            "brier": sk.brier_score_loss(y, scores),
            "calibration_error": np.average(np.abs(rate - mean), weights=sizes[sizes > 0]),
        }
    )


@pytest.mark.parametrize("kind", [Ranking, ProbabilityLoss, ScoreHistogram])
def test_workers_merge_to_the_figures_of_the_whole(kind):
    y, scores = scored(rows=20_000, decimals=4)
    scores = two_columns(scores) if kind is ScoreHistogram else scores
    workers = [kind(), kind(), kind()]
    for index, rows in enumerate(np.array_split(np.arange(len(y)), 50)):
        workers[index % 2].add(y[rows], scores[rows])
    merged = workers[2].merge(workers[0]).merge(workers[1])
    assert merged.figures() == pytest.approx(kind().add(y, scores).figures(), rel=1e-12)


def test_the_histogram_is_close_to_the_exact_figures():
    y, scores = scored(0.02, rows=100_000)
    scores[:50], y[:50] = np.arange(50) % 2, np.arange(50) % 2
    exact = Ranking().add(y, scores).figures() | ProbabilityLoss().add(y, scores).figures()
    assert ScoreHistogram().add(y, two_columns(scores)).figures() == pytest.approx(exact, abs=1e-3)
