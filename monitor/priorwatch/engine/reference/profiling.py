"""Describing a calibrated reference, as a whole and by segment."""

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import Profiles
from priorwatch.stats.cells import Cells
from priorwatch.stats.correction import normalise, reweight
from priorwatch.stats.wilks import mean_error

_LEAST_PRIOR = 1e-7
_BORROWED_ROWS = 5.0


def _sums(groups: Ints, values: Floats, size: int, power: int = 1) -> Floats:
    return np.stack([np.bincount(groups, column**power, size) for column in values.T], axis=1)


def segment_tilts(calibrated: Floats, labels: Ints, segments: Ints, size: int) -> Floats:
    """Each segment's own calibration bias, shrunk by how much segments are seen to differ."""
    classes = calibrated.shape[1]
    bias = np.zeros((size, classes))
    seen = np.bincount(segments * classes + labels, minlength=bias.size).reshape(bias.shape)
    spread = None
    for _ in range(12):
        shares = reweight(calibrated, np.exp(bias)[segments])
        residual = (seen - _sums(segments, shares, size))[1:]
        curvature = _sums(segments, shares * (1 - shares), size)[1:]
        if spread is None:
            excess = (residual**2 - curvature).sum() / max((curvature**2).sum(), 1e-12)
            spread = float(np.clip(excess, 1e-9, 4))
        # Every class moves at once, so each takes half of Newton's step.
        bias[1:] += np.clip((residual - bias[1:] / spread) / (2 * curvature + 1 / spread), -1, 1)
    return np.exp(bias)


def profile(
    calibrated: Floats, labels: Ints | None, segments: Ints, cells: Cells, tilt: Floats
) -> Profiles:
    """Summarise the reference. Without labels, each row counts toward a class by its score."""
    size, classes = tilt.shape

    def by_segment(values: Floats) -> Floats:
        values[0] = values.sum(axis=0)
        return values

    def mean(power: int) -> Floats:
        overall = np.array([(column**power).mean() for column in calibrated.T])
        if size == 1:
            return overall[None]
        own = _sums(segments, tilted, size, power)
        means: Floats = (own + _BORROWED_ROWS * overall) / (rows + _BORROWED_ROWS)
        means[0] = overall
        return means

    rows = by_segment(np.bincount(segments, minlength=size).astype(np.float64))[:, None]
    tilted = reweight(calibrated, tilt[segments]) if size > 1 else calibrated
    prior = normalise(np.maximum(mean(1), _LEAST_PRIOR))
    squares = mean(2)
    place = segments * len(cells) + cells(calibrated)
    shape = (size, len(cells), classes)
    soft = counts = by_segment(_sums(place, calibrated, size * len(cells)).reshape(shape))
    if labels is not None:
        seen = np.bincount(place * classes + labels, minlength=soft.size)
        counts = by_segment(seen.astype(np.float64).reshape(shape))
    # One borrowed row keeps a class that is missing here from having no distribution at all.
    borrowed = (soft[0] + 1e-9) / (soft[0] + 1e-9).sum(axis=0)
    return Profiles(
        prior=prior,
        error=mean_error(np.maximum(squares - prior**2, 0), rows),
        softness=np.maximum(prior - squares, 0),
        counts=counts.sum(axis=1),
        cells=(counts + borrowed) / (counts.sum(axis=1, keepdims=True) + 1),
        tilt=tilt,
    )


def assumed_profile(prior: Floats, cells: Cells, rows: float = 10_000) -> Profiles:
    """A stand-in for a model of which only the prior is known; the learner fills in the cells."""
    half = (prior * (1 - prior) / 2)[None]
    return Profiles(
        prior=prior[None],
        error=mean_error(half, rows),
        softness=half,
        counts=rows * prior[None],
        cells=np.zeros((1, len(cells), len(prior))),
        tilt=np.ones_like(half),
    )
