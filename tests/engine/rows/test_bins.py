"""Bins are those that plain NumPy gives."""

import numpy as np
import pytest

from priorwatch.engine.rows.bins import FIRST, HUGE, MISSING, TINY, ZERO, Binning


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
