"""What the drift benchmarks share: real sets, losses, plain online EM and the table's rows."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from priorwatch.costs import CostMatrix
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.shift.online_em import Tracker
from priorwatch.stats import correct_posterior
from tests.support.blocks import blocks_of

BINARY_STREAMS = (
    "reuters_earnings",
    "aus_heavy_rain",
    "sp500_returns",
    "noaa_rain",
    "elec2",
    "bank_marketing",
    "covid_tests",
    "hotel_cancellations",
    "kdd_intrusions",
    "beijing_smog",
    "food_inspections",
)
STREAMS = (*BINARY_STREAMS, "reuters_topics", "shelter_outcomes", "bug_routing")


def read(data: Path, name: str, part: str) -> Events:
    """`reference.parquet` or `stream.parquet` of one set."""
    table = pq.read_table(data / name / f"{part}.parquet")
    label = Coded.of([str(value) for value in table["label"].to_pylist()])
    ts = None
    if "ts" in table.column_names:
        ts = table["ts"].to_numpy().astype("datetime64[us]").astype(np.int64)
    if "score" in table.column_names:
        return Events(score=table["score"].to_numpy().astype(float), label=label, ts=ts)
    names = [column[2:] for column in table.column_names if column.startswith("p_")]
    scores = np.array([table[f"p_{name}"].to_numpy() for name in names], float).T
    return Events(class_scores=scores, class_names=names, label=label, ts=ts)


def real_sets(options):
    """The time-ordered sets, then the 40 other streams: a title, and each one's logs by name."""
    if not options.others.exists():
        options.others.mkdir(parents=True)
        script = Path(__file__).with_name("unseen_streams.py")
        subprocess.run([options.peers or sys.executable, script, options.others], check=True)
    others = sorted(path.name for path in options.others.iterdir())
    for title, data, names in (
        ("Real sets", options.data, STREAMS),
        ("Others", options.others, others),
    ):
        yield title, {n: (read(data, n, "reference"), read(data, n, "stream")) for n in names}


def fit(reference):
    return fit_baselines(reference)["default"]


def balanced_costs(baseline):
    """With two classes a miss costs (1 - p) / p false alarms; with more, each mistake costs 1."""
    if len(baseline.classes) > 2:
        return CostMatrix.zero_one(baseline.classes.names)
    return CostMatrix.binary(1, baseline.prior[0] / baseline.prior[1])


def log_loss(scores, labels):
    return -np.log(np.maximum(scores[np.arange(len(labels)), labels], 1e-15)).mean()


def cost(costs, scores, labels):
    return costs.realised(costs.decide(scores), labels).mean()


def estimates_by_row(result, baseline):
    """For each row, the timeline's last estimate before it."""
    timeline = result.timeline
    estimates = np.column_stack([timeline[f"estimate_{name}"] for name in baseline.classes.names])
    before = np.searchsorted(timeline["row"], np.arange(len(result.rows)), "right")
    return np.vstack([baseline.prior, estimates])[before]


def plain_em(result, baseline):
    """For each row, online EM's own estimate before it, with no guard of any kind."""
    rows, reference = result.calibrated, baseline.profiles.prior
    blocks = blocks_of(baseline, rows)
    track = Tracker.at(reference).follow(blocks, np.ones(len(blocks.row)), reference, baseline.r2)
    before = np.searchsorted(blocks.row, np.arange(len(rows)), "right")
    return np.vstack([baseline.prior, track.estimate])[before]


def corrected_by(result, baseline, priors):
    return correct_posterior(result.calibrated, baseline.prior, priors)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def row(what, figure):
    print(f"| {what} | {figure} |", flush=True)


def verdict(what, figure, target, met):
    print(f"| {what} | {figure} | {target} | {'met' if met else 'MISSED'} |", flush=True)
