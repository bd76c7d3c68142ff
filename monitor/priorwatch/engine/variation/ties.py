"""Scores that are stuck: how often a row has the very score of the row 64 places before it.

That is the chance that two rows tie, which is the square of the share that one value fills. Rows so
far apart are seldom one user's burst, or one event and its retry.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.stats.sample import Sample

_LAG = 64
_KEEP, _KEEP_LATEST = 0.5 ** (1 / 256), 0.5 ** (1 / 32)
_LEAST, _CONSTANT, _ALL = 0.06, 0.8, 0.98
"""One value that fills a quarter of the rows, nine in ten, and nearly all."""


def tie_limit(sample: Sample, seen: Floats) -> Floats:
    """The share of ties that is a fault, given the most that was ``seen`` in the reference.

    No mixture of classes ties more often than the class that ties most.
    """
    scores = sample.calibrated
    value = scores @ np.arange(scores.shape[1]) / (scores[:, 0] + 1e-300)
    order = np.lexsort((value, sample.labels))
    labels, weights = sample.labels[order], sample.weights[order]
    shares = weights / np.bincount(labels, weights)[labels]
    runs = np.cumsum((np.diff(value[order], prepend=-1) != 0) | (np.diff(labels, prepend=-1) != 0))
    others = np.bincount(runs, shares)[runs] - shares
    usual = np.maximum(seen, np.bincount(labels, shares * others).max(initial=0))
    # Only two classes' reference undoes all rounding; otherwise just a constant is told.
    known = scores.shape[1] == 2 and len(value)
    return np.maximum(above(usual), 0.0 if known else _CONSTANT)


def above(usual: Floats) -> Floats:
    """The share of ties that is far beyond a usual one."""
    limit: Floats = np.minimum(4 * usual + _LEAST, np.maximum((1.002 + usual) / 2, _ALL))
    return limit


class Ties(NamedTuple):
    """Each segment's last rows."""

    scores: Floats
    """``(segments, 64)``: the rows' marks, as a ring."""
    place: Ints
    share: Floats
    latest: Floats
    """The same over fewer rows, so that the end of a fault shows soon."""
    accepted: Floats
    """The share that an operator has accepted as normal."""

    @classmethod
    def at(cls, segments: int) -> "Ties":
        """Before any row."""
        scores, place = np.full((segments, _LAG), -1.0), np.zeros(segments, np.int64)
        return cls(scores, place, *np.zeros((3, segments)))

    def follow(self, blocks: Blocks) -> Floats:
        """The fading share of ties after each block."""
        shares = np.empty(len(blocks.segment))
        _follow(self, blocks, shares)
        return shares


@kernel
def _mark(scores: Floats) -> float:
    """A number that two rows share only if all their scores are the same."""
    total = 0.0
    for k in range(1, len(scores)):
        total += k * scores[k]
    return float(total / (scores[0] + 1e-300))


@kernel
def _follow(state: Ties, blocks: Blocks, out: Floats) -> None:
    for b in range(len(out)):
        s = blocks.segment[b]
        share, latest, place = state.share[s], state.latest[s], state.place[s]
        for r in range(blocks.starts[b], blocks.starts[b + 1]):
            score = _mark(blocks.scores[r])
            tied = score == state.scores[s, place]
            share = share * _KEEP + (1 - _KEEP) * tied
            latest = latest * _KEEP_LATEST + (1 - _KEEP_LATEST) * tied
            state.scores[s, place], place = score, (place + 1) % _LAG
        state.share[s], state.latest[s], state.place[s] = share, latest, place
        out[b] = min(share, 4 * latest)
