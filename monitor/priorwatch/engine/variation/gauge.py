"""One model's live traffic, measured against its normal variation."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.variation.envelope import MOST_CLUSTERING, Components, Envelope
from priorwatch.engine.variation.mixture_fit import ALERT, chi_square_limits
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.normal import Limits, Normal
from priorwatch.engine.variation.rhythm import ratios_at
from priorwatch.engine.variation.scales import LEVEL, RECENT, SHAPE
from priorwatch.engine.variation.ties import Ties, above
from priorwatch.engine.variation.variogram import Variogram
from priorwatch.engine.variation.windows import Excursions, Windows

LEAST_SHAPE = 0.05
"""The smallest change of shape that is worth an alert, in nats a row: a stability index of 0.1."""
_WANDERS, _SAMPLING_ERRORS = 3.5, 4.0
"""Wander that is learnt live allows this many of its deviations, and this many of the noise's."""
_CARRY = (0.0, 0.0, 0.7, 0.7)
"""The least that a scale is taken to keep of the wander of the one before. What comes and goes
within some hundreds of rows is soon averaged out, but a slow swing may be off centre for good."""
_FLOODS = 64.0
"""The design effect of a stream that comes in long runs, where a common score may fill them."""


class GaugeState(Struct):
    """What is stored of it."""

    variogram: Variogram
    windows: Windows
    normal: Normal
    ties: Ties

    @classmethod
    def at(cls, parts: Components) -> "GaugeState":
        """Before any row."""
        variogram = Variogram.at(*parts.usual.shape)
        return cls(variogram, Windows.at(parts), Normal.of(parts), Ties.at(len(parts.prior)))


class Readings(NamedTuple):
    """After each block."""

    rows: Floats
    limits: Limits
    excursions: Excursions
    level: Floats
    """``(blocks, K)``: the recent mean scores, rhythm included."""
    misfit: Floats
    """The worst window's, beyond what is normal: for a long window, the reference's mean wander."""
    ties: Floats
    stuck: Bools
    wandering: Bools
    """Whether the reference or the stream has shown that rows are not independent."""


class Gauge:
    """Measures blocks. ``level`` is the chance of a false alert at one look at a window."""

    def __init__(
        self,
        parts: Components,
        envelope: Envelope,
        state: GaugeState,
        most_ties: Floats,
        min_change: float,
        level: float,
    ) -> None:
        self._parts, self._envelope, self._state = parts, envelope, state
        self._usual, self._most_ties = parts.usual, most_ties
        self._noise = np.sqrt(parts.sampling_distance)
        moves = (min_change * parts.r2) ** 2 * parts.prior * (1 - parts.prior)
        self._least = np.column_stack([moves.max(axis=1), np.full(len(moves), LEAST_SHAPE)])
        self._misfit = chi_square_limits(parts.freedom, level)
        self._change = chi_square_limits(np.full(len(moves), parts.cells.shape[1] - 1.0), level)
        wander = np.maximum(envelope.design_effect[:, SHAPE] / MOST_CLUSTERING, 1)
        for limits in (self._misfit, self._change):
            limits[:, ALERT] /= wander

    def measure(self, blocks: Blocks, checked: Bools) -> Readings:
        """Learn from the blocks. Only the ``checked`` ones have their shape looked at."""
        parts, envelope, state = self._parts, self._envelope, self._state
        _, cells, classes = parts.cells.shape
        moments = Moments.of(blocks, cells).without(envelope.rhythm, blocks.clock)
        live, segment = state.variogram.follow(moments, self._usual, classes), blocks.segment
        distance, unordered = envelope.limit[segment], ~envelope.ordered[segment]
        most = np.where(unordered, np.inf, MOST_CLUSTERING)[:, None]
        effect = np.maximum(np.minimum(live.design_effect, most), envelope.design_effect[segment])
        if len(own := np.flatnonzero(live.wander.any(axis=(1, 2)) & unordered)):
            distance[own] = self._learnt_limits(live.wander[own], segment[own])
        limits = Limits(effect, distance, checked, self._least, self._misfit, self._change)
        seen = state.windows.follow(moments, parts, state.normal, limits)

        level = seen.level
        if len(envelope.rhythm):
            level = level * ratios_at(envelope.rhythm, blocks.clock)
        usual = envelope.wander[segment, :, SHAPE]
        usual[:, : RECENT + 1] = distance[:, : RECENT + 1, SHAPE]
        misfit = np.maximum((seen.misfit - usual).max(axis=1), 0)
        ties = state.ties.follow(blocks)
        stuck = ties > np.maximum(self._most_ties, above(state.ties.accepted))[segment]
        stuck &= (effect[:, LEVEL] < _FLOODS) | (self._most_ties[segment] < 0.5)
        return Readings(
            moments.rows, limits, seen, level, misfit, ties, stuck, distance.sum(axis=(1, 2)) > 0
        )

    def accept(self, segment: int) -> None:
        """Make a segment's present its normal."""
        state = self._state
        effects = state.variogram.design_effect[segment], self._envelope.design_effect[segment]
        state.windows.accept(segment, state.normal, max(effect[LEVEL] for effect in effects))
        state.ties.accepted[segment] = state.ties.share[segment]

    def _learnt_limits(self, wander: Floats, segment: Ints) -> Floats:
        """A window holds the wander of every longer scale, and none is taken to be much calmer than
        the scale before. Cells show wander sooner than the level that they imply."""
        r2 = (self._parts.r2 * self._parts.prior).sum(axis=1)[segment, None]
        wander[..., LEVEL] = np.maximum(wander[..., LEVEL], r2 * wander[..., SHAPE] / 2)
        slower = wander[:, ::-1].cumsum(axis=1)[:, ::-1]
        for scale in range(1, slower.shape[1]):
            np.maximum(
                slower[:, scale], slower[:, scale - 1] * _CARRY[scale - 1], out=slower[:, scale]
            )
        noise = _SAMPLING_ERRORS * self._noise[segment]
        limits: Floats = (_WANDERS * np.sqrt(slower) + noise) ** 2
        return limits
