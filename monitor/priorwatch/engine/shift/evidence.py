"""The learner's statistics for one model: blocks in; estimates, verdicts and aims out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.reference.rounding import Rounding
from priorwatch.engine.rows.blocks import Blocks, Buffers
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.shift import first_rows
from priorwatch.engine.shift.alternatives import build_guard
from priorwatch.engine.shift.best_estimate import Shares, best_estimate
from priorwatch.engine.shift.detector import Detector, Levels
from priorwatch.engine.shift.lifecycle import Lifecycle, Phase, Phases
from priorwatch.engine.shift.online_em import Tracker
from priorwatch.engine.shift.segments import Traffic
from priorwatch.engine.shift.shrinkage import Factors, Signs, floors, is_label_shift, shrink
from priorwatch.engine.shift.signals import signals
from priorwatch.engine.shift.signs import Appraiser, Window
from priorwatch.engine.variation.envelope import MOST_CLUSTERING
from priorwatch.engine.variation.gauge import Gauge, GaugeState, Readings
from priorwatch.engine.variation.scales import FULL_ROWS, LEVEL, RECENT
from priorwatch.engine.variation.ties import tie_limit
from priorwatch.engine.variation.windows import WITHIN
from priorwatch.stats.correction import logit

_REJECTS = 100.0
"""The mean likelihood ratio from which a correction may begin. An alert takes far more."""
_ROWS_PER_LOOK = 4
"""Overlapping looks at the windows are each given the budget of this many rows."""


class Findings(NamedTuple):
    """After each block."""

    shares: Shares
    signs: Signs
    factors: Factors
    levels: Levels
    readings: Readings
    phases: Phases


class Stages(Struct):
    """The state of each stage."""

    buffers: Buffers
    gauge: GaugeState
    tracker: Tracker
    detector: Detector
    lifecycle: Lifecycle
    traffic: Traffic
    usual: Floats
    """``(segments, K)``: the shares that alerts count as normal."""
    first_rows: Floats
    """``(cells, K)``: for a baseline made without rows, the scores of the stream's first ones."""
    decimals: int
    """The most that any raw score has had."""


class Evidence:
    """Runs the stages in order. None of them depends on a policy."""

    def __init__(self, model: Model, catalog: Catalog, stored: Stages | None, row: int) -> None:
        self._model, self._catalog = model, catalog
        # A baseline without rows is filled in from the stream, and other models may share it.
        baseline = self._baseline = (
            model.baseline if model.baseline.rows else replace(model.baseline)
        )
        parts, settings, reference = baseline.components, catalog.monitor, baseline.profiles.prior
        self.components = parts
        gauge = stored.gauge if stored else GaugeState.at(parts)
        self._guard = build_guard(baseline, settings, catalog.keys, gauge.normal)
        level = min(_ROWS_PER_LOOK / settings.false_alarms, 1e-3 / catalog.keys)
        ties = tie_limit(baseline.sample, baseline.envelope.ties)
        self._gauge = Gauge(parts, baseline.envelope, gauge, ties, settings.min_change, level)
        self._appraise = Appraiser(baseline, baseline.tolerance_under(settings))
        self._floors = self._floors_of(reference) if baseline.rows else None
        self._rounding = Rounding(baseline)
        self.stages = stored or Stages(
            buffers=Buffers.empty(len(reference), len(baseline.classes), row),
            gauge=gauge,
            tracker=Tracker.at(reference),
            detector=Detector.at(reference, self._guard, row),
            lifecycle=Lifecycle.at(len(reference)),
            traffic=Traffic.at(reference, row),
            usual=reference.copy(),
            first_rows=np.zeros(parts.cells.shape[1:] if not baseline.rows else (0, 0)),
            decimals=self._rounding.at_first,
        )

    def cut(self, rows: Summary, flush: bool) -> Blocks:
        """Take accepted rows, and return the blocks that they close; with ``flush``, all."""
        baseline, stages = self._baseline, self.stages
        rows, stages.decimals = self._rounding.restore(rows, stages.buffers.rows, stages.decimals)
        return stages.buffers.add(rows, baseline.profiles.tilt, self._catalog.monitor.window, flush)

    def weigh(self, blocks: Blocks, inputs: Floats | float = 0.0) -> Findings:
        """Learn from closed blocks. ``inputs`` are the nats that those give against label shift."""
        baseline, stages, segment = self._baseline, self.stages, blocks.segment
        reference, ordered = baseline.profiles.prior, baseline.envelope.ordered[segment]
        checked = self._checked(blocks)
        readings = self._gauge.measure(blocks, checked)
        seen, effect = readings.excursions, readings.limits.design_effect[:, LEVEL].copy()
        track = stages.tracker.follow(blocks, effect, reference, baseline.r2)
        np.minimum(effect, MOST_CLUSTERING, out=effect, where=ordered)
        levels = stages.detector.test(blocks, effect, track.estimate, reference, self._guard)

        # The test does not see a change that was accepted, and is slow to see one among bursts.
        accepted = np.isfinite(stages.gauge.normal.rows)[segment]
        abnormal = ordered & (seen.standing[:, LEVEL] != WITHIN)
        rejected = (levels.lenient >= _REJECTS) | abnormal | accepted
        if not checked.all():
            rejected &= checked | first_rows.harmless(track.estimate, reference[0])
        window = Window(
            segment=segment,
            estimate=track.estimate,
            sampling=track.variance,
            level=readings.level,
            cells=seen.cells,
            rows=seen.rows,
            scale=seen.scale,
            misfit=np.where(readings.stuck, np.inf, readings.misfit),
            allowed=readings.limits.distance[:, 0],
            rejected=rejected,
            inputs=inputs,
        )
        signs = self._appraise(window)
        factors = self._shrink(blocks, signs, checked)
        recent = FULL_ROWS[RECENT] / effect
        shares = best_estimate(signs, factors, readings.level, recent, baseline, readings.wandering)
        shares.stretch(track.reach, (track.reach != track.estimate) & ~readings.wandering[:, None])

        signal = signals(
            readings,
            levels,
            signs,
            factors,
            self._material(shares, signs, readings.wandering, segment),
        )
        delay = np.minimum((blocks.row - levels.onset_row) * (levels.strict >= 1), seen.rows)
        phases = stages.lifecycle.follow(segment, readings.rows, signal, delay, seen.broke)
        shares = shares.unbounded(phases.phase == Phase.BROKEN)
        return Findings(shares, signs, factors, levels, readings, phases)

    def accept(self, segments: list[int], estimates: Floats) -> None:
        """Make the present, whose shares are ``estimates``, these segments' normal for alerts."""
        stages, catalog = self.stages, self._catalog
        for segment in segments:
            self._gauge.accept(segment)
            stages.detector.forget(segment)
        stages.usual[segments], stages.lifecycle.phase[segments] = estimates, Phase.NORMAL
        normal = stages.gauge.normal
        self._guard = build_guard(self._baseline, catalog.monitor, catalog.keys, normal)

    def _checked(self, blocks: Blocks) -> Bools:
        """Which blocks have a reference to be compared with."""
        if self._baseline.rows:
            return np.ones(len(blocks.segment), bool)
        checked = first_rows.gather(self.stages.first_rows, blocks)
        if self._floors is None and checked.any():
            prior = first_rows.adopt(self.stages.first_rows, self._baseline.components)
            self._floors = self._floors_of(prior[None])
        return checked

    def _shrink(self, blocks: Blocks, signs: Signs, checked: Bools) -> Factors:
        floor = 0.0 if self._floors is None else self._floors[blocks.segment] * checked[:, None]
        factors = shrink(signs, floor)
        if not self._baseline.segments:
            return factors
        reference = self._baseline.profiles.prior
        borrowed, least = self.stages.traffic.lend(blocks, factors.prior, signs.variance, reference)
        return shrink(signs._replace(variance=np.maximum(signs.variance, least)), floor, borrowed)

    def _material(self, shares: Shares, signs: Signs, wandering: Bools, segment: Ints) -> Bools:
        """Whether the odds of some class are far enough from the normal to be worth an alert."""
        usual, least = self.stages.usual[segment], np.log1p(self._catalog.monitor.min_change)
        clean = ~wandering & is_label_shift(signs) & (usual == signs.reference).all(axis=1)
        now = np.where(clean[:, None], signs.estimate, shares.estimate)
        material: Bools = (np.abs(logit(now) - logit(usual)) >= least).any(axis=1)
        return material & (not self._baseline.too_weak)

    def _floors_of(self, priors: Floats) -> Floats:
        return np.array([floors(prior, self._model.costs_of(s)) for s, prior in enumerate(priors)])
