"""Twenty segments of very different sizes and base rates, under a model that ignores them."""

import numpy as np
from scipy.special import expit, logit

from benchmarks.drift.common import fit, log_loss, row
from priorwatch.engine.rows.events import Coded
from priorwatch.simulate import simulate
from priorwatch.stats.correction import reweight, two_columns
from tests.support.streams import catalog, events, opened, run

NAMES = [f"s{index}" for index in range(20)]
SIZES = 1 / np.arange(1, 21) ** 1.5
RATES = expit(logit(0.05) + np.cos(np.arange(20)) / 2)
CALM, ROWS = 10_000, 40_000
CHANGES = {
    "the odds triple in all": (np.full(20, 3), SIZES),
    "in the largest alone": (1 + 2 * (np.arange(20) == 0), SIZES),
    "in one of 4% alone": (1 + 2 * (np.arange(20) == 4), SIZES),
    "only the traffic moves, to the riskier ones": (np.ones(20), SIZES * RATES**3),
}


def _draw(rows, rng, factors=1, sizes=SIZES):
    codes = rng.choice(20, rows, p=sizes / sizes.sum())
    priors = expit(logit(RATES) + np.log(factors))[codes]
    return *simulate(priors, reference_prior=0.05, rng=rng), codes


def _log(*parts):
    scores, labels, codes = map(np.concatenate, zip(*parts, strict=True))
    return events(scores, labels, segment=Coded(codes, NAMES))


def segments(options):
    for case, (name, (factors, sizes)) in enumerate(CHANGES.items()):
        losses, incidents = [], []
        for index in range(options.repeats):
            rng = np.random.default_rng([options.seed, case, index])
            baseline = fit(_log(_draw(100_000, rng)))
            log = _log(_draw(CALM, rng), _draw(ROWS, rng, factors, sizes))
            result = run(catalog(baseline), log)
            odds = factors[log.segment.codes[CALM:]]
            best = reweight(result.calibrated[CALM:], two_columns(odds / (1 + odds)))
            scores = result.calibrated[CALM:], result.corrected[CALM:], best
            losses.append([log_loss(each, log.label.codes[CALM:]) for each in scores])
            incidents.append(len(opened(result)))
        before, ours, best = np.mean(losses, axis=0)
        row(
            f"Segments, {name}: log loss over `calibrated`'s; the true priors'; incidents",
            f"{ours / before:.4f}; {best / before:.4f}; {np.mean(incidents):.2f}",
        )
