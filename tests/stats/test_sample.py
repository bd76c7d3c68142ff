import numpy as np
import pytest

from priorwatch.simulate import simulate
from priorwatch.stats import two_columns
from priorwatch.stats.sample import softened, subsample


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(0)
    scores, labels = simulate(np.full(300_000, 0.02), reference_prior=0.02, rng=rng)
    return two_columns(scores), labels, {"amount": rng.lognormal(4, 1.5, len(labels))}


@pytest.mark.parametrize("weighted", [False, True])
def test_class_totals_are_exact_and_tails_are_close(reference, weighted):
    scores, labels, _ = reference
    weights = np.random.default_rng(1).uniform(0.5, 1.5, len(labels)) if weighted else None
    sample = subsample(scores, labels, {}, 4000, weights)
    assert len(sample.labels) == 4000
    assert np.bincount(sample.labels, sample.weights) == pytest.approx(np.bincount(labels, weights))
    for rate in (0.001, 0.01, 0.5):
        cut = np.quantile(scores[labels == 0, 1], 1 - rate)
        whole = np.bincount(labels, (scores[:, 1] > cut) * (weights if weighted else 1))
        kept = np.bincount(sample.labels, (sample.calibrated[:, 1] > cut) * sample.weights)
        assert kept == pytest.approx(whole, rel=0.015)


def test_a_heavy_tailed_field_keeps_its_total(reference):
    scores, labels, fields = reference
    sample = subsample(scores, labels, fields, 4000)
    kept = np.bincount(sample.labels, sample.fields["amount"] * sample.weights)
    assert kept == pytest.approx(np.bincount(labels, fields["amount"]), rel=0.03)


def test_the_order_of_the_rows_does_not_matter(reference):
    scores, labels, _ = reference
    forward, backward = (subsample(scores[::s], labels[::s], {}, 500) for s in (1, -1))
    assert np.array_equal(forward.calibrated, backward.calibrated)


def test_a_rare_class_is_kept_whole_and_every_class_keeps_a_row():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(50), [3] + [100] * 49)
    scores = rng.dirichlet(np.ones(50), len(labels))
    counts = np.bincount(subsample(scores, labels, {}, 500).labels)
    assert (counts[0], set(counts[1:])) == (3, {10})
    assert subsample(scores, labels, {}, 10).weights == pytest.approx(np.bincount(labels))


def test_softening_keeps_the_class_totals(reference):
    sample = softened(subsample(*reference, 1000))
    assert np.bincount(sample.labels, sample.weights) == pytest.approx(np.bincount(reference[1]))
