"""The inputs' histograms, beside sums of indicators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from priorwatch.engine.causes.tallies import add_moments, as_bytes, fade, moments_of, tally
from priorwatch.engine.rows.bins import UNREAD

pytestmark = pytest.mark.twin

BINS = 10


def random_rows(size, inputs, groups):
    """Bytes, and which bin each is in. Those past the last bin, as unread ones are, fall in it."""
    rng = np.random.default_rng(size)
    codes = rng.choice([*range(4 * BINS + 8), UNREAD], (size, inputs))
    rows = np.hstack([codes, rng.integers(256, size=(size, groups))]).astype(np.uint8)
    return rows, np.eye(BINS)[np.minimum(codes // 4, BINS - 1)]


@pytest.mark.parametrize(("inputs", "groups"), [(1, 2), (7, 5)])
@pytest.mark.parametrize(
    ("size", "length"), [(0, None), (1, 256), (600, 200), (777, 256), (70_000, None)]
)
def test_a_tally_is_the_histogram_of_each_stretch(size, length, inputs, groups):
    rows, members = random_rows(size, inputs, groups)
    cuts = np.arange(length, size, length) if length else []

    found = tally(rows, inputs, BINS, length)

    scores = (rows[:, inputs:] / 255) ** 2
    assert_array_equal(found.counts, [part.sum(axis=0) for part in np.split(members, cuts)])
    assert_allclose(found.scores, [part.sum(axis=0) for part in np.split(scores, cuts)])


def test_moments_are_each_bins_sums_of_powers_however_they_were_added():
    rows, members = random_rows(601, 3, 2)
    values = np.random.default_rng(0).normal(size=601)

    found = moments_of(rows[:250], values[:250], 3, BINS)
    add_moments(rows[250:], values[250:], found)

    assert_allclose(found, np.tensordot(values ** np.arange(3)[:, None], members, 1))


def test_fading_totals_are_a_first_order_filter_that_stops_short_of_zero():
    sums = np.random.default_rng(0).poisson(3, (200, 5)) * [1.0, 1, 1, 1, 0]
    sums[0, -1], state, found = 1, np.zeros(5), np.empty((200, 5))

    fade(sums[:70], 0.5, state, found[:70])
    fade(sums[70:], 0.5, state, found[70:])

    assert_allclose(found, np.maximum(lfilter([1], [1, -0.5], sums, axis=0), 1e-30))
    assert_array_equal(state, found[-1])


def test_a_row_is_its_codes_and_then_the_root_of_each_groups_score():
    rng = np.random.default_rng(0)
    codes, scores = rng.integers(255, size=(500, 3), dtype=np.uint8), rng.dirichlet([0.2] * 5, 500)
    groups = np.array([2, 0, 1, 2, 2])

    rows = as_bytes(codes, scores, groups)

    assert (rows == np.hstack([codes, np.rint(255 * np.sqrt(scores @ np.eye(3)[groups]))])).all()
