"""The best estimate of the class shares, whatever kind of drift there is, and its interval.

Under label shift it is EM's. Under covariate shift the scores stay calibrated, and it is their
mean, ``m``. Real drift mostly lies between, nearer the mean::

    drifting = m + response * (1 - R2) * m (1 - m) * (logit m - logit p)
    estimate = drifting + confidence * (EM - drifting)

where ``confidence`` is how sure the rule of correction is of label shift.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.shift.shrinkage import Factors, Signs
from priorwatch.engine.shift.signs import FAULT
from priorwatch.stats.correction import logit, normalise
from priorwatch.stats.intervals import prior_interval

_CALM_ROWS = 3000
"""The more times this many rows have shown no wander, the likelier that a change is a new prior."""
_SLOPE, _MISFIT, _LEAST = 1.0, 1.0, 0.3
"""Under other drift, the scores are off by a number of logits whose variance is the sum of: the
squared move of their mean, times the first; the misfit, times the second; and the third squared."""


class Shares(NamedTuple):
    """Each is ``(n, K)``."""

    estimate: Floats
    low: Floats
    high: Floats
    weights: Floats
    """Scores times these are the best guess at the rows' own probabilities."""
    below: Floats
    above: Floats
    """How far the truth may be from the mean of those probabilities, over many rows."""

    def stretch(self, reach: Floats, behind: Bools) -> None:
        """Widen the intervals to ``reach``, where the estimate is ``behind``."""
        np.maximum(self.below, self.estimate - reach, out=self.below, where=behind)
        np.maximum(self.above, reach - self.estimate, out=self.above, where=behind)
        np.minimum(self.low, reach, out=self.low, where=behind)
        np.maximum(self.high, reach, out=self.high, where=behind)

    def unbounded(self, broken: Bools) -> "Shares":
        """Open the intervals where the scores are ``broken``, and so say nothing of the shares."""
        self.low[broken], self.high[broken] = 0, 1
        self.below[broken], self.above[broken] = self.estimate[broken], 1 - self.estimate[broken]
        return self


def best_estimate(
    signs: Signs,
    factors: Factors,
    level: Floats,
    rows: Floats,
    baseline: Baseline,
    wandering: Bools,
) -> Shares:
    """``level`` is the mean score of some independent ``rows``. ``wandering`` is where traffic is
    known to vary by itself, so that label shift has to be shown rather than assumed."""
    em, reference, r2, envelope = signs.estimate, signs.reference, signs.r2, baseline.envelope
    fit = factors.fit * np.where(wandering[:, None], factors.significance, 1)
    # While a mixture fits, the mean that it implies is steadier than the one observed.
    mean = np.clip(level + fit * (reference + r2 * (em - reference) - level), 1e-9, 1 - 1e-9)
    move, slope = logit(mean) - logit(reference), (1 - r2) * mean * (1 - mean)
    drifting = np.clip(mean + slope * envelope.response * move, mean / 4, (3 + mean) / 4)
    odds = np.where(wandering[:, None], 1, max(baseline.rows / _CALM_ROWS, 1) ** 2) * factors.belief
    chance = fit * odds / (odds + 1 - factors.belief) * (not baseline.too_weak)
    # Halfway between two explanations is right under neither, so lean to the likelier.
    confidence = chance**3 / (chance**3 + (1 - chance) ** 3)
    estimate = normalise(drifting + confidence * (em - drifting))
    log_weights = confidence * np.log(em / reference)
    log_weights += (1 - confidence) * envelope.response * np.log((level / reference).clip(1e-3))

    off = _SLOPE * np.minimum(move**2, 1) + _MISFIT * signs.misfit[:, None] + _LEAST**2
    drift = (1 - r2) * slope * off + envelope.calibration_wander / 2
    # The weight of label shift's own interval. A model too weak to show a prior keeps it.
    clean = np.where(wandering[:, None], chance, fit)
    clean = np.maximum(clean, signs.skill == 0)
    shifted = prior_interval(em, signs.variance)

    def margins(pull: Floats | float, variance: Floats) -> list[Floats]:
        """``pull`` is how far an error in the prior carries over."""
        found, drifted = [], prior_interval(estimate, variance)
        for side, sign in enumerate((-1, 1)):
            own = np.maximum(sign * (em + pull * (shifted[side] - em) - estimate), 0)
            margin = clean * own + (1 - clean) * sign * (drifted[side] - estimate)
            found.append(np.maximum(margin, 0))
        return found

    below, above = margins(1.0, drift + r2 / rows[:, None])
    low, high = np.maximum(estimate - below, 0), np.minimum(estimate + above, 1)
    shares = Shares(estimate, low, high, np.exp(log_weights), *margins(1 - r2, drift))
    return shares.unbounded(signs.misfit == FAULT)
