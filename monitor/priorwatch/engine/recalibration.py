"""Late labels choose how far to correct, and recalibrate what a change of prior cannot mend.

Six candidates are weighted by their recent log loss. Each is judged as it stood when the labelled
row was scored, so one that adapts faster than labels arrive gains nothing by it.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.baseline import Baseline
from priorwatch.engine.blocks import Blocks
from priorwatch.engine.kernel import kernel

CANDIDATES = ("guarded", "none", "half", "full", "slow_recalibration", "fast_recalibration")
_OF_FULL = np.array([0.0, 0.0, 0.5, 1.0, 0.0, 0.0])
_OF_GUARDED = np.array([1.0, 0.0, 0.0, 0.0, 1.0, 1.0])
"""How much of the estimated shift, and of the guarded one, each candidate applies."""
_TRUST = np.array([0.85, 0.02, 0.02, 0.02, 0.07, 0.02])
"""Each candidate's weight before any label."""
_JUDGING = 400.0
_AUDITING = 2000.0
"""Half-lives, in labels."""
_FADES = np.log(2) / np.array([2000.0, 250.0])
"""What the slow and the fast recalibration forget at each label."""
_STIFFNESS = 2.0
"""The precision with which recalibration is drawn back to none."""
_LEAST_POWER = 0.02
_LEAST_LABELS = 64
_LEAST_RARE = 40
"""Labels must be enough to hold this many rows outside the main class before they steer."""
_LEANING = 3.5
"""Standard errors by which labelled rows may lean toward or away from the main class."""
FEW, ONE_SIDED, SELECTIVE, UNPROVEN, RANDOM = range(5)
_USED, _SPACING, _REACH, _LABELLED, _TOO_LATE, _KIND = range(6)


class Arrivals(NamedTuple):
    """Labelled rows, in the order of the blocks after which they are due."""

    logs: Floats
    """``log(calibrated / reference prior)``"""
    cells: Ints
    labels: Ints
    row: Ints
    ts: Ints
    block: Ints


class Steering(NamedTuple):
    """What labels make of each block's aim."""

    prior: Floats
    power: Floats
    kind: Ints
    """Whether labels so far are a ``RANDOM`` sample of the rows, or why not."""
    excess: Floats
    """For each label, the squared error beyond what the guarded correction expected."""


class Recalibrator(NamedTuple):
    """One model's candidates and their past."""

    fits: Floats
    """``(2, K + 1)``: a bias for each class, then the power less one."""
    information: Floats
    """``(2, 2 K + 1)``: its precision, as the biases' diagonal, the power's column, a corner."""
    losses: Floats
    past: Floats
    """``(slots, 4, K + 1)``: the full and guarded shifts, and both fits, when each slot began."""
    past_cells: Floats
    past_marks: Ints
    """``(slots, 2)``: the row and clock at which each slot began."""
    cells: Floats
    """``(2, cells)``: where labelled rows fell, and where the rows of their time did."""
    audit: Floats
    """``(2, K)``: the labels' counts, and what the estimate said of the same rows."""
    counters: Ints

    @classmethod
    def at(cls, baseline: Baseline) -> "Recalibrator":
        """Before any label."""
        classes, cells = len(baseline.classes), len(baseline.cells)
        slots = int(np.clip(2048 // classes, 16, 256))
        information = np.tile(np.repeat([_STIFFNESS, 0, _STIFFNESS], [classes, classes, 1]), (2, 1))
        return cls(
            fits=np.zeros((2, classes + 1)),
            information=information,
            losses=np.zeros(len(CANDIDATES)),
            past=np.zeros((slots, 4, classes + 1)),
            past_cells=np.zeros((slots, cells)),
            past_marks=np.tile([0, np.iinfo(np.int64).min], (slots, 1)),
            cells=np.zeros((2, cells)),
            audit=np.zeros((2, classes)),
            counters=np.array([1, 32, -1, 0, 0, FEW]),
        )

    def steer(
        self, blocks: Blocks, estimates: Floats, aims: Floats, baseline: Baseline, new: Arrivals
    ) -> Steering:
        """Learn from the labels as they fall due, and adjust the aim after each block."""
        reference, joint = baseline.profiles.prior, baseline.profiles.cells[0] * baseline.prior
        rarity = 1 - joint[:, baseline.prior.argmax()] / (joint.sum(axis=1) + 1e-300)
        size, own = len(blocks.stream), reference[blocks.stream]
        out = Steering(
            np.empty_like(aims), np.empty(size), np.empty(size, np.int64), np.empty(len(new.row))
        )
        work = np.zeros((3, max(reference.shape[1] + 1, len(CANDIDATES))))
        _steer(
            self,
            blocks,
            np.log(estimates / own),
            np.log(aims / own),
            reference,
            rarity,
            new,
            work,
            out,
        )
        unsteered = out.kind != RANDOM
        out.prior[unsteered] = aims[unsteered]
        return out

    def report(self, baseline: Baseline) -> dict[str, object]:
        """What the labels say, for a status."""
        kind = int(self.counters[_KIND])
        report: dict[str, object] = {
            "labelled": int(self.counters[_LABELLED]),
            "too_late": int(self.counters[_TOO_LATE]),
            "sample": ("few", "selective", "selective", "few", "random")[kind],
        }
        if kind == RANDOM:
            seen, estimated = self.audit / self.audit[0].sum()
            weights = _TRUST * np.exp(-self.losses)
            report |= {
                "prior": baseline.named(seen),
                "estimate_then": baseline.named(estimated),
                "weights": dict(zip(CANDIDATES, (weights / weights.sum()).tolist(), strict=True)),
            }
        return report


@kernel
def _predict(
    logs: Floats,
    then: Floats,
    of_full: float,
    of_guarded: float,
    fit: Floats,
    reference: Floats,
    out: Floats,
) -> None:
    """A candidate's posterior for one row, given the shifts in force ``then``."""
    total = first = 0.0
    classes = len(logs)
    for k in range(classes):
        shift = of_full * then[0, k] + of_guarded * then[1, k] + fit[k]
        shift += (1 + fit[classes]) * logs[k]
        first = first if k else shift
        out[k] = reference[k] * (np.exp(min(shift - first, 600.0)) if k else 1.0)
        total += out[k]
    for k in range(classes):
        out[k] /= total


@kernel
def _judge(
    losses: Floats, logs: Floats, label: int, then: Floats, reference: Floats, work: Floats
) -> float:
    """Charge each candidate for one label, and return the guarded one's excess squared error."""
    shares, nothing, excess = work[0], work[2], 0.0
    for c in range(len(CANDIDATES)):
        fit = nothing if c < 4 else then[c - 2]
        _predict(logs, then, _OF_FULL[c], _OF_GUARDED[c], fit, reference, shares)
        losses[c] = losses[c] * (1 - np.log(2.0) / _JUDGING) - np.log(max(shares[label], 1e-6))
        for k in range(len(logs) if c == 0 else 0):
            excess += 2 * shares[k] * (shares[k] - (k == label))
    return excess


@kernel
def _learn(
    fit: Floats, information: Floats, fade: float, logs: Floats, label: int, shares: Floats
) -> None:
    """One step of Newton's method, given the fit's own posterior. Overwrites ``shares``.

    With two classes the first one's bias stays at zero.
    """
    classes = len(logs)
    first, mean, variance, taken = 0 if classes > 2 else 1, 0.0, 0.0, 0.0
    for k in range(classes):
        mean += shares[k] * logs[k]
    pull = mean - logs[label] + fade * _STIFFNESS * fit[classes]
    for k in range(classes):
        share, centred = shares[k], logs[k] - mean
        variance += share * centred**2
        information[k] += share * (1 - share) + fade * (_STIFFNESS - information[k])
        information[classes + k] += share * centred - fade * information[classes + k]
        shares[k] = share - (k == label) + fade * _STIFFNESS * fit[k]
        lean = information[classes + k] / information[k] if k >= first else 0.0
        pull -= lean * shares[k]
        taken += lean * information[classes + k]
    information[-1] = corner = information[-1] + variance + fade * (_STIFFNESS - information[-1])
    step = min(max(pull / max(corner - taken, 0.05 * corner), -0.1), 0.1)
    step = min(step, fit[classes] + 1 - _LEAST_POWER)
    fit[classes] -= step
    for k in range(first, classes):
        fit[k] -= (shares[k] - information[classes + k] * step) / information[k]


@kernel
def _tally(
    state: Recalibrator, slot: int, cell: int, label: int, reference: Floats, keep: float
) -> None:
    """Set one label beside the rows, and the estimate, of its time."""
    cells, audit, rows = state.cells, state.audit, 0.0
    for c in range(cells.shape[1]):
        rows += state.past_cells[slot, c]
    for c in range(cells.shape[1] if rows else 0):
        cells[0, c] = cells[0, c] * keep + (c == cell)
        cells[1, c] = cells[1, c] * keep + state.past_cells[slot, c] / rows
    for k in range(len(reference)):
        audit[0, k] = audit[0, k] * keep + (k == label)
        audit[1, k] = audit[1, k] * keep + reference[k] * np.exp(state.past[slot, 0, k])


@kernel
def _kind(
    cells: Floats, audit: Floats, reference: Floats, rarity: Floats, rare: float, last: int
) -> int:
    """Labels that do not fall where the rows of their time fell are no random sample."""
    count = divergence = lean = mean = square = 0.0
    for c in range(cells.shape[1]):
        count += cells[0, c]
        divergence += cells[0, c] * np.log((cells[0, c] + 1e-9) / (cells[1, c] + 0.1))
        lean += (cells[0, c] - cells[1, c]) * rarity[c]
        mean += cells[1, c] * rarity[c]
        square += cells[1, c] * rarity[c] ** 2
    if count < _LEAST_LABELS:
        return FEW
    for k in range(len(reference)):
        due = min(count - audit[1, k], count * (1 - reference[k]))
        if count - audit[0, k] < 0.15 * due and due > 10:
            return ONE_SIDED
    strictness = 0.6 if last == SELECTIVE else 1.0
    if divergence > strictness * max(cells.shape[1] + 10, 0.01 * count):
        return SELECTIVE
    # A rare class is too few rows to show in the divergence. Fading lowers the variance.
    if lean**2 > (strictness * _LEANING) ** 2 * 0.7 * (square - mean**2 / count) + 1:
        return SELECTIVE
    return RANDOM if count * rare > _LEAST_RARE else UNPROVEN


@kernel
def _blend(
    state: Recalibrator,
    full: Floats,
    guarded: Floats,
    reference: Floats,
    weights: Floats,
    prior: Floats,
) -> float:
    """Write the weighted candidates' prior, and return their power."""
    losses, fits, least = state.losses, state.fits, state.losses[0]
    total = of_full = of_guarded = 0.0
    for c in range(len(CANDIDATES)):
        least = min(least, losses[c])
    for c in range(len(CANDIDATES)):
        losses[c] = min(losses[c] - least, 20.0)
        weights[c] = _TRUST[c] * np.exp(-losses[c])
        total += weights[c]
    for c in range(len(CANDIDATES)):
        of_full += weights[c] / total * _OF_FULL[c]
        of_guarded += weights[c] / total * _OF_GUARDED[c]
    slow, fast, total = weights[4] / total, weights[5] / total, 0.0
    for k in range(len(prior)):
        shift = of_full * full[k] + of_guarded * guarded[k] + slow * fits[0, k] + fast * fits[1, k]
        prior[k] = reference[k] * np.exp(min(max(shift, -30.0), 30.0))
        total += prior[k]
    for k in range(len(prior)):
        prior[k] /= total
    return float(1 + slow * fits[0, -1] + fast * fits[1, -1])


@kernel
def _steer(
    state: Recalibrator,
    blocks: Blocks,
    full: Floats,
    guarded: Floats,
    reference: Floats,
    rarity: Floats,
    new: Arrivals,
    work: Floats,
    out: Steering,
) -> None:
    fits, past, marks, counters = state.fits, state.past, state.past_marks, state.counters
    whole, i, slot, rare = reference[0], 0, 0, 1.0
    for k in range(len(whole)):
        rare = min(rare, 1 - whole[k])
    keep = 1 - np.log(2.0) / max(_AUDITING, 2 * _LEAST_RARE / rare)
    for b in range(len(blocks.stream)):
        s, last, first = blocks.stream[b], counters[_USED] - 1, i
        for r in range(blocks.starts[b], blocks.starts[b + 1] if s == 0 else 0):
            state.past_cells[last, blocks.cells[r]] += 1
        while i < len(new.block) and new.block[i] == b:
            column, mark = (0, new.row[i]) if new.row[i] >= 0 else (1, new.ts[i])
            slot = min(slot, last)
            while slot < last and marks[slot + 1, column] <= mark:
                slot += 1
            while slot > 0 and marks[slot, column] > mark:
                slot -= 1
            counters[_REACH] = max(counters[_REACH], blocks.row[b] - marks[slot, 0])
            logs, label, known = new.logs[i], new.labels[i], marks[slot, column] <= mark
            counters[_LABELLED if known else _TOO_LATE] += 1
            out.excess[i] = np.nan
            if known:
                out.excess[i] = _judge(state.losses, logs, label, past[slot], whole, work)
                for f in range(2):
                    _predict(logs, past[slot], 0.0, 1.0, fits[f], whole, work[0])
                    _learn(fits[f], state.information[f], _FADES[f], logs, label, work[0])
                _tally(state, slot, new.cells[i], label, whole, keep)
            i += 1
        if i > first:
            counters[_KIND] = _kind(state.cells, state.audit, whole, rarity, rare, counters[_KIND])
        if i > first and ONE_SIDED <= counters[_KIND] <= SELECTIVE:
            for c in range(len(CANDIDATES)):
                state.losses[c] = 0.0
            for k in range(len(whole) + 1):
                fits[0, k] = fits[1, k] = 0.0
        power = _blend(state, full[b], guarded[b], reference[s], work[1], out.prior[b])
        out.kind[b], out.power[b] = counters[_KIND], power if counters[_KIND] == RANDOM else 1.0

        if s == 0 and blocks.row[b] - marks[last, 0] >= counters[_SPACING]:
            if last + 1 == len(past):
                last = _make_room(past, state.past_cells, marks, counters) - 1
            counters[_USED] = last + 2
            marks[last + 1, 0], marks[last + 1, 1] = blocks.row[b], blocks.clock[b]
            for c in range(state.past_cells.shape[1]):
                state.past_cells[last + 1, c] = 0.0
            for k in range(len(whole) + 1):
                past[last + 1, 2, k], past[last + 1, 3, k] = fits[0, k], fits[1, k]
            for k in range(len(whole)):
                past[last + 1, 0, k], past[last + 1, 1, k] = full[b, k], guarded[b, k]


@kernel
def _make_room(past: Floats, cells: Floats, marks: Ints, counters: Ints) -> int:
    """Drop the slots that labels have moved past, or join them in pairs. Returns those left."""
    slots = len(past)
    reach = counters[_REACH]
    spare = 0
    while reach >= 0 and spare < slots - 2 and marks[-1, 0] - marks[spare + 1, 0] > 1.5 * reach:
        spare += 1
    first, stride = (spare, 1) if spare >= slots // 4 else (0, 2)
    left = (slots - first) // stride
    for slot in range(left):
        source = first + slot * stride
        marks[slot, 0], marks[slot, 1] = marks[source, 0], marks[source, 1]
        for c in range(cells.shape[1]):
            cells[slot, c] = cells[source, c] + (cells[source + 1, c] if stride == 2 else 0.0)
        for part in range(4):
            for k in range(past.shape[2]):
                past[slot, part, k] = past[source, part, k]
    if stride == 2:
        counters[_SPACING] = max(counters[_SPACING], (marks[left - 1, 0] - marks[0, 0]) // left)
    elif left < slots // 4:
        counters[_SPACING] = max(counters[_SPACING] // 2, 32)
    counters[_REACH] = reach - reach // 4 if reach > 0 else reach
    return left
