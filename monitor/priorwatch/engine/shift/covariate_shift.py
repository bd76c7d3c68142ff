"""A new prior, or a drift in the inputs?

Where two classes overlap heavily, covariate shift looks much like label shift, and slips past the
mixture test. Label shift makes each score ``g`` commoner by a factor that is linear in ``g``. Three
drifts are weighed against that:

- *shift*: as in the binormal model of a ROC curve, the score is a rising function of a normal
  variable, whose mean moves;
- *tilt*: each score grows commoner by a power of its odds;
- *tail*: one end grows heavier, by a factor that is linear in ``g ** 1.5``, as when inputs spread.

Each explanation is a curve of cell shares. With ``d`` the least chi-square between the roots of the
observed shares and a curve, the log-likelihood ratio for the drift is::

    lead = (d(mixtures) - min over drifts of d(drift)) / 2
"""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.stats.correction import logit, normalise

_POINTS = 129
_ROOT, _PRECISION = range(2)
"""Places among the weights of a cell: its observed root times its precision, and the latter."""
_TAIL = 1.5
_STEPS = np.linspace(-1, 1, _POINTS)[:, None]
_ODDS = np.exp(9 * _STEPS[:, 0])
_LOGITS = np.linspace(-12, 12, 241)
_NORMAL = np.linspace(-6, 6, 601)
_BELOW = np.array([NormalDist().cdf(z) for z in _NORMAL])


def _shifted_shares(usual: Floats) -> Floats:
    edges = np.interp(usual.cumsum()[:-1], _BELOW, _NORMAL)
    shares: Floats = np.diff(np.interp(edges - 3 * _STEPS, _NORMAL, _BELOW), prepend=0, append=1)
    return shares


def _reweighted_shares(baseline: Baseline) -> list[Floats]:
    """Along the tilts, and along the tails."""
    sample, table = baseline.sample, np.zeros((len(_LOGITS), len(baseline.cells)))
    places = np.searchsorted(_LOGITS[:-1], logit(sample.calibrated[:, 1]))
    np.add.at(table, (places, baseline.cells(sample.calibrated)), sample.weights)
    return [normalise(each @ table) for each in _factors()]


@cache
def _factors() -> tuple[Floats, Floats]:
    """How much commoner each logit is at each point of the tilts, and of the tails."""
    end = 1 / (1 + np.exp(-np.sign(_STEPS) * _LOGITS))
    return np.exp(1.3 * _STEPS * _LOGITS), 1 + np.expm1(8 * np.abs(_STEPS)) * end**_TAIL


class Explanations(NamedTuple):
    """The curves of a two-class model."""

    ratios: Floats
    """``(3, points, cells)``: along each drift, the root of each cell's share over its usual one.
    A segment's drifts are taken to bend as its model's do."""
    usual: Floats
    """``(segments, cells)``: the roots of the usual shares."""
    cells: Floats
    """``(segments, cells, 2)``: each class's shares, and the rows that they were learnt from."""
    counts: Floats

    @classmethod
    def of(cls, baseline: Baseline) -> "Explanations | None":
        """None with more classes, or without a reference."""
        if len(baseline.classes) > 2 or not baseline.rows:
            return None
        parts = baseline.components
        usual = (parts.cells * parts.prior[:, None]).sum(axis=2) + 1e-12
        curves = [_shifted_shares(usual[0]), *_reweighted_shares(baseline)]
        # Every curve passes through the usual shares, though the sample is only part of them.
        ratios = [(curve + 1e-9) / (curve[_POINTS // 2] + 1e-9) for curve in curves]
        return cls(np.sqrt(ratios).copy(order="C"), np.sqrt(usual), parts.cells, parts.counts)

    def lead(self, segment: Ints, shares: Floats, estimate: Floats, sampling: Floats) -> Floats:
        """Nats for the drift, given ``(n, cells)`` shares, whose variance is ``sampling`` times
        themselves, and EM's estimate from them."""
        leads, work = np.empty(len(segment)), np.empty((2, shares.shape[1]))
        _leads(self, segment, shares, np.ascontiguousarray(estimate), sampling, work, leads)
        return leads


@kernel
def _explained(
    curves: Explanations, way: int, i: int, j: int, s: int, weights: Floats
) -> tuple[float, float]:
    """What points ``i`` and ``j`` of a curve, each scaled to fit, take off the chi-square. Two are
    summed in the time of one. The curve after the drifts is the mixtures."""
    inner = norm = other_inner = other_norm = 0.0
    for c in range(weights.shape[1]):
        if way < len(curves.ratios):
            point, other = curves.ratios[way, i, c], curves.ratios[way, j, c]
        else:
            first, second = curves.cells[s, c, 0], curves.cells[s, c, 1]
            point, other = np.sqrt(first + _ODDS[i] * second), np.sqrt(first + _ODDS[j] * second)
        inner, other_inner = (
            inner + weights[_ROOT, c] * point,
            other_inner + weights[_ROOT, c] * other,
        )
        norm, other_norm = (
            norm + weights[_PRECISION, c] * point**2,
            other_norm + weights[_PRECISION, c] * other**2,
        )
    return inner**2 / norm, other_inner**2 / other_norm


@kernel
def _nearest(curves: Explanations, way: int, s: int, weights: Floats, whole: float) -> float:
    """The least chi-square along a curve: by halving the step, then by a parabola."""
    best = step = len(_ODDS) // 2
    before = after = least = whole - _explained(curves, way, best, best, s, weights)[0]
    while step > 1:
        step //= 2
        below, above = _explained(curves, way, best - step, best + step, s, weights)
        before, after = whole - below, whole - above
        if step > 1 and min(before, after) < least:
            best, least = (best - step, before) if before < after else (best + step, after)
    bend = after + before - 2 * least
    if abs(after - before) >= 2 * bend:
        return min(before, after)
    return max(least - (after - before) ** 2 / (8 * bend), 0.0)


@kernel
def _leads(
    curves: Explanations,
    segment: Ints,
    shares: Floats,
    estimate: Floats,
    sampling: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for b in range(len(segment)):
        s, drift, whole = segment[b], np.inf, 0.0
        first = estimate[b, 0] ** 2 / (curves.counts[s, 0] + 1)
        second = estimate[b, 1] ** 2 / (curves.counts[s, 1] + 1)
        for c in range(shares.shape[1]):
            known = first * curves.cells[s, c, 0] + second * curves.cells[s, c, 1]
            share = max(shares[b, c], curves.usual[s, c] ** 2)
            precision = 4 * share / (sampling[b] * share + known)
            weights[_ROOT, c], weights[_PRECISION, c] = precision * np.sqrt(shares[b, c]), precision
            whole += precision * shares[b, c]
        mixtures = _nearest(curves, len(curves.ratios), s, weights, whole)
        # The drifts' points are ratios to the usual roots.
        for c in range(shares.shape[1]):
            weights[_ROOT, c] *= curves.usual[s, c]
            weights[_PRECISION, c] *= curves.usual[s, c] ** 2
        for way in range(len(curves.ratios)):
            drift = min(drift, _nearest(curves, way, s, weights, whole))
        out[b] = (mixtures - drift) / 2
