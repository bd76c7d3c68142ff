"""The guarded likelihood-ratio test under continuous checking.

For each alternative of the guard, the evidence is its likelihood ratio summed over every window
that ends now (Shiryaev, 1963; Roberts, 1966). Under the guarded null that sum grows no faster than
the row count, so a threshold on it is a false-alarm budget. The evidence is capped a little above
that threshold, so it drains when the shift ends.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks, block_likelihood
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.shift.alternatives import SIZES, Guard

_CAP = 20.0
_ALTERNATIVES = 2 * SIZES
_JOINT_FOLLOWS = 30.0 * _ALTERNATIVES
_SUM, _ROW, _CLOCK, _PEAK = range(4)


class Levels(NamedTuple):
    """After each block."""

    lenient: Floats
    """The mean likelihood ratio."""
    strict: Floats
    """The evidence for a material shift; 1 spends the false-alarm budget."""
    whole: Floats
    """The same for any shift, before the cap."""
    onset_row: Floats
    onset_clock: Floats
    away: Bools
    """Whether the estimate is materially off the reference."""


class Detector(NamedTuple):
    """The evidence of each segment."""

    evidence: Floats
    """``(segments, watched classes, 3, alternatives)``: the sum, its mean onset row and clock."""
    joint: Floats
    """``(segments, 4)``: the same for the alternative that moves all classes, and its peak."""
    joint_prior: Floats
    last: Floats
    """``(segments, 2)``: the row and clock at the end of the last block."""

    @classmethod
    def at(cls, reference: Floats, guard: Guard, row: int) -> "Detector":
        """With no evidence, after ``row`` rows."""
        segments, watched, _ = guard.base.shape
        return cls(
            np.zeros((segments, watched, 3, _ALTERNATIVES)),
            np.zeros((segments, 4)),
            reference.copy(),
            np.tile([float(row), 0.0], (segments, 1)),
        )

    def test(self, blocks: Blocks, estimates: Floats, reference: Floats, guard: Guard) -> Levels:
        """Weigh the blocks."""
        size = len(blocks.segment)
        levels = Levels._make([*np.zeros((5, size)), np.zeros(size, bool)])
        _test(self, blocks, estimates, reference, guard, np.empty(_ALTERNATIVES), levels)
        return levels


@kernel
def _weigh_each(
    evidence: Floats,
    blocks: Blocks,
    b: int,
    row: float,
    clock: float,
    guard: Guard,
    ratio: Floats,
    out: Levels,
) -> None:
    """Add a block to the alternatives that move one class."""
    s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
    lenient = strict = whole = onset_row = onset_clock = 0.0
    for w in range(len(evidence)):
        for a in range(_ALTERNATIVES):
            ratio[a] = 1.0
        for r in range(blocks.starts[b], blocks.starts[b + 1]):
            score = blocks.scores[r, w - len(evidence)]
            for a in range(_ALTERNATIVES):
                ratio[a] *= guard.base[s, w, a] + guard.slope[s, w, a] * score
        for a in range(_ALTERNATIVES):
            fresh = guard.pace[s, w, a] * rows
            total = evidence[w, _SUM, a] + fresh
            evidence[w, _ROW, a] += fresh / total * (row - evidence[w, _ROW, a])
            evidence[w, _CLOCK, a] += fresh / total * (clock - evidence[w, _CLOCK, a])
            evidence[w, _SUM, a] = total = total * ratio[a]
            share = (
                total * guard.worth[s, w, a] * (guard.overshoot[s, w, a] if rows == BLOCK else 1.0)
            )
            lenient += total
            whole += share
            strict += share * guard.material[a]
            onset_row += share * evidence[w, _ROW, a]
            onset_clock += share * evidence[w, _CLOCK, a]
    out.lenient[b] = lenient / (len(evidence) * _ALTERNATIVES)
    out.strict[b], out.whole[b] = strict, whole
    out.onset_row[b], out.onset_clock[b] = onset_row, onset_clock


@kernel
def _weigh_joint(
    joint: Floats,
    fresh: float,
    ratio: float,
    row: float,
    clock: float,
    worth: float,
    b: int,
    out: Levels,
) -> None:
    total = joint[_SUM] + fresh
    joint[_ROW] += fresh / total * (row - joint[_ROW])
    joint[_CLOCK] += fresh / total * (clock - joint[_CLOCK])
    joint[_SUM] = total = total * ratio
    out.lenient[b] += total / _ALTERNATIVES
    out.whole[b] += total * worth
    out.strict[b] += total * worth * out.away[b]
    out.onset_row[b] += total * worth * joint[_ROW]
    out.onset_clock[b] += total * worth * joint[_CLOCK]


@kernel
def _test(
    state: Detector,
    blocks: Blocks,
    estimates: Floats,
    reference: Floats,
    guard: Guard,
    work: Floats,
    out: Levels,
) -> None:
    evidence, joint, joint_prior, last = state
    classes = reference.shape[1]
    for b in range(len(blocks.segment)):
        s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
        now = float(blocks.clock[b]) if blocks.clock[b] != NO_TIME else 0.0
        row = (last[s, 0] + blocks.row[b]) / 2
        clock = (last[s, 1] + now) / 2 if last[s, 1] else now
        last[s, 0], last[s, 1] = blocks.row[b], now
        _weigh_each(evidence[s], blocks, b, row, clock, guard, work, out)

        slack = 0.0
        for k in range(classes):
            prior = reference[s, k]
            allowed = max(guard.min_change * prior * (1 - prior), guard.blur[s, k])
            out.away[b] |= abs(estimates[b, k] - prior) > allowed
            slack += guard.slack[s, k] / prior * abs(joint_prior[s, k] - prior)
        if guard.joint_worth > 0:
            ratio = block_likelihood(blocks, b, joint_prior[s], reference[s]) / (1 + slack) ** rows
            _weigh_joint(joint[s], rows / BLOCK, ratio, row, clock, guard.joint_worth, b, out)
        out.onset_row[b] /= out.whole[b]
        out.onset_clock[b] /= out.whole[b]

        if out.whole[b] > _CAP:
            shrink = _CAP / out.whole[b]
            out.strict[b] *= shrink
            out.lenient[b] *= shrink
            joint[s, _SUM] *= shrink
            joint[s, _PEAK] *= shrink
            for w in range(evidence.shape[1]):
                for a in range(_ALTERNATIVES):
                    evidence[s, w, _SUM, a] *= shrink
        # The joint alternative follows the estimate only while it gains, so that it too drains.
        if joint[s, _SUM] >= joint[s, _PEAK] or joint[s, _SUM] < _JOINT_FOLLOWS:
            joint[s, _PEAK] = joint[s, _SUM]
            for k in range(classes):
                joint_prior[s, k] = estimates[b, k]
