"""Time the Python interface beside scikit-learn and river, in CPU microseconds per event.

python -m benchmarks.speed.library
"""

import time
from collections import deque

import numpy as np
from river import drift, linear_model
from sklearn.linear_model import LogisticRegression

import priorwatch
from priorwatch.simulate import simulate

TARGET = 0.1
"""One corrected score, as a share of one call of scikit-learn's."""


def cost(call, items, rows=1):
    """The best of five passes."""
    passes = []
    for _ in range(5):
        start = time.process_time()
        deque(map(call, items), 0)
        passes.append(time.process_time() - start)
    return 1e6 * min(passes) / len(items) / rows


def measure():
    """Yield the work, its cost, a peer, and the peer's cost."""
    rng = np.random.default_rng(0)

    def draw(prior, trained, rows):
        return simulate(np.repeat([prior], rows, axis=0), reference_prior=trained, rng=rng)

    features = rng.normal(size=(2000, 10))
    peer = LogisticRegression().fit(features, features[:, 0] > 0)
    beside = "logistic `predict_proba`", cost(peer.predict_proba, features[:, None])
    reference, (scores, _) = draw(0.02, 0.02, 20_000), draw(0.06, 0.02, 20_000)
    monitor, priced = (priorwatch.Monitor(*reference, cost_fn=fn) for fn in (10, "amount"))
    monitor.update(scores)
    yield "`correct`, one score", cost(monitor.correct, scores.tolist()), *beside
    some = scores[:2000].tolist()
    yield "`correct`, costs by amount", cost(lambda s: priced.correct(s, amount=40), some), *beside
    even = [0.1] * 10
    wide = priorwatch.Monitor(*draw(even, even, 20_000))
    yield "`correct`, 10 classes", cost(wide.correct, draw(even, even, 2000)[0].tolist()), *beside

    stable = draw(0.02, 0.02, 100_000)[0]
    beside = "river's ADWIN", cost(drift.ADWIN().update, stable.tolist())
    for size in (100, 10_000):
        batches = np.split(stable, len(stable) // size)
        update = priorwatch.Monitor(*reference).update
        yield f"`update`, batches of {size:,}", cost(update, batches, size), *beside
    detector = priorwatch.RiverDetector(*reference)
    yield "`RiverDetector`", cost(detector.update, stable.tolist()), *beside

    labels = features[:, 0] + rng.normal(size=2000) > 0
    events = [
        (dict(enumerate(x)), y) for x, y in zip(features.tolist(), labels.tolist(), strict=True)
    ]

    def prequential(model):
        return cost(lambda event: (model.predict_one(event[0]), model.learn_one(*event)), events)

    wrapped = priorwatch.RiverClassifier(linear_model.LogisticRegression(), 500, 500)
    bare = prequential(linear_model.LogisticRegression())
    yield "`RiverClassifier`, predict and learn", prequential(wrapped), "the bare model", bare


if __name__ == "__main__":
    print("| Work | Microseconds | Beside | Microseconds | Ratio |\n" + "| --- " * 5 + "|")
    rows = list(measure())
    for work, ours, peer, theirs in rows:
        print(f"| {work} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.3f} |")
    print(
        f"\nOne score, target {TARGET}:", "met" if rows[0][1] <= TARGET * rows[0][3] else "missed"
    )
