"""How far to correct: not at all until the test rejects, and less the worse the mixture fits."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.blocks import Blocks, block_likelihood
from priorwatch.engine.shift.alternatives import Guard
from priorwatch.engine.shift.mixture_fit import CLEAR_ROWS, Fit
from priorwatch.engine.shift.online_em import Track

_MISFIT_WEIGHT = 50.0
_CAUTION = 3.0
"""With many classes most have not moved, so each move is discounted by this many variances."""
LEAST_TRUST = 0.7
"""Below this share of the estimated shift, a certain misfit is other drift."""
_LEAST_MISFIT = 0.002
_DRIFTED, _CLEAR, _DOUBTED, _DISSENT = range(4)


class Aims(NamedTuple):
    """After each block."""

    prior: Floats
    trust: Floats
    """The share of the estimated shift, in logits, that the misfit leaves standing."""
    drifted: Bools


class Shrinkage(NamedTuple):
    """What each segment last aimed for."""

    prior: Floats
    scalars: Floats
    mixed: Floats
    """``(K,)``: the prior that the segments' recent shares of the traffic alone would give."""

    @classmethod
    def at(cls, reference: Floats) -> "Shrinkage":
        """Before any row."""
        return cls(reference.copy(), np.zeros((len(reference), _DISSENT + 1)), reference[0].copy())

    def aim(
        self,
        blocks: Blocks,
        track: Track,
        acting: Bools,
        fit: Fit,
        belief: Floats,
        reference: Floats,
        r2: Floats,
        guard: Guard,
    ) -> Aims:
        """The prior to apply after each block. ``r2`` is ``(segments, K)``."""
        size = len(blocks.segment)
        aims = Aims(np.empty_like(track.estimate), np.empty(size), np.empty(size, bool))
        _aim(self, blocks, track, acting, fit, belief, reference, r2, guard, aims)
        return aims


@kernel
def trust_in(estimate: Floats, reference: Floats, r2: Floats, misfit: float) -> float:
    """Weigh the divergence that the prior's move explains against the divergence left over."""
    explained = 1e-12
    for k in range(len(estimate)):
        explained += r2[k] * (estimate[k] - reference[k]) ** 2 / (estimate[k] + reference[k])
    return explained / (explained + _MISFIT_WEIGHT * misfit)


@kernel
def _discounted(estimate: float, reference: float, noise: float) -> float:
    """The non-negative garrote. A fall is shrunk on the log scale, so a tiny share stays tiny."""
    if estimate > reference:
        return max(estimate - noise / (estimate - reference), reference)
    return float(
        min(estimate * np.exp(noise / (reference**2 * np.log(reference / estimate))), reference)
    )


@kernel
def _aim(
    state: Shrinkage,
    blocks: Blocks,
    track: Track,
    acting: Bools,
    fit: Fit,
    belief: Floats,
    reference: Floats,
    r2: Floats,
    guard: Guard,
    out: Aims,
) -> None:
    aimed, scalars, mixed = state
    estimates, variances = track.estimate, track.variance
    misfits, levels = fit
    priors, trusts, drifted = out
    starts, segments, blur = blocks.starts, blocks.segment, guard.blur
    classes = reference.shape[1]
    caution = _CAUTION if classes > 2 else 0.0
    for b in range(len(segments)):
        s, trust = segments[b], 1.0
        if misfits[b] > 1e-9:
            trust = trust_in(estimates[b], reference[s], r2[s], misfits[b])
        rows = starts[b + 1] - starts[b]
        scalars[s, _CLEAR] = 0.0 if levels[b] else scalars[s, _CLEAR] + rows
        # A doubt that keeps a shift uncorrected for this long must be told, certain or not.
        doubted = acting[b] and trust < LEAST_TRUST
        scalars[s, _DOUBTED] = scalars[s, _DOUBTED] + rows if doubted else 0.0
        certain = levels[b] == 2 and trust < LEAST_TRUST and misfits[b] > _LEAST_MISFIT
        if certain or (doubted and (levels[b] == 2 or scalars[s, _DOUBTED] > 2 * CLEAR_ROWS)):
            scalars[s, _DRIFTED] = 1.0
        if scalars[s, _CLEAR] > CLEAR_ROWS:
            scalars[s, _DRIFTED] = 0.0

        moved, share = False, belief[b] * (trust**2 if scalars[s, _DRIFTED] else trust)
        for k in range(classes):
            priors[b, k] = reference[s, k]
            shift = estimates[b, k] - reference[s, k]
            # A move that calibration error or noise could fake is dropped; a large one is kept.
            middle = reference[s, k] + shift / 2
            noise = caution * variances[b, k] * middle * (1 - middle) / r2[s, k]
            if acting[b] and shift**2 > noise + blur[s, k] ** 2:
                calmed = estimates[b, k] - noise / shift
                priors[b, k] = _discounted(calmed, reference[s, k], blur[s, k] ** 2)
                if guard.leeway[k] < 1:
                    priors[b, k] *= (reference[s, k] / priors[b, k]) ** (1 - guard.leeway[k])
                moved = True
        for k in range(classes if s else 0):
            mixed[k] += rows / max(1000, 64 * len(reference)) * (reference[s, k] - mixed[k])
        if s and not moved:
            # A segment borrows its model's shift for as long as its own rows do not object.
            total = 0.0
            for k in range(classes):
                moved |= aimed[0, k] != reference[0, k]
                priors[b, k] *= aimed[0, k] / mixed[k]
                total += priors[b, k]
            likelihood = (
                block_likelihood(blocks, b, priors[b], reference[s]) / total**rows if moved else 1.0
            )
            dissent = min(max(scalars[s, _DISSENT] - np.log(likelihood), -4.0), 10.0)
            scalars[s, _DISSENT] = dissent if moved else 0.0
            share = 1 / (1 + np.exp(dissent - 3))
            if scalars[s, _DRIFTED]:
                share *= trust**2
        total = 0.0
        for k in range(classes if moved else 0):
            if share < 1:
                priors[b, k] = reference[s, k] * (priors[b, k] / reference[s, k]) ** share
            total += priors[b, k]
        for k in range(classes):
            priors[b, k] = priors[b, k] / total if moved and share > 0.02 else reference[s, k]
            aimed[s, k] = priors[b, k]
        trusts[b], drifted[b] = trust, scalars[s, _DRIFTED] > 0
