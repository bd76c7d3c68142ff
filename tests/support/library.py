"""Simulated logs as columns, for the tests of the Python interface."""

import numpy as np

from priorwatch.simulate import simulate
from tests.support.streams import steps

THREE = [0.6, 0.3, 0.1]


def drawn(prior, *stretches, seed=0, separation=2.5):
    """Scores and labels of a model trained at `prior`, from `(prior, rows)` pairs."""
    rng = np.random.default_rng(seed)
    return simulate(steps(*stretches), reference_prior=prior, separation=separation, rng=rng)


def log(prior, *stretches, seed=0, names=None):
    """The same as a dict of columns, with ids, times, amounts and two countries."""
    scores, labels = drawn(prior, *stretches, seed=seed)
    rows = np.arange(len(labels))
    if scores.ndim == 1:
        columns = {"score": scores}
    else:
        columns = {f"p_{name}": each for name, each in zip(names, scores.T, strict=True)}
    return columns | {
        "label": np.array(names)[labels] if names else labels,
        "id": rows,
        "ts": 1_700_000_000 + rows,
        "amount": rows % 400 + 1.0,
        "country": np.array(["fr", "de"])[rows % 2],
    }


def cut(columns, start, stop=None):
    return {name: values[start:stop] for name, values in columns.items()}
