"""Learning normal variation, by replaying a reference in its own order."""

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.variation.envelope import USUAL_RESPONSE, Components, Envelope
from priorwatch.engine.variation.mixture_fit import ALERT, chi_square_limits
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.normal import Limits, Normal
from priorwatch.engine.variation.rhythm import learn_rhythm, ratios_at
from priorwatch.engine.variation.scales import FULL_ROWS, HALF_LIVES, LEVEL, SCALES, SHAPE
from priorwatch.engine.variation.ties import Ties
from priorwatch.engine.variation.variogram import Variogram
from priorwatch.engine.variation.windows import BEYOND, Excursions, Windows
from priorwatch.stats.correction import logit

_MARGIN = 1.8
"""Normal traffic may go this many times as far as the reference did, in the root of a distance."""
_LEAST_CLUSTERING = 1.4
_HALF_LIVES_SEEN = 6
"""A reference shows a scale if it is this many half-lives long. Longer ones take its last limit."""
_CHANCE = 1e-6
"""The level at which one window of a reference is beyond what independent rows give."""
_RESPONSE_SPREAD = 0.4
"""How far a model's ``response`` typically is from the usual one."""
_LEAST_RESPONSE = -0.5
_SURE = 4.0
"""Standard errors by which a window's mean distance shows that rows are not independent."""
_STRETCHES = 16


def learn_envelope(blocks: Blocks, parts: Components, labels: Ints | None) -> Envelope:
    """Replay a reference's blocks. ``labels`` are those of its rows, in order."""
    segments, cells, classes = parts.cells.shape
    plain, whole = Moments.of(blocks, cells), blocks.segment == 0
    rows, sums = plain.rows[whole], plain.sums[whole, :classes]
    envelope = Envelope.none(segments, classes)._replace(
        rhythm=learn_rhythm(blocks.clock[whole], rows, sums, parts.prior[0])
    )
    np.maximum.at(envelope.ties, blocks.segment, Ties.at(segments).follow(blocks))
    moments = plain.without(envelope.rhythm, blocks.clock)
    variogram = Variogram.at(segments, classes + cells)
    variogram.follow(moments, parts.usual, classes)
    effect, seen = variogram.design_effect, _excursions(moments, parts)

    size = np.bincount(blocks.segment, plain.rows, segments)
    peak, total = np.zeros((2, segments, SCALES, 2))
    np.maximum.at(peak, blocks.segment, seen.distance)
    np.add.at(total, blocks.segment, seen.distance * plain.rows[:, None, None])
    white = parts.sampling_distance
    freedom = np.array(min(classes - 1.0, 2))
    chance = chi_square_limits(freedom, _CHANCE)[ALERT] / freedom
    ordered = (effect >= _LEAST_CLUSTERING).any(axis=1) | variogram.wander.any(axis=(1, 2))
    ordered |= (peak > chance * white)[..., LEVEL].any(axis=1)
    ordered[blocks.segment[seen.standing[:, SHAPE] == BEYOND]] = True
    mean = total / np.maximum(size, 1)[:, None, None]
    looks = size[:, None, None] / FULL_ROWS[:, None] * np.array([freedom, 4])
    ordered |= ((looks >= 2) & (mean > white * (1 + _SURE * np.sqrt(2 / (looks + 1))))).any(
        axis=(1, 2)
    )
    ordered[0] |= len(envelope.rhythm) > 0
    if not ordered.any():
        return envelope

    shown = np.searchsorted(HALF_LIVES, size / _HALF_LIVES_SEEN, "right") - 1
    scale = np.minimum(np.arange(SCALES), np.maximum(shown, 0)[:, None])[..., None]
    wander = np.maximum(mean - white * effect[:, None], 0)
    limit, wander = (
        np.take_along_axis(table, scale, axis=1) * ordered[:, None, None]
        for table in (_MARGIN**2 * peak, wander)
    )
    envelope = envelope._replace(ordered=ordered, design_effect=effect, limit=limit, wander=wander)
    if labels is None or not ordered[0]:
        return envelope
    found = np.zeros_like(sums)
    np.add.at(found, (np.arange(len(rows)).repeat(rows.astype(np.int64)), labels), 1)
    level = seen.level[whole]
    if len(envelope.rhythm):
        level = level * ratios_at(envelope.rhythm, blocks.clock[whole])
    response, spread = _response(rows, found - sums, level, parts.prior[0], parts.r2[0])
    return envelope._replace(response=response, calibration_wander=spread)


def _excursions(moments: Moments, parts: Components) -> Excursions:
    """The windows' distances from the reference, with no break allowed to shorten them."""
    size, segments = len(moments.rows), len(parts.prior)
    limits = Limits(
        design_effect=np.ones((size, 2)),
        distance=np.zeros((size, SCALES, 2)),
        checked=np.ones(size, bool),
        least=np.zeros((segments, 2)),
        misfit=chi_square_limits(parts.freedom, _CHANCE / 10),
        change=np.full((segments, 2), np.inf),
    )
    return Windows.at(parts).follow(moments, parts, Normal.of(parts), limits)


def _response(
    rows: Floats, residual: Floats, level: Floats, prior: Floats, r2: Floats
) -> tuple[float, float]:
    """Regress each block's labels less its scores on how far the level had moved before it.
    Errors are taken over long stretches, since blocks are not independent."""
    before = np.clip(np.vstack([prior, level[:-1]]), prior / 20, 1 - (1 - prior) / 20)
    moved = logit(before) - logit(prior)
    implied = moved * (1 - r2) * before * (1 - before)
    starts = np.unique(np.arange(_STRETCHES) * len(rows) // _STRETCHES)
    products = np.add.reduceat((moved * residual).sum(axis=1), starts)
    squares = np.add.reduceat(rows * (moved * implied).sum(axis=1), starts) + 1e-300
    slope = products.sum() / squares.sum()
    variance = ((products - slope * squares) ** 2).sum() / squares.sum() ** 2 + 1 / squares.sum()
    weight = _RESPONSE_SPREAD**2 / (_RESPONSE_SPREAD**2 + variance)
    response = max(USUAL_RESPONSE + weight * (slope - USUAL_RESPONSE), _LEAST_RESPONSE)

    lengths = np.add.reduceat(rows, starts)
    errors = np.add.reduceat(residual, starts) / lengths[:, None]
    excess = errors**2 @ (1 / prior) - (1 - r2) @ (1 - prior) / lengths
    return float(response), float(max(excess.mean(), 0) / (len(prior) - 1))
