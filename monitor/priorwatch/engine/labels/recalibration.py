"""Dynamic logistic regression on the calibrated scores (West, Harrison and Migon, 1985).

With ``x = log(calibrated / prior)``, the guarded shift ``g`` and the score levels ``l``::

    log P(k | row) = log prior[k] + x[k] + g[k] + bias[k] + slopes . (g[k], l[k], x[k]) + constant

The biases wander as an Ornstein-Uhlenbeck process, and what is known of the slopes is discounted.
An extended Kalman filter follows both. Its precision matrix is an arrowhead, as if each class were
fitted against the rest, so a label costs time in proportion to the number of classes.

Choosing rows by their score leaves ``P(k | row)`` as it is, so labels of flagged rows will do.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.history import FEATURES, FITS, SHIFT

SLOPES = FEATURES + 1
POWER = FEATURES
BIAS_VARIANCE = np.array([0.05, 1.5, 1.0])
BIAS_MEMORY = np.array([1e6, 2e6, 5e4])
"""For each fit, how far the biases stray, and in how many rows: hardly, slowly and fast."""
SLOPE_VARIANCE = np.array([0.3, 0.1, 0.1, 0.1, 0.03])
DISCOUNT = 1e-4
"""For each row."""
SMOOTHING = 0.05
"""Curvature is taken this far toward the label, so that a confident miss is not free of it."""
LEAST_POWER = 0.02


class Regression(NamedTuple):
    """The fits side by side. With two classes the first one's bias stays at zero."""

    bias: Floats
    """``(FITS, K)``"""
    slopes: Floats
    """``(FITS, SLOPES)``"""
    bias_precision: Floats
    cross_precision: Floats
    slope_precision: Floats
    """The arrowhead's diagonal, its ``(K, SLOPES)`` border, and its corner."""

    @classmethod
    def at(cls, classes: int) -> "Regression":
        """Before any label."""
        return cls(
            bias=np.zeros((FITS, classes)),
            slopes=np.zeros((FITS, SLOPES)),
            bias_precision=np.ones((FITS, classes)) / BIAS_VARIANCE[:, None],
            cross_precision=np.zeros((FITS, classes, SLOPES)),
            slope_precision=np.tile(np.diag(1 / SLOPE_VARIANCE), (FITS, 1, 1)),
        )


class Gradient(NamedTuple):
    """Of the log posterior, summed since the last step; and room to work in."""

    bias: Floats
    slopes: Floats
    mean: Floats
    system: Floats

    @classmethod
    def zero(cls, classes: int) -> "Gradient":
        """With nothing summed."""
        shapes = (FITS, classes), (FITS, SLOPES), (SLOPES,), (SLOPES, SLOPES)
        return cls._make(map(np.zeros, shapes))


@kernel
def predict(logs: Floats, adjustment: Floats, prior: Floats, posterior: Floats) -> None:
    """One row's posterior under an adjustment."""
    total = first = 0.0
    classes = len(logs)
    for k in range(classes):
        shift = adjustment[k] + (1 + adjustment[classes]) * logs[k]
        first = first if k else shift
        posterior[k] = prior[k] * (np.exp(min(shift - first, 600.0)) if k else 1.0)
        total += posterior[k]
    for k in range(classes):
        posterior[k] /= total


@kernel
def adjust(state: Regression, fit: int, features: Floats, adjustment: Floats) -> None:
    """The adjustment that a fit makes at these features."""
    for k in range(features.shape[1]):
        adjustment[k] = state.bias[fit, k] + features[SHIFT, k]
        for m in range(FEATURES):
            adjustment[k] += state.slopes[fit, m] * features[m, k]
    adjustment[-1] = state.slopes[fit, POWER]


@kernel
def drift(state: Regression, fit: int, rows: float, gradient: Gradient) -> None:
    """The filter's prediction step: let ``rows`` pass."""
    diagonal, border = state.bias_precision[fit], state.cross_precision[fit]
    corner, variance = state.slope_precision[fit], BIAS_VARIANCE[fit]
    kept, lost = np.exp(-rows / BIAS_MEMORY[fit]), 1 - np.exp(-rows * DISCOUNT)
    noise = (1 - kept**2) * variance
    for k in range(len(diagonal)):
        scale = 1 / (kept**2 + noise * diagonal[k])
        for m in range(SLOPES):
            for n in range(SLOPES):
                corner[m, n] -= noise * scale * border[k, m] * border[k, n]
        for m in range(SLOPES):
            border[k, m] *= scale * kept * (1 - lost)
        diagonal[k] = diagonal[k] * scale * (1 - lost) + lost / variance
        state.bias[fit, k] *= kept
        gradient.bias[fit, k] -= lost / variance * state.bias[fit, k]
    for m in range(SLOPES):
        for n in range(SLOPES):
            corner[m, n] *= 1 - lost
        corner[m, m] += lost / SLOPE_VARIANCE[m]
        gradient.slopes[fit, m] -= lost / SLOPE_VARIANCE[m] * state.slopes[fit, m]


@kernel
def observe(
    state: Regression,
    fit: int,
    inputs: Floats,
    label: int,
    previous: int,
    posterior: Floats,
    gradient: Gradient,
) -> None:
    """Add a label, given its ``(SLOPES, K)`` inputs and the fit's posterior, which is overwritten.

    A label that corrects a ``previous`` one adds the difference between them, and no precision.
    """
    classes, mean = len(posterior), gradient.mean
    first = 0 if classes > 2 else 1
    for m in range(SLOPES):
        mean[m] = 0.0
    for k in range(classes):
        error = (k == label) - (posterior[k] if previous < 0 else 1.0 * (k == previous))
        gradient.bias[fit, k] += error if k >= first else 0.0
        posterior[k] += SMOOTHING * error
        for m in range(SLOPES):
            gradient.slopes[fit, m] += error * inputs[m, k]
            mean[m] += posterior[k] * inputs[m, k]
    for k in range(first, classes if previous < 0 else 0):
        rest = 1 - posterior[k] + 1e-12
        state.bias_precision[fit, k] += posterior[k] * rest
        for m in range(SLOPES):
            lean = posterior[k] * (inputs[m, k] - mean[m])
            state.cross_precision[fit, k, m] += lean
            lean /= rest
            for n in range(SLOPES):
                state.slope_precision[fit, m, n] += lean * (inputs[n, k] - mean[n])


@kernel
def step(state: Regression, fit: int, gradient: Gradient) -> None:
    """One step of Newton's method, by the Schur complement, and at most about one logit long."""
    diagonal, border = state.bias_precision[fit], state.cross_precision[fit]
    bias, slopes, system = gradient.bias[fit], gradient.slopes[fit], gradient.system
    for m in range(SLOPES):
        for n in range(SLOPES):
            system[m, n] = state.slope_precision[fit, m, n]
        for k in range(len(bias)):
            slopes[m] -= border[k, m] * bias[k] / diagonal[k]
            for n in range(SLOPES):
                system[m, n] -= border[k, m] * border[k, n] / diagonal[k]
    _solve(system, slopes)
    length = 1.0
    for k in range(len(bias)):
        for m in range(SLOPES):
            bias[k] -= border[k, m] * slopes[m]
            length = max(length, 4 * abs(slopes[m]))
        bias[k] /= diagonal[k]
        length = max(length, abs(bias[k]))
    for k in range(len(bias)):
        state.bias[fit, k] += bias[k] / length
        bias[k] = 0.0
    for m in range(SLOPES):
        state.slopes[fit, m] += slopes[m] / length
        slopes[m] = 0.0
    state.slopes[fit, POWER] = max(state.slopes[fit, POWER], LEAST_POWER - 1)


@kernel
def _solve(system: Floats, values: Floats) -> None:
    """Gauss-Jordan elimination in place. A positive definite system needs no pivoting."""
    for m in range(len(values)):
        for n in range(len(values)):
            factor = system[n, m] / system[m, m] if n != m else 0.0
            values[n] -= factor * values[m]
            for column in range(len(values)):
                system[n, column] -= factor * system[m, column]
    for m in range(len(values)):
        values[m] /= system[m, m]


@kernel
def forget(state: Regression) -> None:
    """Drop what labels have taught."""
    for fit in range(FITS):
        for m in range(SLOPES):
            state.slopes[fit, m] = 0.0
            for n in range(SLOPES):
                state.slope_precision[fit, m, n] = (m == n) / SLOPE_VARIANCE[m]
            for k in range(state.bias.shape[1]):
                state.cross_precision[fit, k, m] = state.bias[fit, k] = 0.0
                state.bias_precision[fit, k] = 1 / BIAS_VARIANCE[fit]
