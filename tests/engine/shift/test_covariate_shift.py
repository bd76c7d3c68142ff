"""The lead of a drift over a new prior, beside a twin that tries the points of every curve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

from priorwatch.engine.shift.covariate_shift import Explanations
from priorwatch.stats.correction import normalise, two_columns
from tests.support.streams import simulated, steps
from tests.support.twins import eventful

pytestmark = pytest.mark.twin


def least_chi_square(curve, roots, precision):
    """At the best of every second point, or on the parabola through it and its neighbours."""
    scales = curve @ (precision * roots) / (curve**2 @ precision)
    chi_square = (roots - scales[:, None] * curve) ** 2 @ precision
    best = 2 + 2 * chi_square[2:-1:2].argmin()
    parabola = np.polyfit([-1, 0, 1], chi_square[best - 1 : best + 2], 2)
    places = [-1, 1, np.clip(-parabola[1] / (2 * parabola[0]), -1, 1)]
    return max(np.polyval(parabola, places).min(), 0)


def test_the_lead_is_half_the_chi_square_that_the_best_drift_saves_over_the_best_mixture():
    rng, baseline, size = np.random.default_rng(0), eventful(2).baseline, 200
    parts, curves = baseline.components, Explanations.of(baseline)
    segments, rows = rng.integers(3, size=size), rng.integers(100, 20_000, size)
    estimates = two_columns(rng.uniform(0.01, 0.9, size))
    mixtures = two_columns(1 / (1 + np.exp(-np.linspace(-9, 9, 129))))
    shares, expected = [], []
    for s, n, estimate in zip(segments, rows, estimates, strict=True):
        usual = parts.cells[s] @ parts.prior[s] + 1e-12
        ways = [np.sqrt(mixtures @ parts.cells[s].T), *(curves.ratios * np.sqrt(usual))]
        truth = ways[rng.integers(4)][rng.integers(30, 100)] ** 2
        shares.append(seen := rng.multinomial(n, normalise(truth)) / n)
        known = parts.cells[s] @ (estimate**2 / (parts.counts[s] + 1))
        precision = 4 / (1 / n + known / np.maximum(seen, usual))
        mixture, *drifts = (least_chi_square(way, np.sqrt(seen), precision) for way in ways)
        expected.append((mixture - min(drifts)) / 2)

    found = curves.lead(segments, np.array(shares), estimates, 1 / rows)

    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert found.min() < -5 and found.max() > 5


@pytest.mark.parametrize("prior", [0.03, 0.3])
def test_the_lead_compares_the_nearest_points_of_the_curves(prior):
    baseline = simulated(0.1, steps((0.1, 1)))[0]
    curves, table = Explanations.of(baseline), baseline.profiles.cells[0]
    estimate = two_columns([prior])
    shares = table @ estimate[0]
    known = table @ (estimate[0] ** 2 / (baseline.components.counts[0] + 1))
    precision = 4 / (1e-4 + known / np.maximum(shares, curves.usual[0] ** 2))

    def chi_square(roots):
        scale = precision @ (roots * shares**0.5) / (precision @ roots**2)
        return precision @ (shares**0.5 - scale * roots) ** 2

    def nearest(curve):
        def at(x):
            return np.array([np.interp(x, np.arange(len(curve)), column) for column in curve.T])

        start = np.argmin([chi_square(point) for point in curve])
        return minimize_scalar(lambda x: chi_square(at(x)), bounds=(start - 1, start + 1)).fun

    (lead,) = curves.lead(np.zeros(1, np.int64), shares[None], estimate, np.array([1e-4]))

    assert lead == pytest.approx(-min(map(nearest, curves.ratios * curves.usual[0])) / 2, abs=0.5)
    assert lead < 0
