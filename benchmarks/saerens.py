"""Repeat the experiments of Saerens, Latinne and Decaestecker (Neural Computation, 2002).

    python -m benchmarks.saerens [--data DIR]

A network with ten hidden units is trained on equal shares of Ringnorm's two classes, and tested
under other priors. With `--data`, the scores of three medical sets are resampled to 20/80.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import priorwatch
from priorwatch import stats

FEATURES, TRAINING_ROWS, TEST_ROWS = 20, 1000, 1000
EVEN = np.array([0.5, 0.5])
LEVEL = 0.01
MEDICAL = ("pima_diabetes", "wisconsin_breast", "bupa_liver")
PUBLISHED = {
    "EM": 0.147,
    "confusion": 0.181,
    "rejected": 1,
    "none": 0.901,
    "by EM": 0.936,
    "by truth": 0.94,
}
"""The paper's figures for a true prior of 10%."""
COLUMNS = {
    "EM": "EM",
    "confusion": "Confusion matrix",
    "rejected": "Wilks rejects",
    "none": "Accuracy: unadjusted",
    "by EM": "by EM",
    "by confusion": "by confusion matrix",
    "by truth": "by true prior",
    "estimate": "`estimate`: prior",
    "shifted": "finds a shift",
    "by priorwatch": "accuracy",
}


def ringnorm(rows, prior, mean, rng):
    """Class 0 is N(0, 4I); class 1 is N(mean, I). The shares are exact."""
    labels = (np.arange(rows) < round(prior * rows)).astype(int)
    noise = rng.standard_normal((rows, FEATURES))
    return np.where(labels[:, None], noise + mean, 2 * noise), labels


def measure(scores, labels, held_scores, held_labels):
    """One test set's figures. EM sees the network's own scores, as in the paper.

    `priorwatch.estimate` first calibrates them on the held-out rows, and guards its test.
    """
    test = stats.wilks_test(scores, EVEN)
    confusion = stats.confusion_matrix(held_scores.argmax(axis=1), held_labels, 2)
    solved = stats.confusion_estimate(confusion, np.bincount(scores.argmax(axis=1), minlength=2))
    solved = EVEN if solved is None else solved
    priors = {"none": EVEN, "by EM": test.estimate.prior, "by confusion": solved}
    priors["by truth"] = np.bincount(labels) / len(labels)
    figures = {
        name: np.mean(stats.correct_posterior(scores, EVEN, prior).argmax(axis=1) == labels)
        for name, prior in priors.items()
    }
    ours = priorwatch.estimate(scores[:, 1], held_scores[:, 1], held_labels)
    figures |= {"estimate": ours.estimate.estimate["1"], "shifted": ours.estimate.shifted}
    figures["by priorwatch"] = np.mean(ours.decision == labels)
    return figures | {
        "EM": test.estimate.prior[1],
        "confusion": solved[1],
        "rejected": test.p_value < LEVEL,
    }


def show(name, runs):
    known = [np.mean([run[key] for run in runs]) if key in runs[0] else None for key in COLUMNS]
    print(f"| {name} |", *("- |" if value is None else f"{value:.1%} |" for value in known))


def heading(title, first):
    print(f"\n{title}\n\n| {first} |", *(f"{name} |" for name in COLUMNS.values()))
    print("| --- " * (len(COLUMNS) + 1) + "|")


def synthetic(numerator, runs, rng):
    mean, found = numerator / np.sqrt(FEATURES), {prior: [] for prior in (0.1, 0.3, 0.5, 0.7, 0.9)}
    for run in range(runs):
        network = MLPClassifier(
            (10,), "tanh", solver="lbfgs", alpha=1, max_iter=300, random_state=run
        )
        network.fit(*ringnorm(TRAINING_ROWS, 0.5, mean, rng))
        held, held_labels = ringnorm(TRAINING_ROWS, 0.5, mean, rng)
        for prior, figures in found.items():
            features, labels = ringnorm(TEST_ROWS, prior, mean, rng)
            scores = network.predict_proba(features)
            figures.append(measure(scores, labels, network.predict_proba(held), held_labels))
    heading(f"Ringnorm, mean {numerator}/sqrt(20), {runs} networks", "True prior")
    show("10%, published", [PUBLISHED])
    for prior, figures in found.items():
        show(f"{prior:.0%}", figures)


def medical(folder, draws, rng):
    heading(f"Medical sets, class 1 at 20%, {draws} draws", "Set")
    for name in MEDICAL:
        held, live = (
            pq.read_table(folder / name / f"{part}.parquet") for part in ("reference", "stream")
        )
        scores, labels = stats.two_columns(live["score"]), live["label"].to_numpy()
        reference = stats.two_columns(held["score"]), held["label"].to_numpy()
        common, rare = (np.flatnonzero(labels == each) for each in (0, 1))
        size, figures = min(len(rare), len(common) // 4), []
        for _ in range(draws):
            rows = np.concatenate(
                [rng.permutation(rare)[:size], rng.permutation(common)[: 4 * size]]
            )
            figures.append(measure(scores[rows], labels[rows], *reference))
        show(f"{name} ({5 * size} rows)", figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with the three medical sets")
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", module="__main__")
    rng = np.random.default_rng(0)
    for numerator in (1, 2):
        synthetic(numerator, args.runs, rng)
    if args.data:
        medical(args.data, args.runs, rng)


if __name__ == "__main__":
    main()
