"""Under ``--scale logit``, results do not depend on the margins' unit or origin."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from priorwatch import Monitor
from tests.support.cli import priorwatch, read

NAMES = ["p_0", "p_1", "p_2"]


def drawn(prior, seed, rows=4000):
    """Labels, and the logits of a model that is calibrated for equal priors."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(prior), rows, p=prior)
    return labels, 2 * rng.normal(2 * np.eye(len(prior))[labels])


def write(path, labels, logits, unit=1, centre=0):
    columns = dict(zip(NAMES, unit * logits.T + centre, strict=False))
    if len(columns) == 2:
        columns = {"score": unit * (logits[:, 1] - logits[:, 0]) + centre}
    pyarrow.csv.write_csv(pa.table({**columns, "label": labels}), path)
    return path


@pytest.mark.parametrize(("unit", "centre"), [(100, 0), (10_000, 0), (1e-4, 0), (20, 600)])
@pytest.mark.parametrize("priors", [([0.9, 0.1], [0.7, 0.3]), ([0.6, 0.3, 0.1], [0.2, 0.3, 0.5])])
def test_estimate_decides_as_it_does_on_true_logits(tmp_path, priors, unit, centre):
    def decided(*scaling):
        reference = write(tmp_path / "ref.csv", *drawn(priors[0], 1), *scaling)
        log = write(tmp_path / "log.csv", *drawn(priors[1], 2), *scaling)
        priorwatch("fit", reference, "--scale", "logit", "--out", tmp_path / "baseline.json")
        costs = ["--cost-fn", 10] * (len(priors[0]) == 2)
        stored = ["--reference", tmp_path / "baseline.json", "--out", tmp_path / "out"]
        priorwatch("estimate", log, *stored, *costs)
        return read(tmp_path / "out" / "scores.parquet")["decision"].to_numpy()

    assert np.mean(decided(unit, centre) == decided()) > 0.99


@pytest.mark.parametrize("prior", [[0.7, 0.3], [0.2, 0.3, 0.5]])
def test_evaluate_ranks_margins_that_round_to_certainty(tmp_path, prior):
    labels, logits = drawn(prior, 3)
    log = write(tmp_path / "log.csv", labels, logits, 10_000)
    odds = [1e4 * logits[:, k] - logsumexp(1e4 * np.delete(logits, k, 1), 1) for k in set(labels)]
    expected = np.mean([roc_auc_score(labels == k, each) for k, each in enumerate(odds)])

    figures = json.loads(priorwatch("evaluate", log, "--scale", "logit", "--json").out)

    assert figures["roc_auc"] == pytest.approx(expected, abs=1e-9)


def test_one_event_a_batch_and_the_raw_threshold_agree_on_large_margins():
    (labels, logits), (_, live) = drawn([0.9, 0.1], 1), drawn([0.9, 0.1], 2, 200)
    reference = {"score": 500 * (logits[:, 1] - logits[:, 0]), "label": labels}
    monitor, scores = Monitor(reference, scale="logit", cost_fn=10), 500 * (live[:, 1] - live[:, 0])

    each = list(map(monitor.correct, scores.tolist()))
    threshold, batch = monitor.policy().raw_threshold, monitor.update(scores)

    assert_allclose([one.corrected for one in each], batch.corrected, rtol=1e-9)
    assert list(batch.decision) == list(scores >= threshold)
    assert 0 < np.mean(batch.decision) < 0.3
