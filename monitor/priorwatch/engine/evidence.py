"""The learner's statistics for one model: blocks in; estimates, verdicts and aims out."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.actuator import LEAST_TRUST, Actuator, Aims
from priorwatch.engine.baseline import Baseline
from priorwatch.engine.blocks import Blocks, Buffers
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.detector import Detector, Levels
from priorwatch.engine.guard import build_guard
from priorwatch.engine.misfit import Expectation, Fit, Misfit
from priorwatch.engine.phases import QUIET, SHIFTED, Phases, Verdicts
from priorwatch.engine.rival import CERTAIN, Rival, Rivalry
from priorwatch.engine.tracker import Tracker
from priorwatch.stats.intervals import clarity_at, prior_interval, reference_error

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
    actuator: Actuator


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
        self._clarity = clarity_at(baseline.clarity, reference)
        self.stages = stored or Stages(
            Buffers.empty(len(reference), len(baseline.classes), row),
            Tracker.at(reference),
            Detector.at(reference, self._guard, row),
            Phases.at(reference),
            Misfit.at(baseline),
            Rival.at(baseline),
            Actuator.at(reference),
        )

    def weigh(self, blocks: Blocks) -> Findings:
        """Learn from closed blocks."""
        baseline, stages, guard = self._baseline, self.stages, self._guard
        reference = baseline.profiles.prior
        track = stages.tracker.follow(blocks, reference, baseline.clarity)
        estimate, variance = track.estimate, track.variance + track.lag
        levels = stages.detector.test(blocks, estimate, reference, guard)
        verdicts = stages.phases.judge(blocks, levels, estimate, reference, guard.min_change)
        acting = (verdicts.phase != QUIET) & (not baseline.too_weak)
        fit = stages.misfit.check(blocks, estimate, acting, reference, self._expected)
        belief = np.where(verdicts.phase == SHIFTED, 1, levels.lenient / (levels.lenient + _EVEN))
        contested = np.zeros(len(belief), bool)
        if self._rivalry:
            lead = stages.rival.follow(blocks, estimate, acting, self._rivalry)
            believed = self._rivalry.belief(lead, estimate, reference[blocks.stream])
            belief, contested = belief * believed, believed < 0.5
            certain = (lead > CERTAIN) & (blocks.stream == 0)
            fit.level[certain] = 2
            fit.misfit[certain] = np.maximum(fit.misfit[certain], _RIVAL_MISFIT)
        aims = stages.actuator.aim(
            blocks, track, acting, fit, belief, reference, self._clarity, guard
        )
        low, high = self.interval(estimate, variance, blocks.stream)
        np.minimum(low, track.reach, out=low)
        np.maximum(high, track.reach, out=high)
        shifted = (verdicts.phase == SHIFTED) & acting
        unclear = shifted & (len(baseline.classes) > 2)
        if unclear.any():
            own = reference[blocks.stream]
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

    def interval(self, estimate: Floats, variance: Floats, streams: Ints) -> tuple[Floats, Floats]:
        """95% intervals of ``(n, K)`` estimates, from the tracker's and the reference's error."""
        estimate = np.asfortranarray(estimate)
        clarity = np.asfortranarray(clarity_at(self._baseline.clarity, estimate))
        counts = self._baseline.profiles.counts.T.take(streams, axis=1).T
        fixed = reference_error(estimate, clarity, counts, self._tolerance)
        return prior_interval(estimate, np.asfortranarray(variance) / clarity + fixed)
