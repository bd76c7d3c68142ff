"""Both tests of broken inputs, beside twins that look back over all the rows at each check."""

from itertools import accumulate, product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from priorwatch.engine.causes.faults import SOUND, STUCK, Faults, fault_shares
from priorwatch.engine.causes.tallies import CHECK, tally
from priorwatch.engine.rows.bins import FIRST, HUGE, MISSING, ODD, UNREAD, ZERO, Binning

pytestmark = pytest.mark.twin

CHECKS, INPUTS, BINS = 80, 4, 9


def faulty_rows(rng):
    """Inputs that stick, in all the traffic or a slice, or fill a faulty bin; and two scores."""
    rows = rng.integers(4 * FIRST, 4 * BINS, (CHECKS * CHECK, INPUTS + 2), dtype=np.uint8)

    def during(first, stop):
        return rows[int(first * CHECK) : int(stop * CHECK)]

    during(77, 80)[:, 2] = UNREAD
    during(0, 12)[:, 3] = 4 * FIRST
    for first, stop in ((2.5, 4.2), (8, 16.5), (20.3, 35), (60, 67)):
        during(first, stop)[:, 1] = 4 * FIRST + 1
    sliced = during(38, 50)
    sliced[sliced[:, 0] // 4 == FIRST, 2] = 4 * FIRST + 6
    during(45, 58)[:, 0] = rng.integers(4 * FIRST + 4, 4 * BINS, 13 * CHECK)
    during(51, 56)[:, 2:] = during(51, 56)[0, 2:]
    during(70, 76)[:] = during(70, 76)[0]
    during(70, 76)[:, -1] = rng.integers(2, size=6 * CHECK)
    for first, kind, share in ((14, MISSING, 0.4), (17, ODD, 0.1), (40, HUGE, 0.2), (62, ZERO, 1)):
        part = during(first, first + 7)
        part[rng.random(len(part)) < share, 3] = 4 * kind
    return rows


def stuck_checks(rows, profile, s, i):
    """The checks at which input `i` is stuck in slice `s`, each with the bin that it is in."""
    by, value = profile.slices[s]
    inside = np.flatnonzero((rows[:, by] // 4 == value) | (s == 0))
    changed = np.diff(rows[inside, :INPUTS], axis=0, prepend=0) != 0
    rescored = np.diff(rows[:, INPUTS:], axis=0, prepend=0).any(axis=1)[inside]
    counted, checks = changed.sum(axis=1) + rescored >= profile.unlike, inside // CHECK
    longest = standing = forgotten = 0
    for c in range(CHECKS):
        stop = checks.searchsorted(c, "right")
        start = np.flatnonzero(changed[:stop, i])[-1]
        held = min(rows[inside[stop - 1], i] // 4, BINS - 1)
        forgotten = stop if c - checks[stop - 1] >= 8 else forgotten
        run, age = counted[max(start, forgotten) : stop].sum(), c + 1 - checks[start]
        longest = max(longest, standing) if age == 1 else longest
        standing = run * profile.surprise[s, i, held]
        if standing > max(profile.run_limits[s, i], 4 * longest) and run >= 60 and age >= 3:
            standing = 0
            yield c, held


def raised_bins(counts, limits, varies):
    """A capped CUSUM of arcsines. It stands from when it reaches 8 until it is back at 0."""
    shares, among = fault_shares(counts)
    errors = 2 * among**0.5 * (np.arcsin(shares**0.5) - np.arcsin(limits**0.5))
    steps = np.where(among > 0, errors.clip(-3, 3), -3 / 8)
    steps[~varies, HUGE:] = -3
    sums = np.array([*accumulate(steps, lambda a, b: np.clip(a + b, 0, 18), initial=0)][1:])
    checks = 1 + np.arange(CHECKS)[:, None, None]
    return np.maximum.accumulate(checks * (sums >= 8)) > np.maximum.accumulate(checks * (sums == 0))


def test_an_input_is_faulty_while_a_bin_stays_too_full_or_a_run_is_far_too_long():
    rng = np.random.default_rng(0)
    rows = faulty_rows(rng)
    profile = SimpleNamespace(
        binnings=[Binning("x")] * INPUTS,
        calendar=np.zeros(INPUTS, bool),
        timed=False,
        fault_limits=np.full((INPUTS, FIRST), 0.02),
        slices=np.array([[0, 0], [0, FIRST], [0, FIRST + 1]]),
        surprise=rng.uniform(0.5, 1, (3, INPUTS, BINS)),
        run_limits=rng.uniform(50, 300, (3, INPUTS)),
        unlike=2,
    )
    counts, state = tally(rows, INPUTS, BINS, CHECK).counts, Faults.at(3, INPUTS, 2)
    expected = np.full((CHECKS, INPUTS, 3), SOUND)
    for s, i in product((2, 1, 0), range(INPUTS)):
        for c, held in stuck_checks(rows, profile, s, i):
            expected[c, i] = min(held, STUCK), held, s
    changes = (np.diff(rows[:, :INPUTS], axis=0, prepend=0) != 0).cumsum(axis=0)
    varies = changes[CHECK - 1 :: CHECK] >= 20
    expected[~varies, 0] = SOUND
    raised = raised_bins(counts, profile.fault_limits, varies)
    for c, i in np.argwhere(raised.any(axis=2)):
        expected[c, i] = raised[c, i].argmax(), raised[c, i].argmax(), SOUND

    batches = np.split(rows, [CHECK, 30 * CHECK]), np.split(counts, [1, 30])
    parts = [state.follow(profile, *batch) for batch in zip(*batches, strict=True)]

    found = np.concatenate([np.dstack([part.fault, part.bin, part.slice]) for part in parts])
    assert_array_equal(found, expected)
    assert set(found[..., 0].flat) == {SOUND, MISSING, ODD, HUGE, STUCK}
    assert {0, 1} <= set(found[..., 2].flat)
