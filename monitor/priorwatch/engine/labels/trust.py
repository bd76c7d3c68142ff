"""How far to believe the recalibration, and when to stop correcting at all.

Three rules follow each other, all on labelled rows under the adjustments that stood then:

1. The guarded shift and the fits are *mixed* by exponential weights on log loss plus decision cost,
   at a rate that adapts to the losses' spread (Cesa-Bianchi, Mansour and Stoltz, 2007).
2. The mix is *trusted*, over the guarded shift, as far as its decisions have cost less, and a
   little for a better fit. If only flagged rows have labels, what flagging more would save is
   unseen, so a clearly better fit cancels a bad record of cost.
3. The *brake* withdraws the result if its decisions have cost more than no correction.

Costs are in units of a row's mean stake: what the worst action costs beyond the best.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.history import FITS

FIRST_WEIGHTS = np.array([0.5] + [0.5 / FITS] * FITS)
LEARNING_RATE = 1.5
LONGEST_LEAD = 5.0
"""In log weight. It bounds how long the past can keep a better fit from taking over."""
MIX_HALF_LIFE = 10_000.0
LEAST_VARIANCE = 4.0
"""Of a sum of savings, so that one or two rows prove nothing."""
TRUST, BRAKE, FIT = range(3)
HALF_LIVES = np.array([50_000.0, 10_000.0, 10_000.0])
STRETCHES = np.array([1.0, 128.0, 1.0])
"""For each account, in rows. Within a stretch, savings are not taken to be independent."""
MOST_PROOF = 5.0
TRUSTED_FROM, TRUSTED_AT = -0.3, 0.7
FIT_CREDIT = 0.3
BRAKES_FROM, BRAKES_AT = -1.0, -2.0
"""In standard errors of the saving."""
FAMILIAR = 3.0
"""Logits by which the score level may leave the labelled rows' before trust falls to ``1 / e``."""


class Mixture(NamedTuple):
    """Of the guarded shift and the fits."""

    weights: Floats
    lead: Floats
    """The fading sum of the mixture's loss less each one's own."""
    variance: Floats

    @classmethod
    def at_first(cls) -> "Mixture":
        """Before any label."""
        return cls(FIRST_WEIGHTS.copy(), np.zeros(1 + FITS), np.zeros(1))


class Savings(NamedTuple):
    """Fading sums: of cost for ``TRUST`` and the ``BRAKE``, and of loss for the mix's ``FIT``."""

    saved: Floats
    variance: Floats
    stretch: Floats
    """What the latest stretch has saved."""

    @classmethod
    def none(cls) -> "Savings":
        """Before any label."""
        return cls._make(np.zeros(len(HALF_LIVES)) for _ in cls._fields)


class Stakes(NamedTuple):
    """A cost matrix as kernels take it."""

    constant: Floats
    """``(actions, K)``"""
    factors: Floats
    """``(fields, actions, K)``"""
    unit: float
    """What those have been divided by."""
    likeliest: bool
    """Whether the cheapest action is always the likeliest class."""


@kernel
def cost_of(stakes: Stakes, action: int, label: int, fields: Floats) -> float:
    """What an action costs for a row of this class."""
    cost = stakes.constant[action, label]
    for f in range(len(fields)):
        cost += stakes.factors[f, action, label] * fields[f]
    return float(cost)


@kernel
def decide(stakes: Stakes, posterior: Floats, fields: Floats) -> int:
    """The action of least expected cost."""
    best, least = 0, np.inf
    for action in range(len(stakes.constant)):
        expected = -posterior[action] if stakes.likeliest else 0.0
        for k in range(0 if stakes.likeliest else len(posterior)):
            expected += posterior[k] * cost_of(stakes, action, k, fields)
        if expected < least:
            best, least = action, expected
    return best


@kernel
def reweigh(mixture: Mixture, losses: Floats, rows: float) -> None:
    """Take each one's loss on the latest labels, which span ``rows``."""
    weights, lead, variance = mixture
    kept, mean, best, total = 0.5 ** (rows / MIX_HALF_LIFE), 0.0, -np.inf, 0.0
    for e in range(len(weights)):
        mean += weights[e] * losses[e]
    variance[0] *= kept**2
    for e in range(len(weights)):
        lead[e] = lead[e] * kept + mean - losses[e]
        variance[0] += (mean - losses[e]) ** 2 / len(weights)
        best = max(best, lead[e])
    rate = LEARNING_RATE / np.sqrt(variance[0] + LEAST_VARIANCE)
    for e in range(len(weights)):
        lead[e] = max(lead[e], best - LONGEST_LEAD / rate)
        weights[e] = FIRST_WEIGHTS[e] * np.exp(rate * (lead[e] - best))
        total += weights[e]
    for e in range(len(weights)):
        weights[e] /= total


@kernel
def enter(savings: Savings, account: int, saved: float, rows: float) -> None:
    """Add what the latest labels, which span ``rows``, have saved."""
    # The variance fades no faster than the sum, so that a verdict lapses unless it is renewed.
    kept = 0.5 ** (rows / HALF_LIVES[account])
    earlier = savings.stretch[account] * np.exp(-rows / STRETCHES[account])
    variance = max(savings.variance[account] * kept + saved * (saved + 2 * earlier), 0.0)
    most = MOST_PROOF * np.sqrt(variance + LEAST_VARIANCE)
    savings.saved[account] = min(max(savings.saved[account] * kept + saved, -most), most)
    savings.variance[account], savings.stretch[account] = variance, earlier + saved


@kernel
def proof(savings: Savings, account: int) -> float:
    """An account's saving, in standard errors."""
    return float(savings.saved[account] / np.sqrt(savings.variance[account] + LEAST_VARIANCE))


@kernel
def ramp(value: float, zero: float, one: float) -> float:
    """From 0 to 1, as ``value`` goes from the one to the other."""
    return min(max((value - zero) / (one - zero), 0.0), 1.0)


@kernel
def earned(savings: Savings, by_score: bool) -> float:
    """The share of the mix's departure from the guarded shift that its record lets it apply."""
    by_cost, by_fit = proof(savings, TRUST), proof(savings, FIT)
    if by_score and by_cost < 0:
        by_cost *= ramp(by_fit, 3.0, 1.0)
    return ramp(by_cost + FIT_CREDIT * min(max(by_fit / 2, -1.0), 1.0), TRUSTED_FROM, TRUSTED_AT)


@kernel
def familiarity(level: Floats, labelled_level: Floats) -> float:
    """What labels taught about one kind of traffic says little about a very different one."""
    low, high = np.inf, -np.inf
    for k in range(len(level)):
        low, high = min(low, level[k] - labelled_level[k]), max(high, level[k] - labelled_level[k])
    return float(np.exp(-(((high - low) / FAMILIAR) ** 2)))


@kernel
def acquit(mixture: Mixture, savings: Savings) -> None:
    """Drop what labels have shown."""
    mixture.variance[0] = 0.0
    for e in range(len(FIRST_WEIGHTS)):
        mixture.weights[e], mixture.lead[e] = FIRST_WEIGHTS[e], 0.0
    for sums in savings:
        sums[TRUST] = sums[BRAKE] = sums[FIT] = 0.0
