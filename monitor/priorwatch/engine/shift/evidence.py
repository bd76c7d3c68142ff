"""The learner's statistics for one model: blocks in; estimates, verdicts and aims out."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks, Buffers
from priorwatch.engine.shift.alternatives import build_guard
from priorwatch.engine.shift.covariate_shift import CERTAIN, Rival, Rivalry
from priorwatch.engine.shift.detector import Detector, Levels
from priorwatch.engine.shift.lifecycle import QUIET, SHIFTED, Phases, Verdicts
from priorwatch.engine.shift.mixture_fit import Expectation, Fit, Misfit
from priorwatch.engine.shift.online_em import Tracker
from priorwatch.engine.shift.shrinkage import LEAST_TRUST, Aims, Shrinkage
from priorwatch.stats.intervals import prior_interval, r2_at, reference_error

_ROWS_PER_MISFIT_TRIAL = 4
"""Overlapping misfit checks are each given the budget of this many rows."""
_EVEN = 400.0
"""The mean likelihood ratio at which half of a shift that has not alerted is applied."""
_RIVAL_MISFIT = 0.01
"""What a certain drift in the inputs counts as."""


class Findings(NamedTuple):
    """After each block."""

    estimate: Floats
    low: Floats
    high: Floats
    levels: Levels
    verdicts: Verdicts
    fit: Fit
    aims: Aims
    shifted: Bools
    reliable: Bools
    unclear: Bools
    """The test has rejected, but the estimate cannot yet say which of many classes moved."""
    contested: Bools
    """A drift in the inputs is the likelier explanation."""


class Stages(Struct):
    """The state of each stage."""

    buffers: Buffers
    tracker: Tracker
    detector: Detector
    phases: Phases
    misfit: Misfit
    rival: Rival
    actuator: Shrinkage


class Evidence:
    """Runs the stages in order. None of them depends on a policy."""

    def __init__(
        self, baseline: Baseline, catalog: Catalog, stored: Stages | None, row: int
    ) -> None:
        self._baseline = baseline
        self._tolerance = baseline.tolerance_under(catalog.monitor)
        self._guard = build_guard(baseline, catalog.monitor, self._tolerance, catalog.keys)
        level = _ROWS_PER_MISFIT_TRIAL / catalog.monitor.false_alarms
        self._expected = Expectation.of(baseline, min(level, 1e-3 / catalog.keys))
        reference = baseline.profiles.prior
        self._rivalry = Rivalry.of(baseline)
        self._r2 = r2_at(baseline.r2, reference)
        self.stages = stored or Stages(
            Buffers.empty(len(reference), len(baseline.classes), row),
            Tracker.at(reference),
            Detector.at(reference, self._guard, row),
            Phases.at(reference),
            Misfit.at(baseline),
            Rival.at(baseline),
            Shrinkage.at(reference),
        )

    def weigh(self, blocks: Blocks) -> Findings:
        """Learn from closed blocks."""
        baseline, stages, guard = self._baseline, self.stages, self._guard
        reference = baseline.profiles.prior
        track = stages.tracker.follow(blocks, reference, baseline.r2)
        estimate, variance = track.estimate, track.variance + track.lag
        levels = stages.detector.test(blocks, estimate, reference, guard)
        verdicts = stages.phases.judge(blocks, levels, estimate, reference, guard.min_change)
        acting = (verdicts.phase != QUIET) & (not baseline.too_weak)
        fit = stages.misfit.check(blocks, estimate, acting, reference, self._expected)
        belief = np.where(verdicts.phase == SHIFTED, 1, levels.lenient / (levels.lenient + _EVEN))
        contested = np.zeros(len(belief), bool)
        if self._rivalry:
            lead = stages.rival.follow(blocks, estimate, acting, self._rivalry)
            believed = self._rivalry.belief(lead, estimate, reference[blocks.segment])
            belief, contested = belief * believed, believed < 0.5
            certain = (lead > CERTAIN) & (blocks.segment == 0)
            fit.level[certain] = 2
            fit.misfit[certain] = np.maximum(fit.misfit[certain], _RIVAL_MISFIT)
        aims = stages.actuator.aim(blocks, track, acting, fit, belief, reference, self._r2, guard)
        low, high = self.interval(estimate, variance, blocks.segment)
        np.minimum(low, track.reach, out=low)
        np.maximum(high, track.reach, out=high)
        shifted = (verdicts.phase == SHIFTED) & acting
        unclear = shifted & (len(baseline.classes) > 2)
        if unclear.any():
            own = reference[blocks.segment]
            unclear &= ((low <= own) & (own <= high)).all(axis=1)
        return Findings(
            estimate,
            low,
            high,
            levels,
            verdicts,
            fit,
            aims,
            shifted=shifted,
            unclear=unclear,
            contested=contested,
            reliable=~aims.drifted
            & ~(acting & (aims.trust < LEAST_TRUST))
            & (not baseline.too_weak),
        )

    def interval(self, estimate: Floats, variance: Floats, segments: Ints) -> tuple[Floats, Floats]:
        """95% intervals of ``(n, K)`` estimates, from the tracker's and the reference's error."""
        estimate = np.asfortranarray(estimate)
        r2 = np.asfortranarray(r2_at(self._baseline.r2, estimate))
        counts = self._baseline.profiles.counts.T.take(segments, axis=1).T
        fixed = reference_error(estimate, r2, counts, self._tolerance)
        return prior_interval(estimate, np.asfortranarray(variance) / r2 + fixed)
