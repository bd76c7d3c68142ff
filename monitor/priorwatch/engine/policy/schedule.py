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
_LOOK_ROWS = 2048
"""Rows between looks at a segment that is not normal."""


class Schedule(NamedTuple):
    """What each segment last asked for."""

    prior: Floats
    power: Floats
    regret: Floats
    unreviewed: Ints
    code: Ints
    unseen: Ints

    @classmethod
    def at(cls, reference: Floats) -> "Schedule":
        """Before any row."""
        size = len(reference)
        return cls(reference.copy(), np.ones(size), np.zeros(size), *np.zeros((3, size), np.int64))

    def policies(
        self, blocks: Blocks, prior: Floats, power: Floats, held: Bools, home: Floats, review: bool
    ) -> Ints:
        """The blocks after which the policy has grown stale, or is due a ``review`` of limits."""
        due = np.empty(len(held), bool)
        _policies(self, blocks, prior, power, held, home, review, due)
        return np.flatnonzero(due)

    def alerts(self, blocks: Blocks, code: Ints, abnormal: Bools) -> Ints:
        """The blocks at which ``code`` changes, and now and then one that is ``abnormal``."""
        due = np.empty(len(code), bool)
        _alerts(self, blocks, code, abnormal, due)
        return np.flatnonzero(due)


@kernel
def _is_stale(
    state: Schedule, s: int, rows: int, prior: Floats, power: float, home: Floats
) -> bool:
    """Whether keeping the last policy has cost enough, or the aim is no correction once more."""
    divergence, at_home = 0.1 * (power - state.power[s]) ** 2, power == 1
    for k in range(len(prior)):
        divergence += (prior[k] - state.prior[s, k]) ** 2 / (prior[k] + state.prior[s, k])
        at_home &= prior[k] == home[k]
    state.regret[s] += rows * divergence
    costly = state.regret[s] > _REGRET * np.sqrt(len(prior) - 1.0)
    return bool(costly or (at_home and divergence > 0))


@kernel
def _is_reviewed(state: Schedule, s: int, rows: int, row: int, review: bool) -> bool:
    """Whether the limits get a look. They get it sooner while the model has had few rows."""
    state.unreviewed[s] += rows
    looked = review and state.unreviewed[s] >= min(REVIEW_ROWS, row // 2)
    state.unreviewed[s] *= not looked
    return bool(looked)


@kernel
def _policies(
    state: Schedule,
    blocks: Blocks,
    prior: Floats,
    power: Floats,
    held: Bools,
    reference: Floats,
    review: bool,
    due: Bools,
) -> None:
    for b in range(len(due)):
        s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
        stale = _is_stale(state, s, rows, prior[b], power[b], reference[s])
        if stale and not held[b]:
            state.regret[s], state.power[s] = 0.0, power[b]
            for k in range(reference.shape[1]):
                state.prior[s, k] = prior[b, k]
        looked = _is_reviewed(state, s, rows, blocks.row[b], review)
        due[b] = (stale or looked) and not held[b]


@kernel
def _alerts(state: Schedule, blocks: Blocks, code: Ints, abnormal: Bools, due: Bools) -> None:
    for b in range(len(due)):
        s = blocks.segment[b]
        state.unseen[s] += blocks.starts[b + 1] - blocks.starts[b]
        due[b] = code[b] != state.code[s] or (abnormal[b] and state.unseen[s] >= _LOOK_ROWS)
        if due[b]:
            state.code[s], state.unseen[s] = code[b], 0
