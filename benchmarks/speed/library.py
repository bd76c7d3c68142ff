"""The Python interface beside scikit-learn, river and QuaPy, in CPU time within one process."""

import time
from collections import deque
from functools import partial

import numpy as np
from river import drift, linear_model
from sklearn.linear_model import LogisticRegression

import priorwatch
from benchmarks.speed.measuring import PEERS, Row
from priorwatch.simulate import simulate
from priorwatch.stats import estimate_prior


def cost(call, items, rows=1):
    """Microseconds a row, in the best of five passes."""
    passes = []
    for _ in range(5):
        start = time.process_time()
        deque(map(call, items), 0)
        passes.append(time.process_time() - start)
    return 1e6 * min(passes) / len(items) / rows


def _task(rows):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, 10))
    return features, features[:, 0] + rng.normal(size=rows) > 0


def logistic_call():
    """The name and cost of one call of scikit-learn's, on one row."""
    features, labels = _task(2000)
    model = LogisticRegression().fit(features, labels)
    return "logistic `predict_proba`", cost(model.predict_proba, features[:, None])


def library(bench):
    """``Monitor`` and the detector."""
    rng = np.random.default_rng(bench.seed)

    def draw(prior, trained, rows):
        return simulate(np.repeat([prior], rows, axis=0), reference_prior=trained, rng=rng)

    beside, even = logistic_call(), [0.1] * 10
    reference, (scores, _) = draw(0.02, 0.02, 20_000), draw(0.06, 0.02, 20_000)
    monitor, priced = (priorwatch.Monitor(*reference, cost_fn=fn) for fn in (10, "amount"))
    monitor.update(scores)
    wide = priorwatch.Monitor(*draw(even, even, 20_000))
    for work, call, items in (
        ("one score", monitor.correct, scores),
        ("costs by amount", lambda score: priced.correct(score, amount=40), scores[:2000]),
        ("10 classes", wide.correct, draw(even, even, 2000)[0]),
    ):
        most = 0.1 if items.ndim == 1 else 0.15
        yield Row(f"`Monitor.correct`, {work}", cost(call, items.tolist()), "µs", *beside, most)

    stable = draw(0.02, 0.02, 100_000)[0]
    ours = cost(priorwatch.Monitor(*reference).update, stable[:6400, None])
    yield Row("`Monitor.update`, one row", ours, "µs", *beside, 0.5)
    beside = "ADWIN", cost(drift.ADWIN().update, stable.tolist())
    for size in (100, 10_000):
        ours = cost(priorwatch.Monitor(*reference).update, stable.reshape(-1, size), size)
        yield Row(f"`Monitor.update`, a row of {size:,}", ours, "µs", *beside)
    ours = cost(monitor.estimate, [stable], len(stable))
    yield Row("`Monitor.estimate`, a row of 100,000", ours, "µs", *beside)
    ours = cost(priorwatch.RiverDetector(*reference).update, stable.tolist())
    yield Row("`RiverDetector.update`", ours, "µs", *beside)


def wrappers(bench):
    """Wrapped models beside bare ones."""
    features, labels = _task(20_000)
    bare = LogisticRegression().fit(features[:5000], labels[:5000])
    wrapped = priorwatch.SklearnClassifier(bare).fit(features[5000:10_000], labels[5000:10_000])
    for name, size, calls in (
        ("predict_proba", 1, 500),
        ("predict_proba", 10_000, 2),
        ("update", 10_000, 2),
    ):
        batches = np.split(features[: size * calls], calls)
        ours, theirs = (
            cost(f, batches, size) for f in (getattr(wrapped, name), bare.predict_proba)
        )
        work = f"`SklearnClassifier.{name}`, a row of {size:,}"
        yield Row(work, ours, "µs", "the bare model", theirs)

    rows = zip(features[:2000].tolist(), labels.tolist(), strict=False)
    events = [(dict(enumerate(x)), y) for x, y in rows]

    def prequential(model):
        return cost(lambda event: (model.predict_one(event[0]), model.learn_one(*event)), events)

    ours = prequential(priorwatch.RiverClassifier(linear_model.LogisticRegression(), 500, 500))
    theirs = prequential(linear_model.LogisticRegression())
    yield Row("`RiverClassifier`, predict and learn", ours, "µs", "the bare model", theirs)


def em(bench):
    """EM alone, on calibrated scores whose class shares were drawn from a flat Dirichlet."""
    rng, prior = np.random.default_rng(bench.seed), np.full(100, 0.01)
    for name, separation in (("strong", 5), ("weak", 2.5)):
        shares = np.repeat([rng.dirichlet(np.ones(100))], 100_000, axis=0)
        model = {"separation": separation, "overconfidence": 1, "bias": 0}
        scores = np.ascontiguousarray(simulate(shares, reference_prior=prior, rng=rng, **model)[0])
        ours, beside = cost(partial(estimate_prior, training_prior=prior), [scores]) / 1e6, ()
        if bench.peers:
            goal = estimate_prior(scores, prior).log_likelihood
            np.savez(bench.folder / "em.npz", scores=scores, prior=prior, log_likelihood=goal)
            printed = bench.run(bench.peers, PEERS, "quapy_em", "em.npz").printed
            beside = "QuaPy's EM, to the same likelihood", float(printed.split()[-1]), 1 / 3
        yield Row(f"EM, 100,000 rows of 100 classes, {name} model", ours, "s", *beside)
