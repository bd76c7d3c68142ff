"""Label-free performance under label shift, beside NannyML's CBPE.

    python -m benchmarks.label_free [--peers PYTHON] [--seeds N] [--reference-rows N]

``PYTHON`` is an interpreter that has NannyML. Both tools get the same labelled reference and the
same stream without its labels, and estimate how the same decisions did on each chunk that follows
the shift. The truth is what the hidden labels say of that chunk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

STABLE, CHUNK, CHUNKS = 30_000, 50_000, 4
SHIFTS = [  # prior before, prior after, separation of the classes
    (0.02, 0.06, 2.5),
    (0.30, 0.45, 1.8),
    (0.50, 0.10, 2.5),
    (0.002, 0.006, 3.5),
    (0.10, 0.05, 2.5),
    (0.20, 0.35, 0.9),
]
RULES = {"unadjusted": "old", "expected": "current"}
METRICS = ("precision", "recall", "cost")
TARGETS = (0.03, 0.03, 0.10)


def truth(labels, decisions, miss):
    """``(chunks, metrics)`` from the labels, where a false alarm costs 1."""
    y, flagged = labels.reshape(CHUNKS, -1) == 1, decisions.reshape(CHUNKS, -1) == 1
    hits = (y & flagged).sum(axis=1)
    cost = (flagged & ~y).mean(axis=1) + miss * (y & ~flagged).mean(axis=1)
    return np.column_stack([hits / flagged.sum(axis=1), hits / y.sum(axis=1), cost])


def watch(before, after, separation, seed, reference_rows=50_000):
    """Run priorwatch on one stream. Returns its estimates by rule, and what CBPE needs."""
    from priorwatch.costs import CostMatrix
    from priorwatch.engine.catalog import Catalog, Model
    from priorwatch.engine.pipeline import Engine
    from priorwatch.engine.reference.fitting import fit_baselines
    from priorwatch.engine.rows.events import Coded, Events
    from priorwatch.simulate import simulate

    model = {
        "reference_prior": before,
        "separation": separation,
        "rng": np.random.default_rng(seed),
    }
    known, known_labels = simulate(np.full(reference_rows, before), **model)
    scores, labels = simulate(np.repeat([before, after], [STABLE, CHUNK * CHUNKS]), **model)
    [baseline] = fit_baselines(Events(score=known, label=Coded(known_labels, ["0", "1"]))).values()
    miss = min(10, (1 - before) / before)
    costs = CostMatrix.binary(1, miss)
    output = Engine(Catalog([Model("default", baseline, costs)])).feed(Events(score=scores))
    [scored], timelines = output.parts, output.update.timelines

    def by_chunk(name):
        """Each row takes the newest figure published before it."""
        ends, values = (
            np.concatenate([t.columns[key] for t in timelines]) for key in ("row", name)
        )
        blocks = np.searchsorted(ends, np.arange(STABLE, len(scores)), side="right") - 1
        return np.ma.masked_invalid(values[blocks].reshape(CHUNKS, -1))

    def unadjusted(raw):
        return costs.decide(baseline.calibration(np.column_stack([1 - raw, raw])))

    data = {
        "known": known,
        "known_labels": known_labels,
        "known_decisions": unadjusted(known),
        "scores": scores[STABLE:],
        "labels": labels[STABLE:],
        "unadjusted": unadjusted(scores[STABLE:]),
        "expected": scored.decision[STABLE:],
        "miss": miss,
    }
    estimates = {
        rule: np.column_stack(
            [by_chunk(f"{rule}_{m}").mean(axis=1).filled(np.nan) for m in METRICS]
        )
        for rule in RULES
    }
    return estimates, 1 - by_chunk("expected_cost").count() / (CHUNK * CHUNKS), data


def cbpe(folder):
    """In the peers' interpreter: write CBPE's estimates beside each stream in ``folder``."""
    import nannyml
    import pandas as pd

    for path in Path(folder).glob("*.npz"):
        data = np.load(path)
        estimator = nannyml.CBPE(
            metrics=["precision", "recall", "business_value"],
            y_pred_proba="score",
            y_pred="decision",
            y_true="label",
            problem_type="classification_binary",
            chunk_size=CHUNK,
            business_value_matrix=[[0, -1], [-float(data["miss"]), 0]],
        )
        columns = {"score": "known", "decision": "known_decisions", "label": "known_labels"}
        estimator.fit(pd.DataFrame({name: data[key] for name, key in columns.items()}))
        found = []
        for rule in RULES:
            stream = pd.DataFrame({"score": data["scores"], "decision": data[rule]})
            table = estimator.estimate(stream).filter(period="analysis").to_df()
            values = [table[name, "value"] for name in ("precision", "recall", "business_value")]
            found.append(np.column_stack(values).astype(float) * [1, 1, -1 / CHUNK])
        np.save(path.with_suffix(".npy"), found)


def errors(estimate, true):
    """Absolute errors; for the cost, as a share of the truth."""
    return np.abs(estimate - true) / np.where([0, 0, 1], true, 1)


def cells(mean):
    return f"{mean[0]:.3f} | {mean[1]:.3f} | {mean[2]:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--reference-rows", type=int, default=50_000)
    parser.add_argument("--cbpe", metavar="FOLDER", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cbpe:
        return cbpe(args.cbpe)

    ours, theirs, withheld, truths = defaultdict(list), defaultdict(list), [], {}
    with tempfile.TemporaryDirectory() as folder:
        for index, shift in enumerate(SHIFTS):
            for seed in range(args.seeds):
                estimates, share, data = watch(*shift, [index, seed], args.reference_rows)
                withheld.append(share)
                np.savez(Path(folder, f"{index}-{seed}.npz"), **data)
                for rule in RULES:
                    true = truths[index, seed, rule] = truth(
                        data["labels"], data[rule], data["miss"]
                    )
                    ours[index, rule].append(errors(estimates[rule], true))
        quiet = {**os.environ, "DO_NOT_TRACK": "1", "NML_DISABLE_USAGE_LOGGING": "1"}
        subprocess.run([args.peers, "-Wignore", __file__, "--cbpe", folder], env=quiet, check=True)
        for (index, seed, rule), true in truths.items():
            estimate = np.load(Path(folder, f"{index}-{seed}.npy"))[list(RULES).index(rule)]
            theirs[index, rule].append(errors(estimate, true))

    print("| shift | threshold | precision | recall | cost | CBPE: precision | recall | cost |")
    print("| --- " * 8 + "|")
    # A chunk for which priorwatch withheld every figure is left out for both tools.
    found = np.array([[np.concatenate(tool[key]) for key in ours] for tool in (ours, theirs)])
    means = np.mean(found, axis=2, where=~np.isnan(found[0]))
    for (index, rule), mine, peer in zip(ours, *means, strict=True):
        before, after, separation = SHIFTS[index]
        name = f"{before:.1%} to {after:.1%}, d {separation}"
        print(f"| {name} | {RULES[rule]} | {cells(mine)} | {cells(peer)} |")
    mine, peer = means.mean(axis=1)
    print(f"| mean | | {cells(mine)} | {cells(peer)} |\n")
    for column, (name, target) in enumerate(zip(METRICS, TARGETS, strict=True)):
        within, ratio = means[0, :, column] <= target, mine[column] / peer[column]
        print(
            f"{name}: {within.sum()} of {len(within)} rows within the target of {target}; "
            f"{ratio:.2f} of CBPE's error, against a target of 0.25"
        )
    print(f"withheld for {np.mean(withheld):.2%} of rows")
    return None


if __name__ == "__main__":
    main()
