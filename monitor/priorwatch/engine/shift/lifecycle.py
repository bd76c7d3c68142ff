"""One test, two levels: a lenient one starts correcting, and a strict one opens a shift.

A shift stays open until its evidence has drained and the estimate has stayed near the reference.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.rows.blocks import Blocks, block_likelihood
from priorwatch.engine.shift.detector import Levels

QUIET, ACTING, SHIFTED = range(3)
_ACT, _STOP = 30.0, 10.0
"""The mean likelihood ratios at which acting starts and stops."""
_VIOLENT = 3e5
_RUN = 6
"""A growth of the evidence in one block, and a run of like scores, that make a break suspect."""
_SECOND_SHIFT = 12.0
"""Nats by which the estimate must beat its mean since the last alert to count as a second shift."""
_LONGEST_MEAN = 1e6
_PHASE, _NEWS, _ROW, _WHOLE, _WAIT, _DELAY, _AGE, _AVERAGED, _MOVED, _CALM = range(10)


class Verdicts(NamedTuple):
    """After each block."""

    phase: Ints
    news: Ints
    """Counts up each time that an open shift takes a new value."""


class Phases(NamedTuple):
    """Where each segment stands."""

    latest: Floats
    level: Floats
    """``(segments, K)``: the last estimate, and its mean since the last alert."""
    scalars: Floats

    @classmethod
    def at(cls, reference: Floats) -> "Phases":
        """Before any row."""
        return cls(reference.copy(), reference.copy(), np.zeros((len(reference), _CALM + 1)))

    def judge(
        self,
        blocks: Blocks,
        levels: Levels,
        estimates: Floats,
        reference: Floats,
        min_change: float,
    ) -> Verdicts:
        """Move each segment between the phases."""
        verdicts = Verdicts._make(np.empty((2, len(blocks.segment)), np.int64))
        _judge(self, blocks, levels, estimates, reference, float(min_change), verdicts)
        return verdicts


@kernel
def _waiting(own: Floats, blocks: Blocks, levels: Levels, b: int) -> bool:
    """Whether to hold a verdict back for two blocks.

    A suspect break is as often a fault upstream as a shift. The misfit test can tell them apart,
    given a few more rows.
    """
    start, stop = blocks.starts[b], blocks.starts[b + 1]
    suspect = levels.strict[b] >= 1 and stop - start >= _RUN
    for r in range(stop - _RUN if suspect else stop, stop):
        suspect &= blocks.cells[r] == blocks.cells[stop - 1]
    suspect |= levels.whole[b] > _VIOLENT * max(own[_WHOLE], 1e-6)
    own[_WHOLE] = levels.whole[b]
    own[_WAIT] -= stop - start
    if suspect and own[_PHASE] != SHIFTED and own[_WAIT] <= -BLOCK:
        own[_WAIT] = 2 * BLOCK
    return bool(own[_WAIT] > 0)


@kernel
def _adoption(
    own: Floats, estimate: Floats, level: Floats, span: float, min_change: float
) -> float:
    """How far an open shift's level moves toward the estimate: all the way at a second shift."""
    own[_AVERAGED] += span
    # The estimate is still settling just after an alert; that is not a second shift.
    if own[_AGE] <= 3 * own[_DELAY] + 256:
        own[_MOVED] = 0.0
        return float(span / min(own[_AVERAGED], own[_DELAY] + span))
    for k in range(len(level) if own[_MOVED] > _SECOND_SHIFT else 0):
        scale = min(level[k] * (1 - level[k]), estimate[k] * (1 - estimate[k]))
        if abs(estimate[k] - level[k]) > 1.5 * min_change * scale:
            own[_NEWS] += 1
            own[_AGE] = own[_AVERAGED] = own[_MOVED] = 0.0
            return 1.0
    return float(span / min(own[_AVERAGED], _LONGEST_MEAN))


@kernel
def _judge(
    state: Phases,
    blocks: Blocks,
    levels: Levels,
    estimates: Floats,
    reference: Floats,
    min_change: float,
    out: Verdicts,
) -> None:
    latest, level, scalars = state
    for b in range(len(blocks.segment)):
        s, lenient, strict = blocks.segment[b], levels.lenient[b], levels.strict[b]
        own, adopt = scalars[s], 0.0
        span, own[_ROW] = blocks.row[b] - own[_ROW], blocks.row[b]
        if _waiting(own, blocks, levels, b):
            pass
        elif own[_PHASE] != SHIFTED and strict >= 1:
            own[_PHASE], own[_DELAY], adopt = SHIFTED, blocks.row[b] - levels.onset_row[b], 1.0
            own[_AGE] = own[_AVERAGED] = own[_MOVED] = own[_CALM] = 0.0
        elif own[_PHASE] != SHIFTED:
            own[_PHASE] = ACTING if lenient >= (_STOP if own[_PHASE] == ACTING else _ACT) else QUIET
        else:
            own[_AGE] += span
            lead = block_likelihood(blocks, b, latest[s], reference[s])
            lead /= block_likelihood(blocks, b, level[s], reference[s])
            own[_MOVED] = max(own[_MOVED] + np.log(lead), 0.0)
            if strict >= 1:
                own[_CALM] = 0.0
                adopt = _adoption(own, estimates[b], level[s], span, min_change)
            elif lenient < (_STOP / 3 if levels.away[b] else _ACT):
                own[_CALM] += span / 4 if levels.away[b] else span
                if own[_CALM] > max(256.0, min(own[_DELAY], 20_000.0)):
                    own[_PHASE] = QUIET
        for k in range(reference.shape[1]):
            latest[s, k] = estimates[b, k]
            level[s, k] += adopt * (estimates[b, k] - level[s, k])
        out.phase[b], out.news[b] = own[_PHASE], own[_NEWS]
