"""The estimate of the class shares, from scores and labels together.

The estimate from scores alone follows the present. Labels are late, but show how it errs: it is
moved by the mean difference between the rows' recalibrated probabilities and those that it implies.
Its interval comes from how far the recalibration has itself erred on stretches of labelled rows.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.recalibration import predict
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.shift.best_estimate import Shares
from priorwatch.stats.correction import normalise
from priorwatch.stats.intervals import Z95

_STRETCH = 500.0
_MEMORY = 30_000.0
"""In rows: over which errors are taken to last, and over which their size is learnt."""
_LEAST_ERROR = 0.1
"""In logits."""


class Advice(NamedTuple):
    """What labels say of the estimate, after each block."""

    departure: Floats
    weight: Floats
    """How far the mix is from the guarded shift; and the fits' weight in it, or 0 if untaught."""
    wander: Floats
    """The variance, in logits, of the mix's error on a stretch of rows; NaN if it is unknown."""
    outnumbered: Ints
    floor: Floats
    """A class whose labels alone contradict the estimate, or -1; and its share by their count."""

    @classmethod
    def none(cls, blocks: int, classes: int) -> "Advice":
        """To be filled."""
        return cls(
            departure=np.zeros((blocks, classes + 1)),
            weight=np.zeros(blocks),
            wander=np.full((blocks, classes), np.nan),
            outnumbered=np.full(blocks, -1),
            floor=np.zeros(blocks),
        )


class Residuals(NamedTuple):
    """Fading sums for each class, of ``r = label - p`` and its variance ``s = p (1 - p)``.

    An error of ``e`` logits that lasts makes the product of two rows' residuals ``e e s s'`` on
    average, while their own noise adds nothing to it, however few of the rows have labels.
    """

    residual: Floats
    softness: Floats
    """Over the latest stretch."""
    products: Floats
    pairs: Floats
    """Of each row's with the stretch's before it."""
    noise: Floats
    """The variance of ``products``."""

    @classmethod
    def none(cls, classes: int) -> "Residuals":
        """Before any label."""
        return cls._make(np.zeros(classes) for _ in cls._fields)


@kernel
def add_residual(
    sums: Residuals, posterior: Floats, label: int, weight: float, rows: float
) -> None:
    """Take a label that stands for ``weight`` others, ``rows`` after the last."""
    near, kept = 1 - rows / _STRETCH, 1 - rows / _MEMORY
    for k, share in enumerate(posterior):
        residual, softness = weight * ((k == label) - share), weight * share * (1 - share)
        product = residual * sums.residual[k]
        sums.products[k] = sums.products[k] * kept + product
        sums.pairs[k] = sums.pairs[k] * kept + softness * sums.softness[k]
        sums.noise[k] = sums.noise[k] * kept**2 + product**2
        sums.residual[k] = sums.residual[k] * near + residual
        sums.softness[k] = sums.softness[k] * near + softness


@kernel
def wander(sums: Residuals, k: int) -> float:
    """The variance of a class's lasting error, in logits, plus one standard error of it."""
    if not sums.pairs[k]:
        return np.nan
    return float((max(sums.products[k], 0.0) + np.sqrt(sums.noise[k])) / sums.pairs[k])


class Refinement(NamedTuple):
    """For each segment and class, fading means over recent rows."""

    difference: Floats
    """Of their probabilities with labels, less those without."""
    softness: Floats
    """Of ``p (1 - p)``: what an error of one logit does to the share."""
    rows: Floats
    """``(segments,)``: the weight that the means have gathered, up to 1."""

    @classmethod
    def none(cls, baseline: Baseline) -> "Refinement":
        """Before any label."""
        shape = baseline.profiles.prior.shape
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape[0]))

    def refine(
        self, blocks: Blocks, reference: Floats, alone: Shares, aims: Floats, advice: Advice
    ) -> tuple[Shares, Floats]:
        """The shares with labels, given those from scores ``alone``; and the guess's power."""
        size, classes = aims.shape
        before, after = np.zeros((size, classes + 1)), advice.departure.copy()
        before[:, :-1], weight = np.log(alone.weights), advice.weight[:, None]
        after[:, :-1] += weight * np.log(aims / reference[blocks.segment])
        after += (1 - weight) * before
        difference, softness = np.zeros((2, size, classes))
        _follow(
            self, blocks, reference, before, after, np.zeros((3, classes)), difference, softness
        )
        estimate = normalise(np.maximum(alone.estimate + difference, alone.estimate / 100))
        moved, error = estimate - alone.estimate, Z95 * np.sqrt(advice.wander + _LEAST_ERROR**2)
        # The scores' own interval is a cap only once it is widened by how far labels moved it.
        below = np.fmin(alone.below + np.abs(moved), softness * error)
        above = np.fmin(alone.above + np.abs(moved), softness * error)
        low = estimate - below - (alone.estimate - alone.low - alone.below).clip(0)
        high = estimate + above + (alone.high - alone.estimate - alone.above).clip(0)
        power = 1 + after[:, -1]
        weights = np.exp(after[:, :-1] - after[:, -1:] * np.log(reference[blocks.segment]))
        helped = Shares(estimate, low.clip(0), high.clip(None, 1), weights, below, above)
        shares = Shares._make(
            np.where(weight > 0, *pair) for pair in zip(helped, alone, strict=True)
        )
        return _at_least(shares, advice, blocks.segment), power


def _at_least(shares: Shares, advice: Advice, segment: Ints) -> Shares:
    """Raise a class to the share that the count of its labels proves. It may be higher still."""
    block = np.flatnonzero((advice.outnumbered >= 0) & (segment == 0))
    place = block, advice.outnumbered[block]
    old = shares.estimate[place]
    new = np.clip(advice.floor[block], old, 1 - 1e-6)
    unseen = np.minimum(np.maximum(shares.high[place], new), 1 - new)
    shares.weights[place] *= new * (1 - old) / (old * (1 - new) + 1e-300)
    shares.estimate[block] *= ((1 - new) / (1 - old + 1e-300))[:, None]
    shares.estimate[place] = new
    shares.below[block] += unseen[:, None] * shares.estimate[block] / (1 - new)[:, None]
    shares.above[block] += new[:, None] / 5
    shares.below[place], shares.above[place] = new / 5, unseen
    shares.low[block] = (shares.estimate[block] - shares.below[block]).clip(0)
    shares.high[block] = (shares.estimate[block] + shares.above[block]).clip(None, 1)
    return shares


@kernel
def _follow(
    state: Refinement,
    blocks: Blocks,
    reference: Floats,
    alone: Floats,
    helped: Floats,
    work: Floats,
    difference: Floats,
    softness: Floats,
) -> None:
    logs, before, after, step = work[0], work[1], work[2], 1 / _STRETCH
    for b, s in enumerate(blocks.segment):
        for r in range(blocks.starts[b], blocks.starts[b + 1]):
            for k in range(len(logs)):
                logs[k] = np.log(max(blocks.scores[r, k], 1e-12) / reference[s, k])
            predict(logs, alone[b], reference[s], before)
            predict(logs, helped[b], reference[s], after)
            state.rows[s] += step * (1 - state.rows[s])
            for k, share in enumerate(after):
                state.difference[s, k] += step * (share - before[k] - state.difference[s, k])
                state.softness[s, k] += step * (share * (1 - share) - state.softness[s, k])
        for k in range(len(logs)):
            difference[b, k] = state.difference[s, k] / state.rows[s]
            softness[b, k] = state.softness[s, k] / state.rows[s]
