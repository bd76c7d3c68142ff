"""The life of a drift incident, as a table of transitions."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.kernel import kernel


class Phase(IntEnum):
    """Where a model or segment stands."""

    NORMAL = 0
    SHIFTED = 1
    DRIFTED = 2
    BROKEN = 3


class Signal(IntEnum):
    """What one block says."""

    CALM = 0
    UNSURE = 1
    """Evidence that is draining, or so sudden that it may yet prove to be a fault."""
    SHIFT = 2
    """The level is beyond the normal, and a new mixture of classes explains it."""
    DOUBT = 3
    """The level is, and none seems to. Chance can make it seem so for a while."""
    DRIFT = 4
    """The shape is beyond the normal."""
    FAULT = 5
    """The scores are nothing like the reference's."""


_AS_LONG = -1
"""As many rows as the incident took to notice, within the bounds below."""
_LEAST_PATIENCE, _MOST_PATIENCE = 640.0, 2000.0

TRANSITIONS: dict[tuple[Phase, Signal], tuple[Phase, int]] = {
    (Phase.NORMAL, Signal.SHIFT): (Phase.SHIFTED, 0),
    (Phase.NORMAL, Signal.DOUBT): (Phase.DRIFTED, 0),
    (Phase.NORMAL, Signal.DRIFT): (Phase.DRIFTED, 0),
    (Phase.NORMAL, Signal.FAULT): (Phase.BROKEN, 0),
    (Phase.SHIFTED, Signal.CALM): (Phase.NORMAL, _AS_LONG),
    (Phase.SHIFTED, Signal.DOUBT): (Phase.DRIFTED, 3000),
    (Phase.SHIFTED, Signal.DRIFT): (Phase.DRIFTED, 0),
    (Phase.SHIFTED, Signal.FAULT): (Phase.BROKEN, 0),
    (Phase.DRIFTED, Signal.CALM): (Phase.NORMAL, _AS_LONG),
    (Phase.DRIFTED, Signal.SHIFT): (Phase.SHIFTED, 2000),
    (Phase.DRIFTED, Signal.FAULT): (Phase.BROKEN, 0),
    (Phase.BROKEN, Signal.CALM): (Phase.NORMAL, _AS_LONG),
    (Phase.BROKEN, Signal.SHIFT): (Phase.SHIFTED, 1000),
    (Phase.BROKEN, Signal.DOUBT): (Phase.DRIFTED, 1000),
    (Phase.BROKEN, Signal.DRIFT): (Phase.DRIFTED, 1000),
}
"""The next phase, and for how many rows the signal must have lasted. Other pairs change nothing."""

_TABLE = np.array([[TRANSITIONS.get((p, s), (p, 0)) for s in Signal] for p in Phase], np.int64)
_SETTLING = np.array([0, 320, 320, 1000])
"""By phase, the rows after a break until it is told. Scores that mend take a while to look so."""
_SAME_CHANGE, _AWAITED_CHANGE = 4.0, 48.0
"""A break within this many of its half-lives of the last news is the change that was told: the
second if that change has had no break of its own yet."""


class Phases(NamedTuple):
    """After each block."""

    phase: Ints
    news: Ints
    """Counts up at each break that begins an incident, or comes during one."""


class Lifecycle(NamedTuple):
    """One entry for each segment. Rows are the segment's own."""

    phase: Ints
    signal: Ints
    lasted: Floats
    """Rows for which the signal has been the same."""
    patience: Floats
    news: Ints
    since_news: Floats
    since_break: Floats
    pending: Bools
    """Whether a break has yet to be told. It may prove to be the end of the incident."""

    @classmethod
    def at(cls, segments: int) -> "Lifecycle":
        """Before any row."""
        phase, signal, news = np.zeros((3, segments), np.int64)
        lasted, since_news = np.zeros((2, segments))
        patience, since_break = np.full(segments, _LEAST_PATIENCE), np.full(segments, np.inf)
        return cls(
            phase, signal, lasted, patience, news, since_news, since_break, np.zeros(segments, bool)
        )

    def follow(
        self, segment: Ints, rows: Floats, signal: Ints, delay: Floats, broke: Floats
    ) -> Phases:
        """Take each block's signal, the rows since its onset, and the half-life of any break."""
        out = Phases._make(np.empty((2, len(rows)), np.int64))
        _follow(self, segment, rows, signal, delay, broke, out)
        return out


@kernel
def _is_news(state: Lifecycle, s: int, half_life: float) -> bool:
    """The windows may break long after the test has told of a change, the slower ones later."""
    awaited = state.since_break[s] > state.since_news[s] + state.patience[s]
    wait = _AWAITED_CHANGE if awaited else _SAME_CHANGE
    return bool(state.since_news[s] > wait * half_life)


@kernel
def _next_phase(state: Lifecycle, s: int, rows: float, signal: int) -> int:
    """By the table, once the signal has lasted long enough."""
    state.lasted[s] = rows + (state.lasted[s] if signal == state.signal[s] else 0.0)
    state.signal[s], phase = signal, state.phase[s]
    following, wait = _TABLE[phase, signal, 0], _TABLE[phase, signal, 1]
    return int(following if state.lasted[s] > (state.patience[s] if wait < 0 else wait) else phase)


@kernel
def _count_news(state: Lifecycle, s: int, rows: float, broke: float, moved: bool) -> None:
    """A break is news with a new phase, or else once the signal has settled after it."""
    phase = state.phase[s]
    state.since_news[s] += rows
    if moved:
        state.news[s] += broke > 0 or state.since_break[s] < _MOST_PATIENCE
        state.since_news[s], state.pending[s] = 0.0, False
    elif phase and broke and _is_news(state, s, broke):
        state.since_news[s], state.pending[s] = 0.0, True
    elif state.since_news[s] >= _SETTLING[phase] and state.signal[s] >= Signal.SHIFT:
        state.news[s] += state.pending[s]
        state.pending[s] = False
    state.since_break[s] = 0.0 if broke else state.since_break[s] + rows


@kernel
def _follow(
    state: Lifecycle,
    segment: Ints,
    rows: Floats,
    signal: Ints,
    delay: Floats,
    broke: Floats,
    out: Phases,
) -> None:
    for b in range(len(rows)):
        s = segment[b]
        phase = _next_phase(state, s, rows[b], signal[b])
        moved = phase != state.phase[s]
        if moved:
            state.phase[s] = phase
            state.patience[s] = min(max(delay[b], _LEAST_PATIENCE), _MOST_PATIENCE)
        _count_news(state, s, rows[b], broke[b], moved)
        out.phase[b], out.news[b] = phase, state.news[s]
