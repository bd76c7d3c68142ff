"""What a baseline can detect, and how soon: worked out from the test's own evidence per row."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.shift.alternatives import build_guard
from priorwatch.engine.variation.envelope import MOST_CLUSTERING
from priorwatch.engine.variation.scales import HALF_LIVES, LEVEL
from priorwatch.settings.monitor import MonitorSettings

MOST_ROWS = 1_000_000
"""A shift that would take longer than this counts as undetectable."""
_FACTORS = np.geomspace(1.02, 1000, 160)


class Detectable(NamedTuple):
    """For one class. Rows are the median delay of the alert; None means out of reach."""

    name: str
    prior: float
    smallest_rise: float | None = None
    """The nearest prior above the reference's that raises an alert."""
    rows_for_smallest_rise: int | None = None
    smallest_fall: float | None = None
    rows_for_smallest_fall: int | None = None
    rows_to_double: int | None = None
    """For a doubling of the class's odds."""


def detectability(baseline: Baseline, settings: MonitorSettings) -> list[Detectable]:
    """Predict, for each class that is tested, the smallest shifts that raise an alert."""
    guard = build_guard(baseline, settings, len(baseline.segment_index))
    sample, names = baseline.sample, baseline.classes.names
    first = len(names) - guard.base.shape[1]
    effect, found = min(baseline.envelope.design_effect[0, LEVEL], MOST_CLUSTERING), []
    for watched, index in enumerate(range(first, len(names))):
        prior, score = float(baseline.prior[index]), sample.calibrated[:, index]
        if baseline.too_weak or not len(score):
            found.append(Detectable(names[index], prior))
            continue
        base, slope, *factors = (a[0, watched, guard.material > 0] for a in guard[:5])
        logs = np.log(base + slope * score[:, None])
        weights = sample.weights * [score, 1 - score] + 1e-300
        inside, outside = weights @ logs / weights.sum(axis=1, keepdims=True)
        # The reference's own error may hide part of a shift; a promise should hold in spite of it.
        hidden = np.abs(slope) * baseline.profiles.error[0, index] * 1.3
        evidence = _Evidence(
            prior,
            inside / effect,
            outside / effect,
            hidden / np.sqrt(effect),
            np.prod(factors, axis=0) / effect,
            settings.min_change,
            float(baseline.components.r2[0, index]),
            baseline.envelope.limit[0, :, LEVEL],
        )
        double = evidence.rows(np.array([2.0]))[1][0]
        found.append(
            Detectable(
                names[index],
                prior,
                *evidence.smallest(_FACTORS),
                *evidence.smallest(1 / _FACTORS),
                round(double) if double <= MOST_ROWS else None,
            )
        )
    return found


class _Evidence(NamedTuple):
    """Each alternative's mean log-likelihood ratio for rows inside and outside one class."""

    prior: float
    inside: Floats
    outside: Floats
    hidden: Floats
    head_start: Floats
    min_change: float
    r2: float
    limits: Floats
    """The distances of the level that normal variation allows, by scale."""

    def rows(self, factors: Floats, unlucky: bool = False) -> tuple[Floats, Floats]:
        """The priors whose odds are ``factors`` times the reference's, and the delay for each."""
        moved = self.prior * factors / (1 + self.prior * (factors - 1))
        gain = np.outer(moved, self.inside) + np.outer(1 - moved, self.outside)
        gain = np.maximum(gain - unlucky * self.hidden, 1e-12)
        needed = np.maximum(np.log(np.minimum(gain, 1 / BLOCK) / self.head_start), 5)
        # Neighbouring alternatives and the noise of the sum save about two nats at the median.
        tested = ((needed - 2) / gain).min(axis=1) + BLOCK / 2
        return moved, np.maximum(tested, self._rows_to_leave_normal(moved, unlucky))

    def _rows_to_leave_normal(self, moved: Floats, unlucky: bool) -> Floats:
        """A window closes half of what is left of its way to a new level in each half-life."""
        level = self.prior + self.r2 * (moved - self.prior)
        total = level + self.prior
        distance = (level - self.prior) ** 2 * (1 / total + 1 / (2 - total))
        way = np.sqrt(self.limits / distance[:, None]) * (1.2 if unlucky else 1)
        rows = np.where(way < 1, -HALF_LIVES * np.log2(np.maximum(1 - way, 1e-9)), np.inf)
        soonest: Floats = rows.min(axis=1)
        return soonest

    def smallest(self, factors: Floats) -> tuple[float | None, int | None]:
        sure = self.rows(factors, unlucky=True)[1] <= MOST_ROWS
        sure &= np.abs(np.log(factors)) >= np.log1p(self.min_change)
        if not sure.any():
            return None, None
        moved, rows = self.rows(factors[sure][:1])
        return float(moved[0]), round(rows[0])
