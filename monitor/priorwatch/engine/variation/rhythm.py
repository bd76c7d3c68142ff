"""Daily and weekly rhythms in a reference's mean scores.

A rhythm is a table of ratios, by hour of the week in UTC, of each class's mean score to its overall
mean. It is found by an analysis of variance in which each day, or week, is one replicate. It
takes three, and is shrunk by James and Stein's factor ``1 - 1 / F``.
"""

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.events import NO_TIME

DAY, WEEK = 24, 168
_HOUR = 3_600_000_000
_SURE = 4.0
_LEAST_RATIO = 0.05


def learn_rhythm(clock: Ints, rows: Floats, sums: Floats, prior: Floats) -> Floats:
    """From blocks' times, rows and ``(n, K)`` score sums: ``(24 or 168, K)`` ratios, or none."""
    known = clock != NO_TIME
    hours, index = np.unique(clock[known] // _HOUR, return_inverse=True)
    rhythm = np.ones((0, len(prior)))
    if len(hours) < 3:
        return rhythm
    weights = np.bincount(index, rows[known]).astype(np.float64)
    ratios = _totals(index, sums[known], len(hours)) / weights[:, None] / prior
    for period in (DAY, WEEK):
        so_far = rhythm[np.arange(period) % len(rhythm)] if len(rhythm) else 1.0
        rest = ratios - (rhythm[hours % len(rhythm)] if len(rhythm) else 1.0)
        effects = _effects(hours % period, weights, rest, prior, period)
        if effects.any():
            rhythm = np.maximum(so_far + effects, _LEAST_RATIO)
    return rhythm


def ratios_at(rhythm: Floats, clock: Ints) -> Floats:
    """``(n, K)``: what the rhythm expects at these times, and 1 where the time is unknown."""
    return np.where(clock[:, None] == NO_TIME, 1.0, rhythm[clock // _HOUR % len(rhythm)])


def _totals(index: Ints, values: Floats, size: int) -> Floats:
    totals = np.zeros((size, values.shape[1]))
    np.add.at(totals, index, values)
    return totals


def _effects(slot: Ints, weights: Floats, values: Floats, prior: Floats, size: int) -> Floats:
    """Each slot's shrunken mean, or zeros if the slots do not clearly differ."""
    totals = np.bincount(slot, weights, size)
    means = _totals(slot, values * weights[:, None], size) / np.maximum(totals, 1)[:, None]
    slots = np.count_nonzero(totals)
    repeats = len(slot) - slots
    if slots < 2 or repeats < 1.9 * slots:
        return means * 0
    between = totals @ means**2 @ prior / (slots - 1)
    within = weights @ (values - means[slot]) ** 2 @ prior / repeats + 1e-300
    # Fisher's z, half the log of F, is nearly normal.
    clear = np.log(between / within + 1e-300) > _SURE * np.sqrt(2 / (slots - 1) + 2 / repeats)
    effects: Floats = means * (1 - within / between if clear else 0.0)
    return effects
