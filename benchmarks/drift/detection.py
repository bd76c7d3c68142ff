"""False alarms on stable streams, and delay against river's ADWIN."""

from itertools import product

import numpy as np
from river.drift import ADWIN

from benchmarks.drift.common import balanced_costs, cost, geometric_mean, row, verdict
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.shift.detectability import detectability
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.simulate import simulate
from priorwatch.stats.correction import softmax, two_columns
from tests.support.streams import catalog, events, opened, run, simulated, steps

TEN = np.array([0.25, 0.2, 0.15, 0.1, 0.1, 0.08, 0.05, 0.04, 0.02, 0.01])
STABLE = (
    (0.02, 2.5),
    (0.3, 1.8),
    (0.5, 2.5),
    (0.1, 1.2),
    (0.005, 3.5),
    (np.full(10, 0.1), 3),
    (TEN, 2.5),
)
SHIFTS = (
    (0.02, 0.06, 2.5),
    (0.3, 0.45, 1.8),
    (0.5, 0.1, 2.5),
    (0.002, 0.006, 3.5),
    (0.1, 0.05, 2.5),
    (0.2, 0.35, 0.9),
)
CALM_ROWS = 32_000


def biased(scores, logits):
    """The same scores with the last class's logit raised."""
    columns = two_columns(scores) if scores.ndim == 1 else scores
    moved = softmax(np.log(columns + 1e-300) + logits * np.eye(columns.shape[1])[-1])
    return moved[:, 1] if scores.ndim == 1 else moved


def stable(options):
    quiet, ratios = 0, []
    for index in range(options.streams):
        prior, separation = STABLE[index % len(STABLE)]
        size = (2000, 5000, 10_000, 20_000, 50_000)[index % 5]
        priors = steps((prior, 1_000_000))
        baseline, scores, labels = simulated(prior, priors, separation, size, [options.seed, index])
        costs = balanced_costs(baseline)
        result = run(catalog(baseline, costs), events(biased(scores, 0.02 * (index % 3 == 0))))
        alerts = opened(result)
        quiet += not alerts
        ratios.append(
            cost(costs, result.corrected, labels) / cost(costs, result.calibrated, labels)
        )
        if alerts or abs(ratios[-1] - 1) > 0.001:
            print(f"  stream {index}: {[a.kind for a in alerts]}, cost {ratios[-1]:.4f}")
    share = quiet / options.streams
    verdict("Stable streams with no alert", f"{quiet} of {options.streams}", "95%", share >= 0.95)
    worst = max(ratios, key=lambda ratio: abs(ratio - 1))
    verdict(
        "Their cost over `calibrated`, furthest from 1",
        f"{worst:.4f}",
        "within 0.1%",
        abs(worst - 1) <= 0.001,
    )


def budget(options):
    """With no tolerance and a reference too large to err, only the budget holds alerts back."""
    rows = 100_000
    for prior, separation in ((0.02, 2.5), (0.3, 1.8), (TEN, 2.5)):
        priors = steps((prior, 100 * rows if np.ndim(prior) == 0 else 30 * rows))
        baseline, scores, _ = simulated(prior, priors, separation, 500_000, options.seed)
        alerts = opened(run(catalog(baseline, false_alarms=rows, tolerance=0), events(scores)))
        ratio = len(alerts) * rows / len(scores)
        verdict(
            f"False alerts over a budget of one per {rows:,} rows, prior {np.max(prior):.0%}",
            f"{ratio:.2f}",
            "1",
            ratio <= 1,
        )


def alert_delay(baseline, scores, calm):
    """Rows from the shift to its alert; infinite if there is none, or one came too early."""
    engine = Engine(catalog(baseline))
    for start in range(0, len(scores), 40_000):
        for alert in engine.feed(events(scores[start : start + 40_000])).update.alerts:
            if alert.kind == "prior_shift":
                return alert.row - calm if alert.row > calm else np.inf
    return np.inf


def adwin_delay(scores):
    """ADWIN's false alarms before the shift are not held against it."""
    detector = ADWIN()
    for place, score in enumerate(scores.tolist()):
        detector.update(score)
        if detector.drift_detected and place >= CALM_ROWS:
            return place + 1 - CALM_ROWS
    return np.inf


def delay(options):
    ratios = []
    for case, (old, new, separation) in enumerate(SHIFTS):
        priors, delays = steps((old, CALM_ROWS), (new, 120_000)), []
        for index in range(5 * options.repeats):
            baseline, scores, _ = simulated(
                old, priors, separation, 50_000, [options.seed, case, index]
            )
            delays.append((alert_delay(baseline, scores, CALM_ROWS), adwin_delay(scores)))
        ours, theirs = np.median(delays, axis=0)
        ratios.append(ours / theirs)
        print(f"  {old:.1%} -> {new:.1%}, d {separation}: {ours:.0f} rows, ADWIN {theirs:.0f}")
    ratio = geometric_mean(ratios)
    verdict("Median delay over ADWIN's, geometric mean", f"{ratio:.2f}", "0.8", ratio <= 0.8)


def sudden_faults(options):
    """A scorer breaks, at each row of a block in turn. No alert should blame the prior."""
    miscalled, rng = [], np.random.default_rng(options.seed)
    faults = (lambda x: 1 - x, lambda x: 0 * x + 0.99, lambda x: rng.random(len(x)))
    for prior, fault in product((0.005, 0.02, 0.1), faults):
        baseline, scores, _ = simulated(prior, steps((prior, 32 * 2600)), seed=rng)
        for start, own in enumerate(np.split(scores, 32), 2048):
            result = run(catalog(baseline), events(np.append(own[:start], fault(own[start:]))))
            miscalled.append(bool(opened(result, "prior_shift")))
    row(
        "Scores flip, stick or turn to noise: runs called a prior shift",
        f"{np.mean(miscalled):.0%}",
    )


def promises(options):
    """What `fit` says it can detect, against simulation."""
    ratios, found = [], []
    for case, (prior, separation, size) in enumerate(
        ((0.02, 2.5, 20_000), (0.3, 1.8, 5000), (0.002, 3.5, 50_000), (TEN, 2.5, 20_000))
    ):
        doubled, smallest = [], []
        for index in range(options.repeats):
            rng = np.random.default_rng([options.seed, case, index])
            baseline, *_ = simulated(prior, steps((prior, 1)), separation, size, rng)
            promise = detectability(baseline, MonitorSettings())[0]
            own = 1 if len(baseline.classes) == 2 else 0

            def rows_until(
                share, rows, baseline=baseline, own=own, rng=rng, prior=prior, d=separation
            ):
                priors = baseline.prior * (1 - share) / (1 - baseline.prior[own])
                priors[own] = share
                priors = steps((prior, 4000), (priors[1] if own else priors, 10 * rows))
                scores, _ = simulate(priors, reference_prior=prior, separation=d, rng=rng)
                return alert_delay(baseline, scores, 4000) / rows

            doubled.append(
                rows_until(2 * promise.prior / (1 + promise.prior), promise.rows_to_double)
            )
            smallest.append(rows_until(promise.smallest_rise, promise.rows_for_smallest_rise))
        ratios += [np.median(doubled), np.median(smallest)]
        found += list(np.isfinite(smallest))
        print(f"  case {case}: doubling {ratios[-2]:.2f}, smallest rise {ratios[-1]:.2f}")
    figure = f"{min(ratios):.2f} to {max(ratios):.2f}"
    verdict(
        "Median delay over what `fit` predicts",
        figure,
        "0.5 to 2",
        min(ratios) >= 0.5 and max(ratios) <= 2,
    )
    verdict(
        "Smallest promised rise raised an alert",
        f"{np.mean(found):.0%}",
        "80%",
        np.mean(found) >= 0.8,
    )
