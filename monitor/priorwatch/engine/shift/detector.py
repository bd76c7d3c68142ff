"""The guarded likelihood-ratio test under continuous checking.

For each alternative, the evidence is its likelihood ratio summed over every window that ends now
(Shiryaev, 1963; Roberts, 1966). With ``L`` a block's ratio and ``D`` the design effect::

    R <- (R + new onsets) * L ** (1 / D)

Under the guarded null that sum grows no faster than the row count, so a threshold on it is a
false-alarm budget. It is capped a little above that threshold, so it drains when the shift ends.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks, block_likelihood
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.shift.alternatives import SIZES, Guard

_CAP = 20.0
_ALTERNATIVES = 2 * SIZES
_JOINT_FOLLOWS = 30.0 * _ALTERNATIVES


class Levels(NamedTuple):
    """After each block."""

    lenient: Floats
    """The mean likelihood ratio."""
    strict: Floats
    """The evidence for a material shift; 1 spends the false-alarm budget."""
    whole: Floats
    """The same for any shift, before the cap."""
    growth: Floats
    """The factor by which this block multiplied it, if it was below 1; otherwise 0."""
    onset_row: Floats
    onset_clock: Floats


class Detector(NamedTuple):
    """The evidence of each segment, and the mean onset of the windows that make it up."""

    evidence: Floats
    """``(segments, watched classes, alternatives)``"""
    onset_row: Floats
    onset_clock: Floats
    joint: Floats
    """``(segments,)``: the same for the alternative that moves all classes, to ``joint_prior``."""
    joint_onset_row: Floats
    joint_onset_clock: Floats
    joint_peak: Floats
    joint_prior: Floats
    last_row: Floats
    """As the last block ended."""
    last_clock: Floats
    last_whole: Floats

    @classmethod
    def at(cls, reference: Floats, guard: Guard, row: int) -> "Detector":
        """With no evidence, after ``row`` rows."""
        evidence, onset_row, onset_clock = np.zeros((3, *guard.base.shape))
        joint, joint_row, joint_clock, peak, clock, whole = np.zeros((6, len(reference)))
        return cls(
            *(evidence, onset_row, onset_clock),
            *(joint, joint_row, joint_clock, peak, reference.copy()),
            *(np.full(len(reference), float(row)), clock, whole),
        )

    def test(
        self, blocks: Blocks, effect: Floats, estimates: Floats, reference: Floats, guard: Guard
    ) -> Levels:
        """Weigh the blocks, each under its design effect."""
        levels = Levels._make(np.zeros((6, len(blocks.segment))))
        _test(self, blocks, effect, estimates, reference, guard, np.empty(_ALTERNATIVES), levels)
        return levels

    def forget(self, segment: int) -> None:
        """Drop a segment's evidence."""
        self.evidence[segment] = self.joint[segment] = self.joint_peak[segment] = 0


class _Block(NamedTuple):
    """One block's place, and its middle as a row and a time."""

    place: int
    segment: int
    rows: int
    effect: float
    row: float
    clock: float


@kernel
def _weigh_each(
    state: Detector, blocks: Blocks, block: _Block, guard: Guard, ratio: Floats, out: Levels
) -> None:
    """Add a block to the alternatives that move one class."""
    b, s, rows, effect, row, clock = block
    evidence, onset_rows, onset_clocks = state.evidence[s], state.onset_row[s], state.onset_clock[s]
    lenient = strict = whole = onset_row = onset_clock = 0.0
    for w in range(len(evidence)):
        for a in range(_ALTERNATIVES):
            ratio[a] = 1.0
        for r in range(blocks.starts[b], blocks.starts[b + 1]):
            score = blocks.scores[r, w - len(evidence)]
            for a in range(_ALTERNATIVES):
                ratio[a] *= guard.base[s, w, a] + guard.slope[s, w, a] * score
        for a in range(_ALTERNATIVES if effect > 1 else 0):
            ratio[a] **= 1 / effect
        for a in range(_ALTERNATIVES):
            fresh = guard.pace[s, w, a] * rows / effect
            total = evidence[w, a] + fresh
            onset_rows[w, a] += fresh / total * (row - onset_rows[w, a])
            onset_clocks[w, a] += fresh / total * (clock - onset_clocks[w, a])
            evidence[w, a] = total = total * ratio[a]
            overshoot = guard.overshoot[s, w, a] if rows == BLOCK and effect == 1 else 1.0
            share = total * guard.worth[s, w, a] * overshoot
            lenient += total
            whole += share
            strict += share * guard.material[a]
            onset_row += share * onset_rows[w, a]
            onset_clock += share * onset_clocks[w, a]
    out.lenient[b] = lenient / (len(evidence) * _ALTERNATIVES)
    out.strict[b], out.whole[b] = strict, whole
    out.onset_row[b], out.onset_clock[b] = onset_row, onset_clock


@kernel
def _weigh_joint(
    state: Detector,
    blocks: Blocks,
    block: _Block,
    estimate: Floats,
    reference: Floats,
    guard: Guard,
    out: Levels,
) -> None:
    """Add a block to the alternative that moves all classes. Only a large move alerts."""
    b, s, rows, effect, row, clock = block
    slack, material = 0.0, False
    for k in range(len(reference)):
        material |= abs(estimate[k] - reference[k]) > guard.least[s, k]
        slack += guard.slack[s, k] / reference[k] * abs(state.joint_prior[s, k] - reference[k])
    ratio = block_likelihood(blocks, b, state.joint_prior[s], reference) / (1 + slack) ** rows
    fresh = rows / BLOCK / effect
    total = state.joint[s] + fresh
    state.joint_onset_row[s] += fresh / total * (row - state.joint_onset_row[s])
    state.joint_onset_clock[s] += fresh / total * (clock - state.joint_onset_clock[s])
    state.joint[s] = total = total * ratio ** (1 / effect)
    share = total * guard.joint_worth[s]
    out.lenient[b] += total / _ALTERNATIVES
    out.whole[b] += share
    out.strict[b] += share * material
    out.onset_row[b] += share * state.joint_onset_row[s]
    out.onset_clock[b] += share * state.joint_onset_clock[s]


@kernel
def _cap(state: Detector, s: int, b: int, out: Levels) -> None:
    shrink = _CAP / out.whole[b]
    out.strict[b] *= shrink
    out.lenient[b] *= shrink
    state.joint[s] *= shrink
    state.joint_peak[s] *= shrink
    for w in range(state.evidence.shape[1]):
        for a in range(_ALTERNATIVES):
            state.evidence[s, w, a] *= shrink


@kernel
def _test(
    state: Detector,
    blocks: Blocks,
    effect: Floats,
    estimates: Floats,
    reference: Floats,
    guard: Guard,
    work: Floats,
    out: Levels,
) -> None:
    for b in range(len(blocks.segment)):
        s, rows = blocks.segment[b], blocks.starts[b + 1] - blocks.starts[b]
        now = float(blocks.clock[b]) if blocks.clock[b] != NO_TIME else 0.0
        clock = (state.last_clock[s] + now) / 2 if state.last_clock[s] else now
        block = _Block(b, s, rows, effect[b], (state.last_row[s] + blocks.row[b]) / 2, clock)
        _weigh_each(state, blocks, block, guard, work, out)
        if guard.joint_worth[s] > 0:
            _weigh_joint(state, blocks, block, estimates[b], reference[s], guard, out)
        out.onset_row[b] /= out.whole[b]
        out.onset_clock[b] /= out.whole[b]
        out.growth[b] = out.whole[b] / max(state.last_whole[s], 1e-6) * (state.last_whole[s] < 1)
        state.last_row[s], state.last_clock[s] = blocks.row[b], now
        state.last_whole[s] = min(out.whole[b], _CAP)
        if out.whole[b] > _CAP:
            _cap(state, s, b, out)
        # The joint alternative follows the estimate only while it gains, so that it too drains.
        if state.joint[s] >= state.joint_peak[s] or state.joint[s] < _JOINT_FOLLOWS:
            state.joint_peak[s] = state.joint[s]
            for k in range(reference.shape[1]):
                state.joint_prior[s, k] = estimates[b, k]
