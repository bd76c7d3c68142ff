"""The variogram beside a twin that keeps the rows of its stretches, and on known streams."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from priorwatch.engine.variation.moments import Moments
from priorwatch.engine.variation.variogram import STRETCH_ROWS, Variogram
from tests.support.blocks import blocks_of
from tests.support.streams import simulated, steps
from tests.support.twins import assert_fields

pytestmark = pytest.mark.twin

THREE = np.array([0.5, 0.3, 0.2])


class Stretches:
    """One segment's. Each pair of stretches has two entries: of the level, and of the shape."""

    def __init__(self, rows, usual, classes):
        self.rows, self.end, self.cuts = rows, 0, [[0] for _ in STRETCH_ROWS]
        sides = np.eye(2)[(np.arange(len(usual)) >= classes) * 1]
        self.weights, self.freedom = (
            sides / (2 * usual[:, None]),
            (sides.sum(axis=0) / 2).clip(1, 10),
        )
        self.between, self.within, self.wander = np.zeros((3, 5, 2))
        self.excess, self.surprise = np.zeros((2, 5, 24, 2))
        self.pairs, self.effect = np.zeros(5), np.ones(2)

    def add(self, size):
        self.end += size
        for h, cuts in enumerate(self.cuts):
            if self.end - cuts[-1] < STRETCH_ROWS[h]:
                break
            cuts.append(self.end)
            if len(cuts) > 2:
                self.compare(h, self.rows[cuts[-3] : cuts[-2]], self.rows[cuts[-2] : cuts[-1]])
                self.effect = self.design_effect()
        if self.cuts[0][-1] == self.end:
            self.wander = self.wander_now()
        return {"design_effect": self.effect, "wander": self.wander}

    def compare(self, h, old, new):
        n, m, keep = len(old), len(new), 1 - 1 / 512
        pooled = (n * old.var(axis=0) + m * new.var(axis=0)) / (n + m - 2)
        between = (new.mean(axis=0) - old.mean(axis=0)) ** 2 @ self.weights
        within = (1 / n + 1 / m) * pooled @ self.weights
        expected, spread = self.effect * within, 2 / (9 * self.freedom)
        self.pairs[h] = keep * self.pairs[h] + 1
        most = 12 * np.maximum(expected, self.between[h] / self.pairs[h])
        self.between[h] = keep * self.between[h] + np.minimum(between, most)
        self.within[h] = keep * self.within[h] + within
        self.excess[h] = np.vstack([between - expected, self.excess[h, :-1]])
        surprise = (np.cbrt(between / expected) - (1 - spread)) / spread**0.5
        self.surprise[h] = np.vstack([surprise, self.surprise[h, :-1]])

    def design_effect(self):
        if not (known := self.pairs >= 3).any():
            return np.ones(2)
        ratios = self.between[known] / self.within[known]
        margins = 1 + 2.5 * np.sqrt(3 / np.outer(self.pairs[known], self.freedom))
        least = np.vstack([ratios[0], (ratios * margins)[1:]]).min(axis=0)
        return np.where(ratios[0] > margins[0], least, 1).clip(1, 128)

    def wander_now(self):
        wanders = ((self.surprise > (1.9 if self.wander.any() else 2.5)).sum(axis=1) >= 5).any()
        pairs, known = self.pairs[:, None].clip(1), (self.pairs > 2).sum()
        all_of_it = (self.between / (2 * pairs))[np.minimum(np.arange(5), known - 1)]
        all_of_it *= known > 0 and (wanders or self.effect.max() >= 2)
        fifth = np.sort(self.excess, axis=1)[:, -5, None].clip(0)
        winsorised = np.minimum(self.excess, fifth).sum(axis=1).clip(0) / (2 * pairs.clip(0, 24))
        return np.where(pairs < 10, all_of_it, winsorised * wanders)


@pytest.mark.parametrize(("classes", "features"), [(2, 6), (5, 30)])
def test_neighbouring_stretches_give_the_design_effect_and_the_wander(classes, features):
    """The segments' rows are independent but for a step, come in fours, and swing for a time."""
    rng, size = np.random.default_rng(0), 2400
    segment, sizes = rng.integers(3, size=size), rng.choice([7, 32, 32, 32], size)
    rows, usual = rng.random((3, 32_000, features)), rng.uniform(0.1, 1, (3, features))
    rows[0, 9000:] += 0.5
    rows[1] = rows[1, ::4].repeat(4, axis=0)
    rows[2, :15_000] += 0.2 * np.sin(np.arange(15_000) / 300)[:, None]
    twins = [Stretches(*own, classes) for own in zip(rows, usual, strict=True)]
    expected, blocks = [], []
    for s, length in zip(segment, sizes, strict=True):
        blocks.append(rows[s, twins[s].end :][:length])
        expected.append(twins[s].add(length))
    sums, squares = (np.array([(b**power).sum(axis=0) for b in blocks]) for power in (1, 2))
    moments, state = Moments(segment, sizes * 1.0, sums, squares), Variogram.at(3, features)

    parts = [
        state.follow(Moments._make(field[cut] for field in moments), usual, classes)
        for cut in (slice(1), slice(1, 999), slice(999, None))
    ]

    found = parts[0]._make(map(np.concatenate, zip(*parts, strict=True)))
    assert_fields(found, expected)
    assert_allclose(state.design_effect[1], 4, rtol=0.2)
    assert found.wander[segment == 2, 1].any()


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_rows_that_come_in_copies_have_that_design_effect(copies):
    baseline, scores, _ = simulated(THREE, steps((THREE, 64_000)))
    scores = baseline.calibration(scores).repeat(copies, axis=0)[:64_000]
    moments, usual = Moments.of(blocks_of(baseline, scores), 9), baseline.components.usual

    found = Variogram.at(*usual.shape).follow(moments, usual, 3)

    assert_allclose(found.design_effect[-1], copies, rtol=0.15)


def test_one_step_is_no_wander():
    baseline, scores, _ = simulated(THREE, steps((THREE, 50_000), (THREE[::-1], 50_000)))
    blocks, usual = blocks_of(baseline, baseline.calibration(scores)), baseline.components.usual

    found = Variogram.at(*usual.shape).follow(Moments.of(blocks, 9), usual, 3)

    assert not found.wander.any()
