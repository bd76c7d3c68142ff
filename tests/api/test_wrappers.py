import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import checks, linear_model, naive_bayes
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorwatch import InputError, Monitor, RiverClassifier, RiverDetector, SklearnClassifier
from tests.support.library import THREE, drawn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def sample(shares, rows, names, seed):
    """Gaussian classes, each two units out along its own axis."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), rows, p=shares)
    features = rng.normal(size=(rows, len(shares))) + 2 * np.eye(len(shares))[labels]
    return features, np.array(names)[labels]


def events(*arguments):
    features, labels = sample(*arguments)
    return list(zip((dict(enumerate(x)) for x in features.tolist()), labels.tolist(), strict=True))


RIVER_MODELS = [RiverClassifier(**params) for params in RiverClassifier._unit_test_params()]


@pytest.mark.parametrize("model", [*RIVER_MODELS, RiverDetector()], ids=str)
def test_rivers_own_checks_pass_with_none_skipped(model):
    assert not model._unit_test_skips() & {check.__name__ for check in checks.yield_checks(model)}
    checks.check_estimator(model)


@pytest.mark.parametrize("model", RIVER_MODELS, ids=str)
def test_rivers_checks_reach_the_monitor(model):
    model = model.clone()
    for x, y in list(checks._yield_datasets(model))[-1]:
        model.learn_one(x, y)
    assert model.monitor.status().rows > 0


@pytest.mark.parametrize(
    ("classifier", "shares", "names"),
    [
        (linear_model.LogisticRegression(), [0.9, 0.1], [False, True]),
        (naive_bayes.GaussianNB(), [0.9, 0.1], ["ok", "fraud"]),
        (naive_bayes.GaussianNB(), THREE, [3.0, 1.0, 2.0]),
    ],
)
def test_a_river_classifier_follows_a_shift_without_labels(classifier, shares, names):
    model = RiverClassifier(classifier, n_train=1500, n_reference=2000)
    for x, y in events(shares, 3500, names, 0):
        model.learn_one(x, y)
    live = events(shares[::-1], 3000, names, 1)
    for x, _ in live[:2000]:
        model.learn_one(x)
    model = pickle.loads(pickle.dumps(model))

    def loss(each):
        return -np.mean([np.log(each.predict_proba_one(x)[y]) for x, y in live[2000:]])

    def errors(each):
        return sum(each.predict_one(x) != y for x, y in live[2000:])

    assert loss(model) < 0.75 * loss(classifier) and errors(model) < 0.75 * errors(classifier)
    assert type(model.predict_one(live[0][0])) is type(names[0])


def test_a_river_classifier_decides_by_a_field_of_the_event():
    model = RiverClassifier(naive_bayes.GaussianNB(), 500, 500, cost_fp=10, cost_fn="amount")
    for number, (x, y) in enumerate(events([0.7, 0.3], 1200, [0, 1], 0)):
        model.learn_one(x | {"amount": 1 + number % 50}, y)
    assert model.monitor.status().rejected == 0
    doubtful = {0: 1.0, 1: 1.0}
    assert [model.predict_one(doubtful | {"amount": amount}) for amount in (1, 90)] == [0, 1]


def test_a_river_classifier_says_why_it_has_no_reference_and_tries_again():
    model = RiverClassifier(naive_bayes.GaussianNB(), 50, 50)
    with pytest.warns(UserWarning, match="only one class"):
        for x, y in events([1, 0], 100, ["a", "b"], 0):
            model.learn_one(x, y)
    for x, y in events([0.5, 0.5], 100, ["a", "b"], 1):
        model.learn_one(x, y)
    assert model.monitor


def test_the_detector_reports_one_shift_once_and_when_the_monitor_does():
    reference, (scores, _) = (
        drawn(0.05, (0.05, 10_000)),
        drawn(0.05, (0.05, 9000), (0.15, 9000), seed=1),
    )
    detector, found = RiverDetector(*reference).clone(), []
    for row, score in enumerate(scores.tolist(), 1):
        detector.update(score)
        found += [row] * detector.drift_detected
    alert = Monitor(*reference).update(scores).alerts[0]
    assert len(found) == 1 and 9000 < alert.row <= found[0] < alert.row + detector.clock < 11_000


@pytest.mark.parametrize(("later", "alarms"), [(0.1, 0), (0.4, 1)])
def test_the_detector_can_take_its_reference_from_the_stream(later, alarms):
    scores, _ = drawn(0.1, (0.1, 6000), (later, 6000))
    detector, found = RiverDetector(), 0
    for score in scores.tolist():
        detector.update(score)
        found += detector.drift_detected
    assert found == alarms
    with pytest.raises(InputError, match="probability"):
        RiverDetector().update(3.0)


def test_the_detector_takes_a_stream_of_errors_as_rivers_own_do():
    errors = np.random.default_rng(0).random(10_000) < np.repeat([0.1, 0.3], 5000)
    detector, found = RiverDetector(), []
    for row, error in enumerate(errors):
        detector.update(error)
        found += [row] * detector.drift_detected
    assert len(found) == 1 and 5000 < found[0] < 6000


@pytest.mark.parametrize(
    ("shares", "names"),
    [
        ([0.9, 0.1], [False, True]),
        ([0.9, 0.1], ["ok", "fraud"]),
        ([0.9, 0.1], [-1, 1]),
        (THREE, [10.0, 9.0, 2.0]),
    ],
)
def test_a_fitted_classifier_follows_a_shift(shares, names):
    fitted = LogisticRegression().fit(*sample(shares, 2000, names, 0))
    model = SklearnClassifier(fitted).fit(*sample(shares, 3000, names, 1))
    live, truth = sample(shares[::-1], 4000, names, 2)
    before = model.predict_proba(live)
    assert_allclose(before, fitted.predict_proba(live), atol=0.15)
    assert_array_equal(before, model.predict_proba(live))
    assert model.estimate(live).estimate.shifted

    assert model.update(live).alerts[0].kind == "prior_shift"
    model = pickle.loads(pickle.dumps(model))
    assert log_loss(truth, model.predict_proba(live)) < 0.75 * log_loss(truth, before)
    assert model.score(live, truth) > fitted.score(live, truth) + 0.03
    assert model.predict(live).dtype == truth.dtype


def test_it_works_with_clone_pipelines_and_searches():
    (train, y), (held, held_y) = (sample([0.9, 0.1], 2000, [0, 1], seed) for seed in (0, 1))
    train, held = (pd.DataFrame(each, columns=["a", "b"]) for each in (train, held))
    whole = make_pipeline(StandardScaler(), LogisticRegression()).fit(train, y)
    model = SklearnClassifier(whole, cost_fn=9).fit(held, held_y)
    assert is_classifier(model) and list(model.feature_names_in_) == ["a", "b"]
    assert_array_equal(model.predict(held), model.predict_proba(held)[:, 1] >= 0.1)
    with pytest.raises(NotFittedError):
        clone(model).predict(held)

    last = SklearnClassifier(whole[-1], cost_fn=9)
    piped = clone(make_pipeline(FrozenEstimator(whole[0]), last)).fit(held, held_y)
    assert_allclose(piped.predict_proba(held), model.predict_proba(held))
    search = GridSearchCV(model, {"cost_fn": [1, 9]}, scoring="recall", cv=2).fit(held, held_y)
    assert search.best_params_ == {"cost_fn": 9}
    with pytest.raises(NotFittedError):
        SklearnClassifier(LogisticRegression()).fit(held, held_y)


def test_a_fitted_classifier_decides_by_a_field():
    data = sample([0.5, 0.5], 2000, [0, 1], 0)
    model = SklearnClassifier(LogisticRegression().fit(*data), cost_fp=10, cost_fn="amount").fit(
        *data
    )
    assert model.predict([[1, 1], [1, 1]], amount=[1, 100]).tolist() == [0, 1]
    assert model.predict_proba([[1, 1]])[0, 1] == pytest.approx(0.5, abs=0.1)


def test_only_the_wrapper_needs_scikit_learn():
    code = (
        "import sys; sys.modules['sklearn'] = None; from priorwatch import Monitor; print('ok')\n"
    )
    command = [sys.executable, "-c", code + "from priorwatch import SklearnClassifier"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout == "ok\n" and "pip install 'priorwatch[sklearn]'" in run.stderr
