"""Data in the shapes that pandas, polars and Arrow give it, and mistakes in those shapes."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import priorwatch
from priorwatch import InputError, Monitor, stats
from priorwatch.api.frames import column
from priorwatch.costs import CostMatrix
from priorwatch.metrics import ScoreHistogram

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PAIRS = np.array([[0.75, 0.25], [0.125, 0.875]])
COSTS = CostMatrix.binary(fp=1, fn=5)


@pytest.fixture
def monitor():
    """One that leaves scores as they are."""
    return Monitor(training_prior=0.2)


def test_a_named_index_counts_among_the_columns(monitor):
    time = pd.Timestamp("2024-03-05", tz="UTC")
    frame = pd.DataFrame({"score": [0.25] * 200, "ts": time, "model": "fraud"})
    blocks = monitor.update(frame.set_index(["model", "ts"])).timeline()
    assert blocks.select(["model", "ts"]).to_pylist()[-1] == {"model": "fraud", "ts": time}


@pytest.mark.parametrize("shape", [lambda rows: pd.Series(rows.tolist()), pl.Series])
def test_a_series_may_hold_a_list_of_scores_in_each_row(monitor, shape):
    assert_allclose(monitor.update(shape(PAIRS)).corrected, PAIRS)


def test_a_reader_of_record_batches_is_a_table(monitor):
    reader = pa.table({"score": PAIRS[:, 1]}).to_reader(1)
    assert_allclose(monitor.update(reader).corrected, PAIRS[:, 1])


def test_a_frames_row_is_one_event(monitor):
    row = pd.DataFrame({"score": [0.25], "label": [1.0]}).iloc[0]
    assert_allclose(monitor.update(row).corrected, [0.25])


def test_a_series_names_its_classes(monitor):
    assert monitor.correct(pd.Series({1: 0.25, 0: 0.75})).decision == 0
    monitor.pin(pd.Series({1: 0.4, 0: 0.6}))
    assert monitor.policy().applied["1"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        (pd.Series(pd.period_range("2024-03-05", periods=1, freq="D")), ["2024-03-05"]),
        (pl.Series([uuid.UUID(int=7)], dtype=pl.Object), [str(uuid.UUID(int=7))]),
        (["a", pd.NA, 3], ["a", None, "3"]),
    ],
)
def test_a_column_holds_what_was_meant_and_not_its_storage(values, meant):
    assert column(values).to_pylist() == meant


def test_the_wrapper_decides_in_the_classifiers_own_labels():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    X, names = np.eye(3)[y] * 3 + rng.normal(size=(600, 3)), np.array(["1", "10", "9"])[y]
    model = priorwatch.SklearnClassifier(LogisticRegression().fit(X, names)).fit(X, names)
    decided = model.predict(X[:20])
    assert set(decided) == {"1", "10", "9"}
    assert_array_equal(model.update(X[:20]).decision, decided)


def test_the_parts_take_lists_and_frames():
    assert COSTS.decide(pd.DataFrame([[0.9, 0.1], [0.8, 0.2]])).tolist() == [0, 1]
    assert COSTS.realised([0, 1], [1, 0]).tolist() == [5, 1]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Monitor([0.1, 0.9], labels=[0, 1]), "as label="),
        (lambda: Monitor([0.1, 0.9], np.array([[0], [1]])), "label must be one flat column"),
        (lambda: COSTS.decide([[0.2, 0.3, 0.5]]), r"shape \(n, 2\)"),
        (lambda: COSTS.realised([0], [-1]), "indices from 0 to 1"),
        (lambda: stats.confusion_matrix([0.9, 0.2], [1, 0], 2), "indices from 0 to 1"),
        (lambda: stats.guard_tolerance([0.1, 0.9]), "two_columns"),
        (lambda: stats.log_likelihood(PAIRS, [0.5, 0.5], [2, 3]), "add up to 1"),
        (lambda: stats.estimate_prior(PAIRS, [0.5, 0.5], [2, -1]), "not be negative"),
        (lambda: ScoreHistogram().add([0, 1], [0.1, 0.9]), "two_columns"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()
