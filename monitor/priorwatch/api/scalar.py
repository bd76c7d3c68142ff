"""The scorer's arithmetic for one two-class score, without NumPy, whose calls cost more than it.

The tests hold it to the scorer's own results for every scale and method of calibration.
"""

from bisect import bisect
from collections.abc import Callable
from math import exp, log

from priorwatch.engine.records import Policy
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.stats.calibration import Calibration


def scalar_rule(baseline: Baseline, policy: Policy) -> Callable[[float], tuple[float, float]]:
    """A function from a valid raw score to its calibrated and corrected probabilities."""
    calibrate, power = _calibration(baseline.calibration), policy.power
    tilt = baseline.profiles.tilt[baseline.segment_index[policy.segment]].tolist()
    weights = [policy.weights[name] for name in baseline.classes.names]
    lean, shift = tilt[1] / tilt[0], weights[1] / weights[0]
    logits, whole = baseline.scale == "logit", 100 if baseline.scale == "percent" else 1
    centre, unit = baseline.standard

    def correct(score: float) -> tuple[float, float]:
        if logits:
            score = (score - centre) / unit
            less = exp(-abs(score))
            low, high = less / (1 + less), 1 / (1 + less)
            logit = calibrate(high, low) if score > 0 else calibrate(low, high)
        else:
            logit = calibrate(score / whole, 1 - score / whole)
        odds = exp(60 if logit > 60 else -60 if logit < -60 else logit) * lean
        moved = (odds if power == 1 else exp(min(power * log(odds), 300))) * shift
        return odds / (1 + odds), moved / (1 + moved)

    return correct


def _calibration(calibration: Calibration) -> Callable[[float, float], float]:
    """From the probabilities of the positive class and the other to a calibrated logit."""
    floor, (marks, leaves) = calibration.link.floor, calibration.link.knots.tolist()
    slopes: list[float] = calibration.slopes.tolist()
    bias = float(calibration.bias[1] - calibration.bias[0])

    def temperature(own: float, rest: float) -> float:
        return slopes[0] * log((own + floor) / (rest + floor)) + bias

    def beta(own: float, rest: float) -> float:
        return slopes[0] * log(own + floor) - slopes[1] * log(rest + floor) + bias

    def tree(own: float, rest: float) -> float:
        odds = log((own + floor) / (rest + floor))
        right = bisect(marks, odds)
        leaf: float = leaves[max(right - 1, 0)]
        if 0 < right < len(marks):
            way = (odds - marks[right - 1]) / (marks[right] - marks[right - 1])
            leaf += way * (leaves[right] - leaf)
        return slopes[0] * (leaf + 1e-3 * odds) + bias

    return {"temperature": temperature, "beta": beta, "tree": tree}[calibration.link.method]
