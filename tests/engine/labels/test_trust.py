"""The accounts and the decisions by which trust is earned, beside closed forms."""

import numpy as np
import pytest

from priorwatch.costs import CostMatrix
from priorwatch.engine.labels import trust
from priorwatch.engine.labels.trust import BRAKE, Savings, Stakes


def test_the_brakes_standard_error_allows_for_savings_that_come_in_stretches():
    saved, savings = np.random.default_rng(0).normal(size=30).repeat(10), Savings.none()

    for each in saved:
        trust.enter(savings, BRAKE, each, 32.0)

    rows = 32.0 * np.arange(len(saved))
    fade = 0.5 ** ((rows[-1] - rows) / trust.HALF_LIVES[BRAKE])
    alike = np.exp(-np.abs(rows[:, None] - rows) / trust.STRETCHES[BRAKE])
    variance = saved @ (alike * np.maximum(fade[:, None], fade)) @ saved
    expected = fade @ saved / np.sqrt(variance + trust.LEAST_VARIANCE)
    assert trust.proof(savings, BRAKE) == pytest.approx(expected)


def test_the_kernel_decides_as_the_cost_matrix_does():
    rng = np.random.default_rng(0)
    costs = CostMatrix("abc", "wxyz", rng.random((4, 3)), {"amount": rng.random((4, 3))})
    stakes = Stakes(costs.constant, costs.factors["amount"][None], 1.0, False)
    posteriors, amounts = rng.dirichlet(np.ones(3), 200), rng.exponential(1, (200, 1))

    chosen = [trust.decide(stakes, *row) for row in zip(posteriors, amounts, strict=True)]

    assert chosen == costs.decide(posteriors, {"amount": amounts[:, 0]}).tolist()
