"""A new prior, or a drift in the inputs?

Where two classes overlap heavily, a drift in the inputs looks much like a change of prior, and
slips past the misfit test. It moves every logit alike, or it tilts the traffic toward one end of
the scores, which stay calibrated. Here the better of those two is weighed against a new prior,
which takes far fewer rows. The weaker the model, the less is assumed for the prior.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.stats.correction import logit, normalise, two_columns
from priorwatch.stats.intervals import EVEN, GRID

_LEVEL, _CLEAR = 0.3, 0.6
"""R2 at equal priors: where both explanations start even, and from where no rival is needed."""
_ASSUMED = 4.0
"""Nats assumed for a change of prior, halfway between the two."""
_USUAL_SHIFT = 1.5
"""Logits beyond which a change of prior grows less likely, as a normal tail does."""
CERTAIN = 12.0
"""Nats for the drift that make it other drift."""
_LIKELY, _LASTING = 4.0, 4000
"""Fewer nats do too, if they hold for this many rows; then it lasts while the drift leads."""
_OFFSETS = np.linspace(-4, 4, 129)
_LOGITS = np.linspace(-12, 12, 241)
_HALF_LIVES = np.array([1000.0, 4000.0])
_STRIDE = 128


def _offset_shares(baseline: Baseline) -> Floats:
    """The cell shares with each offset added to every logit."""
    scores, weights = baseline.sample.calibrated[:, 1], baseline.sample.weights
    order = np.argsort(scores)
    below = np.append(0, weights[order].cumsum()) / weights.sum()
    edges = logit(baseline.cells.edges[0]) - _OFFSETS[:, None]
    passed = below[np.searchsorted(logit(scores[order]), edges, "right")]
    shares: Floats = np.maximum(np.diff(passed, prepend=0, append=1), 0)
    return shares


def _tilted_shares(baseline: Baseline) -> Floats:
    """The cell shares with each row made commoner by a power of its odds."""
    sample, table = baseline.sample, np.zeros((len(_LOGITS), len(baseline.cells)))
    places = np.searchsorted(_LOGITS[:-1], logit(sample.calibrated[:, 1]))
    np.add.at(table, (places, baseline.cells(sample.calibrated)), sample.weights)
    return normalise(np.exp(np.outer(_OFFSETS / 3, _LOGITS)) @ table)


class Rivalry(NamedTuple):
    """The square roots of the cell shares that each explanation can give."""

    mixtures: Floats
    drifts: Floats
    counts: Floats
    head_start: float

    @classmethod
    def of(cls, baseline: Baseline) -> "Rivalry | None":
        """None if the model has more classes, or separates its two well."""
        if len(baseline.classes) > 2 or not baseline.rows:
            return None
        if (r2 := float(baseline.r2[1, EVEN])) > _CLEAR:
            return None
        return cls(
            np.sqrt(two_columns(GRID) @ baseline.profiles.cells[0].T).copy(order="C"),
            np.sqrt([_offset_shares(baseline), _tilted_shares(baseline)]),
            baseline.profiles.counts[0],
            2 * _ASSUMED * (r2 - _LEVEL) / (_CLEAR - _LEVEL),
        )

    def weigh(self, observed: Floats, estimate: Floats) -> float:
        """Nats for the drift, given one set of cell counts."""
        rows = float(observed.sum())
        return _lead(self, np.sqrt(observed / rows), rows, estimate)

    def belief(self, lead: Floats, estimate: Floats, reference: Floats) -> Floats:
        """The share of a correction to apply, given the nats for the drift and ``(..., 2)`` priors.

        A weak model reads a modest drift as a vast change of prior, and those are rare.
        """
        size = np.abs(logit(estimate[..., 1]) - logit(reference[..., 1]))
        odds = lead + np.maximum(size - _USUAL_SHIFT, 0) ** 2 / 2 - self.head_start
        belief: Floats = 1.03 / (1 + np.exp(np.minimum(odds, 50)))
        return np.minimum(belief, 1)


class Rival(NamedTuple):
    """The whole model's fading cell counts."""

    counts: Floats
    scalars: Floats
    """The rows since the last look, what it found, and for how long that has been likely."""

    @classmethod
    def at(cls, baseline: Baseline) -> "Rival":
        """Before any row."""
        return cls(np.zeros((len(_HALF_LIVES), len(baseline.cells))), np.zeros(3))

    def follow(self, blocks: Blocks, estimates: Floats, acting: Bools, rivalry: Rivalry) -> Floats:
        """Nats for the drift after each block. A segment's block has its model's."""
        leads = np.empty(len(acting))
        _follow(self, blocks, estimates, acting, rivalry, np.empty(self.counts.shape[1]), leads)
        return leads


@kernel
def _distance(point: Floats, roots: Floats) -> float:
    total = 0.0
    for c in range(len(roots)):
        total += (point[c] - roots[c]) ** 2
    return total


@kernel
def _nearest(curve: Floats, roots: Floats) -> float:
    """The least squared distance to a curve, by a parabola through its nearest points."""
    best, least = 0, 1e300
    for i in range(len(curve)):
        distance = _distance(curve[i], roots)
        if distance < least:
            best, least = i, distance
    if best == 0 or best == len(curve) - 1:
        return least
    before, after = _distance(curve[best - 1], roots), _distance(curve[best + 1], roots)
    return max(least - (after - before) ** 2 / (8 * (after + before - 2 * least) + 1e-300), 0.0)


@kernel
def _lead(rivalry: Rivalry, roots: Floats, rows: float, estimate: Floats) -> float:
    noise = 1 / rows
    for k in range(2):
        noise += estimate[k] ** 2 / (rivalry.counts[k] + 1)
    drift = min(_nearest(rivalry.drifts[0], roots), _nearest(rivalry.drifts[1], roots))
    return 2 * (_nearest(rivalry.mixtures, roots) - drift) / noise


@kernel
def _follow(
    state: Rival,
    blocks: Blocks,
    estimates: Floats,
    acting: Bools,
    rivalry: Rivalry,
    roots: Floats,
    leads: Floats,
) -> None:
    counts, scalars = state
    for b in range(len(leads)):
        rows = blocks.starts[b + 1] - blocks.starts[b] if blocks.segment[b] == 0 else 0
        scalars[0] += rows
        look = rows > 0 and acting[b] and scalars[0] >= _STRIDE
        if rows and not acting[b]:
            scalars[1] = 0.0
        for h in range(len(counts) if rows else 0):
            keep, total = 1 / (1 + np.log(2.0) * rows / _HALF_LIVES[h]), 0.0
            for c in range(len(roots)):
                counts[h, c] *= keep
                total += counts[h, c]
            for r in range(blocks.starts[b], blocks.starts[b + 1]):
                counts[h, blocks.cells[r]] += 1
            total += rows
            if look:
                for c in range(len(roots)):
                    roots[c] = np.sqrt(counts[h, c] / total)
                # Fading counts are worth up to twice their sum in rows.
                worth = total * (1 + min(total * np.log(2.0) / _HALF_LIVES[h], 1.0) ** 2)
                lead = _lead(rivalry, roots, worth, estimates[b])
                scalars[0], scalars[1] = 0.0, max(lead, scalars[1]) if h else lead
        likely = scalars[1] > (0.0 if scalars[2] > _LASTING else _LIKELY)
        scalars[2] = scalars[2] + rows if likely else 0.0
        leads[b] = scalars[1] + CERTAIN * (scalars[2] > _LASTING)
