"""Cutting rows into blocks, beside a plain twin that takes one segment at a time."""

from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from priorwatch.engine.rows.blocks import Buffers
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary
from priorwatch.stats.correction import normalise
from tests.support.streams import HOUR, SECOND, START
from tests.support.twins import apart

pytestmark = pytest.mark.twin

DAY, SIZE = 24 * HOUR, 3000


def clocks(ts):
    """After each row: the highest that the median of the last five times has been."""
    timed = ts != NO_TIME
    medians = np.sort(sliding_window_view(np.append([NO_TIME] * 5, ts[timed]), 5))[:, 2]
    return np.maximum.accumulate(medians)[timed.cumsum()]


def closings(members, clock):
    """One segment's blocks as `(moment, rows)`. A row comes at moment `2 r`, and is in at the
    next. What is left at the end is flushed."""
    while len(members):
        block, times = members[:32], clock[members[:32]]
        timed = times != NO_TIME
        late = np.flatnonzero(timed & (times > times[timed.argmax()] + HOUR))
        if len(late):
            moment, block = 2 * block[late[0]], block[: late[0]]
        else:
            moment = 2 * block[-1] + 1 if len(block) == 32 else 2 * SIZE
        yield moment, block
        members = members[len(block) :]


def random_rows(rng, classes, segments, timed):
    ts = START + SECOND * np.where(rng.random(SIZE) < 0.01, 5000, 20).cumsum()
    ts += SECOND * rng.integers(-100, 100, SIZE)
    ts[7::97] += rng.choice([-900, 900], len(ts[7::97])) * DAY
    ts[(rng.random(SIZE) > timed) | (np.arange(SIZE) < 40)] = NO_TIME
    return replace(
        Summary.blank("", ts),
        calibrated=np.asfortranarray(rng.dirichlet(np.ones(classes), SIZE)),
        cell=rng.integers(20, size=SIZE, dtype=np.uint8),
        segment=rng.integers(-1, segments, SIZE, dtype=np.int32),
        counts=rng.integers(1, 4, SIZE, dtype=np.int32),
    )


@pytest.mark.parametrize("timed", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("segments", [1, 4])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_block_is_a_segments_next_32_rows_or_those_within_the_window(classes, segments, timed):
    rng = np.random.default_rng(0)
    rows, tilt = (
        random_rows(rng, classes, segments, timed),
        rng.uniform(0.5, 2, (segments, classes)),
    )
    clock, tilt[0] = clocks(rows.ts), 1
    expected = sorted(
        (moment, s, block.tolist())
        for s in range(segments)
        for moment, block in closings(np.flatnonzero((rows.segment == s) | (s == 0)), clock)
    )
    buffers, found = Buffers.empty(segments, classes, 100), []

    for start, stop in pairwise([0, 1, 1, 33, 64, 700, 701, 2222, SIZE]):
        batch = rows.take(slice(start, stop))
        found += apart(buffers.add(batch, tilt, timedelta(hours=1), flush=stop == SIZE))

    jumps, seen = np.where(clock[:-1] == NO_TIME, 0, np.diff(clock)), 0
    for block, (moment, s, members) in zip(found, expected, strict=True):
        last = min(moment // 2, SIZE - 1)
        assert (block.segment, block.clock) == (s, clock[last])
        assert block.row == 100 + rows.counts[: (moment + 1) // 2].sum()
        assert block.gap == (0 if s else jumps[seen:last].max(initial=0))
        assert_array_equal(block.cells, rows.cell[members])
        assert_allclose(block.scores, normalise(rows.calibrated[members] * tilt[s]), rtol=1e-12)
        seen = seen if s else last
    assert (buffers.rows, buffers.clock) == (100 + rows.rows, clock[-1])


@pytest.mark.parametrize("batch", [1, 7, 400])
@pytest.mark.parametrize(
    ("earlier", "leap", "doubted"),
    [
        (0, 6, 0),
        (0, 8, 31),
        (10, 69, 0),
        (10, 71, 31),
        (100, 419, 0),
        (100, 421, 31),
        (0, -0.9, 400),
        (0, -1.1, 256),
    ],
)
def test_the_clock_doubts_a_leap_of_seven_times_the_longest_and_a_fall_of_a_day(
    earlier, leap, doubted, batch
):
    """In days. The longest leap counts as one at least and 60 at most. The median lags two rows."""
    before, after = START + earlier * DAY, START + int((earlier + leap) * DAY)
    buffers = Buffers.empty(1, 2, 0)

    def clock_after(ts):
        buffers.add(Summary.blank("", ts, classes=2), np.ones((1, 2)), timedelta(hours=1))
        return buffers.clock

    clock_after(np.repeat([START, before], 50))
    fed = np.arange(batch, 401, batch)

    found = [clock_after(np.full(batch, after)) for _ in fed]

    assert_array_equal(found, np.where(fed > 2 + doubted, after, before))
