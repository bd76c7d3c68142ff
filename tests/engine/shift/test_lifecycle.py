"""The table of transitions, and a twin that goes by when things happened instead of counting."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from priorwatch.engine.shift.lifecycle import TRANSITIONS, Lifecycle, Phase, Signal

pytestmark = pytest.mark.twin

N, S, D, B = Phase
AT_ONCE = {N: (N, N, S, D, D, B), S: (S, S, S, S, D, B), D: (D, D, D, D, D, B), B: (B,) * 6}
IN_THE_END = {phase: (N, phase, S, D, D, B) for phase in Phase}


@pytest.mark.parametrize(("phase", "signal"), list(product(Phase, Signal)))
def test_every_phase_answers_every_signal(phase, signal):
    state, none = Lifecycle.at(1), np.zeros(200)
    state.phase[0] = phase

    found = state.follow(none.astype(np.int64), none + 32, np.full(200, signal), none, none)

    assert (found.phase[0], found.phase[-1]) == (AT_ONCE[phase][signal], IN_THE_END[phase][signal])
    assert not found.news.any()


def life(rows, signals, delays, breaks):
    """One segment's phase and count of news after each block."""
    ends, changed = rows.cumsum(), np.diff(signals, prepend=-1) != 0
    lasted = ends - np.maximum.accumulate(np.where(changed, ends - rows, 0))
    phase, patience, news, told_at, broke_at, untold = N, 640, 0, 0, -np.inf, False
    for b, (signal, half_life) in enumerate(zip(signals, breaks, strict=True)):
        quiet, unbroken = ends[b] - told_at, ends[b] - rows[b] - broke_at
        following, wait = TRANSITIONS.get((phase, signal), (phase, np.inf))
        half_lives = 48 if unbroken > quiet + patience else 4
        if lasted[b] > (patience if following == N != phase else wait):
            news += bool(half_life or unbroken < 2000)
            phase, patience, told_at, untold = following, delays[b].clip(640, 2000), ends[b], False
        elif phase != N and 0 < half_life * half_lives < quiet:
            told_at, untold = ends[b], True
        elif untold and signal >= Signal.SHIFT and quiet >= (1000 if phase == B else 320):
            news, untold = news + 1, False
        broke_at = ends[b] if half_life else broke_at
        yield phase, news


def test_a_phase_changes_once_its_signal_has_lasted_and_a_later_break_is_news():
    rng, size = np.random.default_rng(0), 20_000
    segment, rows = rng.integers(2, size=size), rng.choice([5.0, 32, 32], size)
    signals = rng.integers(6, size=size).repeat(rng.geometric(1 / 120, size))[:size]
    breaks = rng.choice([0, 64.0, 256.0], size, p=[0.984, 0.012, 0.004])
    given, state = (rows, signals, rng.uniform(0, 3000, size), breaks), Lifecycle.at(2)

    parts = [state.follow(segment[b], *(a[b] for a in given)) for b in np.split(np.arange(size), 8)]

    found = np.hstack(parts).T
    for s in range(2):
        assert_array_equal(found[segment == s], list(life(*(a[segment == s] for a in given))))
