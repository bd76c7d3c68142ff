"""The best mixture of the reference's classes, beside SciPy's non-negative least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import kl_div

from priorwatch.engine.variation.mixture_fit import MixtureFit, fit_mixture, unexplained
from tests.support.twins import eventful

pytestmark = pytest.mark.twin


def groups_of(parts, s, level):
    """`(cells, groups)`: the shares of each group of classes, and their variance."""
    prior, known, cells = parts.prior[s], 1 / (parts.counts[s] + 1), parts.cells[s]
    shares = np.maximum(prior + (level - prior) / parts.r2[s].clip(0.25), prior / 20)
    pool = np.eye(min(len(prior), 10))[np.arange(len(prior)) % 10] * shares[:, None]
    pool /= pool.sum(axis=0)
    return cells @ pool, known * (cells * (1 - cells) + known) @ pool**2


@pytest.mark.parametrize("stretch", [(7500, 9000), (0, 300), (3000, 5000), (5000, 6500)])
@pytest.mark.parametrize(("classes", "s"), [(3, 0), (2, 1), (12, 2)])
def test_the_mixture_is_reweighted_least_squares_and_its_residuals_are_deviances(
    classes, s, stretch
):
    parts, rows = (
        eventful(classes).baseline.components,
        eventful(classes).rows.take(slice(*stretch)),
    )
    size, cells, level = float(len(rows)), parts.cells.shape[1], rows.calibrated.mean(axis=0)
    observed = np.bincount(rows.cell, minlength=cells) / size
    means, variances = groups_of(parts, s, level)
    expected, fit = np.full(means.shape[1], 1 / means.shape[1]), MixtureFit.room(cells, classes)
    mixture = expected.copy()
    for _ in range(50):
        errors = np.sqrt((means @ expected + 0.5 / size) / size + variances @ expected**2)
        expected = nnls(means / errors[:, None], observed / errors)[0]
    fitted = means @ expected

    fit_mixture(parts, s, level, observed, size, mixture, fit)
    assert (((fit.fitted - fitted) / errors) ** 2).sum() < 0.1
    for _ in range(100):
        fit_mixture(parts, s, level, observed, size, mixture, fit)

    deviance = kl_div(observed, fitted + 0.1 / size)
    undercount = np.clip(observed / (fitted + 1e-12), 1, 3)
    precision = 1 / (
        1 / size + variances @ expected**2 * undercount / ((fitted + observed) / 2 + 1e-9)
    )
    assert_allclose(mixture, expected, atol=1e-7)
    assert_allclose(
        fit.residual, np.sign(observed - fitted - 0.1 / size) * deviance**0.5, atol=1e-6
    )
    assert_allclose(fit.precision, precision, rtol=1e-5)
    for share, left in ((0.25, 0.75), (2, 0)):
        limit = share * 2 * deviance @ precision
        assert unexplained(fit, limit) == pytest.approx(left * deviance.sum(), rel=1e-4)
