"""Scores of three or more classes that were rounded to zero, when the reference's were not.

With many classes it is the zeros that do harm: they make a row look far surer than any of the
reference's. A row that has one is replaced by a row of the reference that rounds to the same
scores, if there is one. The learner is told only calibrated scores, so the calibration is undone.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.stats.correction import normalise

_MOST_DECIMALS, _ZERO = 6, 1e-7
"""Scores that cross Kafka in half precision tell nothing finer."""
_HALVINGS = 24


class _Donors(NamedTuple):
    """The reference's calibrated rows, ordered by what they round to."""

    keys: Ints
    scores: Floats
    below: Floats
    """The weight before each, and of all."""
    censored: float
    """The share of them in which rounding turns a score into zero."""


class Zeros:
    """Undoes that for one baseline."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._donors: dict[int, _Donors] = {}

    def impute(self, scores: Floats, spots: Floats, decimals: int, least_share: float) -> int:
        """Impute the leading rows that can have ``decimals`` decimals, and say how many those are.

        ``spots``, from 0 to 1, choose among donors. Returns -1 if rounding so fine would change
        under ``least_share`` of the reference.
        """
        if decimals > _MOST_DECIMALS:
            return -1
        raw = self._raw(scores)
        run = int(np.argmax(np.append(_has_under(raw, 0.8 * 10.0**-decimals), True)))
        if not run:
            return 0
        keys, donors, below, censored = self._donors_at(decimals)
        if censored < least_share:
            return -1
        rows = np.flatnonzero(raw[:run].min(axis=1) < _ZERO)
        wanted = _keys(raw[rows], decimals)
        low, high = (below[keys.searchsorted(wanted, side)] for side in ("left", "right"))
        drawn = below[1:-1].searchsorted(low + (high - low) * spots[rows], "right")
        scores[rows[high > low]] = donors[drawn[high > low]]
        return run

    def _donors_at(self, decimals: int) -> _Donors:
        if decimals not in self._donors:
            sample, raw = self._baseline.sample, self._reference
            keys = _keys(normalise(raw.round(decimals) + 1e-300), decimals)
            order = np.argsort(keys, kind="stable")
            self._donors[decimals] = _Donors(
                keys[order],
                sample.calibrated[order],
                np.append(0, sample.weights[order].cumsum()),
                float(np.average(_has_under(raw, 0.5 * 10.0**-decimals), weights=sample.weights)),
            )
        return self._donors[decimals]

    @cached_property
    def _reference(self) -> Floats:
        return self._raw(self._baseline.sample.calibrated)

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """Raw scores, and the logit that the calibration gives each before a class's bias."""
        calibration, raw = self._baseline.calibration, 1 / (1 + np.exp(np.linspace(36, -36, 8001)))
        return raw, calibration.slopes @ np.hstack(calibration.link.features(raw[:, None])).T

    def _raw(self, scores: Floats) -> Floats:
        """The model's own scores. Softmax lost a constant: the one at which they add up to 1."""
        raw, curve = self._curve
        logits = np.log(scores + 1e-300) - self._baseline.calibration.bias
        logits -= logits.max(axis=1, keepdims=True)
        least = np.interp(1 / scores.shape[1], raw, curve)
        top, step = np.full((len(scores), 1), least), curve[-1] - least
        for _ in range(_HALVINGS):
            step /= 2
            top += step * (np.interp(logits + top + step, curve, raw).sum(axis=1)[:, None] <= 1)
        return normalise(np.interp(logits + top, curve, raw))


def _has_under(raw: Floats, limit: float) -> Bools:
    """Which rows have a score between zero and the limit."""
    found: Bools = np.count_nonzero((raw >= _ZERO) & (raw < limit), axis=1) > 0
    return found


def _keys(raw: Floats, decimals: int) -> Ints:
    """A hash of what each row rounds to."""
    odd = np.random.default_rng(0).integers(2**62, size=raw.shape[1]) * 2 + 1
    keys: Ints = np.rint(raw * 10**decimals).astype(np.int64) @ odd
    return keys
