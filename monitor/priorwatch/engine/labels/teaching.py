"""What one group of labels teaches: how it was chosen, which adjustment did best, and the fits."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.labels import history, recalibration, selection, trust
from priorwatch.engine.labels.estimation import add_residual
from priorwatch.engine.labels.history import (
    FEATURES,
    FITS,
    GUARDED,
    MIXED,
    NOW,
    RECENT_ESTIMATES,
    SLOWEST,
    TRUSTED,
    UNCORRECTED,
    AdjustmentHistory,
)
from priorwatch.engine.labels.lessons import Arrivals, Lessons, Steering, Terms
from priorwatch.engine.labels.loss_alarm import excess_loss
from priorwatch.engine.labels.recalibration import POWER, SLOPES, Gradient, Regression, predict
from priorwatch.engine.labels.selection import (
    BY_CLASS,
    RANDOM,
    LabelTally,
    total,
)
from priorwatch.engine.labels.trust import BRAKE, FIT, TRUST, Mixture, Savings, ramp

_ROWS_PER_LABEL = 50
"""The most rows that pass, for all that fades, from one label to the next. However sparse labels
are, some hundreds of them are then remembered."""


class Workspace(NamedTuple):
    """Room for one group, of at most ``BLOCK`` labels."""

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

    @classmethod
    def of(cls, classes: int) -> "Workspace":
        """For a model of that size."""
        inputs, slots = np.zeros((SLOPES, classes)), np.zeros(BLOCK, np.int64)
        adjustment, posterior = np.zeros(classes + 1), np.zeros(classes)
        losses, chances, costs = np.zeros((3, UNCORRECTED + 1))
        gradient = Gradient.zero(classes)
        return cls(gradient, inputs, adjustment, posterior, losses, chances, costs, slots)


@kernel
def count(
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
        _tally(tally, past, new, i, slots[i - start], out.row[i])
    _recall(past, newest, history.slot_of(past, newest, newest, slot), state.level, state.totals)
    _judge_sample(state, terms, heaviest)
    return float(min(max(newest - before, stop - start), _ROWS_PER_LABEL * (stop - start)))


@kernel
def _tally(
    tally: LabelTally, past: AdjustmentHistory, new: Arrivals, i: int, slot: int, row: int
) -> None:
    """Count a label, and either take back the one that it corrects or count its row."""
    # Rows from before the history began have nothing to be counted against.
    recent = selection.recency(tally, row) if slot or not past.row[0] else 0.0
    selection.count_label(tally, new.cells[i], new.labels[i], new.weight[i], recent)
    if new.previous[i] >= 0:
        selection.count_label(tally, new.cells[i], new.previous[i], -new.weight[i], recent)
    else:
        selection.count_row(tally, new.scores[i], past.cells[slot], new.weight[i])


@kernel
def _recall(past: AdjustmentHistory, row: int, slot: int, level: Floats, totals: Floats) -> None:
    """The slowest level as it stood for a row, and the totals up to that row."""
    after = slot + 1 if slot + 1 < past.used[0] else NOW
    part = ramp(row + 1.0, past.row[slot], past.row[after] + 1e-9)
    for k in range(len(level)):
        level[k] = past.features[slot, SLOWEST, k]
        for m in range(len(totals)):
            totals[m, k] = (1 - part) * past.totals[slot, m, k]
            totals[m, k] += part * past.totals[after, m, k]


@kernel
def _coverage(counts: Floats, totals: Floats) -> float:
    """The share of recent rows that have a label, among those old enough to."""
    return min(total(counts) / (total(totals[RECENT_ESTIMATES]) + 1e-9), 1.0)


@kernel
def _judge_sample(state: Lessons, terms: Terms, heaviest: float) -> None:
    """Tell how the labels are chosen. If it is by class, what they have taught was false."""
    tally = state.selection
    coverage = _coverage(tally.counts, state.totals)
    kind = selection.classify(tally, terms.yardstick, coverage, terms.by_design)
    if kind == BY_CLASS != tally.kind[0]:
        recalibration.forget(state.regression)
        trust.acquit(state.mixture, state.savings)
        state.taught[0] = 0
    tally.kind[0], state.changed[0] = kind, selection.classes_changed(tally, terms.yardstick)
    estimated, already = state.totals[RECENT_ESTIMATES], state.outnumbered[0]
    found = selection.outnumbered(tally, estimated, heaviest, already)
    state.outnumbered[0] = found if kind == BY_CLASS else -1


@kernel
def learn(
    state: Lessons,
    terms: Terms,
    new: Arrivals,
    start: int,
    stop: int,
    rows: float,
    work: Workspace,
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
        then = past.adjustments[slot]
        _judge(terms, new, i, then, work)
        _observe(regression, logs, past.features[slot], prior, label, new.previous[i], work)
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
    _settle(state.mixture, state.savings, rows, work)


@kernel
def _judge(terms: Terms, new: Arrivals, i: int, then: Floats, work: Workspace) -> None:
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
def _observe(
    regression: Regression,
    logs: Floats,
    features: Floats,
    prior: Floats,
    label: int,
    previous: int,
    work: Workspace,
) -> None:
    """Show a label to each fit, with the features of its row's time."""
    for k in range(len(prior)):
        work.inputs[POWER, k] = logs[k]
        for m in range(FEATURES):
            work.inputs[m, k] = features[m, k]
    for fit in range(FITS):
        recalibration.adjust(regression, fit, features, work.adjustment)
        predict(logs, work.adjustment, prior, work.posterior)
        recalibration.observe(
            regression, fit, work.inputs, label, previous, work.posterior, work.gradient
        )


@kernel
def _settle(mixture: Mixture, savings: Savings, rows: float, work: Workspace) -> None:
    """Enter the group's costs and losses in the mix and in the accounts."""
    costs, losses = work.costs, work.losses
    for m in range(MIXED + 1):
        losses[m] = (costs[m] - np.log(work.chances[m])) / 2
    trust.reweigh(mixture, losses, rows)
    for account, saved in (
        (TRUST, costs[GUARDED] - costs[MIXED]),
        (BRAKE, costs[UNCORRECTED] - costs[TRUSTED]),
        (FIT, losses[GUARDED] - losses[MIXED]),
    ):
        trust.enter(savings, account, saved, rows)
