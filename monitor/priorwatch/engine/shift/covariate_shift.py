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

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.stats.correction import logit, normalise

_POINTS = 129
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
    end = 1 / (1 + np.exp(-np.sign(_STEPS) * _LOGITS))
    factors = np.exp(1.3 * _STEPS * _LOGITS), 1 + np.expm1(8 * np.abs(_STEPS)) * end**_TAIL
    return [normalise(each @ table) for each in factors]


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
def _chi_square(curves: Explanations, way: int, i: int, s: int, seen: Floats) -> float:
    """From point ``i`` of a curve, scaled to fit. The curve after the drifts is the mixtures."""
    whole = inner = norm = 0.0
    for c in range(seen.shape[1]):
        if way < len(curves.ratios):
            point = curves.ratios[way, i, c] * curves.usual[s, c]
        else:
            point = np.sqrt(curves.cells[s, c, 0] + _ODDS[i] * curves.cells[s, c, 1])
        root, precision = seen[0, c], seen[1, c]
        whole += precision * root**2
        inner += precision * root * point
        norm += precision * point**2
    return whole - inner**2 / norm


@kernel
def _nearest(curves: Explanations, way: int, s: int, seen: Floats) -> float:
    """The least chi-square along a curve: by halving the step, then by a parabola."""
    best = step = len(_ODDS) // 2
    before = after = least = _chi_square(curves, way, best, s, seen)
    while step > 1:
        step //= 2
        before = _chi_square(curves, way, best - step, s, seen)
        after = _chi_square(curves, way, best + step, s, seen)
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
    seen: Floats,
    out: Floats,
) -> None:
    """``seen`` is room for each cell's root, and for that root's precision."""
    for b in range(len(segment)):
        s, drift = segment[b], np.inf
        for c in range(shares.shape[1]):
            known, share = 0.0, max(shares[b, c], curves.usual[s, c] ** 2)
            for k in range(2):
                known += estimate[b, k] ** 2 * curves.cells[s, c, k] / (curves.counts[s, k] + 1)
            seen[0, c], seen[1, c] = np.sqrt(shares[b, c]), 4 / (sampling[b] + known / share)
        for way in range(len(curves.ratios)):
            drift = min(drift, _nearest(curves, way, s, seen))
        out[b] = (_nearest(curves, len(curves.ratios), s, seen) - drift) / 2
