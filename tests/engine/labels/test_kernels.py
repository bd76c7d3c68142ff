"""Each rule of the label kernels, beside a plain NumPy twin."""

import numpy as np
import pytest
from scipy.special import softmax

from priorwatch.costs import CostMatrix
from priorwatch.engine.labels import history, recalibration, trust
from priorwatch.engine.labels.estimation import Residuals, add_residual, wander
from priorwatch.engine.labels.history import NOW, AdjustmentHistory
from priorwatch.engine.labels.recalibration import SLOPES, Gradient, Regression
from priorwatch.engine.labels.trust import BRAKE, Mixture, Savings, Stakes

FAST = 2


def dense(state):
    """One fit's mean and whole precision matrix."""
    border = state.cross_precision[FAST]
    top, bottom = (
        [np.diag(state.bias_precision[FAST]), border],
        [border.T, state.slope_precision[FAST]],
    )
    return np.append(state.bias[FAST], state.slopes[FAST]), np.block([top, bottom])


@pytest.mark.parametrize("classes", [2, 5])
def test_the_arrowhead_filter_is_a_kalman_filter_with_whole_matrices(classes):
    rng = np.random.default_rng(0)
    state, gradient = Regression.at(classes), Gradient.zero(classes)
    mean, precision = dense(state)
    first, is_bias = precision.copy(), np.arange(len(mean)) < classes

    for rows in (50.0, 4000.0, 1.0):
        kept = np.where(is_bias, np.exp(-rows / recalibration.BIAS_MEMORY[FAST]), 1)
        noise = np.diag((1 - kept**2) * recalibration.BIAS_VARIANCE[FAST])
        precision = np.linalg.inv(np.outer(kept, kept) * np.linalg.inv(precision) + noise)
        lost, mean = 1 - np.exp(-rows * recalibration.DISCOUNT), kept * mean
        precision, pull = (1 - lost) * precision + lost * first, -lost * first @ mean
        recalibration.drift(state, FAST, rows, gradient)
        for label in rng.integers(classes, size=20):
            inputs, posterior = (
                rng.normal(size=(SLOPES, classes)),
                softmax(rng.normal(size=classes)),
            )
            error = np.eye(classes)[label] - posterior
            pull += np.append(error * [classes > 2, *[1] * (classes - 1)], inputs @ error)
            near = posterior + recalibration.SMOOTHING * error
            for k in range(classes == 2, classes):
                rest = inputs @ (near * (np.arange(classes) != k)) / (1 - near[k])
                against = np.append(np.eye(classes)[k], inputs[:, k] - rest)
                precision += near[k] * (1 - near[k]) * np.outer(against, against)
            recalibration.observe(state, FAST, inputs, label, -1, posterior, gradient)
        step = np.linalg.solve(precision, pull)
        mean = mean + step / max(1, *np.abs(step * np.where(is_bias, 1, 4)))
        recalibration.step(state, FAST, gradient)

        np.testing.assert_allclose(dense(state)[0], mean, atol=1e-9)
        np.testing.assert_allclose(dense(state)[1], precision, atol=1e-8)


def test_the_mix_has_exponential_weights_at_a_rate_set_by_the_spread_of_the_losses():
    mixture, weights = Mixture.at_first(), trust.FIRST_WEIGHTS
    lead, variance, kept = np.zeros(4), 0.0, 0.5 ** (100 / trust.MIX_HALF_LIFE)

    for losses in np.random.default_rng(0).normal([1, 0.5, 1, 3], 1, (200, 4)):
        gains = weights @ losses - losses
        lead, variance = kept * lead + gains, kept**2 * variance + np.mean(gains**2)
        rate = trust.LEARNING_RATE / np.sqrt(variance + trust.LEAST_VARIANCE)
        lead = np.maximum(lead, lead.max() - trust.LONGEST_LEAD / rate)
        weights = softmax(np.log(trust.FIRST_WEIGHTS) + rate * lead)
        trust.reweigh(mixture, losses, 100.0)

    np.testing.assert_allclose(mixture.weights, weights)
    assert weights.argmax() == 1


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


def test_any_row_finds_a_slot_that_began_shortly_before_it():
    past = AdjustmentHistory.at(np.array([0.5, 0.5]), cells=1)

    for row in range(32, 640_001, 32):
        past.cells[past.used[0] - 1] += 32
        past.row[NOW] = past.features[NOW] = row
        history.remember(past)

    assert past.cells[: past.used[0]].sum() == 640_000
    for age in (10, 1000, 30_000, 640_000):
        then = past.features[history.slot_of(past, 640_000 - age, 0, 7), 0, 0]
        assert 0 <= 640_000 - age - then < 32 + 0.1 * age


@pytest.mark.parametrize("error", [0.0, 0.5])
def test_the_wander_is_the_square_of_a_lasting_error_in_logits(error):
    rng, sums = np.random.default_rng(0), Residuals.none(2)
    odds = np.exp(rng.normal(-1, 1, 20_000))
    wrong = odds * np.exp(error * rng.choice([-1, 1], 4).repeat(5000))

    for each, label in zip(odds, rng.random(len(odds)) < wrong / (1 + wrong), strict=True):
        add_residual(sums, np.array([1, each]) / (1 + each), int(label), 1.0, 1.0)

    assert wander(sums, 1) == pytest.approx(error**2, rel=0.3, abs=0.01)
