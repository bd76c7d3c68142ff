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
_TRUST = np.array([0.85, 0.02, 0.02, 0.02, 0.07, 0.02])
"""Each candidate's weight before any label."""
_JUDGING = 400.0
_LEARNING = np.array([2000.0, 250.0])
_AUDITING = 2000.0
"""Half-lives, in labels."""
_STIFFNESS = 2.0
"""The precision with which recalibration is drawn back to none."""
_LEAST_POWER = 0.02
_LEAST_LABELS = 64
FEW, ONE_SIDED, SELECTIVE, RANDOM = range(4)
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
    """Whether labels so far are ``FEW``, ``ONE_SIDED``, ``SELECTIVE`` by score, or ``RANDOM``."""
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
        self, blocks: Blocks, estimates: Floats, aims: Floats, reference: Floats, new: Arrivals
    ) -> Steering:
        """Learn from the labels as they fall due, and adjust the aim after each block."""
        size, own = len(blocks.stream), reference[blocks.stream]
        out = Steering(
            np.empty_like(aims), np.empty(size), np.empty(size, np.int64), np.empty(len(new.row))
        )
        work = np.zeros((3, max(reference.shape[1] + 1, len(CANDIDATES))))
        _steer(self, blocks, np.log(estimates / own), np.log(aims / own), reference, new, work, out)
        unsteered = out.kind != RANDOM
        out.prior[unsteered] = aims[unsteered]
        return out

    def report(self, baseline: Baseline) -> dict[str, object]:
        """What the labels say, for a status."""
        kind = int(self.counters[_KIND])
        report: dict[str, object] = {
            "labelled": int(self.counters[_LABELLED]),
            "too_late": int(self.counters[_TOO_LATE]),
            "sample": ("few", "selective", "selective", "random")[kind],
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
def _steer(
    state: Recalibrator,
    blocks: Blocks,
    full: Floats,
    guarded: Floats,
    reference: Floats,
    new: Arrivals,
    work: Floats,
    out: Steering,
) -> None:
    fits, information, losses, past, past_cells, past_marks, cells, audit, counters = state
    logs, label_cells, labels, label_rows, label_times, due = new
    priors, powers, kinds, excess = out
    classes, slots, size = reference.shape[1], len(past), cells.shape[1]
    shares, weights = 0, 1

    nothing, i, slot = work[2], 0, 0
    for b in range(len(blocks.stream)):
        s, last = blocks.stream[b], counters[_USED] - 1
        for r in range(blocks.starts[b], blocks.starts[b + 1] if s == 0 else 0):
            past_cells[last, blocks.cells[r]] += 1
        first_label = i
        while i < len(due) and due[i] == b:
            column, mark = (0, label_rows[i]) if label_rows[i] >= 0 else (1, label_times[i])
            slot = min(slot, last)
            while slot < last and past_marks[slot + 1, column] <= mark:
                slot += 1
            while slot >= 0 and past_marks[slot, column] > mark:
                slot -= 1
            age = blocks.row[b] - past_marks[max(slot, 0), 0]
            counters[_REACH] = max(counters[_REACH], age)
            if slot < 0:
                counters[_TOO_LATE] += 1
                excess[i], slot, i = np.nan, 0, i + 1
                continue
            counters[_LABELLED] += 1

            for c in range(len(CANDIDATES)):
                fit = nothing if c < 4 else past[slot, c - 2]
                of_full = 0.5 if c == 2 else 1.0 if c == 3 else 0.0
                of_guarded = 1.0 if c == 0 or c >= 4 else 0.0
                _predict(logs[i], past[slot], of_full, of_guarded, fit, reference[0], work[shares])
                right = max(work[shares, labels[i]], 1e-6)
                losses[c] = losses[c] * (1 - np.log(2.0) / _JUDGING) - np.log(right)
                if c == 0:
                    excess[i] = -2 * work[shares, labels[i]]
                    for k in range(classes):
                        excess[i] += 2 * work[shares, k] ** 2

            # One step of Newton's method for each fit, on a precision that is diagonal but for
            # the power's row and column. With two classes the first one's bias stays at zero.
            for f in range(2):
                _predict(logs[i], past[slot], 0.0, 1.0, fits[f], reference[0], work[shares])
                fade, mean, variance = np.log(2.0) / _LEARNING[f], 0.0, 0.0
                for k in range(classes):
                    mean += work[shares, k] * logs[i, k]
                pull = mean - logs[i, labels[i]] + fade * _STIFFNESS * fits[f, classes]
                taken = 0.0
                for k in range(classes):
                    share, centred = work[shares, k], logs[i, k] - mean
                    variance += share * centred**2
                    information[f, k] += share * (1 - share) + fade * (
                        _STIFFNESS - information[f, k]
                    )
                    information[f, classes + k] += (
                        share * centred - fade * information[f, classes + k]
                    )
                    work[shares, k] = share - (k == labels[i]) + fade * _STIFFNESS * fits[f, k]
                    if k or classes > 2:
                        lean = information[f, classes + k] / information[f, k]
                        pull -= lean * work[shares, k]
                        taken += lean * information[f, classes + k]
                corner = information[f, -1] + variance + fade * (_STIFFNESS - information[f, -1])
                information[f, -1] = corner
                step = min(max(pull / max(corner - taken, 0.05 * corner), -0.1), 0.1)
                step = min(step, fits[f, classes] + 1 - _LEAST_POWER)
                fits[f, classes] -= step
                for k in range(0 if classes > 2 else 1, classes):
                    fits[f, k] -= (
                        work[shares, k] - information[f, classes + k] * step
                    ) / information[f, k]

            keep, rows = 1 - np.log(2.0) / _AUDITING, 0.0
            for c in range(size):
                rows += past_cells[slot, c]
            for c in range(size if rows else 0):
                cells[0, c] = cells[0, c] * keep + (c == label_cells[i])
                cells[1, c] = cells[1, c] * keep + past_cells[slot, c] / rows
            for k in range(classes):
                audit[0, k] = audit[0, k] * keep + (k == labels[i])
                audit[1, k] = audit[1, k] * keep + reference[0, k] * np.exp(past[slot, 0, k])
            i += 1

        if i > first_label:
            # Labels that do not fall where the rows of their time fell are no random sample.
            count = divergence = 0.0
            for c in range(size):
                count += cells[0, c]
                divergence += cells[0, c] * np.log((cells[0, c] + 1e-9) / (cells[1, c] + 0.1))
            strictness = 0.5 if counters[_KIND] == SELECTIVE else 1.0
            selective = divergence > strictness * max(size + 10, 0.01 * count)
            kind = SELECTIVE if selective else RANDOM
            for k in range(classes):
                if audit[0, k] > 0.9 * count and max(audit[1, k] / count, reference[0, k]) < 0.5:
                    kind = ONE_SIDED
            counters[_KIND] = FEW if count < _LEAST_LABELS else kind
            least = losses[0]
            for c in range(len(CANDIDATES)):
                least = min(least, losses[c])
            for c in range(len(CANDIDATES)):
                losses[c] = min(losses[c] - least, 20.0)

        total = 0.0
        for c in range(len(CANDIDATES)):
            work[weights, c] = _TRUST[c] * np.exp(-losses[c])
            total += work[weights, c]
        slow, fast = work[weights, 4] / total, work[weights, 5] / total
        of_guarded = work[weights, 0] / total + slow + fast
        of_full = (work[weights, 2] / 2 + work[weights, 3]) / total
        total = 0.0
        for k in range(classes):
            shift = (
                of_full * full[b, k]
                + of_guarded * guarded[b, k]
                + slow * fits[0, k]
                + fast * fits[1, k]
            )
            priors[b, k] = reference[s, k] * np.exp(min(max(shift, -30.0), 30.0))
            total += priors[b, k]
        for k in range(classes):
            priors[b, k] /= total
        kinds[b] = counters[_KIND]
        powers[b] = 1 + (slow * fits[0, classes] + fast * fits[1, classes]) * (kinds[b] == RANDOM)

        if s == 0 and blocks.row[b] - past_marks[last, 0] >= counters[_SPACING]:
            if last + 1 == slots:
                last = _make_room(past, past_cells, past_marks, counters) - 1
            counters[_USED] = last + 2
            past_marks[last + 1, 0], past_marks[last + 1, 1] = blocks.row[b], blocks.clock[b]
            for c in range(size):
                past_cells[last + 1, c] = 0.0
            for k in range(classes + 1):
                past[last + 1, 2, k], past[last + 1, 3, k] = fits[0, k], fits[1, k]
            for k in range(classes):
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
