"""The fading windows beside a twin that keeps every block, and each window's weight for it."""

from types import SimpleNamespace

import numpy as np
import pytest

from priorwatch.engine.variation.mixture_fit import MixtureFit, chi_square_limits, fit_mixture
from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.normal import Limits, Normal
from priorwatch.engine.variation.scales import FULL_ROWS, HALF_LIVES, RECENT
from priorwatch.engine.variation.windows import BEYOND, NEAR, WITHIN, Windows
from tests.support.twins import assert_fields, design_effects, eventful, in_batches

pytestmark = pytest.mark.twin

STRIDES = [32, 128, 256, 1024, 2048]


def le_cam(one, other):
    return ((one - other) ** 2 / (one + other + 1e-300)).sum()


def standing(value, limit):
    return (value > 0.7 * limit) * 1 + (value > limit)


class Segment:
    """The mixture's fit is the kernel's own, which has a twin in `test_mixture_fit`."""

    def __init__(self, s, parts, normal, limits, size):
        self.s, self.parts, (_, cells, self.classes) = s, parts, parts.cells.shape
        self.normal = Normal._make(field[s] for field in normal)
        self.least, self.misfit_limit, self.change_limit = (limit[s] for limit in limits)
        self.weights, self.rows = np.zeros((5, size)), np.zeros(size)
        self.sums, self.fit = (
            np.zeros((size, self.classes + cells)),
            MixtureFit.room(*parts.cells.shape[1:]),
        )
        self.mixture = np.full((5, len(self.fit.means)), 1 / len(self.fit.means))
        self.waited, self.misfit, self.clearness = np.zeros((3, 5))
        self.distance, self.standing = np.zeros((2, 5, 2))
        self.residual, self.changes = np.zeros((5, cells)), set()

    def window(self, h):
        weights = self.weights[h]
        total = weights @ self.rows
        level, cells = np.split(weights @ self.sums / total, [self.classes])
        worth = total**2 / (weights**2 @ self.rows)
        filled = min(worth / FULL_ROWS[h], 1)
        return SimpleNamespace(level=level, cells=cells, worth=worth, filled=filled)

    def add(self, b, block, effect, allowed, checked):
        counts = np.bincount(block.cells, minlength=self.residual.shape[1])
        self.rows[b], self.sums[b] = block.rows, np.append(block.scores.sum(axis=0), counts)
        self.weights /= 1 + np.log(2) * block.rows / HALF_LIVES[:, None]
        self.weights[:, b] = 1
        self.waited += block.rows
        change = broke = 0
        for h in range(5):
            if self.waited[h] >= min(STRIDES[h], self.weights[h] @ self.rows / 4):
                window, self.waited[h] = self.window(h), 0
                self.look_at_level(h, window, allowed[h, 0])
                if checked:
                    self.look_at_shape(h, window, window.worth / effect, allowed[h, 1])
                if h < 4 and not change and (change := self.change(h, window, effect, allowed[h])):
                    kept, broke = max(h - 1, 0), HALF_LIVES[h] * (change == BEYOND)
                    self.weights[kept + 1 :], self.waited[kept + 1 :] = (
                        self.weights[kept],
                        STRIDES[kept + 1 :],
                    )
                    self.changes.add(change)
        scale = 4 - self.clearness[::-1].argmax()
        clearest = self.window(scale)
        return {
            "level": self.window(RECENT).level,
            "broke": broke,
            "distance": self.distance.copy(),
            "standing": self.standing.max(axis=0),
            "misfit": self.misfit.copy(),
            "cells": clearest.cells,
            "rows": clearest.worth / effect,
        }

    def look_at_level(self, h, window, allowed):
        self.distance[h, 0] = le_cam(window.level, self.normal.level) * window.filled
        self.standing[h, 0] = standing(self.distance[h, 0], allowed)
        self.clearness[h] = le_cam(window.level, self.parts.prior[self.s]) * window.worth

    def look_at_shape(self, h, window, rows, allowed):
        fit, normal = self.fit, self.normal
        fit_mixture(self.parts, self.s, window.level, window.cells, rows, self.mixture[h], fit)
        self.residual[h], chi_square = fit.residual, 2 * fit.residual**2 @ fit.precision
        self.misfit[h] = (fit.residual**2).sum() * max(1 - self.misfit_limit[0] / chi_square, 0)
        if normal.rows == np.inf:
            sure = standing(chi_square, self.misfit_limit[1])
        else:
            both = rows * normal.rows / (rows + normal.rows)
            sure = standing(2 * both * le_cam(window.cells, normal.cells), self.change_limit[1])
        shape = ((fit.residual - normal.residual) ** 2).sum()
        self.distance[h, 1] = shape * window.filled
        large = standing(shape, self.least[1]), standing(self.distance[h, 1], allowed)
        self.standing[h, 1] = min(sure, *large)

    def change(self, h, window, effect, allowed):
        longest, mended = self.window(4), self.misfit[h] == 0 < self.misfit[4]
        chi_square = 2 * le_cam(window.cells, longest.cells) * window.worth / effect
        shape = ((self.residual[h] - self.residual[4]) ** 2).sum()
        apart = np.array([le_cam(window.level, longest.level), shape]) * window.filled
        if chi_square < self.change_limit[0 if mended else 1] or (apart <= allowed).all():
            return WITHIN
        return BEYOND if (apart > np.maximum(allowed, self.least)).any() else NEAR


@pytest.mark.parametrize("classes", [3, 2, 12])
def test_windows_are_weighted_means_that_drop_their_older_rows_at_a_break(classes):
    rng, stream = np.random.default_rng(0), eventful(classes)
    parts, size = stream.baseline.components, len(stream.blocks)
    cells, normal = parts.cells.shape[1], Normal.of(parts)
    # An operator has accepted a normal for the last segment.
    normal.level[2], normal.cells[2] = parts.prior[1], parts.cells[1] @ parts.prior[1]
    normal.residual[2], normal.rows[2] = rng.normal(0, 0.01, cells), 3000
    least = np.array([[0.02, 0.05], [0.001, 0.02], [2.0, 2.0]])
    fixed = least, *(chi_square_limits(f, 1e-7) for f in (parts.freedom, np.full(3, cells - 1.0)))
    effects = np.column_stack([np.full(size, 7.0), design_effects(stream)])
    allowed = rng.uniform(0, 0.03, (size, 5, 2)) * (rng.random((size, 1, 1)) < 0.8)
    varying = effects, allowed, np.arange(size) >= 30
    twins = [Segment(s, parts, normal, fixed, size) for s in range(3)]
    expected = [
        twins[block.segment].add(b, block, effect[1], *rest)
        for b, (block, effect, *rest) in enumerate(zip(stream.blocks, *varying, strict=True))
    ]
    windows = Windows.at(parts)

    def follow(blocks, *varying):
        return windows.follow(Moments.of(blocks, cells), parts, normal, Limits(*varying, *fixed))

    found = in_batches(stream, follow, *varying)

    assert_fields(found, expected, rtol=1e-6, atol=1e-9)
    assert set().union(*(twin.changes for twin in twins)) == {NEAR, BEYOND}
    assert set(found.standing[:, 0]) == set(found.standing[:, 1]) == {WITHIN, NEAR, BEYOND}
