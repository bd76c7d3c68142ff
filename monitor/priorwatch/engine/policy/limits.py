"""The limits on what a policy may change: bounds, a largest step, and a review capacity."""

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.catalog import Model
from priorwatch.engine.policy.rules import Rule, cautious, rule_weights
from priorwatch.engine.rows.summary import Summary
from priorwatch.stats.correction import normalise, reweight

_CAUTION_STEP = 0.05
_MOST_STEPS = 1024


def within_bounds(prior: Floats, bounds: Floats) -> Floats:
    """Clip classes to their ``(2, K)`` bounds; the others share the rest in proportion.

    >>> within_bounds(np.array([0.7, 0.3]), np.array([[0, 0], [1, 0.1]])).round(9)
    array([0.9, 0.1])
    """
    if ((bounds[0] <= prior) & (prior <= bounds[1])).all():
        return prior
    low, high = -60.0, 60.0
    for _ in range(64):
        middle = (low + high) / 2
        too_much = np.clip(prior * np.exp(middle), *bounds).sum() > 1
        low, high = (low, middle) if too_much else (middle, high)
    clipped: Floats = np.clip(prior * np.exp(low), *bounds)
    return np.maximum(clipped, 1e-12)


def within_step(current: Rule, target: Rule, factor: float) -> Rule:
    """Go toward ``target``, moving the odds between no two classes by more than ``factor``."""
    move = np.log(target.prior / current.prior)
    share = np.log(factor) / max(np.ptp(move), 1e-12)
    if share >= 1:
        return target
    power = current.power + share * (target.power - current.power)
    return Rule(normalise(current.prior * np.exp(share * move)), power, target.caution)


def capacity_window(model: Model) -> int:
    """How many recent rows the review capacity is judged on."""
    capacity = model.limits.review_capacity
    most = max(256, 2**17 // len(model.baseline.classes))
    return int(min(max(200 / capacity, 1024), most)) if capacity else 0


def needed_caution(model: Model, rules: list[Rule], recent: Summary, current: float) -> float:
    """The least caution under which each segment's rule would have kept to the review capacity.

    It must hold for the last quarter of the ``recent`` rows too, so that it keeps up with a rise.
    """
    segments = np.maximum(recent.segment, 0)
    prior, power = (
        np.array([rule.prior for rule in rules]),
        np.array([[rule.power] for rule in rules]),
    )
    weights = rule_weights(model.baseline.profiles.prior, prior, power)
    corrected = reweight(
        model.baseline.tilted(recent.calibrated, segments), weights[segments], power[segments]
    )
    fields = dict(zip(model.fields, recent.costs.T, strict=True))

    def fits(steps: int) -> bool:
        decisions = model.decide(
            cautious(corrected, np.exp(steps * _CAUTION_STEP)), segments, fields
        )
        flagged = model.costs.flags[decisions]
        worst = max(flagged.mean(), flagged[-max(len(flagged) // 4, 256) :].mean())
        return bool(worst <= (model.limits.review_capacity or 1))

    if fits(0):
        return 1.0
    held = round(np.log(current) / _CAUTION_STEP)
    if fits(held) and not fits(max(held - 5, 0)):
        return current
    low, high = 0, _MOST_STEPS
    while low + 1 < high:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return float(np.exp(high * _CAUTION_STEP))
