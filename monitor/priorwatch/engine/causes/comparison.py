"""Each input beside what the class mix predicts of it.

Under label shift an input's histogram is a mixture of the classes' own. The mix is read from the
mean scores of the same rows (Lipton et al., 2018), and an input has drifted if it is far from every
histogram between the reference's and that mixture. All is done on the roots of the shares, where
sampling noise is even: the *divergence* is ``sum((root - expected root) ** 2)``, and the distance
that users see is Hellinger's, ``sqrt(divergence / 2)``.

The same residuals say whether a new prior is what moved the scores. If it is, each input has moved
as far as predicted, give or take noise. If some inputs moved the scores instead, those have moved
further and the others less. In units of noise, with ``a`` the residual along the predicted move and
``v`` its further variance under such a drift, the log-likelihood ratio for the drift is::

    lead = (a**2 * v / (1 + v) - log(1 + v)) / 2
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.causes.tallies import Tallies
from priorwatch.engine.reference.input_profile import SPANS, InputProfile

_MIX_VARIANCE = 0.25
"""How far a share may move, before any evidence. It steadies the mix of a weak model."""
_LEAST = 0.0125
"""The least divergence that is drift: a stability index of 0.05."""
_FOR, _AGAINST = 8.0, 30.0
"""The most nats that the inputs give for label shift and against it. Inputs are not independent."""


class Comparison(NamedTuple):
    """Of each stretch and input."""

    expected: Floats
    observed: Floats
    """``(stretches, inputs, bins)``: the roots of the shares."""
    divergence: Floats
    sampling: Floats
    """The mean divergence of independent rows."""
    chance: Floats
    """The most that they reach."""
    limit: Floats
    lead: Floats
    """Nats for a drift in the inputs rather than a new prior."""

    @property
    def distance(self) -> Floats:
        """From 0 to 1."""
        distance: Floats = np.sqrt(np.minimum(self.divergence / 2, 1))
        return distance

    @property
    def drifted(self) -> Bools:
        """Whether an input is beyond its normal variation."""
        return self.divergence > self.limit


def class_mix(profile: InputProfile, means: Floats, rows: Floats) -> Floats:
    """``(n, groups)`` shares from the mean scores of so many rows, by ridge regression."""
    responses, prior = profile.responses, profile.prior
    before = _MIX_VARIANCE * (np.eye(len(prior)) - 1 / len(prior))
    noise = profile.covariance * (1 / rows + 1 / profile.group_rows.sum())[:, None, None]
    total = responses.T @ before @ responses + noise + 1e-9 * np.eye(len(prior))
    pull = np.linalg.solve(total, (means - prior @ responses)[..., None])[..., 0]
    mix: Floats = np.maximum(prior + (pull[:, None] * (before @ responses)).sum(axis=2), 0)
    mix /= mix.sum(axis=1, keepdims=True)
    return mix


def compare(profile: InputProfile, seen: Tallies, rows: Floats | None = None) -> Comparison:
    """``rows`` are what each stretch is worth, if its rows are not of equal weight."""
    total = np.maximum(seen.counts[:, 0].sum(axis=1), 1e-9)
    rows = total if rows is None else rows
    mix = class_mix(profile, seen.scores / total[:, None], rows)
    usual = np.sqrt(profile.usual)
    observed = np.sqrt(seen.counts / total[:, None, None])
    # No product of matrices, whose last digits would depend on how many stretches there are.
    move = np.sqrt(np.einsum("ng,gib->nib", mix, profile.shares)) - usual
    change = observed - usual
    size, along = _inner(move, move) + 1e-12, _inner(change, move)
    part = np.clip(along / size, 0, 1)
    divergence = np.maximum(_inner(change, change) - 2 * part * along + part**2 * size, 0)

    freedom = profile.freedom
    noise = (1 / rows + (mix**2 / (profile.group_rows + 1)).sum(axis=1))[:, None] / 4
    # The root of a small count varies more than that of a large one.
    chance = 1.3 * noise * (freedom + 4 * np.sqrt(2 * freedom) + 6)
    scale = np.maximum(SPANS.searchsorted(rows, "right") - 1, 0)
    limit = np.maximum(chance + profile.reach[scale], _LEAST)

    # Wander is smooth, and so lies in few directions.
    noise = noise + profile.wander[scale] / np.minimum(freedom, 2)
    spread = (size > 1e-11) * size / noise * profile.freedom_to_differ
    lead = ((along - size) ** 2 / size / noise * spread / (1 + spread) - np.log1p(spread)) / 2
    expected = usual + part[..., None] * move
    sampling = freedom * (1 / rows)[:, None] / 4
    return Comparison(expected, observed, divergence, sampling, chance, limit, lead)


def total_lead(lead: Floats, present: Bools) -> Floats:
    """Add up the inputs that are ``present``. One input always agrees with the scores that it
    drives, so the most agreeable is left out."""
    lead = np.where(present, lead, 0)
    total: Floats = lead.sum(axis=1) - np.minimum(lead.min(axis=1), 0)
    return np.clip(total, -_FOR, _AGAINST)


def _inner(first: Floats, second: Floats) -> Floats:
    inner: Floats = np.einsum("nib,nib->ni", first, second)
    return inner
