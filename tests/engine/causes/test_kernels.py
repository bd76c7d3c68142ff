"""Bins and the inputs' kernels give what plain NumPy gives."""

import numpy as np
import pytest

from priorwatch import Monitor
from priorwatch.engine.causes.faults import Faults
from priorwatch.engine.causes.tallies import CHECK, tally
from priorwatch.engine.rows.bins import FIRST, HUGE, MISSING, TINY, ZERO, Binning
from tests.support.inputs import draw


@pytest.mark.parametrize("size", [500, 5000])
def test_numbers_fall_in_the_bins_that_numpy_finds(size):
    values = np.random.default_rng(0).normal(size=size).round(2)
    values[::50] = np.nan
    binning = Binning("x", edges=(-1.0, 0.0, 0.5), magnitudes=(0.05, 2.0))

    cases = np.isnan(values), values == 0, abs(values) < 0.05, abs(values) > 2
    expected = np.select(
        cases, (MISSING, ZERO, TINY, HUGE), FIRST + np.digitize(values, binning.edges)
    )
    assert np.array_equal(binning.of_numbers(values) >> 2, expected)


def test_a_run_counts_the_rows_of_its_slice_that_are_unlike_the_last():
    profile = Monitor(draw(2000)).baselines["default"].inputs
    rng = np.random.default_rng(0)
    rows = ((FIRST + (rng.random((CHECK, 6)) < [0.02, 0.5, 0.5, 0.5, 0.5, 0.5])) << 2).astype(
        np.uint8
    )
    rows[-40:, 0] = FIRST << 2
    state = Faults.at(len(profile.slices), 4, 2)

    state.follow(profile, rows, tally(rows, *profile.usual.shape).counts)

    rescored = np.diff(rows[:, 4:], axis=0, prepend=0).any(axis=1)
    for index, (by, value) in enumerate(profile.slices):
        inside = (rows[:, by] >> 2 == value) | (index == 0)
        changed = np.diff(rows[inside, :4], axis=0, prepend=0) != 0
        counted = changed.sum(axis=1) + rescored[inside] >= profile.unlike
        start = max(np.flatnonzero(changed[:, 0]), default=0)
        assert state.run[index, 0] == counted[start:].sum()
    assert state.run[0, 0] > 10
