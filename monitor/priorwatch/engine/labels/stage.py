"""One model's late labels: they steer its policy, measure its decisions and raise alerts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.alerts.incidents import Incidents
from priorwatch.engine.catalog import Model
from priorwatch.engine.labels import scorecard
from priorwatch.engine.labels.alerts import LabelAlerts
from priorwatch.engine.labels.estimation import Refinement
from priorwatch.engine.labels.expectation import Expectation
from priorwatch.engine.labels.history import ALL_SCORES, RECENT_ESTIMATES, RECENT_SCORES
from priorwatch.engine.labels.lessons import Arrivals, Lessons, Terms
from priorwatch.engine.labels.loss_alarm import LossHistory
from priorwatch.engine.labels.queue import LabelQueue, fill_decisions
from priorwatch.engine.labels.scorecard import (
    ARRIVED,
    DESIGNED,
    FIGURES,
    PRECISION,
    RECENT,
    SO_FAR,
    Scorecard,
)
from priorwatch.engine.labels.selection import BY_CLASS, BY_SCORE, RANDOM, Yardstick
from priorwatch.engine.labels.steering import steer
from priorwatch.engine.labels.trust import BRAKE, BRAKES_AT, LEAST_VARIANCE, Stakes
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.records import Policy, Timeline
from priorwatch.engine.rows.bins import UNREAD
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.summary import UNDECIDED, Labelled
from priorwatch.engine.shift.best_estimate import Shares
from priorwatch.settings.monitor import LabelSettings

_RECENT_ROWS, _RECENT_AUDITS = 20_000, 500
"""The half-life of the recent figures: so many rows, or as many as hold so many audits."""
_LEAST_AUDITS = 20
_WEIGHTS = ("guarded", "steady_recalibration", "slow_recalibration", "fast_recalibration")


class Steered(NamedTuple):
    """After each block."""

    prior: Floats
    power: Floats
    """To aim for."""
    by_labels: Bools
    shares: Shares
    guess_power: Floats
    """What goes with ``shares.weights``."""


class LabelState(Struct):
    """What is stored of a model's labels."""

    lessons: Lessons
    scorecard: Scorecard
    refinement: Refinement
    expectation: Expectation
    losses: LossHistory
    waiting: list[Labelled] = []
    labelled: int = 0
    audited: int = 0
    corrected: int = 0
    scores: tuple[float, float] | None = None
    """The lowest and highest raw score that has had a label outside the audit."""


class LabelStage:
    """Uses no label before it is due."""

    def __init__(
        self, model: Model, settings: LabelSettings, stored: LabelState | None, row: int
    ) -> None:
        baseline, classes = model.baseline, len(model.baseline.classes)
        self._model, self._settings = model, settings
        self.state = state = stored or LabelState(
            Lessons.at(baseline, row),
            Scorecard.empty(classes),
            Refinement.none(baseline),
            Expectation.none(),
            LossHistory(),
        )
        self._usual_fields = _usual_fields(model)
        half_life = max(_RECENT_ROWS, _RECENT_AUDITS / (settings.audit_rate or 1))
        by_design = settings.labels_for == "flagged"
        stakes = _stakes(model, self._usual_fields)
        self._terms = Terms(
            baseline.profiles.prior, Yardstick.of(baseline), stakes, 1.0 * half_life, by_design
        )
        state.waiting[:] = map(self._with_fields, state.waiting)
        size = 8 * (11 + classes + len(model.fields))
        self._queue = LabelQueue(state.waiting, (settings.memory_mb << 20) // size)
        self._alerts = LabelAlerts(baseline, state.losses)
        self._ungraded: list[tuple[Labelled, Ints]] = []
        self.on_due: Callable[[Labelled, Ints], None] | None = None
        """Told of labels, each with the row at which it fell due, before they can alert."""

    def add(self, rows: Labelled) -> None:
        """Queue labels."""
        if len(rows):
            self._queue.add(self._with_fields(rows))

    def steer(self, blocks: Blocks, shares: Shares, aims: Floats, incidents: Incidents) -> Steered:
        """Adjust each block's aim and estimate by the labels due by then, and raise alerts."""
        baseline = self._model.baseline
        rows, block = self._queue.due(blocks) or (self._nothing(), np.arange(0))
        scores = np.ascontiguousarray(rows.calibrated)
        new = Arrivals(
            scores=scores,
            logs=np.log(np.maximum(scores, 1e-12) / baseline.prior),
            cells=baseline.cells(scores).astype(np.int64),
            fields=np.ascontiguousarray(rows.fields),
            labels=rows.labels,
            previous=rows.previous,
            weight=rows.weight,
            audit=rows.audit,
            row=rows.row,
            ts=rows.ts,
            block=block,
        )
        steering = steer(self.state.lessons, self._terms, blocks, shares.estimate, aims, new)
        if self.on_due:
            self.on_due(rows, blocks.row[block])
        self._alerts.read(blocks, block, steering, incidents)
        if len(rows):
            self._ungraded.append((rows, steering.row))
            if not (rows.decision == UNDECIDED).any():
                self._grade()
        reference = self._terms.reference
        refined = self.state.refinement.refine(blocks, reference, shares, aims, steering.advice)
        return Steered(steering.prior, steering.power, steering.steered, *refined)

    def revise(
        self, blocks: Blocks, steered: Steered, timeline: Timeline, policies: list[Policy]
    ) -> Timeline:
        """The timeline, with expected performance by the recalibrated scores."""
        assert timeline.guess is not None
        timeline = timeline._replace(guess=timeline.guess._replace(power=steered.guess_power))
        table, stakes = (
            RuleTable.of(policies, self._model.baseline.classes.names),
            self._terms.stakes,
        )
        self.state.expectation.revise(
            self._model, stakes, blocks, steered.by_labels, timeline, table
        )
        return timeline

    def decided(self, start: int, decisions: Ints) -> None:
        """Take the decisions of the rows from ``start`` on, whose labels may have come first."""
        self._queue.decided(start, decisions)
        for rows, _ in self._ungraded:
            fill_decisions(rows, start, decisions)
        self._grade()

    def report(self) -> dict[str, object]:
        """What the labels say, for a status; docs/labels.md describes it."""
        state, lessons, named = self.state, self.state.lessons, self._model.baseline.named
        kind, savings = int(lessons.selection.kind[0]), lessons.savings
        estimated = lessons.totals[RECENT_ESTIMATES]
        saved = savings.saved[BRAKE] / np.sqrt(savings.variance[BRAKE] + LEAST_VARIANCE)
        report: dict[str, object] = {
            "labelled": state.labelled,
            "audited": state.audited,
            "corrected": state.corrected,
            "waiting": len(self._queue),
            "sample": ("few", "selective", "selective", "random")[kind],
            "chosen_by": {BY_CLASS: "class", BY_SCORE: "score"}.get(kind),
            "scores": state.scores and [float(f"{score:.6g}") for score in state.scores],
            "withdrawn": bool(saved <= BRAKES_AT),
            "weights": dict(zip(_WEIGHTS, lessons.mixture.weights.tolist(), strict=True)),
            "so_far": self._measured(SO_FAR, ALL_SCORES),
            "recent": (recent := self._measured(RECENT, RECENT_SCORES)),
            "note": self._note(kind, "rate" in recent),
        }
        if estimated.any():
            report["estimate_then"] = named(estimated / estimated.sum())
            counts = lessons.selection.counts
            if kind == RANDOM and counts.any():
                report["prior"] = named(counts / counts.sum())
            elif kind == BY_CLASS:
                report["at_least"] = named(np.minimum(counts / estimated.sum(), 1))
        return report

    def _measured(self, span: int, total: int) -> dict[str, object]:
        """The figures that the sample can show, each with its interval."""
        model, card, lessons = self._model, self.state.scorecard, self.state.lessons
        kind, scores = lessons.selection.kind[0], lessons.totals[total]
        figures, coverage, sample = scorecard.figures_of(model), 1.0, DESIGNED
        # In a flood of like rows, an audit looks like a random sample too.
        mostly_audits = self.state.labelled < 2 * self.state.audited
        if kind == RANDOM and scores.any() and not (mostly_audits or self._terms.by_design):
            rows = lessons.totals[ALL_SCORES].sum()
            sample, coverage = ARRIVED, min(card.rows(SO_FAR, ARRIVED) / rows, 1.0)
        elif self.state.audited < _LEAST_AUDITS or not scores.any():
            figures, scores = (), scores[:0]
        found: dict[str, object] = {
            FIGURES[figure]: scorecard.measure(model, card, span, sample, figure, coverage)
            for figure in figures
        }
        if kind != BY_CLASS and sample == DESIGNED and PRECISION in scorecard.figures_of(model):
            if self._terms.by_design:
                found["precision"] = scorecard.measure(model, card, span, DESIGNED, PRECISION, 1)
            elif not mostly_audits:
                found["precision"] = scorecard.measure(model, card, span, ARRIVED, PRECISION, 0)
        if len(scores):
            found["rate"] = scorecard.measure_rates(model, card, span, sample, coverage, scores)
        return found

    def _note(self, kind: int, complete: bool) -> str | None:
        """What the labels cannot show, and what would."""
        if complete or kind not in (BY_CLASS, BY_SCORE):
            return None
        if kind == BY_CLASS:
            return (
                "which rows have labels depends on their class, so labels steer nothing and only "
                "show the least that each class's share can be; if no label means one class, say "
                "so with --default-label and --default-after"
            )
        low, high = self.state.scores or (np.nan, np.nan)
        where = f" (from {low:.3g} to {high:.3g})" if len(self._model.baseline.prior) == 2 else ""
        return (
            f"only rows with some scores have labels{where if self.state.scores else ''}, as when "
            "flagged rows are reviewed; they steer the policy and measure precision, but cannot "
            "show the rate, recall or cost, for which --audit-rate adds a sample of the rest"
        )

    def _grade(self) -> None:
        state, flags_labelled = self.state, self._settings.labels_for == "flagged"
        for rows, numbers in self._ungraded:
            graded = scorecard.grade(self._model, rows, numbers, flags_labelled)
            state.scorecard.add(graded, self._terms.half_life)
            fresh = rows.previous < 0
            state.labelled += int(fresh.sum())
            state.corrected += int((~fresh).sum())
            state.audited += int((fresh & (rows.audit > 0)).sum())
            raw = np.append(rows.raw[(rows.audit == 0) & ~np.isnan(rows.raw)], state.scores or ())
            state.scores = (float(raw.min()), float(raw.max())) if len(raw) else None
        self._ungraded = []

    def _with_fields(self, rows: Labelled) -> Labelled:
        """Events that were kept under other costs count as usual ones; other inputs, as unread."""
        usual = np.tile(self._usual_fields, (len(rows), 1))
        if rows.fields.shape == usual.shape:
            usual = np.where(np.isfinite(rows.fields), rows.fields, usual)
        inputs, shape = rows.inputs, (len(rows), len(self._model.baseline.input_names))
        if inputs is None or inputs.shape != shape:
            inputs = np.full(shape, UNREAD, np.uint8)
        return replace(rows, fields=usual, inputs=inputs if shape[1] else None)

    def _nothing(self) -> Labelled:
        scores, none = np.zeros((0, len(self._model.baseline.classes))), np.arange(0)
        return self._with_fields(Labelled.unlabelled("", "", scores, none, none))


def _usual_fields(model: Model) -> Floats:
    """The mean of each cost field in the reference."""
    sample = model.baseline.sample
    columns = (sample.fields.get(name, np.zeros(0)) for name in model.fields)
    means = [np.nansum(c * sample.weights) / sample.weights.sum() if len(c) else 1 for c in columns]
    return np.array(means, np.float64)


def _stakes(model: Model, usual: Floats) -> Stakes:
    costs = model.costs
    factors = np.zeros((len(model.fields), *costs.constant.shape))
    for name, table in costs.factors.items():
        factors[model.fields.index(name)] = table
    typical = costs.constant + np.tensordot(usual, factors, 1)
    unit = np.ptp(typical, axis=0) @ model.baseline.prior or 1.0
    likeliest = costs.predicts_classes and not costs.fields
    likeliest = likeliest and np.array_equal(costs.constant, 1 - np.eye(len(costs.classes)))
    return Stakes(
        np.ascontiguousarray(costs.constant / unit), factors / unit, float(unit), bool(likeliest)
    )
