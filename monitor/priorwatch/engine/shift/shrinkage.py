"""How far to correct: the one rule, for a stream and for a whole file.

EM's estimate is right under label shift, and harmful under drift that only resembles it. The shift
that is applied, in log odds, is the estimated one times three factors between 0 and 1:

``significance``
    Is the move more than noise? 0 until the guarded test rejects, and then a garrote (Breiman,
    1995) on each class: ``1 - (2 / z**2)**2``.
``fit``
    Do the scores fit a new mixture? ``1 / (1 + (50 * misfit / explained)**2)``, where ``explained``
    is the divergence that the move accounts for.
``belief``
    Is a new mixture likelier than a drift in the inputs? Its posterior probability.

What remains is bounded, so that being wrong costs little. Moving a threshold by ``d`` logits when
the scores were right adds about ``0.2 * d**2`` to the relative cost, whatever the model.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.costs import CostMatrix
from priorwatch.stats.correction import logit, normalise, row_totals

_THRESHOLD = 2.0
_MISFIT_WEIGHT = 50.0
_EVEN_R2, _NATS = 0.43, 12.0
"""Before any evidence, the explanations are even at this R2, and a stronger model is believed more:
the weaker it is, the more drifts look like a new prior."""
_RISK, _HARM = 0.005, 0.2
"""The share of the cost that being wrong may be expected to add, and that per squared logit."""
_LEAST_MOVE = 0.02
"""In logits. With less left of a shift, as under a fault, the policy is exactly the reference's."""
LEAST_ODDS = 1 / 3
"""What is left, at least, of the odds of a class that is costly to miss."""
_COSTLY = 1.5
_LEAST_FIT, _CERTAIN_LEAD = 0.7, 8.0
"""Below this fit, or above these nats for a drift in the inputs, a move is not label shift."""

FACTORS = ("significance", "fit", "belief", "share")
"""What a status says of the rule. ``share`` is that of the estimated shift which is applied."""


class Signs(NamedTuple):
    """All that the rule goes by. Each is ``(n, K)``, but the last three are ``(n,)``."""

    estimate: Floats
    reference: Floats
    variance: Floats
    """The estimate's under label shift, over ``p (1 - p)``: from live rows and the reference."""
    wander: Floats
    """More of the same, from normal wander that is no change of prior."""
    r2: Floats
    skill: Floats
    """R2 at a prior of one half."""
    rejected: Bools
    """Whether the guarded test has rejected the reference's prior."""
    misfit: Floats
    lead: Floats
    """Nats for a drift in the inputs."""


class Factors(NamedTuple):
    """The rule's verdict on each class, as ``(n, K)``."""

    significance: Floats
    fit: Floats
    belief: Floats
    prior: Floats
    """The prior to apply."""


def significance(estimate: Floats, centre: Floats, variance: Floats) -> Floats:
    """The share of an estimate's distance from ``centre`` that noise does not explain."""
    middle = (estimate + centre) / 2
    noise = _THRESHOLD * variance * middle * (1 - middle)
    share: Floats = np.maximum(1 - (noise / ((estimate - centre) ** 2 + 1e-150)) ** 2, 0)
    return share


def mixture_fit(signs: Signs) -> Floats:
    """``(n, 1)``: the divergence that the move explains, against what is left over."""
    estimate, reference = signs.estimate, signs.reference
    explained = row_totals(signs.r2 * (estimate - reference) ** 2 / (estimate + reference)) + 1e-12
    fit: Floats = 1 / (1 + (_MISFIT_WEIGHT * signs.misfit / explained)[:, None] ** 2)
    return fit


def _head_start(skill: Floats) -> Floats:
    """Nats for label shift before any evidence. They rise ever faster as the overlap shrinks."""
    overlap = 1.001 - skill
    nats: Floats = _NATS * (skill - _EVEN_R2) / (overlap * np.minimum(overlap / 0.45, 1))
    return nats


def belief(signs: Signs) -> Floats:
    """The probability of label shift."""
    against = signs.lead[:, None] - _head_start(signs.skill)
    chance: Floats = 1 / (1 + np.exp(np.minimum(against, 50)))
    return chance


def shrink(signs: Signs, floor: Floats | float, borrowed: Floats | None = None) -> Factors:
    """The prior to apply, never below ``floor``.

    A segment is shrunk toward ``borrowed``, its model's correction, instead of toward none.

    >>> shares = np.array([[[0.94, 0.06]], [[0.98, 0.02]]])
    >>> skill, yes, lead = np.array(0.7), np.array([True]), np.array([-9.0])
    >>> signs = Signs(*shares, 1e-4, 0, 0.5, skill, rejected=yes, misfit=0, lead=lead)
    >>> shrink(signs, 0.0).prior.round(3)
    array([[0.94, 0.06]])
    >>> shrink(signs._replace(misfit=0.05), 0.0).prior.round(3)
    array([[0.98, 0.02]])
    """
    reference = signs.reference
    centre = reference if borrowed is None else borrowed
    sure = significance(signs.estimate, centre, signs.variance + signs.wander)
    sure *= signs.rejected[:, None] | (centre != reference)
    fit, believed = mixture_fit(signs), belief(signs)
    shift = np.log(signs.estimate / reference)
    odds = np.abs(logit(signs.estimate) - logit(reference)) + 1e-12
    bound = np.sqrt(_RISK / _HARM / (1 - fit * believed + 1e-12)) / odds
    own = np.minimum(fit * believed, bound) * shift
    applied = sure * own + (1 - sure) * fit * np.log(centre / reference)
    prior = normalise(np.maximum(normalise(reference * np.exp(applied)), floor))
    moved = np.abs(applied).max(axis=1, keepdims=True) > _LEAST_MOVE
    return Factors(
        sure, np.broadcast_to(fit, sure.shape), believed, np.where(moved, prior, reference)
    )


def is_label_shift(signs: Signs) -> Bools:
    """Whether a new prior is a fair name for what has happened."""
    doubt = max(_head_start(signs.skill).min(), 0)
    fair: Bools = (mixture_fit(signs)[:, 0] >= _LEAST_FIT) & (signs.lead < _CERTAIN_LEAD + doubt)
    return fair


def leading(signs: Signs, factors: Factors, chosen: Ints) -> Floats:
    """``(len(chosen), 4)``: the ``FACTORS`` of the class that moved most."""
    estimate, reference = signs.estimate[chosen], signs.reference[chosen]
    at = chosen, ((estimate - reference) ** 2 / (estimate + reference)).argmax(axis=1)
    applied, whole = (
        logit(p[at]) - logit(signs.reference[at]) for p in (factors.prior, signs.estimate)
    )
    share = np.clip(applied * whole / (whole**2 + 1e-300), 0, 1)
    return np.column_stack([factors.significance[at], factors.fit[at], factors.belief[at], share])


def floors(reference: Floats, costs: CostMatrix) -> Floats:
    """The least prior of each class. Scores alone cannot tell that a class has become rarer from
    its having learnt to hide, so one whose mistakes are dearer than most keeps a floor."""
    stakes = np.ptp(costs.typical, axis=0)
    costly = stakes > _COSTLY * np.sort(stakes)[(len(stakes) - 1) // 2]
    least: Floats = costly * LEAST_ODDS * reference / (1 - reference + LEAST_ODDS * reference)
    return least
