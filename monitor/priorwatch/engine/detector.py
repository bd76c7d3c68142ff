"""The guarded likelihood-ratio test under continuous checking.

For each alternative of the guard, the evidence is its likelihood ratio summed over every window
that ends now (Shiryaev, 1963; Roberts, 1966). Under the guarded null that sum grows no faster than
the row count, so a threshold on it is a false-alarm budget. A lenient level acts; a strict one
alerts. The evidence is capped a little above the strict level, so it drains when the shift ends.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.blocks import Blocks
from priorwatch.engine.events import NO_TIME
from priorwatch.engine.guard import SIZES, Guard
from priorwatch.engine.kernel import BLOCK, kernel

QUIET, ACTING, SHIFTED = range(3)
_ACT = 30.0
_STOP = 3.0
"""The mean likelihood ratios at which acting starts and stops."""
_CAP = 20.0
_VIOLENT = 3e5
"""A growth of the evidence, in one block, that delays a verdict by two more."""
_RUN = 6
_SECOND_SHIFT = 12.0
"""Nats by which the estimate must beat its mean since the last alert to count as a second shift."""
_LONGEST_MEAN = 1e6
_ALTERNATIVES = 2 * SIZES
_LATEST, _TRIED, _ANNOUNCED = range(3)
_JOINT, _JOINT_ROW, _JOINT_CLOCK, _PEAK, _PHASE, _CALM, _AGE, _HELD = range(8)
_DELAY, _MOVED, _WAIT, _WHOLE, _ROWS = range(8, 13)


class Verdicts(NamedTuple):
    """After each block."""

    phase: Ints
    statistic: Floats
    """1 is the strict level."""
    news: Ints
    """Counts up each time that an open shift takes a new value."""
    onset: Floats
    """``(blocks, 2)``: the expected row and clock at which the shift began."""


class Detector(NamedTuple):
    """The evidence of each stream."""

    evidence: Floats
    """``(streams, watched classes, 3, alternatives)``: the sum, its mean onset row and clock."""
    priors: Floats
    """``(streams, 3, K)``: the latest estimate, the joint alternative, and the announced prior."""
    scalars: Floats
    news: Ints

    @classmethod
    def at(cls, reference: Floats, guard: Guard, row: int) -> "Detector":
        """With no evidence, after ``row`` rows."""
        streams, watched, _ = guard.base.shape
        return cls(
            np.zeros((streams, watched, 3, _ALTERNATIVES)),
            np.repeat(reference[:, None], 3, axis=1),
            np.tile(np.append(np.zeros(_ROWS), row), (streams, 1)),
            np.zeros(streams, np.int64),
        )

    def test(self, blocks: Blocks, estimates: Floats, reference: Floats, guard: Guard) -> Verdicts:
        """Weigh the blocks."""
        size = len(blocks.stream)
        phase, news = np.empty((2, size), np.int64)
        verdicts = Verdicts(phase, np.empty(size), news, np.empty((size, 2)))
        _test(self, blocks, estimates, reference, guard, np.empty(_ALTERNATIVES), verdicts)
        return verdicts


@kernel
def _likelihood(blocks: Blocks, b: int, prior: Floats, reference: Floats) -> float:
    product = 1.0
    for r in range(blocks.starts[b], blocks.starts[b + 1]):
        density = 0.0
        for k in range(len(prior)):
            density += blocks.scores[r, k] * prior[k] / reference[k]
        product *= density
    return product


@kernel
def _test(
    state: Detector,
    blocks: Blocks,
    estimates: Floats,
    reference: Floats,
    guard: Guard,
    ratio: Floats,
    out: Verdicts,
) -> None:
    evidence, priors, scalars, news = state
    base, slope, pace, worth, overshoot, material, slack, blur, joint_worth, min_change = guard
    phases, statistics, announcements, onsets = out
    scores, starts, streams = blocks.scores, blocks.starts, blocks.stream
    classes, watched = reference.shape[1], base.shape[1]

    for b in range(len(streams)):
        s, rows = streams[b], starts[b + 1] - starts[b]
        row = (scalars[s, _ROWS] + blocks.row[b]) / 2
        clock = float(blocks.clock[b]) if blocks.clock[b] != NO_TIME else 0.0
        scalars[s, _ROWS] = blocks.row[b]
        lenient = strict = whole = onset_row = onset_clock = 0.0
        for w in range(watched):
            for a in range(_ALTERNATIVES):
                ratio[a] = 1.0
            for r in range(starts[b], starts[b + 1]):
                score = scores[r, classes - watched + w]
                for a in range(_ALTERNATIVES):
                    ratio[a] *= base[s, w, a] + slope[s, w, a] * score
            for a in range(_ALTERNATIVES):
                fresh = pace[s, w, a] * rows
                total = evidence[s, w, 0, a] + fresh
                evidence[s, w, 1, a] += fresh / total * (row - evidence[s, w, 1, a])
                evidence[s, w, 2, a] += fresh / total * (clock - evidence[s, w, 2, a])
                evidence[s, w, 0, a] = total = total * ratio[a]
                lenient += total
                share = total * worth[s, w, a] * (overshoot[s, w, a] if rows == BLOCK else 1.0)
                whole += share
                strict += share * material[a]
                onset_row += share * evidence[s, w, 1, a]
                onset_clock += share * evidence[s, w, 2, a]
        lenient /= watched * _ALTERNATIVES

        away = changed = distance = 0.0
        for k in range(classes):
            prior, estimate, told = reference[s, k], estimates[b, k], priors[s, _ANNOUNCED, k]
            allowed = max(min_change * prior * (1 - prior), blur[s, k]) + 1e-12
            away = max(away, abs(estimate - prior) / allowed)
            changed = max(
                changed,
                abs(estimate - told) / (min(told * (1 - told), estimate * (1 - estimate)) + 1e-12),
            )
            distance += slack[s, k] / prior * abs(priors[s, _TRIED, k] - prior)
        if joint_worth > 0:
            total = scalars[s, _JOINT] + rows / BLOCK
            scalars[s, _JOINT_ROW] += rows / BLOCK / total * (row - scalars[s, _JOINT_ROW])
            scalars[s, _JOINT_CLOCK] += rows / BLOCK / total * (clock - scalars[s, _JOINT_CLOCK])
            total *= (
                _likelihood(blocks, b, priors[s, _TRIED], reference[s]) / (1 + distance) ** rows
            )
            scalars[s, _JOINT] = total
            lenient += total / _ALTERNATIVES
            whole += total * joint_worth
            strict += total * joint_worth if away > 1 else 0.0
            onset_row += total * joint_worth * scalars[s, _JOINT_ROW]
            onset_clock += total * joint_worth * scalars[s, _JOINT_CLOCK]
        onsets[b, 0], onsets[b, 1] = onset_row / whole, onset_clock / whole
        if whole > _CAP:
            shrink = _CAP / whole
            strict, lenient = strict * shrink, lenient * shrink
            scalars[s, _JOINT] *= shrink
            scalars[s, _PEAK] *= shrink
            for w in range(watched):
                for a in range(_ALTERNATIVES):
                    evidence[s, w, 0, a] *= shrink
        # The joint alternative follows the estimate only while it gains, so that it too drains.
        if scalars[s, _JOINT] >= scalars[s, _PEAK] or scalars[s, _JOINT] < _ACT * _ALTERNATIVES:
            scalars[s, _PEAK] = scalars[s, _JOINT]
            for k in range(classes):
                priors[s, _TRIED, k] = estimates[b, k]

        phase, adopt = int(scalars[s, _PHASE]), 0.0
        span = 2 * (blocks.row[b] - row)
        # A violent break, or a run of like scores, is as often a fault upstream as a shift. The
        # misfit test can tell them apart, given a few more rows.
        scalars[s, _WAIT] -= rows
        suspect = strict >= 1 and rows >= _RUN
        for r in range(starts[b + 1] - _RUN, starts[b + 1] if suspect else -BLOCK):
            suspect &= blocks.cells[r] == blocks.cells[starts[b + 1] - 1]
        suspect |= whole > _VIOLENT * max(scalars[s, _WHOLE], 1e-6)
        if suspect and phase != SHIFTED and scalars[s, _WAIT] <= -BLOCK:
            scalars[s, _WAIT] = 2 * BLOCK
        scalars[s, _WHOLE] = min(whole, _CAP)
        if scalars[s, _WAIT] > 0:
            pass
        elif phase != SHIFTED and strict >= 1:
            phase, adopt = SHIFTED, 1.0
            scalars[s, _DELAY] = blocks.row[b] - onsets[b, 0]
            scalars[s, _AGE] = scalars[s, _CALM] = scalars[s, _HELD] = scalars[s, _MOVED] = 0.0
        elif phase != SHIFTED:
            phase = ACTING if lenient >= (_STOP if phase == ACTING else _ACT) else QUIET
        else:
            scalars[s, _AGE] += span
            gain = np.log(
                _likelihood(blocks, b, priors[s, _LATEST], reference[s])
                / _likelihood(blocks, b, priors[s, _ANNOUNCED], reference[s])
            )
            scalars[s, _MOVED] = max(scalars[s, _MOVED] + gain, 0.0)
            if strict >= 1:
                scalars[s, _CALM] = 0.0
                # The estimate is still settling just after an alert; that is not a second shift.
                settled = scalars[s, _AGE] > 3 * scalars[s, _DELAY] + 256
                scalars[s, _HELD] += span
                adopt = span / min(
                    scalars[s, _HELD], _LONGEST_MEAN if settled else scalars[s, _DELAY] + span
                )
                if settled and scalars[s, _MOVED] > _SECOND_SHIFT and changed > 1.5 * min_change:
                    adopt = 1.0
                    news[s] += 1
                    scalars[s, _AGE] = scalars[s, _HELD] = 0.0
                if adopt == 1 or not settled:
                    scalars[s, _MOVED] = 0.0
            elif lenient < _ACT and (away < 1 or lenient < _STOP):
                scalars[s, _CALM] += span * (1.0 if away < 1 else 0.25)
                if scalars[s, _CALM] > max(256.0, min(scalars[s, _DELAY], 20_000.0)):
                    phase = QUIET
        for k in range(classes):
            priors[s, _LATEST, k] = estimates[b, k]
            priors[s, _ANNOUNCED, k] += adopt * (estimates[b, k] - priors[s, _ANNOUNCED, k])
        scalars[s, _PHASE] = phases[b] = phase
        statistics[b], announcements[b] = strict, news[s]
