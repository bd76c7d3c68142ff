"""Walking the blocks in order, so that each label steers only what comes after it is due."""

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK, kernel
from priorwatch.engine.labels import history, recalibration, teaching, trust
from priorwatch.engine.labels.estimation import Advice, Residuals, wander
from priorwatch.engine.labels.history import (
    ESTIMATED,
    FASTEST,
    FITS,
    GUARDED,
    MIXED,
    NOW,
    RECENT_ESTIMATES,
    SHIFT,
    TRUSTED,
)
from priorwatch.engine.labels.lessons import Arrivals, Lessons, Steering, Terms
from priorwatch.engine.labels.selection import BY_SCORE, FEW, total
from priorwatch.engine.labels.teaching import Workspace
from priorwatch.engine.labels.trust import BRAKE, proof, ramp
from priorwatch.engine.rows.blocks import Blocks

_LEAST_TAUGHT = 16


def steer(
    state: Lessons, terms: Terms, blocks: Blocks, estimates: Floats, aims: Floats, new: Arrivals
) -> Steering:
    """Learn from the labels as they fall due, and adjust the aim after each block."""
    size, classes = aims.shape
    out = Steering.empty(size, classes, len(new.row))
    estimates, aims = np.ascontiguousarray(estimates), np.ascontiguousarray(aims)
    _walk(state, terms, blocks, estimates, aims, new, Workspace.of(classes), out)
    return out


@kernel
def _walk(
    state: Lessons,
    terms: Terms,
    blocks: Blocks,
    estimates: Floats,
    aims: Floats,
    new: Arrivals,
    work: Workspace,
    out: Steering,
) -> None:
    # A literal zero would make Numba compile what takes it a second time.
    past, prior, stop = state.past, terms.reference[0], int(np.int64(0))
    now = past.adjustments[NOW]
    for b, segment in enumerate(blocks.segment):
        if segment == 0:
            history.count_rows(past, blocks, b, estimates[b], prior, terms.half_life)
            for k in range(len(prior)):
                now[GUARDED, k] = past.features[NOW, SHIFT, k] = np.log(aims[b, k] / prior[k])
                now[ESTIMATED, k] = np.log(estimates[b, k] / prior[k] + 1e-12)
        while stop < len(new.block) and new.block[stop] == b:
            start = stop
            while stop < min(len(new.block), start + BLOCK) and new.block[stop] == b:
                stop += 1
            rows = teaching.count(state, terms, new, start, stop, work.slots, out)
            teaching.learn(state, terms, new, start, stop, rows, work, out)
        informed = state.selection.kind[0] != FEW and state.taught[0] >= _LEAST_TAUGHT
        # This falls from 1 to 0 once labels have stopped coming.
        fresh = informed * ramp((past.row[NOW] - state.heard[0]) / state.patience[0], 3.0, 1.5)
        if segment == 0:
            _combine(state, fresh)
            history.remember(past)
        if informed:
            _advise(now, state.mixture.weights[GUARDED], state.residuals, fresh, b, out.advice)
        _publish(state, aims[b], terms.reference[segment], informed, b, out)


@kernel
def _combine(state: Lessons, fresh: float) -> None:
    """Work out the present's fits, their mix, and the part of it that is trusted."""
    now, features = state.past.adjustments[NOW], state.past.features[NOW]
    for fit in range(FITS):
        recalibration.adjust(state.regression, fit, features, now[1 + fit])
    share = trust.earned(state.savings, state.selection.kind[0] == BY_SCORE)
    share *= fresh * trust.familiarity(features[FASTEST], state.level)
    for k in range(now.shape[1]):
        departure = 0.0
        for m in range(1, 1 + FITS):
            departure += state.mixture.weights[m] * (now[m, k] - now[GUARDED, k])
        now[MIXED, k] = now[GUARDED, k] + departure
        now[TRUSTED, k] = now[GUARDED, k] + share * departure


@kernel
def _advise(
    now: Floats, guarded: float, residuals: Residuals, fresh: float, b: int, out: Advice
) -> None:
    """What the estimate needs. It takes the mix whole, since it is after log loss and not cost."""
    out.weight[b] = fresh * (1 - guarded)
    for k in range(now.shape[1]):
        out.departure[b, k] = fresh * (now[MIXED, k] - now[GUARDED, k])
    for k in range(now.shape[1] - 1 if fresh == 1 else 0):
        out.wander[b, k] = wander(residuals, k)


@kernel
def _publish(
    state: Lessons, aim: Floats, reference: Floats, informed: bool, b: int, out: Steering
) -> None:
    """Move a segment's own aim as labels have moved the whole model's, and apply the brake."""
    now, found = state.past.adjustments[NOW], state.outnumbered[0]
    out.kind[b], out.changed[b] = state.selection.kind[0], state.changed[0]
    out.saving[b] = proof(state.savings, BRAKE)
    if found >= 0:
        out.advice.outnumbered[b] = found
        out.advice.floor[b] = state.selection.counts[found] / total(state.totals[RECENT_ESTIMATES])
    strength = ramp(out.saving[b], trust.BRAKES_AT, trust.BRAKES_FROM)
    strength *= found < 0 or informed
    out.steered[b], out.power[b] = informed or strength < 1, 1 + strength * now[TRUSTED, -1]
    prior, moved = out.prior[b], False
    for k in range(len(prior)):
        departure = now[TRUSTED, k] - now[GUARDED, k]
        shift = strength * (np.log(aim[k] / reference[k]) + departure)
        prior[k] = reference[k] * np.exp(min(max(shift, -12.0), 12.0))
        moved |= departure != 0 or strength < 1
    whole = total(prior)
    for k in range(len(prior)):
        # Rounding must not move a policy that is the reference's or the guarded one.
        prior[k] = reference[k] if not strength else prior[k] / whole if moved else aim[k]
