"""Walking the blocks in order, so that each label steers only what comes after it is due."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.history import AdjustmentHistory, count_rows, look_up, remember
from priorwatch.engine.labels.recalibration import (
    ADJUSTMENTS,
    FAST,
    FULL,
    GUARDED,
    SLOW,
    Recalibration,
    blend,
    forget,
    learn,
    room_for,
    settle,
)
from priorwatch.engine.labels.selection import (
    FEW,
    LEAST_RARE,
    ONE_SIDED,
    RANDOM,
    SELECTIVE,
    Audit,
    Yardstick,
    classes_changed,
    sample_kind,
    tally,
)
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks

_MEMORY = 2000.0
"""The audit's half-life in labels, or more for a rare class. Stacking remembers twice as long."""
_LABELLED, _TOO_LATE, _KIND, _CHANGED = range(4)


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
    changed: Bools
    """Whether the labelled classes no longer score as in the reference."""
    excess: Floats
    """For each label, the squared error beyond what a change of prior explains."""


class Helm(NamedTuple):
    """All that one model's labels have taught."""

    recalibration: Recalibration
    past: AdjustmentHistory
    audit: Audit
    counters: Ints

    @classmethod
    def at(cls, baseline: Baseline) -> "Helm":
        """Before any label."""
        classes, cells = len(baseline.classes), len(baseline.cells)
        return cls(
            Recalibration.at(classes),
            AdjustmentHistory.at(classes, cells),
            Audit(np.zeros((2, cells)), np.zeros((2, classes)), np.zeros(classes)),
            np.array([0, 0, FEW, 0]),
        )

    def steer(
        self,
        blocks: Blocks,
        estimates: Floats,
        aims: Floats,
        reference: Floats,
        yardstick: Yardstick,
        new: Arrivals,
    ) -> Steering:
        """Learn from the labels as they fall due, and adjust the aim after each block."""
        size, classes = aims.shape
        kind, changed = np.empty(size, np.int64), np.empty(size, bool)
        out = Steering(aims.copy(), np.ones(size), kind, changed, np.empty(len(new.row)))
        offered = np.zeros((size, len(ADJUSTMENTS), classes + 1))
        offered[:, FULL, :-1] = np.log(estimates / reference[blocks.segment])
        offered[:, GUARDED, :-1] = np.log(aims / reference[blocks.segment])
        _steer(self, blocks, offered, reference, yardstick, new, room_for(classes), out)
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
            seen, estimated = self.audit.classes / self.audit.classes[0].sum()
            report |= {
                "prior": baseline.named(seen),
                "estimate_then": baseline.named(estimated),
                "weights": dict(zip(ADJUSTMENTS, self.recalibration.shares.tolist(), strict=False)),
            }
        return report


@kernel
def _steer(
    helm: Helm,
    blocks: Blocks,
    offered: Floats,
    reference: Floats,
    yardstick: Yardstick,
    new: Arrivals,
    work: Floats,
    out: Steering,
) -> None:
    state, past, audit, counters = helm
    whole, i, rare = reference[0], 0, 1.0
    for k in range(len(whole)):
        rare = min(rare, 1 - whole[k])
    keep = 1 - np.log(2.0) / max(_MEMORY, 2 * LEAST_RARE / rare)
    for b in range(len(blocks.segment)):
        s, now, first = blocks.segment[b], offered[b], i
        if s == 0:
            count_rows(past, blocks, b)
        while i < len(new.block) and new.block[i] == b:
            slot, label = look_up(past, new.row[i], new.ts[i], blocks.row[b]), new.labels[i]
            counters[_LABELLED if slot >= 0 else _TOO_LATE] += 1
            out.excess[i] = np.nan
            if slot >= 0:
                then = past.adjustments[slot]
                out.excess[i] = learn(state, new.logs[i], label, then, whole, np.sqrt(keep), work)
                rows = past.cells[slot]
                tally(audit, new.cells[i], label, rows, then[FULL], whole, yardstick, keep)
            i += 1
        if i > first:
            counters[_KIND] = sample_kind(audit, whole, yardstick.rarity, rare, counters[_KIND])
            counters[_CHANGED] = classes_changed(audit, yardstick)
            if ONE_SIDED <= counters[_KIND] <= SELECTIVE:
                forget(state)
            settle(state)
        for k in range(len(whole) + 1):
            now[SLOW, k], now[FAST, k] = state.fits[0, k], state.fits[1, k]
        out.kind[b], out.changed[b] = counters[_KIND], counters[_CHANGED] > 0
        if counters[_KIND] == RANDOM:
            out.power[b] = blend(state.shares, now, reference[s], work, out.prior[b])
        if s == 0:
            remember(past, now, blocks.row[b], blocks.clock[b])
