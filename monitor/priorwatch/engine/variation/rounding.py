"""Live scores that were rounded, when the reference's were not.

Rounding moves many rows to exactly 0, which changes the mean score and the shape although nothing
has happened. For the learner alone, each rounded score is therefore replaced by one of the
reference's that rounds to it: multiple imputation of coarsened data (Heitjan and Rubin, 1991).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.stats.sample import Sample

FEWEST_DECIMALS, NOT_ROUNDED = 2, 5
_PRECISION = 1e-3
"""Scores cross Kafka in half precision."""
_GOLDEN = (5**0.5 - 1) / 2


class Rounding:
    """For a two-class model. ``calibrate`` takes ``(n,)`` raw probabilities to log odds."""

    def __init__(self, sample: Sample, calibrate: Callable[[Floats], Floats]) -> None:
        self._sample, self._calibrate = sample, calibrate
        self._grids: dict[int, tuple[Floats, Floats]] = {}

    def restore(self, calibrated: Floats, row: int, decimals: int) -> tuple[Floats, int]:
        """Impute the ``(n, 2)`` rows that follow ``row`` earlier ones, all of which had at most
        ``decimals`` decimals. Returns them, and the most decimals so far."""
        restored, start = calibrated.copy(), 0
        odds = np.log(np.maximum(calibrated[:, 1], 1e-7) / np.maximum(calibrated[:, 0], 1e-7))
        while start < len(odds) and decimals < NOT_ROUNDED:
            points, edges = self._grid(decimals)
            # Most streams are not rounded, and say so at once.
            span = slice(start, start + min(64 + row + start, len(odds)))
            step = edges.searchsorted(odds[span])
            rounded = np.abs(odds[span] - points[step].clip(-16.118, 16.118)) < _PRECISION
            run = int(np.argmin(np.append(rounded, False)))
            self._impute(restored[start : start + run], edges, step[:run], row + start)
            start, decimals = start + run, decimals + (run < len(rounded))
        return restored, decimals

    def _grid(self, decimals: int) -> tuple[Floats, Floats]:
        """The calibrated log odds of each rounded score, and of the points between them."""
        if decimals not in self._grids:
            odds = self._calibrate(np.linspace(0, 1, 2 * 10**decimals + 1))
            self._grids[decimals] = odds[::2], odds[1::2]
        return self._grids[decimals]

    @cached_property
    def _ranked(self) -> tuple[Floats, Floats, Floats]:
        """The reference's scores in order, their log odds, and the weight below each."""
        scores = self._sample.calibrated
        odds = np.log(scores[:, 1] + 1e-300) - np.log(scores[:, 0] + 1e-300)
        order = np.argsort(odds)
        return scores[order], odds[order], np.append(0, self._sample.weights[order].cumsum())

    def _impute(self, rows: Floats, edges: Floats, step: Ints, first: int) -> None:
        if not len(rows):
            return
        scores, odds, below = self._ranked
        bounds = below[np.concatenate([[0], odds.searchsorted(edges), [len(odds)]])]
        low, high = bounds[step], bounds[step + 1]
        spot = low + (high - low) * ((first + np.arange(len(rows))) * _GOLDEN % 1)
        known = high > low
        rows[known] = scores[below[1:-1].searchsorted(spot[known], "right")]
