"""Real scores under a true label shift: the gain from correcting them."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.drift.common import (
    STREAMS,
    balanced_costs,
    corrected_by,
    cost,
    fit,
    geometric_mean,
    log_loss,
    plain_em,
    read,
    real_sets,
    row,
    verdict,
)
from benchmarks.drift.traffic import dealt, scores_of, with_scores
from priorwatch.stats.correction import reweight
from tests.support.streams import catalog, opened, run


def grade(baseline, stream, late):
    """Cost and log loss over `calibrated`'s, for priorwatch and plain online EM; incidents."""
    costs, labels = balanced_costs(baseline), baseline.classes.bind(stream.label)
    delay = {"delay": min(len(stream) // 30, 2000)} if late else {}
    result = run(catalog(baseline, costs, labels=delay), stream)
    plain = corrected_by(result, baseline, plain_em(result, baseline))
    before, ours, theirs = (
        np.array([cost(costs, scores, labels), log_loss(scores, labels)])
        for scores in (result.calibrated, result.corrected, plain)
    )
    return ours / before, theirs / before, Counter(alert.kind for alert in opened(result))


def _shuffled(reference, stream, rng):
    """Both, with scores exchanged at random among the rows of each class."""
    column = "score" if reference.score is not None else "class_scores"
    scores = np.concatenate([getattr(part, column) for part in (reference, stream)])
    labels = np.concatenate(
        [np.array(part.label.names)[part.label.codes] for part in (reference, stream)]
    )
    for name in np.unique(labels):
        scores[labels == name] = rng.permutation(scores[labels == name])
    size = len(reference)
    return replace(reference, **{column: scores[:size]}), replace(stream, **{column: scores[size:]})


def pure_shift(options):
    kept = []
    for name in STREAMS:
        parts, savings, r2 = (
            [read(options.data, name, part) for part in ("reference", "stream")],
            [],
            [],
        )
        for index in range(options.repeats):
            reference, stream = _shuffled(*parts, np.random.default_rng([options.seed, index]))
            baseline = fit(reference)
            costs, labels = balanced_costs(baseline), baseline.classes.bind(stream.label)
            result = run(catalog(baseline, costs), stream)
            plain = corrected_by(result, baseline, plain_em(result, baseline))
            before = cost(costs, result.calibrated, labels)
            savings.append([1 - cost(costs, s, labels) / before for s in (result.corrected, plain)])
            r2.append(baseline.quality["r2"])
        ours, theirs = np.mean(savings, axis=0)
        print(f"  {name}: R2 {np.mean(r2):.2f}, saving {ours:.1%}, plain EM's {theirs:.1%}")
        if np.mean(r2) > 0.5:
            kept.append(ours / theirs)
    figure = ", ".join(f"{share:.0%}" for share in kept)
    verdict(
        "Made pure label shift: share of plain online EM's saving", figure, "80%", min(kept) >= 0.8
    )


def _quadrupled(log, start, rising, rng):
    """From row `start` on, three in four rows are dropped at random, except those `rising`."""
    kept = (np.arange(len(log)) < start) | rising | (rng.random(len(log)) < 1 / 4)
    label, ts = log.label._replace(codes=log.label.codes[kept]), log.ts
    return replace(
        with_scores(log, scores_of(log)[kept]), label=label, ts=ts if ts is None else ts[kept]
    )


def real_shift(options):
    """Normal traffic, in which the odds of the second commonest class rise fourfold."""
    for title, sets in real_sets(options):
        ratios, alerted = [], []
        for (index, logs), seed in product(enumerate(sets.values()), range(options.deals)):
            rng = np.random.default_rng([options.seed, index, seed])
            reference, stream = dealt(*logs, rng)
            baseline, start = fit(reference), len(stream) // 4
            costs, rising = balanced_costs(baseline), np.argsort(baseline.prior)[-2]
            stream = _quadrupled(stream, start, baseline.classes.bind(stream.label) == rising, rng)
            result, labels = (
                run(catalog(baseline, costs), stream),
                baseline.classes.bind(stream.label),
            )
            told = reweight(result.calibrated, 1 + 3 * (np.arange(len(baseline.prior)) == rising))
            plain = corrected_by(result, baseline, plain_em(result, baseline))
            before, *after = (
                cost(costs, scores[start:], labels[start:])
                for scores in (result.calibrated, result.corrected, plain, told)
            )
            ratios.append(np.divide(after, before))
            alerted.append(any(alert.row > start for alert in opened(result)))
        for who, each in zip(
            ("priorwatch", "plain EM", "the true shift"), np.transpose(ratios), strict=True
        ):
            row(
                f"{title}, odds times 4, {who}: cost, mean and worst",
                f"{geometric_mean(each):.3f}, {max(each):.2f}",
            )
        row(f"{title}, odds times 4: runs that alert", f"{np.mean(alerted):.0%}")
