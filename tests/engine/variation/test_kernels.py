"""Each recursion against a plain NumPy or SciPy twin, written from its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import rel_entr

from priorwatch.engine.variation.mixture_fit import MixtureFit, fit_mixture
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.scales import LEVEL
from priorwatch.engine.variation.ties import Ties
from priorwatch.engine.variation.variogram import Variogram
from priorwatch.stats.correction import normalise
from tests.support.blocks import blocks_of
from tests.support.streams import simulated, steps

THREE = np.array([0.5, 0.3, 0.2])


@pytest.fixture(scope="module")
def stream():
    baseline, scores, _ = simulated(THREE, steps((THREE, 64_000)))
    return baseline, baseline.calibration(scores)


def test_the_mixture_is_weighted_least_squares_and_its_residuals_add_up_to_the_divergence(stream):
    baseline, scores = stream
    bent = normalise(scores**0.8 * [1, 1, 2])
    observed, table = np.bincount(baseline.cells(bent)) / len(bent), baseline.profiles.cells[0]
    fit, mixture = MixtureFit.room(9, 3), np.full(3, 1 / 3)

    fit_mixture(baseline.components, 0, bent.mean(axis=0), observed, 1e6, mixture, fit)

    root = np.sqrt(fit.inverse_variance)
    assert_allclose(mixture, nnls(table * root[:, None], observed * root)[0], atol=2e-3)
    divergence = (rel_entr(observed, table @ mixture) - observed + table @ mixture).sum()
    assert (fit.residual**2).sum() == pytest.approx(divergence, rel=1e-3)
    assert divergence > 0.01


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_the_variogram_compares_neighbouring_stretches_and_finds_the_design_effect(stream, copies):
    baseline, scores = stream
    scores, usual = scores.repeat(copies, axis=0)[:64_000], baseline.components.usual
    variogram = Variogram.at(*usual.shape)

    found = variogram.follow(Moments.of(blocks_of(baseline, scores), 9), usual, 3)

    stretches = scores[: 31 * 2048].reshape(31, 2048, 3)
    between = np.diff(stretches.mean(axis=1), axis=0) ** 2 @ (0.5 / baseline.prior)
    spread = stretches.var(axis=1, ddof=1) @ (0.5 / baseline.prior)
    fading = (1 - 1 / 512) ** np.arange(30)[::-1]
    assert variogram.between[0, 2, LEVEL] == pytest.approx(fading @ between)
    assert variogram.within[0, 2, LEVEL] == pytest.approx(
        fading @ (spread[1:] + spread[:-1]) / 2048
    )
    assert_allclose(found.design_effect[-1], copies, rtol=0.15)


def test_one_step_is_no_wander():
    baseline, scores, _ = simulated(THREE, steps((THREE, 50_000), (THREE[::-1], 50_000)))
    blocks, usual = blocks_of(baseline, baseline.calibration(scores)), baseline.components.usual

    found = Variogram.at(*usual.shape).follow(Moments.of(blocks, 9), usual, 3)

    assert not found.wander.any()


def test_ties_are_the_square_of_the_share_that_one_score_fills(stream):
    baseline, scores = stream
    stuck = np.where(np.random.default_rng(0).random((64_000, 1)) < 0.4, THREE, scores)

    shares = Ties.at(1).follow(blocks_of(baseline, stuck))

    tied = (stuck[64:] == stuck[:-64]).all(axis=1)
    keep = 0.5 ** (1 / 256)
    assert shares[-1] == pytest.approx((1 - keep) * keep ** np.arange(len(tied)) @ tied[::-1])
    assert shares[100:].mean() == pytest.approx(0.16, abs=0.01)
