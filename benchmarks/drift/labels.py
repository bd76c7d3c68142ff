"""Labels as they really arrive: all, a few, for flagged rows, by an audit, and very late."""

import contextlib
import io
import json
import resource
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.special import expit, logit

from benchmarks.drift.common import (
    BINARY_STREAMS,
    balanced_costs,
    fit,
    geometric_mean,
    read,
    real_sets,
    verdict,
)
from priorwatch.cli.main import main
from priorwatch.costs import CostMatrix
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.rows.events import Coded, Events
from tests.support.streams import START, catalog, events, opened, run, simulated, steps

AUDIT = {"labels_for": "flagged", "audit_rate": 0.01}
WAYS = {
    "all": 0.855,
    "a random 2%": 0.90,
    "rows that the reference's threshold flagged": 0.90,
    "its own flags and a 1% audit": 0.88,
    "all, a quarter of the stream late": 0.94,
}


def _load(data, names):
    return {
        name: (fit(read(data, name, "reference")), read(data, name, "stream")) for name in names
    }


def _fitted(logs, names):
    return {name: (fit(logs[name][0]), logs[name][1]) for name in names}


def _only(stream, known):
    return replace(
        stream, label=stream.label._replace(codes=np.where(known, stream.label.codes, -1))
    )


def _delay(stream):
    return min(len(stream) // 30, 2000)


def cost_ratio(baseline, stream, way, seed, costs=None, delay=None):
    """The published decisions' cost, over that of the calibrated model left uncorrected."""
    costs, labels = costs or balanced_costs(baseline), baseline.classes.bind(stream.label)
    settings = {"delay": delay or (len(stream) // 4 if "quarter" in way else _delay(stream))}
    plain = costs.decide(run(catalog(baseline, costs), stream).calibrated)
    if "2%" in way:
        stream = _only(stream, np.random.default_rng(seed).random(len(stream)) < 0.02)
    elif "reference's" in way:
        stream = _only(stream, costs.flags[plain])
    elif "audit" in way:
        settings |= AUDIT
    ours = run(catalog(baseline, costs, labels=settings), stream).decision
    return costs.realised(ours, labels).sum() / costs.realised(plain, labels).sum()


def _costs(title, sets, seed):
    for way, target in WAYS.items():
        ratios = {name: cost_ratio(*pair, way, seed) for name, pair in sets.items()}
        mean, worst = geometric_mean(list(ratios.values())), max(ratios, key=ratios.get)
        figure = f"{mean:.3f}, worst {ratios[worst]:.3f} ({worst})"
        target = target if title == "Real" else 1.02
        met = ratios[worst] <= 1.02 and mean <= target
        verdict(f"{title} streams, labels for {way}: cost", figure, f"{target}, 1.02", met)


def label_costs(options):
    (_, real), (_, others) = real_sets(options)
    _costs("Real", _fitted(real, BINARY_STREAMS), options.seed)
    _costs("Many-class", _fitted(real, [n for n in real if n not in BINARY_STREAMS]), options.seed)
    _costs("Other", _fitted(others, others), options.seed)


def runaway_stream(seed):
    """At row 30,000 fraud goes from 2% to 6%, and its separation falls from 3 to 0.5."""
    baseline, scores, labels = simulated(0.02, steps((0.02, 30_000)), 3, seed=seed)
    rng = np.random.default_rng([seed, 1])
    later = (rng.random(70_000) < 0.06).astype(int)
    hidden = expit(3 * (rng.normal(size=len(later)) + 0.5 * later) - 4.5 + logit(0.02))
    return baseline, events(np.append(scores, hidden), np.append(labels, later))


def runaway(options):
    costs, ratios, rates, alerted = CostMatrix.binary(1, 10), [], [], 0
    for seed in range(options.seed, options.seed + 5):
        baseline, stream = runaway_stream(seed)
        ratios += [cost_ratio(baseline, stream, way, seed, costs, 29_000) for way in list(WAYS)[:4]]
        for settings in ({"delay": 29_000}, {"default_label": 0, "default_after": 29_000}):
            positives = _only(stream, stream.label.codes == 1)
            result = run(catalog(baseline, costs, labels=settings), positives)
            rates.append(result.status[0].estimate["1"])
            alerted += bool(opened(result, "performance"))
    verdict("Runaway case: worst cost", f"{max(ratios):.3f}", "1.02", max(ratios) <= 1.02)
    figure = f"{min(rates):.1%} to {max(rates):.1%}; {alerted} of {len(rates)} alert"
    met = alerted == len(rates) and np.allclose(rates, 0.06, atol=0.01)
    verdict("The same with positives only: last rate", figure, "6%; all", met)


def _audited(baseline, stream, costs, seed):
    """Labels for a 1% audit alone. Returns the intervals, and the truth over the same rows."""
    labels, delay = baseline.classes.bind(stream.label), _delay(stream)
    stream = replace(stream, ids=[f"{seed}-{row}" for row in range(len(stream))])
    watched = catalog(baseline, costs, labels={"delay": delay, "audit_rate": 0.01})
    marked = run(catalog(baseline, costs, labels={"audit_rate": 0.01}), stream).audit
    result = run(watched, _only(stream, marked))
    due = slice(len(stream) - delay)
    measured = result.status[0].labels["so_far"]
    found = measured.get("rate", {}).get("1"), measured.get("recall")
    truth = labels[due].mean(), result.decision[due][labels[due] == 1].mean()
    return found, truth, marked[due].sum(), result


def audit_coverage(options):
    covered = []
    for name, (baseline, stream) in _load(options.data, BINARY_STREAMS).items():
        own = []
        for seed in range(options.repeats):
            found, truth, *_ = _audited(baseline, stream, balanced_costs(baseline), seed)
            pairs = zip(found, truth, strict=True)
            own.append([not f or f["low"] <= true <= f["high"] for f, true in pairs])
        print(f"  {name}: {np.mean(own, axis=0).round(2)}")
        covered += own
    rate, recall = np.mean(covered, axis=0)
    figure = f"{rate:.1%}, {recall:.1%}"
    verdict("A 1% audit: coverage of the rate, recall", figure, "93%", min(rate, recall) >= 0.93)


_PPI = """
import contextlib
import io
import json, sys, numpy as np
from ppi_py import ppi_mean_ci
data = np.load(sys.argv[1])
y, q, widths = data["labels"].astype(float), data["scores"], []
for seed in range(30):
    known = np.random.default_rng(seed).random(len(y)) < 0.01
    widths.append(np.ptp(ppi_mean_ci(y[known], q[known], q[~known], alpha=0.05)))
print(json.dumps(np.mean(widths)))
"""


def audit_width(options):
    """A label's worth: the square of the ratio of the intervals' widths, at the same count."""
    baseline, scores, labels = simulated(0.02, steps((0.02, 500_000)), 2.5, seed=options.seed)
    costs, stream = balanced_costs(baseline), events(scores, labels)
    ours, uniform = [], []
    for seed in range(options.repeats):
        found, _, count, result = _audited(baseline, stream, costs, seed)
        ours.append([(each["high"] - each["low"]) ** 2 * count for each in found])
        known = np.random.default_rng(seed).random(len(labels)) < 0.01
        parts = labels[known], result.decision[known & (labels == 1)]
        uniform.append([(2 * 1.96) ** 2 * part.var() / len(part) * known.sum() for part in parts])
    needed = np.mean(ours, axis=0) / np.mean(uniform, axis=0)
    figure = f"{needed[0]:.2f}, {needed[1]:.2f}"
    verdict(
        "Labels needed over uniform sampling's: rate, recall", figure, "0.5", max(needed) <= 0.5
    )
    if options.peers:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file, labels=labels, scores=result.calibrated[:, 1])
            file.flush()
            width = json.loads(subprocess.check_output([options.peers, "-c", _PPI, file.name]))
        theirs = width**2 * 0.01 * len(labels) / np.mean(uniform, axis=0)[0]
        print(f"  ppi-python, on a uniform sample: {theirs:.2f} for the rate")


def waiting_memory(options):
    """30 million events over a month, none of them labelled until the end. Run it alone."""
    baseline, scores, labels = simulated(0.02, steps((0.02, 100_000)), seed=options.seed)
    settings = {"file": "labels.csv", "horizon": "31d", "audit_rate": 0.01}
    engine, size = Engine(catalog(baseline, CostMatrix.binary(1, 10), labels=settings)), len(scores)
    for start in range(0, 30_000_000, size):
        rows = np.arange(start, start + size)
        ids = list(map(str, range(start, start + size)))
        engine.feed(events(scores, ids=ids, ts=START + rows * 86_400))
    first = Events(ids=list(map(str, range(size))), label=Coded(labels, ["0", "1"]))
    engine.add_labels(first, size)
    stored = len(engine.snapshot())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"  labels of the oldest {size:,}: {engine.learner.label_accounts.counts}")
    figure = f"{peak:.0f} MB, with a snapshot of {stored / 2**20:.0f} MB"
    verdict("30 million events waiting: peak memory", figure, "1 GB", peak < 1000)


def _periods(data, name, folder, *flags):
    stream = data / name / "stream.parquet"
    delay = min(pq.read_metadata(stream).num_rows // 30, 2000)
    arguments = [
        "replay",
        stream,
        "--reference",
        data / name / "reference.parquet",
        "--out",
        folder,
    ]
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        main(list(map(str, [*arguments, "--label-delay", delay, *flags])))
    periods = pq.read_table(Path(folder, "periods.parquet")).to_pydict()
    scores = pq.read_table(Path(folder, "scores.parquet"))["calibrated"].to_numpy()
    means = np.add.reduceat(scores, periods["first_row"]) / periods["rows"]
    return means, *(
        np.array(periods[f"{kind}_1"]) for kind in ("actual", "estimate", "low", "high")
    )


def labelled_rates(options):
    """Each period's rate from what was known at its end, which is none of its own labels."""
    errors, covered = [], []
    for name in BINARY_STREAMS:
        with tempfile.TemporaryDirectory() as folder:
            means, truth, estimate, low, high = _periods(options.data, name, folder)
        errors.append(np.abs(estimate - truth).mean() / np.abs(means - truth).mean())
        covered.append(np.mean((low <= truth) & (truth <= high)))
        width = np.mean(high - low) / np.abs(estimate - truth).mean()
        print(f"  {name}: error {errors[-1]:.2f}, coverage {covered[-1]:.0%}, width {width:.1f}")
    error, coverage = geometric_mean(errors), np.median(covered)
    verdict("All labels: error of each period's rate", f"{error:.2f}", "0.6", error <= 0.6)
    verdict("All labels: median coverage", f"{coverage:.0%}", "90%", coverage >= 0.9)
