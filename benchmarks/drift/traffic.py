"""Real traffic: quiet when it is normal, loud when it is broken, and each period's rate.

*Normal traffic* is made from a set by cutting its reference and stream into 60 equal stretches, and
dealing 30 at random to the reference. The others, in order, are the stream. A *gross fault* begins
a third of the way in.
"""

import pickle
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from benchmarks.drift.common import balanced_costs, cost, fit, geometric_mean, real_sets, row
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.offline.periods import Periods
from priorwatch.simulate import simulate
from tests.support.streams import catalog, events, opened, run, steps

TOLD_WITHIN = 5000
FAULTS = ("flipped", "constant", "logit + 2", "a third zeroed")


def scores_of(log):
    return log.score if log.score is not None else log.class_scores


def with_scores(log, scores):
    return replace(log, **{"score" if scores.ndim == 1 else "class_scores": scores})


def dealt(reference, stream, rng):
    """Normal traffic: a reference and a stream."""
    scores = np.concatenate([scores_of(reference), scores_of(stream)])
    labels = np.concatenate([np.array(p.label.names)[p.label.codes] for p in (reference, stream)])
    ts = None if reference.ts is None else np.concatenate([reference.ts, stream.ts])
    chosen = np.isin(np.arange(len(labels)) * 60 // len(labels), rng.permutation(60)[:30])
    return [
        replace(
            with_scores(reference, scores[rows]),
            label=Coded.of(labels[rows].tolist()),
            ts=None if ts is None else ts[rows],
        )
        for rows in (chosen, ~chosen)
    ]


def shuffled(log, rng):
    order = rng.permutation(len(log))
    label = Coded(log.label.codes[order], log.label.names)
    return replace(with_scores(log, scores_of(log)[order]), label=label, ts=None)


def broken(log, rng):
    """The log under each of ``FAULTS``. With many classes, the first one stands in for class 0."""
    scores, start = scores_of(log), len(log) // 3
    rest, zeroed = scores[start:], rng.random(len(log) - start) < 1 / 3
    if scores.ndim == 1:
        raised = expit(logit(rest.clip(1e-15, 1 - 1e-15)) + 2)
        faults = 1 - rest, 0 * rest + scores.mean(), raised, rest * ~zeroed
    else:
        first = np.eye(scores.shape[1])[0]
        raised = rest * np.exp(2 * first)
        raised /= raised.sum(axis=1, keepdims=True)
        zeros = np.where(zeroed[:, None], first, rest)
        faults = rest[:, ::-1], 0 * rest + scores.mean(axis=0), raised, zeros
    return [with_scores(log, np.concatenate([scores[:start], fault])) for fault in faults]


def ours(baseline, stream):
    """The share of rows in alarm, the incidents, and the rows at which something was told."""
    result = run(catalog(baseline, balanced_costs(baseline)), stream)
    alarm, since = np.zeros(len(stream) + 1, bool), {}
    for alert in result.alerts:
        since.setdefault(alert.id, alert.row)
        if alert.status == "resolved":
            alarm[since.pop(alert.id) : alert.row] = True
    alarm[min(since.values(), default=len(stream)) :] = True
    told = [alert.row for alert in result.alerts if alert.status == "firing"]
    return alarm[:-1].mean(), len(opened(result)), told


def under_faults(options):
    """What a broken scorer does to the policy: it should be told of, and not be corrected for."""
    for title, sets in real_sets(options):
        moves, miscalled = [], []
        for index, logs in enumerate(sets.values()):
            rng = np.random.default_rng([options.seed, index, 0])
            reference, stream = dealt(*logs, rng)
            baseline = fit(reference)
            for log in broken(stream, rng):
                result = run(catalog(baseline, balanced_costs(baseline)), log)
                changed = np.abs(result.corrected - result.calibrated).sum(axis=1) / 2
                moves.append(changed[len(log) // 3 :].mean())
                miscalled.append(any(a.row > len(log) // 3 for a in opened(result, "prior_shift")))
        row(
            f"{title}, gross faults: mean change of a probability; runs called a prior shift",
            f"{np.mean(moves):.4f}; {np.mean(miscalled):.1%}",
        )


def theirs(options, jobs):
    """Each peer's answers to `(kind, reference, streams)` jobs, from its own environment."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jobs")
        path.write_bytes(pickle.dumps([(kind, *map(_as_lists, rest)) for kind, *rest in jobs]))
        script = Path(__file__).with_name("traffic_peers.py")
        subprocess.run([options.peers, "-Wignore", script, path], check=True)
        return pickle.loads(path.read_bytes())


def _as_lists(value):
    """The peers' NumPy may be too old to read this one's pickles."""
    if isinstance(value, dict):
        return {key: _as_lists(each) for key, each in value.items()}
    return (
        [_as_lists(each) for each in value]
        if isinstance(value, list)
        else np.asarray(value).tolist()
    )


def quiet_and_loud(options):
    for title, sets in real_sets(options):
        found, jobs = defaultdict(list), []

        def note(who, case, answers, rows, found=found):
            (alarm, incidents, _), *faulty = answers
            found[f"{case}: rows in alarm", who].append(alarm)
            found[f"{case}: incidents a stream", who].append(incidents)
            for *_, told in faulty:
                late = np.array(told) - rows // 3
                found[f"{case}: gross faults told", who].append(
                    ((late > 0) & (late <= TOLD_WITHIN)).any()
                )

        for index, (reference, stream) in enumerate(sets.values()):
            cases = [
                ("as they are", reference, stream, True),
                ("own reference", reference, reference, False),
            ]
            for seed in range(options.deals):
                rng = np.random.default_rng([options.seed, index, seed])
                normal = dealt(reference, stream, rng)
                cases += [("normal traffic", *normal, True)]
                cases += [("shuffled reference", shuffled(normal[0], rng), normal[1], False)]
            for place, (case, known, live, faulty) in enumerate(cases):
                logs = [live, *(broken(live, np.random.default_rng(index)) if faulty else ())]
                baseline = fit(known)
                note("priorwatch", case, [ours(baseline, log) for log in logs], len(live))
                if options.peers and live.score is not None and place < 4:
                    jobs.append((case, known.score, [log.score for log in logs]))
        answered = theirs(options, [("drift", *job[1:]) for job in jobs]) if jobs else []
        for (case, _, logs), answers in zip(jobs, answered, strict=True):
            for who, each in answers.items():
                note(who, case, each, len(logs[0]))
        for what in dict.fromkeys(what for what, _ in found):
            means = [f"{who} {np.mean(v):.3f}" for (key, who), v in found.items() if key == what]
            row(f"{title}, {what}", "; ".join(means))


def periods_of(baseline, costs, stream, length):
    """The columns of `periods.parquet` for the full periods, and the scored rows."""
    watched, written = catalog(baseline, costs), []
    periods, output = Periods(watched, length, written.append), Engine(watched).feed(stream)
    periods.add(output.parts, output.update.timelines)
    periods.finish()
    full = len(stream) // length
    columns = {
        k: np.concatenate([t.columns[k] for t in written])[:full] for k in written[0].columns
    }
    return columns, output.parts[0]


def rates(options):
    """Each period's rate, precision and recall, over periods of a fortieth of the stream."""
    for title, sets in real_sets(options):
        errors, covered, widths, costs, jobs, own = [], [], [], [], [], []
        for name, (reference, stream) in sets.items():
            baseline, length = fit(reference), int(np.clip(len(stream) // 40, 250, 5000))
            matrix = balanced_costs(baseline)
            found, part = periods_of(baseline, matrix, stream, length)
            estimate, low, high, actual = (
                np.array([found[f"{kind}_{k}"] for k in baseline.classes.names]).T
                for kind in ("estimate", "low", "high", "actual")
            )
            plain = part.calibrated[: len(actual) * length].reshape(len(actual), length, -1).mean(1)
            error = np.abs(plain - actual).mean()
            errors.append(np.abs(estimate - actual).mean() / error)
            covered.append(((low <= actual) & (actual <= high)).mean())
            widths.append((high - low).mean() / error)
            paid = [cost(matrix, each, part.labels) for each in (part.corrected, part.calibrated)]
            costs.append(paid[0] / paid[1])
            if options.verbose:
                print(
                    f"  {name}: {errors[-1]:.2f} {covered[-1]:.2f} {widths[-1]:.1f} {costs[-1]:.3f}"
                )
            if options.peers and stream.score is not None:
                known = run(catalog(baseline, matrix), reference, finish=False)
                labels = baseline.classes.bind(reference.label)
                table = {"p": reference.score, "flag": matrix.decide(known.calibrated), "y": labels}
                jobs.append(
                    ("cbpe", table, {"p": stream.score, "flag": part.decision, "rows": length})
                )
                own.append(found)
        row(
            f"{title}: error of a period's rate over the mean score's",
            f"{geometric_mean(errors):.3f}",
        )
        row(
            f"{title}: median coverage; width in errors",
            f"{np.median(covered):.1%}; {np.median(widths):.1f}",
        )
        row(
            f"{title}: cost without labels, mean and worst",
            f"{geometric_mean(costs):.3f}, {max(costs):.3f}",
        )
        answers = theirs(options, jobs) if jobs else []
        for metric in ("precision", "recall") if jobs else ():
            ratios = []
            for found, peer in zip(own, answers, strict=True):
                gaps = np.abs(
                    [found[f"expected_{metric}"], peer[metric][: len(found[metric])]]
                    - found[metric]
                )
                if len((gaps := gaps[:, ~np.isnan(gaps).any(axis=0)]).T):
                    ratios.append(gaps[0].mean() / gaps[1].mean())
            row(f"{title}: error of expected {metric} over CBPE's", f"{geometric_mean(ratios):.3f}")


def bursts(options):
    """Each event repeats a geometric number of times, in the reference and the stream alike."""
    for size in (1.5, 2, 3, 5):
        rng, false, delays, kept = np.random.default_rng([options.seed, int(2 * size)]), 0, [], []

        def draw(prior, rows, size=size, rng=rng):
            scores, labels = simulate(
                steps((prior, int(1.2 * rows / size))), reference_prior=0.02, rng=rng
            )
            chosen = np.arange(len(labels)).repeat(rng.geometric(1 / size, len(labels)))[:rows]
            return expit(logit(scores[chosen]) + rng.normal(0, 0.1, rows)), labels[chosen]

        for _ in range(6):
            baseline, calm = fit(events(*draw(0.02, 50_000))), 500_000
            scores, labels = map(
                np.concatenate, zip(draw(0.02, calm), draw(0.06, 200_000), strict=True)
            )
            costs = balanced_costs(baseline)
            result = run(catalog(baseline, costs), events(scores))
            rows = np.array([alert.row for alert in opened(result)]) - calm
            false += (rows <= 0).sum()
            delays.append(min(rows[rows > 0], default=np.inf))
            informed = result.calibrated * [0.94, 0.06] / baseline.prior
            before, after, best = (
                cost(costs, each[calm:] / each[calm:].sum(axis=1, keepdims=True), labels[calm:])
                for each in (result.calibrated, result.corrected, informed)
            )
            kept.append((before - after, before - best))
        saving = np.divide(*np.sum(kept, axis=0))
        row(
            f"Bursts of mean size {size}: false incidents in 3M rows; worst delay; saving kept",
            f"{false}; {max(delays):,.0f} rows; {saving:.0%}",
        )
