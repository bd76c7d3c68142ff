"""Walking the blocks in order, so that each label steers only what comes after it is due."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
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
)
from priorwatch.engine.labels.lessons import Arrivals, Lessons, Steering, Terms
from priorwatch.engine.labels.loss_alarm import excess_loss
from priorwatch.engine.labels.recalibration import POWER, SLOPES, Gradient, predict
from priorwatch.engine.labels.selection import (
    BY_CLASS,
    BY_SCORE,
    FEW,
    RANDOM,
    total,
)
from priorwatch.engine.labels.trust import BRAKE, proof, ramp
from priorwatch.engine.rows.blocks import Blocks

_ROWS_PER_LABEL = 50
"""The most rows that pass, for all that fades, from one label to the next. However sparse labels
are, some hundreds of them are then remembered."""
_LEAST_TAUGHT = 16


def steer(
    state: Lessons, terms: Terms, blocks: Blocks, estimates: Floats, aims: Floats, new: Arrivals
) -> Steering:
    """Learn from the labels as they fall due, and adjust the aim after each block."""
    size, classes = aims.shape
    out = Steering.empty(size, classes, len(new.row))
    shapes = (SLOPES, classes), classes + 1, classes, *[UNCORRECTED + 1] * 3
    work = _Work._make([Gradient.zero(classes), *map(np.zeros, shapes), np.zeros(BLOCK, np.int64)])
    estimates, aims = np.ascontiguousarray(estimates), np.ascontiguousarray(aims)
    _walk(state, terms, blocks, estimates, aims, new, work, out)
    return out


class _Work(NamedTuple):
    gradient: Gradient
    inputs: Floats
    adjustment: Floats
    posterior: Floats
    losses: Floats
    chances: Floats
    costs: Floats
    """Of each adjustment, on the labels in hand."""
    slots: Ints
    """Of each of those."""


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
    # A literal zero would make Numba compile what takes it a second time.
    past, prior, stop = state.past, terms.reference[0], int(np.int64(0))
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
            rows = _count(state, terms, new, start, stop, work.slots, out)
            _learn(state, terms, new, start, stop, rows, work, out)
        informed = state.selection.kind[0] != FEW and state.taught[0] >= _LEAST_TAUGHT
        # This falls from 1 to 0 once labels have stopped coming.
        fresh = informed * ramp((past.row[NOW] - state.heard[0]) / state.patience[0], 3.0, 1.5)
        if segment == 0:
            _combine(state, fresh)
            history.remember(past)
        if informed:
            _advise(now, state.mixture.weights[GUARDED], state.residuals, fresh, b, out.advice)
        _publish(state, aims[b], terms.reference[segment], informed, b, out)


@inlined
def _coverage(counts: Floats, totals: Floats) -> float:
    """The share of recent rows that have a label, among those old enough to."""
    return min(total(counts) / (total(totals[RECENT_ESTIMATES]) + 1e-9), 1.0)


@kernel
def _count(
    state: Lessons, terms: Terms, new: Arrivals, start: int, stop: int, slots: Ints, out: Steering
) -> float:
    """Tally some labels and judge the sample. Returns how many rows they take to have passed."""
    past, tally, before = state.past, state.selection, state.selection.newest[0]
    newest, heaviest, slot = before, 1.0, slots[0]
    for i in range(start, stop):
        slot = slots[i - start] = history.slot_of(past, new.row[i], new.ts[i], slot)
        out.row[i] = new.row[i] if new.row[i] >= 0 else past.row[slot]
        newest, heaviest = max(newest, out.row[i]), max(heaviest, new.weight[i])
    selection.fade(tally, terms.yardstick, stop - start, newest)
    for i in range(start, stop):
        slot, weight = slots[i - start], new.weight[i]
        # Rows from before the history began have nothing to be counted against.
        recent = selection.recency(tally, out.row[i]) if slot or not past.row[0] else 0.0
        selection.count_label(tally, new.cells[i], new.labels[i], weight, recent)
        if new.previous[i] >= 0:
            selection.count_label(tally, new.cells[i], new.previous[i], -weight, recent)
        else:
            selection.count_row(tally, new.scores[i], past.cells[slot], weight)

    slot = history.slot_of(past, newest, newest, slot)
    after = slot + 1 if slot + 1 < past.used[0] else NOW
    part = ramp(newest + 1.0, past.row[slot], past.row[after] + 1e-9)
    for k in range(len(state.level)):
        state.level[k] = past.features[slot, FEATURES - 1, k]
        for m in range(len(state.totals)):
            state.totals[m, k] = (1 - part) * past.totals[slot, m, k]
            state.totals[m, k] += part * past.totals[after, m, k]

    kind = selection.classify(
        tally, terms.yardstick, _coverage(tally.counts, state.totals), terms.by_design
    )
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
    random = state.selection.kind[0] == RANDOM
    covered = _coverage(state.selection.counts, state.totals)
    for m in range(len(work.costs)):
        work.costs[m], work.chances[m] = 0.0, 1.0
    for fit in range(FITS):
        recalibration.drift(regression, fit, rows, work.gradient)
    for i in range(start, stop):
        fair = selection.teaches(state.selection, terms.yardstick, new.cells[i], covered)
        if not (fair or new.audit[i]):
            continue
        slot, logs, label = work.slots[i - start], new.logs[i], new.labels[i]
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
    for m in range(MIXED + 1):
        work.losses[m] = (work.costs[m] - np.log(work.chances[m])) / 2
    trust.reweigh(state.mixture, work.losses, rows)
    costs, losses = work.costs, work.losses
    saved = costs[GUARDED] - costs[MIXED], costs[UNCORRECTED] - costs[TRUSTED]
    for account, amount in enumerate((saved[0], saved[1], losses[GUARDED] - losses[MIXED])):
        trust.enter(state.savings, account, amount, rows)


@inlined
def _judge(terms: Terms, new: Arrivals, i: int, then: Floats, work: _Work) -> None:
    """Add a label's cost and chance under each adjustment, without those of the one it corrects."""
    posterior, fields = work.posterior, new.fields[i]
    label, previous = new.labels[i], new.previous[i]
    for m in range(len(work.costs)):
        predict(new.logs[i], then[m], terms.reference[0], posterior)
        action = trust.decide(terms.stakes, posterior, fields)
        cost, chance = trust.cost_of(terms.stakes, action, label, fields), posterior[label] + 1e-4
        if previous >= 0:
            cost -= trust.cost_of(terms.stakes, action, previous, fields)
            chance /= posterior[previous] + 1e-4
        work.costs[m] += cost
        if m <= MIXED:
            work.chances[m] *= chance


@kernel
def _combine(state: Lessons, fresh: float) -> None:
    """Work out the present's fits, their mix, and the part of it that is trusted."""
    now, features = state.past.adjustments[NOW], state.past.features[NOW]
    for fit in range(FITS):
        recalibration.adjust(state.regression, fit, features, now[1 + fit])
    share = trust.earned(state.savings, state.selection.kind[0] == BY_SCORE)
    share *= fresh * trust.familiarity(features[1], state.level)
    for k in range(now.shape[1]):
        departure = 0.0
        for m in range(1, 1 + FITS):
            departure += state.mixture.weights[m] * (now[m, k] - now[GUARDED, k])
        now[MIXED, k] = now[GUARDED, k] + departure
        now[TRUSTED, k] = now[GUARDED, k] + share * departure


@kernel
def _advise(
    now: Floats, guarded: float, residuals: Residuals, fresh: float, b: int, out: Advice
) -> None:
    """What the estimate needs. It takes the mix whole, since it is after log loss and not cost."""
    out.weight[b] = fresh * (1 - guarded)
    for k in range(now.shape[1]):
        out.departure[b, k] = fresh * (now[MIXED, k] - now[GUARDED, k])
    for k in range(now.shape[1] - 1 if fresh == 1 else 0):
        out.wander[b, k] = wander(residuals, k)


@kernel
def _publish(
    state: Lessons, aim: Floats, reference: Floats, informed: bool, b: int, out: Steering
) -> None:
    """Move a segment's own aim as labels have moved the whole model's, and apply the brake."""
    now, found = state.past.adjustments[NOW], state.outnumbered[0]
    out.kind[b], out.changed[b] = state.selection.kind[0], state.changed[0]
    out.saving[b] = proof(state.savings, BRAKE)
    if found >= 0:
        out.advice.outnumbered[b] = found
        out.advice.floor[b] = state.selection.counts[found] / total(state.totals[RECENT_ESTIMATES])
    strength = ramp(out.saving[b], trust.BRAKES_AT, trust.BRAKES_FROM)
    strength *= found < 0 or informed
    out.steered[b], out.power[b] = informed or strength < 1, 1 + strength * now[TRUSTED, -1]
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
