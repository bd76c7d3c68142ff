"""The scorer's steps for one event, for which the upkeep of a batch would cost more than they do.

Each does the scorer's operations in the scorer's order, and the tests hold the results to the bit.
"""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.records import Policy
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.probabilities import RANGES
from priorwatch.stats.calibration import MOST_LOGITS
from priorwatch.stats.correction import reweight

Pair = tuple[float, float]


def scalar_rule(baseline: Baseline, policy: Policy) -> Callable[[float], tuple[Pair, Pair]]:
    """From a valid score of the second of two classes to calibrated and corrected probabilities."""
    fit, power = baseline.calibration, policy.power
    terms, (slope, *others), bias = fit.link.terms, fit.slopes.tolist(), fit.bias[1] - fit.bias[0]
    tilt, weights = (each.tolist() for each in _factors(baseline, policy))
    logits, whole, tilted = baseline.scale == "logit", RANGES[baseline.scale][1], baseline.segments
    centre, unit = baseline.standard

    def correct(score: float) -> tuple[Pair, Pair]:
        if logits:
            score = (score - centre) / unit
            less = float(np.exp(-abs(score)))
            low, high = less / (1 + less), 1 / (1 + less)
            features = terms(high, low) if score > 0 else terms(low, high)
        else:
            features = terms(score / whole, 1 - score / whole)
        logit = slope * features[0] + others[0] * features[1] if others else slope * features[0]
        odds = float(np.exp(min(max(logit + bias, -MOST_LOGITS), MOST_LOGITS)))
        first = 1 / (1 + odds)
        calibrated = first, odds * first
        if tilted:
            calibrated = _weighted(calibrated, tilt)
        if power == 1:
            return calibrated, _weighted(calibrated, weights)
        first, second = reweight(np.array(calibrated), np.array(weights), power).tolist()
        return calibrated, (first, second)

    return correct


def vector_rule(baseline: Baseline, policy: Policy) -> Callable[[Floats], tuple[Floats, Floats]]:
    """The same from three or more valid scores, in the order of the baseline's classes."""
    fit, power = baseline.calibration, policy.power
    features, (slope, *others), bias = fit.link.features, fit.slopes[:, None], fit.bias
    slope = slope.repeat(len(bias))  # NumPy is quicker with two arrays than with a number.
    tilt, weights = _factors(baseline, policy)
    logits, tilted, (centre, unit) = baseline.scale == "logit", baseline.segments, baseline.standard

    def correct(scores: Floats) -> tuple[Floats, Floats]:
        terms = features(_softmax((scores - centre) / unit) if logits else _normalised(scores))
        logit = slope * terms[0] + others[0] * terms[1] if others else slope * terms[0]
        calibrated = _softmax(logit + bias)
        if tilted:
            calibrated = _normalised(calibrated * tilt)
        if power == 1:
            return calibrated, _normalised(calibrated * weights)
        return calibrated, reweight(calibrated, weights, power)

    return correct


def _factors(baseline: Baseline, policy: Policy) -> tuple[Floats, Floats]:
    weights = np.array([policy.weights[name] for name in baseline.classes.names])
    return baseline.profiles.tilt[baseline.segment_index[policy.segment]], weights


def _weighted(pair: Pair, weights: list[float]) -> Pair:
    first, second = pair[0] * weights[0], pair[1] * weights[1]
    return first / (first + second), second / (first + second)


def _normalised(values: Floats) -> Floats:
    # Python's own `sum` rounds differently from version 3.12 on.
    shares: Floats = values / reduce(add, values.tolist())
    return shares


def _softmax(logits: Floats) -> Floats:
    return _normalised(np.exp(logits - logits[logits.argmax()]))
