"""Walking the blocks in order, so that each label steers only what comes after it is due."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.kernel import BLOCK, inlined, kernel
from priorwatch.engine.labels import history, recalibration, selection, trust
from priorwatch.engine.labels.estimation import Advice, Residuals, add_residual, wander
from priorwatch.engine.labels.history import (
    ESTIMATED,
    FEATURES,
    FITS,
    GUARDED,
    MIXED,
    NOW,
    RECENT_ESTIMATES,
    TRUSTED,
    UNCORRECTED,
    AdjustmentHistory,
)
from priorwatch.engine.labels.loss_alarm import PriorFit, excess_loss
from priorwatch.engine.labels.recalibration import POWER, SLOPES, Gradient, Regression, predict
from priorwatch.engine.labels.selection import (
    BY_CLASS,
    BY_SCORE,
    FEW,
    RANDOM,
    LabelTally,
    Yardstick,
    total,
)
from priorwatch.engine.labels.trust import BRAKE, FIT, TRUST, Mixture, Savings, Stakes, proof, ramp
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks

_ROWS_PER_LABEL = 50
"""The most rows that pass, for all that fades, from one label to the next. However sparse labels
are, some hundreds of them are then remembered."""
_LEAST_TAUGHT = 16
_PATIENCE = 50_000
"""The fewest rows without a label after which what labels taught begins to lapse."""


class Terms(NamedTuple):
    """What is fixed about a model."""

    reference: Floats
    """``(segments, K)`` priors."""
    yardstick: Yardstick
    stakes: Stakes
    half_life: float
    """Of the recent scores' total, in rows."""
    by_design: bool
    """Whether rows are known to get their labels by decision and audit alone."""


class Arrivals(NamedTuple):
    """Labelled rows, in the order of the blocks after which they are due; see ``Labelled``."""

    scores: Floats
    logs: Floats
    """``log(calibrated / reference prior)``"""
    cells: Ints
    fields: Floats
    labels: Ints
    previous: Ints
    weight: Floats
    audit: Floats
    row: Ints
    ts: Ints
    block: Ints


class Steering(NamedTuple):
    """What labels make of each block, and then what is found of each label."""

    prior: Floats
    power: Floats
    """To aim for."""
    steered: Bools
    kind: Ints
    changed: Bools
    """Whether the labelled classes no longer score as in the reference."""
    saving: Floats
    """Of correcting at all, in standard errors."""
    advice: Advice
    row: Ints
    """As in ``Arrivals``, or that of the label's slot."""
    excess: Floats
    """The squared error beyond what a change of prior explains; NaN if it cannot be told."""

    @classmethod
    def empty(cls, blocks: int, classes: int, labels: int) -> "Steering":
        """To be filled."""
        return cls(
            prior=np.empty((blocks, classes)),
            power=np.empty(blocks),
            steered=np.empty(blocks, bool),
            kind=np.empty(blocks, np.int64),
            changed=np.empty(blocks, bool),
            saving=np.empty(blocks),
            advice=Advice.none(blocks, classes),
            row=np.empty(labels, np.int64),
            excess=np.full(labels, np.nan),
        )


class Lessons(NamedTuple):
    """All that one model's labels have taught. The last five have one entry each."""

    past: AdjustmentHistory
    selection: LabelTally
    regression: Regression
    mixture: Mixture
    savings: Savings
    prior_fit: PriorFit
    residuals: Residuals
    level: Floats
    """``(K,)``: the slowest score level, as it stood for the latest labelled row."""
    totals: Floats
    """``(3, K)``: and the totals."""
    taught: Ints
    """How many labels the regression has learnt from."""
    heard: Ints
    patience: Ints
    """The row at which the last of them was due, and the longest that they have taken."""
    outnumbered: Ints
    changed: Bools

    @classmethod
    def at(cls, baseline: Baseline, row: int = 0) -> "Lessons":
        """Before any label."""
        classes, cells = len(baseline.classes), len(baseline.cells)
        return cls(
            past=AdjustmentHistory.at(baseline.prior, cells, row),
            selection=LabelTally.none(classes, cells),
            regression=Regression.at(classes),
            mixture=Mixture.at_first(),
            savings=Savings.none(),
            prior_fit=PriorFit.at(baseline.prior),
            residuals=Residuals.none(classes),
            level=np.zeros(classes),
            totals=np.zeros((3, classes)),
            taught=np.zeros(1, np.int64),
            heard=np.full(1, row),
            patience=np.full(1, _PATIENCE),
            outnumbered=np.full(1, -1),
            changed=np.zeros(1, bool),
        )

    def steer(
        self, terms: Terms, blocks: Blocks, estimates: Floats, aims: Floats, new: Arrivals
    ) -> Steering:
        """Learn from the labels as they fall due, and adjust the aim after each block."""
        size, classes = aims.shape
        out = Steering.empty(size, classes, len(new.row))
        shapes = (SLOPES, classes), classes + 1, classes, UNCORRECTED + 1, UNCORRECTED + 1
        work = _Work._make([Gradient.zero(classes), *map(np.zeros, shapes)])
        estimates, aims = np.ascontiguousarray(estimates), np.ascontiguousarray(aims)
        _walk(self, terms, blocks, estimates, aims, new, work, out)
        return out


class _Work(NamedTuple):
    gradient: Gradient
    inputs: Floats
    adjustment: Floats
    posterior: Floats
    losses: Floats
    costs: Floats
    """Of each adjustment, on the labels in hand."""


@kernel
def _walk(
    state: Lessons,
    terms: Terms,
    blocks: Blocks,
    estimates: Floats,
    aims: Floats,
    new: Arrivals,
    work: _Work,
    out: Steering,
) -> None:
    past, prior, stop = state.past, terms.reference[0], 0
    now = past.adjustments[NOW]
    for b, segment in enumerate(blocks.segment):
        if segment == 0:
            history.count_rows(past, blocks, b, estimates[b], prior, terms.half_life)
            for k in range(len(prior)):
                now[GUARDED, k] = past.features[NOW, 0, k] = np.log(aims[b, k] / prior[k])
                now[ESTIMATED, k] = np.log(estimates[b, k] / prior[k] + 1e-12)
        while stop < len(new.block) and new.block[stop] == b:
            start = stop
            while stop < min(len(new.block), start + BLOCK) and new.block[stop] == b:
                stop += 1
            rows = _count(state, terms, new, start, stop, out)
            _learn(state, terms, new, start, stop, rows, work, out)
        if segment == 0:
            _combine(state)
            history.remember(past)
        _publish(state, aims[b], terms.reference[segment], b, out)


@inlined
def coverage(state: Lessons) -> float:
    """The share of recent rows that have a label, among those old enough to."""
    return min(total(state.selection.counts) / (total(state.totals[RECENT_ESTIMATES]) + 1e-9), 1.0)


@kernel
def _count(
    state: Lessons, terms: Terms, new: Arrivals, start: int, stop: int, out: Steering
) -> float:
    """Tally some labels and judge the sample. Returns how many rows they take to have passed."""
    past, tally, before = state.past, state.selection, state.selection.newest[0]
    newest, heaviest = before, 1.0
    for i in range(start, stop):
        slot = history.slot_of(past, new.row[i], new.ts[i])
        out.row[i] = new.row[i] if new.row[i] >= 0 else past.row[slot]
        newest, heaviest = max(newest, out.row[i]), max(heaviest, new.weight[i])
    selection.fade(tally, terms.yardstick, stop - start, newest)
    for i in range(start, stop):
        row, weight = out.row[i], new.weight[i]
        selection.count_label(tally, new.cells[i], new.labels[i], row, weight)
        if new.previous[i] >= 0:
            selection.count_label(tally, new.cells[i], new.previous[i], row, -weight)
        else:
            cells = past.cells[history.slot_of(past, row, 0)]
            selection.count_row(tally, new.scores[i], cells, weight)

    slot = history.slot_of(past, newest, 0)
    after = slot + 1 if slot + 1 < past.used[0] else NOW
    part = ramp(newest + 1, past.row[slot], past.row[after] + 1e-9)
    for k in range(len(state.level)):
        state.level[k] = past.features[slot, FEATURES - 1, k]
        for m in range(len(state.totals)):
            state.totals[m, k] = (1 - part) * past.totals[slot, m, k]
            state.totals[m, k] += part * past.totals[after, m, k]

    kind = selection.classify(tally, terms.yardstick, coverage(state), terms.by_design)
    if kind == BY_CLASS != tally.kind[0]:
        recalibration.forget(state.regression)
        trust.acquit(state.mixture, state.savings)
        state.taught[0] = 0
    tally.kind[0], state.changed[0] = kind, selection.classes_changed(tally, terms.yardstick)
    estimated, already = state.totals[RECENT_ESTIMATES], state.outnumbered[0]
    found = selection.outnumbered(tally, estimated, heaviest, already)
    state.outnumbered[0] = found if kind == BY_CLASS else -1
    return float(min(max(newest - before, stop - start), _ROWS_PER_LABEL * (stop - start)))


@kernel
def _learn(
    state: Lessons,
    terms: Terms,
    new: Arrivals,
    start: int,
    stop: int,
    rows: float,
    work: _Work,
    out: Steering,
) -> None:
    """Judge each adjustment by those of the labels that can teach, and refit."""
    past, regression, prior = state.past, state.regression, terms.reference[0]
    random, covered = state.selection.kind[0] == RANDOM, coverage(state)
    for fit in range(FITS):
        recalibration.drift(regression, fit, rows, work.gradient)
    for i in range(start, stop):
        fair = selection.teaches(state.selection, terms.yardstick, new.cells[i], covered)
        if not (fair or new.audit[i]):
            continue
        slot, logs, label = history.slot_of(past, out.row[i], 0), new.logs[i], new.labels[i]
        then, features = past.adjustments[slot], past.features[slot]
        _judge(terms, new, i, then, work)
        for k in range(len(prior)):
            work.inputs[POWER, k] = logs[k]
            for m in range(FEATURES):
                work.inputs[m, k] = features[m, k]
        for fit in range(FITS):
            recalibration.adjust(regression, fit, features, work.adjustment)
            predict(logs, work.adjustment, prior, work.posterior)
            recalibration.observe(
                regression, fit, work.inputs, label, new.previous[i], work.posterior, work.gradient
            )
        if new.previous[i] < 0:
            out.excess[i] = excess_loss(
                state.prior_fit, logs, label, then, prior, random, work.posterior
            )
            if random or new.audit[i]:
                predict(logs, then[MIXED], prior, work.posterior)
                weight = 1.0 if random else 1 / new.audit[i]
                add_residual(state.residuals, work.posterior, label, weight, rows / (stop - start))
            wait = past.row[NOW] - min(state.heard[0], out.row[i])
            state.patience[0], state.heard[0] = max(state.patience[0], wait), past.row[NOW]
            state.taught[0] += 1
    for fit in range(FITS):
        recalibration.step(regression, fit, work.gradient)
    trust.reweigh(state.mixture, work.losses, rows)
    trust.enter(state.savings, TRUST, work.costs[MIXED], work.costs[GUARDED], rows)
    trust.enter(state.savings, FIT, work.losses[MIXED], work.losses[GUARDED], rows)
    trust.enter(state.savings, BRAKE, work.costs[TRUSTED], work.costs[UNCORRECTED], rows)
    for m in range(len(work.costs)):
        work.costs[m] = work.losses[m] = 0.0


@inlined
def _judge(terms: Terms, new: Arrivals, i: int, then: Floats, work: _Work) -> None:
    """Add a label's cost and loss under each adjustment, less those of the one it corrects."""
    posterior, fields = work.posterior, new.fields[i]
    for m in range(len(work.costs)):
        predict(new.logs[i], then[m], terms.reference[0], posterior)
        action = trust.decide(terms.stakes, posterior, fields)
        for label, sign in ((new.labels[i], 1.0), (new.previous[i], -1.0)):
            if label >= 0:
                cost = sign * trust.cost_of(terms.stakes, action, label, fields)
                work.costs[m] += cost
                if m <= MIXED:
                    work.losses[m] += (cost - sign * np.log(posterior[label] + 1e-4)) / 2


@kernel
def _combine(state: Lessons) -> None:
    """Work out the present's fits, their mix, and the part of it that is trusted."""
    now, features = state.past.adjustments[NOW], state.past.features[NOW]
    for fit in range(FITS):
        recalibration.adjust(state.regression, fit, features, now[1 + fit])
    share = trust.earned(state.savings, state.selection.kind[0] == BY_SCORE)
    share *= trust.familiarity(features[1], state.level)
    share *= _freshness(state) * _informed(state)
    for k in range(now.shape[1]):
        departure = 0.0
        for m in range(1, 1 + FITS):
            departure += state.mixture.weights[m] * (now[m, k] - now[GUARDED, k])
        now[MIXED, k] = now[GUARDED, k] + departure
        now[TRUSTED, k] = now[GUARDED, k] + share * departure


@inlined
def _freshness(state: Lessons) -> float:
    """Falls from 1 to 0 once labels have stopped coming."""
    return ramp((state.past.row[NOW] - state.heard[0]) / state.patience[0], 3.0, 1.5)


@inlined
def _informed(state: Lessons) -> bool:
    return bool(state.selection.kind[0] != FEW and state.taught[0] >= _LEAST_TAUGHT)


@kernel
def _describe(state: Lessons, b: int, out: Steering) -> None:
    """What the estimate needs. It takes the mix whole, since it is after log loss and not cost."""
    now, fresh = state.past.adjustments[NOW], _freshness(state)
    out.advice.weight[b] = fresh * (1 - state.mixture.weights[GUARDED])
    for k in range(now.shape[1]):
        out.advice.departure[b, k] = fresh * (now[MIXED, k] - now[GUARDED, k])
    for k in range(now.shape[1] - 1 if fresh == 1 else 0):
        out.advice.wander[b, k] = wander(state.residuals, k)


@kernel
def _publish(state: Lessons, aim: Floats, reference: Floats, b: int, out: Steering) -> None:
    """Move a segment's own aim as labels have moved the whole model's, and apply the brake."""
    now, found = state.past.adjustments[NOW], state.outnumbered[0]
    out.kind[b], out.changed[b] = state.selection.kind[0], state.changed[0]
    out.saving[b] = proof(state.savings, BRAKE)
    if found >= 0:
        out.advice.outnumbered[b] = found
        out.advice.floor[b] = state.selection.counts[found] / total(state.totals[RECENT_ESTIMATES])
    strength = ramp(out.saving[b], trust.BRAKES_AT, trust.BRAKES_FROM)
    strength *= found < 0 or _informed(state)
    out.steered[b], out.power[b] = _informed(state) or strength < 1, 1 + strength * now[TRUSTED, -1]
    if _informed(state):
        _describe(state, b, out)
    prior, moved = out.prior[b], False
    for k in range(len(prior)):
        departure = now[TRUSTED, k] - now[GUARDED, k]
        shift = strength * (np.log(aim[k] / reference[k]) + departure)
        prior[k] = reference[k] * np.exp(min(max(shift, -12.0), 12.0))
        moved |= departure != 0 or strength < 1
    whole = total(prior)
    for k in range(len(prior)):
        # Rounding must not move a policy that is the reference's or the guarded one.
        prior[k] = reference[k] if not strength else prior[k] / whole if moved else aim[k]
