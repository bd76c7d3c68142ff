"""A few weighted rows that stand for a whole labelled reference."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Floats, Ints, order_by


class Sample(NamedTuple):
    """``(m, K)`` calibrated scores, with each row's class index, weight and cost fields."""

    calibrated: Floats
    labels: Ints
    weights: Floats
    fields: Mapping[str, Floats]


def subsample(
    calibrated: Floats,
    labels: Ints,
    fields: Mapping[str, Floats],
    max_rows: int,
    weights: Floats | None = None,
) -> Sample:
    """Keep at most ``max_rows`` rows, but one of every class, without drawing random numbers.

    Each class keeps its total weight. Its rows are taken at even steps along their ranking, more
    densely in both tails and where fields are large, and weighted by the inverse of that density.
    A rate of 0.001 among 2,000 kept rows is then off by about 1% of itself at most.

    >>> scores = np.linspace(0, 1, 1000)
    >>> sample = subsample(np.column_stack([1 - scores, scores]), np.arange(1000) % 2, {}, 100)
    >>> len(sample.labels), np.bincount(sample.labels, sample.weights).round(9)
    (100, array([500., 500.]))
    """
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
    rows = np.flatnonzero(weights > 0)
    if len(rows) <= max_rows:
        new_weights = weights[rows]
    else:
        rows = rows[order_by(labels[rows])]
        groups = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
        for group in groups:
            # Near 1 the first of two probabilities has lost the digits that the second still has.
            rank = calibrated[:, 1 if calibrated.shape[1] == 2 else labels[group[0]]]
            group[:] = group[np.argsort(rank[group], kind="stable")]
        sizes = np.array([len(group) for group in groups], np.float64)
        quota = max(1, int(_level(sizes, np.ones(len(sizes)), max_rows) + 1e-9))
        octaves = _octaves(fields, len(labels))
        picks = [_thin(group, weights[group], octaves[group], quota) for group in groups]
        rows = np.concatenate([kept for kept, _ in picks])
        new_weights = np.concatenate([weight for _, weight in picks])
    kept_fields = {name: values[rows] for name, values in fields.items()}
    return Sample(calibrated[rows], labels[rows], new_weights, kept_fields)


def _octaves(fields: Mapping[str, Floats], rows: int) -> NDArray[np.uint8]:
    """How many doublings each row's fields lie above the ordinary."""
    magnitude = np.zeros(rows)
    for values in fields.values():
        size = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
        magnitude += size / (size.mean() or 1) / len(fields)
    return np.log2(1 + magnitude).astype(np.uint8)


def _level(caps: Floats, slopes: Floats, total: float) -> float:
    """The ``x`` at which ``sum(min(caps, x * slopes))`` reaches ``total``."""
    order = np.argsort(caps / slopes)
    caps, slopes = caps[order], slopes[order]
    return float(np.max((total - (caps.cumsum() - caps)) / slopes[::-1].cumsum()[::-1]))


def _chances(shares: Floats, octaves: NDArray[np.uint8], quota: int) -> Floats:
    """Each row's chance of being kept. They add up to ``quota``."""
    size = shares.cumsum() - shares / 2
    size *= shares[::-1].cumsum()[::-1] - shares / 2
    size = np.maximum(np.ldexp(shares / np.sqrt(np.maximum(size, 1e-12)), octaves), 1e-200)
    # No more than the quota can be certain, so the smaller rows may count as one.
    rest, largest = np.split(np.partition(size, -quota), [-quota])
    level = _level(np.append(np.ones(quota), len(rest)), np.append(largest, rest.sum()), quota)
    chances: Floats = np.minimum(1, size * level)
    return chances


def _thin(
    rows: Ints, weights: Floats, octaves: NDArray[np.uint8], quota: int
) -> tuple[Ints, Floats]:
    """Systematic sampling, with unequal chances, of one class's rows in order of score."""
    if len(rows) <= quota:
        return rows, weights
    chance = _chances(weights / weights.sum(), octaves, quota)
    order = np.argsort(octaves, kind="stable")
    kept = np.unique(order[np.searchsorted(chance[order].cumsum(), np.arange(quota) + 0.5)])
    stands_for = weights[kept] / chance[kept]
    return rows[kept], stands_for * (weights.sum() / stands_for.sum())


def softened(sample: Sample) -> Sample:
    """Let each row of a two-class sample count partly as its label, partly as its score says.

    Rates counted from labels alone are unbiased but noisy, and those from calibrated scores are
    steadier but inherit the calibration's faults. The scores' part is a half at most, and fades
    as the rarer class outgrows some hundreds of rows. Each class keeps its total weight.

    >>> sample = Sample(np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([0, 1]), np.ones(2), {})
    >>> softened(sample).weights.round(2)
    array([0.95, 0.05, 0.05, 0.95])
    """
    hard = (sample.labels == np.arange(2)[:, None]) * sample.weights
    soft, totals = sample.calibrated.T * sample.weights, hard.sum(axis=1, keepdims=True)
    if not (totals.all() and soft.any(axis=1).all()):
        return sample
    part = 1 / (2 + totals.min() / 500)
    weights = (1 - part) * hard + part * soft * totals / soft.sum(axis=1, keepdims=True)
    fields = {name: np.tile(values, 2) for name, values in sample.fields.items()}
    labels = np.arange(2).repeat(len(sample.labels))
    return Sample(np.tile(sample.calibrated, (2, 1)), labels, weights.ravel(), fields)
