"""Live scores that were rounded, when the reference's were not.

Rounding moves many rows to exactly 0, which changes the mean score and the shape although nothing
has happened. For the estimate and the tests alone, each rounded score is therefore replaced by one
of the reference's that rounds to it: imputation of coarsened data (Heitjan and Rubin, 1991).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.zeros import Zeros
from priorwatch.engine.rows.summary import Summary
from priorwatch.stats.correction import two_columns

FEWEST_DECIMALS, NOT_ROUNDED = 2, 9
_STEPS = 500
"""Further than this many steps from 0 and from 1, rounding makes no difference."""
_LEAST_SHARE = 0.01
"""Nor does it, past three decimals, if the reference has less than this within a step of them."""
_PRECISION, _LEAST_SCORE = 1e-3, 1e-4
"""Scores cross Kafka in half precision, which has few digits below that score."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread rows evenly over their donors."""


def _log_odds(scores: Floats, floor: float = 1e-300) -> Floats:
    return np.log(scores[:, 1] + floor) - np.log(scores[:, 0] + floor)


class Rounding:
    """Undoes it for one baseline."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._grids: dict[int, tuple[Floats, Floats, Floats]] = {}
        self._zeros = Zeros(baseline) if len(baseline.classes) > 2 else None
        known = baseline.scale != "logit" and baseline.rows
        self.at_first = FEWEST_DECIMALS if known else NOT_ROUNDED
        """The ``decimals`` of no rows."""

    def restore(self, rows: Summary, before: int, decimals: int) -> tuple[Summary, int]:
        """Impute the rows that follow ``before`` others, all of which had at most ``decimals``
        decimals. Returns them, and the most decimals so far."""
        if decimals == NOT_ROUNDED:
            self._grids.clear()
            return rows, decimals
        scores, start = rows.calibrated.copy(), 0
        while start < len(scores) and decimals < NOT_ROUNDED:
            # Most streams are not rounded, and say so at once.
            some = scores[start : 2 * start + before + 64]
            spots = (before + start + np.arange(len(some), dtype=np.float64)) * _GOLDEN % 1
            if self._zeros:
                run = self._zeros.impute(some, spots, decimals, _LEAST_SHARE)
            else:
                run = self._impute(some, spots, decimals)
            if run < 0:
                return self._with(rows, scores), NOT_ROUNDED
            start, decimals = start + run, decimals + (run < len(some))
        return self._with(rows, scores), decimals

    def _impute(self, scores: Floats, spots: Floats, decimals: int) -> int:
        """As :meth:`Zeros.impute`, for two classes."""
        points, edges, below = self._grid(decimals)
        if decimals > 3 and below[1] + below[-1] - below[-2] < _LEAST_SHARE * below[-1]:
            return -1
        step = edges.searchsorted(_log_odds(scores))
        middle = (step == _STEPS) & (10**decimals > 2 * _STEPS)
        fits = middle | (np.abs(_log_odds(scores, _LEAST_SCORE) - points[step]) < _PRECISION)
        run = int(np.argmin(np.append(fits, False)))
        chosen = np.flatnonzero((below[step + 1] > below[step])[:run] & ~middle[:run])
        scores[chosen] = self._drawn(below, step[chosen], spots[chosen])
        return run

    def _with(self, rows: Summary, scores: Floats) -> Summary:
        changed = (scores != rows.calibrated).any(axis=1)
        cells = np.where(changed, self._baseline.cells(scores), rows.cell)
        return replace(rows, calibrated=scores, cell=cells)

    def _grid(self, decimals: int) -> tuple[Floats, Floats, Floats]:
        """The log odds of the rounded scores and of the edges between them, and the reference's
        weight below each edge. In a fine grid, one point stands for all those in the middle."""
        if decimals not in self._grids:
            near = np.arange(min(2 * _STEPS, 10**decimals)) / (2 * 10**decimals)
            raw = np.concatenate([near, [0.5], 1 - near[::-1]])
            scores, (_, odds, below) = self._baseline.calibration(two_columns(raw)), self._ranked
            edges = _log_odds(scores[1::2])
            weights = below[np.concatenate([[0], odds.searchsorted(edges), [len(odds)]])]
            self._grids = {decimals: (_log_odds(scores[::2], _LEAST_SCORE), edges, weights)}
        return self._grids[decimals]

    @cached_property
    def _ranked(self) -> tuple[Floats, Floats, Floats]:
        """The reference's scores in order, their log odds, and the weight below each."""
        sample = self._baseline.sample
        order = np.argsort(odds := _log_odds(sample.calibrated))
        return sample.calibrated[order], odds[order], np.append(0, sample.weights[order].cumsum())

    def _drawn(self, below: Floats, step: Ints, spots: Floats) -> Floats:
        """For each row, a score of the reference's at that spot within its step."""
        scores, _, weights = self._ranked
        spot = below[step] + (below[step + 1] - below[step]) * spots
        return scores[weights[1:-1].searchsorted(spot, "right")]
