"""The shifts that the continuous test looks for, and the evidence that each needs."""

from functools import cache
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import BLOCK
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.variation.envelope import MOST_CLUSTERING
from priorwatch.engine.variation.normal import Normal
from priorwatch.engine.variation.scales import LEVEL
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.stats.intervals import r2_at
from priorwatch.stats.wilks import guard_width, mean_error, score_slack

SIZES = 8
"""Sizes of shift tried in each direction. The smallest acts, but is not worth an alert."""
JOINT_SHARE = 0.25
"""With three or more classes, the budget's share for shifts that move many at once."""


class Guard(NamedTuple):
    """Alternatives in which one class's odds move, as ``(segments, watched classes, 2 * SIZES)``.

    A row with score ``g`` for that class has the guarded likelihood ratio ``base + slope * g``,
    whose mean is at most 1 while the class's mean score is within its slack.
    """

    base: Floats
    slope: Floats
    pace: Floats
    """Distinguishable onsets per row."""
    worth: Floats
    """What turns an alternative's evidence into its share of an alert."""
    overshoot: Floats
    """A further factor on that share, after a full block."""
    material: Floats
    """``(2 * SIZES,)``: 1 where the shift is worth an alert."""
    slack: Floats
    """``(segments, K)``: how far each mean score may stray."""
    least: Floats
    """``(segments, K)``: the move of the estimate that makes a shift of all classes material."""
    joint_worth: Floats


@cache
def _gains(min_change: float) -> Floats:
    """What each alternative adds to the odds, as a share of them."""
    least = max(1.3 * np.log1p(min_change), 0.04)
    sizes = np.append(min(least / 2, 0.3), np.geomspace(least, max(2.4, 2 * least), SIZES - 1))
    gains: Floats = np.exp(np.append(sizes, -sizes)) - 1
    return gains


def build_guard(
    baseline: Baseline, settings: MonitorSettings, keys: int = 1, normal: Normal | None = None
) -> Guard:
    """The guard of a model that is one of ``keys`` models and segments.

    Where an operator has accepted a ``normal``, the null is that its mean scores hold.
    """
    profiles, classes = baseline.profiles, len(baseline.classes)
    tolerance, normal = baseline.tolerance_under(settings), normal or Normal.of(baseline.components)
    clustering = np.minimum(baseline.envelope.design_effect[:, LEVEL, None], MOST_CLUSTERING)
    accepted = np.isfinite(normal.rows)
    null = np.clip(normal.level, 1e-7, 1 - 1e-7)
    reference_r2 = r2_at(baseline.r2, null)
    mean_errors = np.where(
        accepted[:, None],
        mean_error(reference_r2 * null * (1 - null), normal.rows[:, None]),
        profiles.error * np.sqrt(clustering),
    )
    gain = _gains(settings.min_change)
    # A segment's rows are tested twice, once as its own and once as its model's.
    budget = settings.false_alarms * (2 if baseline.segments else 1)
    width = guard_width(classes, keys)

    watched = slice(1 if classes == 2 else 0, None)
    prior, error, softness, r2 = (
        array[:, watched, None] for array in (null, mean_errors, profiles.softness, reference_r2)
    )
    moved = prior * (1 + gain) / (1 + gain * prior)
    reach = np.abs(moved - prior) * r2
    middle = (moved + prior) / 2
    divergence = reach * np.abs(moved - prior) / (2 * middle * (1 - middle))
    pace = np.minimum(divergence, 1 / BLOCK)
    needed = np.maximum(budget * pace, 1000) * (2 * (SIZES - 1) * prior.shape[1])
    # Reference error tilts the evidence for a large shift only a little. This many standard errors
    # make up for it on average over references; small shifts get the full width.
    errors = np.minimum(np.log(needed) * error / reach, width)
    base = 1 / (1 + gain * prior + np.abs(gain) * score_slack(softness, error, tolerance, errors))
    # A bias at the edge of the tolerance favours one direction, and spares the other's budget.
    needed *= (1 + np.exp(-4 * np.log(needed) * tolerance * softness / reach)) / 2
    # Evidence that is looked at once a block overshoots the level (after Siegmund, 1985).
    stride = np.sqrt(2 * BLOCK * divergence)
    joint = JOINT_SHARE if classes > 2 else 0.0
    blur = score_slack(profiles.softness, mean_errors, tolerance, 1.0) / reference_r2
    return Guard(
        base=base,
        slope=base * gain,
        pace=pace,
        worth=(1 - joint) / needed,
        overshoot=1 + 0.58 * stride + 0.25 * stride**2,
        material=np.tile(np.arange(SIZES) >= (settings.min_change > 0), 2).astype(np.float64),
        slack=score_slack(profiles.softness, mean_errors, tolerance, width),
        least=np.maximum(settings.min_change * null * (1 - null), blur),
        joint_worth=joint * BLOCK / budget * ~accepted,
    )
