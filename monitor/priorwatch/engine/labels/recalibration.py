"""Late labels choose how far to correct, and recalibrate what a change of prior cannot mend.

An *adjustment* is a bias for each class, then the power less one, on ``log(calibrated / prior)``.
Four are on offer: the estimated shift, the guarded one, and a slow and a fast logistic fit to the
labels. They are mixed in the shares that would have given the least log loss (stacking; Breiman,
1996). Each counts as it stood when the labelled row was scored, so one that adapts faster than
labels arrive gains nothing by it.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import inlined, kernel

ADJUSTMENTS = ("full", "guarded", "slow_recalibration", "fast_recalibration")
FULL, GUARDED, SLOW, FAST, _UNSHIFTED, _UNFITTED = range(6)
_HOME = np.array([GUARDED, GUARDED, _UNFITTED, _UNFITTED, GUARDED, _UNFITTED])
"""Where each share lies until labels say otherwise: all on the guarded shift, and on no fit."""
_AT_FIRST = (np.arange(len(_HOME)) == _HOME).astype(np.float64)
_TRADES = np.array(
    [
        *((FULL, GUARDED), (FULL, _UNSHIFTED), (GUARDED, _UNSHIFTED)),
        *((SLOW, FAST), (SLOW, _UNFITTED), (FAST, _UNFITTED)),
    ]
)
_RELUCTANCE = 15.0
"""The precision with which each share is drawn back to its first value."""
_PROOF = 2.0
"""Standard errors by which labels must favour a share before it leaves home."""
_FADES = np.log(2) / np.array([2000.0, 250.0])
"""What the slow and the fast fit forget at each label."""
_STIFFNESS = 2.0
"""The precision with which a fit is drawn back to none."""
_LEAST_POWER = 0.02


class Recalibration(NamedTuple):
    """One model's fits, and the mix of its adjustments."""

    fits: Floats
    """``(2, K + 1)``: the slow and the fast adjustment."""
    information: Floats
    """``(2, 2 K + 1)``: their precision, as the biases' diagonal, the power's column, a corner."""
    shares: Floats
    pull: Floats
    curvature: Floats
    """Near the shares tried, the fading log loss of ``w`` is ``w curvature w / 2 - pull w``."""
    errors: Floats
    """The recent squared errors of the full and the guarded shift."""

    @classmethod
    def at(cls, classes: int) -> "Recalibration":
        """Before any label."""
        information = np.repeat([_STIFFNESS, 0, _STIFFNESS], [classes, classes, 1])
        size = len(_AT_FIRST)
        return cls(
            fits=np.zeros((2, classes + 1)),
            information=np.tile(information, (2, 1)),
            shares=_AT_FIRST.copy(),
            pull=np.zeros(size),
            curvature=np.zeros((size, size)),
            errors=np.zeros(2),
        )


def room_for(classes: int) -> Floats:
    """Working space for ``learn`` and ``blend``."""
    return np.zeros((3, max(classes + 1, len(ADJUSTMENTS))))


@inlined
def _mix(shares: Floats, adjustments: Floats, out: Floats) -> None:
    for k in range(adjustments.shape[1]):
        out[k] = 0.0
        for m in range(len(ADJUSTMENTS)):
            out[k] += shares[m] * adjustments[m, k]


@inlined
def _predict(logs: Floats, adjustment: Floats, reference: Floats, out: Floats) -> None:
    """One row's posterior under an adjustment."""
    total = first = 0.0
    classes = len(logs)
    for k in range(classes):
        shift = adjustment[k] + (1 + adjustment[classes]) * logs[k]
        first = first if k else shift
        out[k] = reference[k] * (np.exp(min(shift - first, 600.0)) if k else 1.0)
        total += out[k]
    for k in range(classes):
        out[k] /= total


@inlined
def _refit(
    fit: Floats, information: Floats, fade: float, logs: Floats, label: int, posterior: Floats
) -> None:
    """One step of Newton's method, given the fit's own posterior, which it overwrites.

    With two classes the first one's bias stays at zero.
    """
    classes = len(logs)
    first, mean, variance, taken = 0 if classes > 2 else 1, 0.0, 0.0, 0.0
    for k in range(classes):
        mean += posterior[k] * logs[k]
    pull = mean - logs[label] + fade * _STIFFNESS * fit[classes]
    for k in range(classes):
        share, centred = posterior[k], logs[k] - mean
        variance += share * centred**2
        information[k] += share * (1 - share) + fade * (_STIFFNESS - information[k])
        information[classes + k] += share * centred - fade * information[classes + k]
        posterior[k] = share - (k == label) + fade * _STIFFNESS * fit[k]
        lean = information[classes + k] / information[k] if k >= first else 0.0
        pull -= lean * posterior[k]
        taken += lean * information[classes + k]
    information[-1] = corner = information[-1] + variance + fade * (_STIFFNESS - information[-1])
    step = min(max(pull / max(corner - taken, 0.05 * corner), -0.1), 0.1)
    step = min(step, fit[classes] + 1 - _LEAST_POWER)
    fit[classes] -= step
    for k in range(first, classes):
        fit[k] -= (posterior[k] - information[classes + k] * step) / information[k]


@inlined
def _judge(
    state: Recalibration, logs: Floats, label: int, then: Floats, keep: float, work: Floats
) -> None:
    """Add one label to the loss of the shares. ``work[0]`` is the posterior that they give."""
    shares, pull, curvature = state.shares, state.pull, state.curvature
    posterior, centred, means, classes = work[0], work[1], work[2], len(logs)
    for m in range(len(ADJUSTMENTS)):
        means[m] = 0.0
        pull[m] *= keep
        for k in range(classes):
            means[m] += posterior[k] * (then[m, k] + then[m, classes] * logs[k])
        for n in range(len(ADJUSTMENTS)):
            curvature[m, n] *= keep
    for k in range(classes):
        mixed = 0.0
        for m in range(len(ADJUSTMENTS)):
            centred[m] = then[m, k] + then[m, classes] * logs[k] - means[m]
            mixed += shares[m] * centred[m]
        for m in range(len(ADJUSTMENTS)):
            pull[m] += centred[m] * ((k == label) + posterior[k] * mixed)
            for n in range(len(ADJUSTMENTS)):
                curvature[m, n] += posterior[k] * centred[m] * centred[n]


@inlined
def _excess(
    errors: Floats, logs: Floats, label: int, then: Floats, reference: Floats, posterior: Floats
) -> float:
    """The squared error beyond that expected, under whichever shift has lately erred less."""
    better, excess = FULL if errors[FULL] < errors[GUARDED] else GUARDED, 0.0
    for m in range(len(errors)):
        _predict(logs, then[m], reference, posterior)
        errors[m] *= 1 - _FADES[1]
        for k in range(len(logs)):
            errors[m] += (posterior[k] - (k == label)) ** 2
            excess += 2 * posterior[k] * (posterior[k] - (k == label)) if m == better else 0.0
    return excess


@inlined
def learn(
    state: Recalibration,
    logs: Floats,
    label: int,
    then: Floats,
    reference: Floats,
    keep: float,
    work: Floats,
) -> float:
    """Learn from one label, given the adjustments as they stood ``then``.

    Returns its squared error beyond what a change of prior explains.
    """
    posterior, adjustment = work[0], work[1]
    _mix(state.shares, then, adjustment)
    _predict(logs, adjustment, reference, posterior)
    _judge(state, logs, label, then, keep, work)
    for f in range(2):
        for k in range(len(logs) + 1):
            adjustment[k] = then[GUARDED, k] + state.fits[f, k]
        _predict(logs, adjustment, reference, posterior)
        _refit(state.fits[f], state.information[f], _FADES[f], logs, label, posterior)
    return _excess(state.errors, logs, label, then, reference, posterior)


@inlined
def _bend(curvature: Floats, m: int, n: int) -> float:
    """The loss's curvature along a trade between two shares."""
    return float(max(curvature[m, m] + curvature[n, n] - 2 * curvature[m, n], 0.0))


@inlined
def _appeal(state: Recalibration, m: int) -> float:
    """How fast the penalised loss falls as one share grows."""
    appeal = state.pull[m] + _RELUCTANCE * (_AT_FIRST[m] - state.shares[m])
    for n in range(len(state.shares)):
        appeal -= state.curvature[m, n] * state.shares[n]
    return float(appeal - _PROOF * np.sqrt(_bend(state.curvature, m, _HOME[m])))


@kernel
def settle(state: Recalibration) -> None:
    """Move the shares toward the least loss, by trading between two at a time."""
    shares = state.shares
    for turn in range(2 * len(_TRADES)):
        m, n = _TRADES[turn % len(_TRADES), 0], _TRADES[turn % len(_TRADES), 1]
        gain = _appeal(state, m) - _appeal(state, n)
        traded = gain / (_bend(state.curvature, m, n) + 2 * _RELUCTANCE)
        traded = min(max(traded, -shares[m]), shares[n])
        shares[m] += traded
        shares[n] -= traded


@kernel
def forget(state: Recalibration) -> None:
    """Drop what labels have taught."""
    for m in range(len(state.shares)):
        state.shares[m], state.pull[m] = _AT_FIRST[m], 0.0
        for n in range(len(state.shares)):
            state.curvature[m, n] = 0.0
    for k in range(state.fits.shape[1]):
        state.fits[0, k] = state.fits[1, k] = 0.0


@kernel
def blend(shares: Floats, now: Floats, reference: Floats, work: Floats, prior: Floats) -> float:
    """Write the prior that the mixed adjustments amount to, and return their power."""
    adjustment, total = work[1], 0.0
    _mix(shares, now, adjustment)
    for k in range(len(prior)):
        prior[k] = reference[k] * np.exp(min(max(adjustment[k], -30.0), 30.0))
        total += prior[k]
    for k in range(len(prior)):
        prior[k] /= total
    return float(1 + adjustment[len(prior)])
