"""Following steps, ramps, sines and square waves, and the coverage of the intervals."""

import numpy as np

from benchmarks.drift.common import corrected_by, estimates_by_row, log_loss, verdict
from benchmarks.drift.detection import CALM_ROWS, TEN
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.stats.correction import normalise, two_columns
from tests.support.streams import catalog, events, run, simulated, steps

ROWS = 128_000
STRIDE = 64
WINDOWS = (128, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768)
_TIME = np.arange(ROWS) / ROWS
SHAPES = {
    "step": (_TIME > 0.25) * 1.0,
    "ramp": np.clip((_TIME - 0.125) / 0.75, 0, 1),
    "sine": np.sin(8 * np.pi * _TIME),
    "square": (_TIME * 8).astype(int) % 2 * 1.0,
}
_TILT = np.array([-1, 0.6, -0.4, 1.2, 0, -1.2, 0.8, 0, 1.4, 0.4])
MODELS = {"30%": (0.3, 1.8, 1.1), "1%": (0.01, 3.0, 1.4), "ten classes": (TEN, 2.5, _TILT)}


def moving(prior, move, shape):
    """Priors for each row, as `(n, K)`, whose logits move by `move` times `shape`."""
    start, move = (two_columns([prior]), [0, move]) if np.ndim(prior) == 0 else (prior, move)
    return normalise(start * np.exp(np.outer(shape, move)))


def sliding_em(calibrated, reference, window):
    """The peer: EM to convergence on the last `window` rows, again every 64 rows.

    Half a row of each class is added, without which a short window's loss is infinite.
    """
    prior, priors, ratios = reference, [], np.ascontiguousarray(calibrated / reference)
    for stop in range(0, len(ratios), STRIDE):
        rows = ratios[max(0, stop - window) : stop]
        for _ in range(100 if stop else 0):
            last = prior
            prior = (prior * ((1 / (rows @ prior)) @ rows) + 0.5) / (len(rows) + len(prior) / 2)
            if np.abs(prior / last - 1).max() < 1e-3:
                break
        priors.append(prior)
    return np.repeat(priors, STRIDE, axis=0)


def expected_loss(truth, scores):
    """The log loss averaged over labels drawn from `truth`, which spares the labels' own noise."""
    return -(truth * np.log(scores + 1e-300)).sum(axis=1).mean()


def tracking(options):
    ours, theirs, kept = [], [], []
    for case, (model, (prior, separation, move)) in enumerate(MODELS.items()):
        for index, (name, shape) in enumerate(SHAPES.items()):
            priors = moving(prior, move, shape)
            given = priors[:, 1] if np.ndim(prior) == 0 else priors
            baseline, scores, labels = simulated(
                prior, given, separation, 50_000, [options.seed, case, index]
            )
            result = run(catalog(baseline), events(scores))
            truth = corrected_by(result, baseline, priors)
            best = expected_loss(truth, truth)
            tracked = corrected_by(result, baseline, estimates_by_row(result, baseline))
            ours.append(expected_loss(truth, tracked) - best)
            windows = (sliding_em(result.calibrated, baseline.prior, size) for size in WINDOWS)
            theirs.append(
                [expected_loss(truth, corrected_by(result, baseline, p)) - best for p in windows]
            )
            before, after = (log_loss(s, labels) for s in (result.calibrated, result.corrected))
            kept.append((before - after) / (before - log_loss(truth, labels)))
            print(
                f"  {model}, {name}: excess {ours[-1]:.5f}, best window {min(theirs[-1]):.5f}, "
                f"gain kept {kept[-1]:.0%}"
            )
    ratios = np.array(ours)[:, None] / theirs
    summed = sum(ours) / np.sum(theirs, axis=0).min()
    verdict(
        "Excess log loss over sliding EM's best single length, summed",
        f"{summed:.2f}",
        "0.5",
        summed <= 0.5,
    )
    single = np.exp(np.log(ratios).mean(axis=0)).max()
    verdict("The same as a geometric mean of the ratios", f"{single:.2f}", "0.5", single <= 0.5)
    verdict(
        "Share of the true prior's gain kept, mean",
        f"{np.mean(kept):.0%}",
        "80%",
        np.mean(kept) >= 0.8,
    )


def intervals(options):
    cases = (
        (0.02, 0.06, 2.5),
        (0.3, 0.45, 1.8),
        (0.5, 0.1, 2.5),
        (0.2, 0.35, 0.9),
        (TEN, moving(TEN, _TILT, [1])[0], 2.5),
    )
    for rows in (1000, 10_000, 100_000, 1_000_000):
        covered = {"estimate": [], "timeline": [], "timeline after a step": []}
        repeats = options.repeats * (2 if rows < 1_000_000 else 1)
        for index in range(repeats * len(cases)):
            old, new, separation = cases[index % len(cases)]
            size = (2000, 10_000, 50_000)[index % 3]
            priors = steps((old, CALM_ROWS), (new, rows))
            baseline, scores, _ = simulated(
                old, priors, separation, size, [options.seed, rows, index]
            )
            estimator = BatchEstimator(catalog(baseline))
            estimator.add(events(scores[CALM_ROWS:]))
            ends = {
                "estimate": estimator.finish()[0],
                "timeline": run(catalog(baseline), events(scores[CALM_ROWS:])).status[0],
                "timeline after a step": run(catalog(baseline), events(scores)).status[0],
            }
            truth = two_columns([new])[0] if np.ndim(new) == 0 else new
            for name, end in ends.items():
                low, high = (np.array(list(bound.values())) for bound in (end.low, end.high))
                covered[name].append(((low <= truth) & (truth <= high)).mean())
        for name, values in covered.items():
            share = np.mean(values)
            verdict(f"Coverage, {rows:,} rows: {name}", f"{share:.1%}", "93%", share >= 0.93)
