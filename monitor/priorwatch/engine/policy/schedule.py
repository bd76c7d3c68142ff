"""Picking out the few blocks after which a policy or an alert may have to change."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.blocks import Blocks

_REGRET = 0.1
"""Nats of log loss that keeping a stale policy may cost, times the root of the free classes."""
REVIEW_ROWS = 512
"""Rows between looks at the limits."""
_LOOK_ROWS = 4096
_LOOK_TIME = 1_800_000_000
"""Rows and microseconds between looks at an open shift."""
_CODE, _UNREVIEWED, _UNSEEN, _SEEN_AT = range(4)


class Due(NamedTuple):
    """For each block."""

    policy: Bools
    alert: Bools


class Schedule(NamedTuple):
    """What each segment last asked for."""

    prior: Floats
    power: Floats
    regret: Floats
    counters: Ints

    @classmethod
    def at(cls, reference: Floats) -> "Schedule":
        """Before any row."""
        size = len(reference)
        return cls(reference.copy(), np.ones(size), np.zeros(size), np.zeros((size, 4), np.int64))

    def pick(
        self,
        blocks: Blocks,
        prior: Floats,
        power: Floats,
        held: Bools,
        code: Ints,
        reference: Floats,
        review: bool,
    ) -> Due:
        """``code`` changes whenever a segment's verdicts do, and is odd during a shift."""
        due = Due(*np.empty((2, len(held)), bool))
        _pick(self, blocks, prior, power, held, code, reference, review, due)
        return due


@kernel
def _pick(
    state: Schedule,
    blocks: Blocks,
    prior: Floats,
    power: Floats,
    held: Bools,
    code: Ints,
    reference: Floats,
    review: bool,
    out: Due,
) -> None:
    asked, asked_power, regret, counters = state
    policy, alert = out
    starts, segments, clocks = blocks.starts, blocks.segment, blocks.clock
    classes = reference.shape[1]
    for b in range(len(segments)):
        s, rows = segments[b], starts[b + 1] - starts[b]
        divergence, home = 0.1 * (power[b] - asked_power[s]) ** 2, power[b] == 1
        for k in range(classes):
            divergence += (prior[b, k] - asked[s, k]) ** 2 / (prior[b, k] + asked[s, k])
            home &= prior[b, k] == reference[s, k]
        regret[s] += rows * divergence
        stale = regret[s] > _REGRET * np.sqrt(classes - 1.0) or (home and divergence > 0)
        if stale and not held[b]:
            regret[s], asked_power[s] = 0.0, power[b]
            for k in range(classes):
                asked[s, k] = prior[b, k]
        counters[s, _UNREVIEWED] += rows
        looked = review and counters[s, _UNREVIEWED] >= min(REVIEW_ROWS, blocks.row[b] // 2)
        policy[b] = (stale or looked) and not held[b]
        counters[s, _UNREVIEWED] *= not looked

        counters[s, _UNSEEN] += rows
        overdue = (
            counters[s, _UNSEEN] >= _LOOK_ROWS or clocks[b] > counters[s, _SEEN_AT] + _LOOK_TIME
        )
        alert[b] = code[b] != counters[s, _CODE] or (code[b] % 2 == 1 and overdue)
        if alert[b]:
            counters[s, _CODE], counters[s, _UNSEEN], counters[s, _SEEN_AT] = code[b], 0, clocks[b]
