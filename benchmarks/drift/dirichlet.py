"""Whole-file estimates under Dirichlet shifts, against QuaPy's EM with BCTS."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.drift.common import fit, read, verdict
from priorwatch.engine.whole_file import BatchEstimator
from tests.support.streams import catalog

ROWS = 2000


def _quapy(options, **arrays):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npy")
        np.savez(given, **arrays)
        script = Path(__file__).with_name("quapy_peer.py")
        subprocess.run([options.peers or sys.executable, script, given, found], check=True)
        return np.load(found)


def dirichlet(options):
    for name in ("cifar10_resnet20", "cifar100_resnet20"):
        reference, pool = (read(options.data, name, part) for part in ("reference", "stream"))
        baseline = fit(reference)
        labels, classes = baseline.classes.bind(pool.label), len(baseline.classes)
        for alpha in (0.1, 1):
            rng, draws, ours = np.random.default_rng(options.seed), [], []
            for _ in range(3 * options.repeats):
                chances = (rng.dirichlet(np.full(classes, alpha)) / np.bincount(labels))[labels]
                draws.append(rng.choice(len(labels), ROWS, p=chances / chances.sum()))
                estimator = BatchEstimator(catalog(baseline))
                estimator.add(replace(pool, class_scores=pool.class_scores[draws[-1]], label=None))
                ours.append(list(estimator.finish()[0].estimate.values()))
            theirs = _quapy(
                options,
                reference=reference.class_scores,
                labels=baseline.classes.bind(reference.label),
                pool=pool.class_scores,
                draws=draws,
            )
            truth = np.array(
                [np.bincount(labels[rows], minlength=classes) / ROWS for rows in draws]
            )
            error, peer = (((found - truth) ** 2).sum(axis=1).mean() for found in (ours, theirs))
            what = f"Squared error over QuaPy's, `{name}`, Dirichlet {alpha}"
            verdict(what, f"{error / peer:.3f}", "1", error <= peer)
