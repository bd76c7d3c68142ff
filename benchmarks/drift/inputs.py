"""Drift that passes for a new prior, where the best correction is none; and what caution costs."""

from itertools import product

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from benchmarks.drift.common import corrected_by, cost, fit, log_loss, row
from benchmarks.drift.real import grade
from priorwatch.costs import CostMatrix
from priorwatch.stats.correction import normalise
from tests.support.streams import catalog, events, run, simulated, steps

MODELS = {
    "logistic": LogisticRegression(),
    "forest": RandomForestClassifier(50, min_samples_leaf=3, random_state=0),
}
MOVES = ((0.2, 1), (0.5, 1), (1, 1), (-0.5, 1), (0, 1.5))
"""The first input's new mean and standard deviation."""


def moved_logs(model, seed):
    """Trains `model` again and again. Each time: a reference, then a stream for each of `MOVES`."""
    rng = np.random.default_rng(seed)
    for bias, strength, size in product((-1.5, -3.5), (1, 1.5, 2.2, 3), (3000, 30_000)):

        def draw(rows, mean=0, spread=1, bias=bias, strength=strength):
            inputs = rng.normal([mean, 0, 0, 0, 0], [spread, 1, 1, 1, 1], (rows, 5))
            logits = strength * inputs @ [0.8, 0.5, 0.33, 0, 0] + bias * (1 + strength / 4)
            return inputs, (rng.random(rows) < expit(logits)).astype(int)

        model.fit(*draw(6000))
        yield [draw(size), *(draw(30_000, *move) for move in MOVES)]


def moved_inputs(options):
    for name, model in MODELS.items():
        ratios = []
        for logs in moved_logs(model, options.seed):
            reference, *streams = (
                events(model.predict_proba(inputs)[:, 1], labels) for inputs, labels in logs
            )
            baseline = fit(reference)
            ratios += [grade(baseline, stream, late=False)[:2] for stream in streams]
        for who, costs in zip(("priorwatch", "plain EM"), np.array(ratios)[..., 0].T, strict=True):
            print(
                f"  {name}, {who}: cost {costs.mean():.3f} on average and {costs.max():.2f} at "
                f"worst; {(costs > 1.02).sum()} of {len(costs)} over 1.02"
            )


def hiding(options):
    """Fraud stays at 2% but learns to score lower, which looks much like less fraud."""
    ratios, costs, rng = [], CostMatrix.binary(1, 20), np.random.default_rng(options.seed)

    def draw(rows, separation):
        labels = (rng.random(rows) < 0.02).astype(int)
        return expit(3 * rng.normal(separation * labels) - 4.5 + logit(0.02)), labels

    watched = catalog(fit(events(*draw(50_000, 3))), costs)
    for separation in (2, 1.5, 1):
        scores, labels = draw(200_000, separation)
        result = run(watched, events(scores))
        after, before = (cost(costs, s, labels) for s in (result.corrected, result.calibrated))
        ratios.append(f"{after / before:.3f}")
    row("Fraud hides, from a `d` of 3 to 2, 1.5 and 1: cost", "; ".join(ratios))


def many_classes(options):
    """A softmax regression that stays right while all its inputs move."""
    rng = np.random.default_rng(options.seed)
    for classes, strength in product((4, 10, 94), (0.6, 1.2, 2, 3)):
        weights = strength * rng.normal(size=(8, classes)) / np.sqrt(8)

        def draw(rows, mean=0, weights=weights):
            scores = softmax(rng.normal(mean, 1, (rows, 8)) @ weights, axis=1)
            return events(
                scores, (scores.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
            )

        baseline = fit(draw(10_000))
        ratios = [grade(baseline, draw(15_000, move), late=False)[0] for move in (0.1, 0.2, 0.4)]
        cost, loss = np.max(ratios, axis=0)
        what = f"{classes} classes, R2 {baseline.quality['r2']:.2f}, moved inputs"
        row(f"{what}: worst cost; log loss", f"{cost:.3f}; {loss:.3f}")


def weak_gain(options):
    """The price of that caution, when one of several classes truly becomes five times as likely."""
    for classes, separation in ((3, 1), (3, 1.5), (3, 2), (10, 1.5), (10, 2), (10, 2.5)):
        old = np.full(classes, 1 / classes)
        new = normalise(old * np.append(5, np.ones(classes - 1)))
        baseline, scores, labels = simulated(
            old, steps((new, 60_000)), separation, seed=options.seed
        )
        result = run(catalog(baseline), events(scores))
        before, ours, best = (
            log_loss(each, labels)
            for each in (result.calibrated, result.corrected, corrected_by(result, baseline, new))
        )
        what = f"{classes} classes, R2 {baseline.quality['r2']:.2f}, a true shift: gain kept"
        row(what, f"{(before - ours) / (before - best):.0%}")
