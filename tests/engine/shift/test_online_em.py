"""The bank of filters beside a NumPy twin that moves all filters and classes at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import kl_div, softmax

from priorwatch.engine.shift import lagging
from priorwatch.engine.shift import online_em as em
from priorwatch.stats.correction import normalise
from priorwatch.stats.intervals import r2_at
from tests.support.twins import assert_fields, design_effects, eventful, in_batches

pytestmark = pytest.mark.twin


class Bank:
    """One segment's. Priors are `(filters, K)`, and the first filter stays at the reference."""

    def __init__(self, reference, r2_table):
        self.p, self.table, classes = reference, r2_table, len(reference)
        self.priors, self.variance = np.tile(reference, (8, 1)), np.full(8, 0.1 / 32)
        self.weights = np.array([0.9] + [0.1 / 7] * 7)
        self.tallies, self.recent = np.zeros((2, 3, classes)), np.zeros((3, classes))
        self.decided, self.jump_variance = np.zeros((2, classes))
        self.jumps = self.floored = 0

    def learn(self, scores, effect):
        rows, classes = len(scores) / effect, len(self.p)
        memory = np.clip(100 / self.p.min(), 1000, 20_000)
        self.decided *= 1 - len(scores) / memory
        self.decided += np.bincount((scores / self.p).argmax(axis=1), minlength=classes)

        joint = scores * (self.priors / self.p)[:, None]
        self.weights = softmax(
            np.log(self.weights) + np.log(joint.sum(axis=2)).sum(axis=1) / effect
        )
        target = (joint / joint.sum(axis=2, keepdims=True)).mean(axis=1)
        found, predicted = rows * self.weights @ target, rows * self.weights @ self.priors
        self.recent *= 1 - rows / lagging._RECENT_ROWS
        self.recent += [np.full(classes, rows), found, predicted]
        self.step(target, rows, self.jump(found, predicted, rows))

        mean = self.weights @ self.priors
        own_r2 = r2_at(self.table, mean)
        r2 = np.average(own_r2, weights=mean * (1 - mean))
        self.variance = 1 / (1 / self.variance + rows * r2) + (em._STEPS / 32) ** 2 * r2 * rows
        self.jump_variance /= 1 + self.jump_variance * rows * r2
        spread = ((self.priors - mean) ** 2 / mean).sum(axis=1) / (classes - 1)
        mixed = self.weights @ (self.variance + spread)
        variance = np.maximum(mixed, self.jump_variance) + 2 * self.weights[0] * self.variance[0]
        told = {"estimate": mean, "variance": variance * r2, "reach": self.reach(mean, own_r2)}
        self.interact(rows, r2, mean, mixed)
        return told

    def jump(self, found, predicted, rows):
        """Each class's factor, from the shortest tally whose Poisson deviance is surprising."""
        classes = len(self.p)
        self.tallies *= 1 - rows / lagging.TALLY_ROWS[:, None]
        self.tallies += np.array([found, predicted])[:, None]
        seen, due = self.tallies
        surprising = (2.5 * kl_div(seen, due) > lagging._SURPRISE + np.log(classes)) & (classes > 2)
        jumped, ratios = surprising.any(axis=0), (seen + 0.5) / (due + 0.5)
        factor = np.where(jumped, ratios[surprising.argmax(axis=0), np.arange(classes)], 1)
        self.tallies[..., jumped] = 0
        self.jump_variance[jumped] = (predicted / rows * np.maximum(factor, 1))[jumped]
        self.jump_variance[jumped] /= em._JUMP_ROWS
        self.jumps += jumped.sum()
        return factor

    def step(self, target, rows, factor):
        gain = np.maximum(self.variance[:, None], self.jump_variance) * rows
        stepped = self.priors + np.minimum(gain, em._LONGEST_STEP) * (target - self.priors)
        moved = np.where(factor == 1, stepped, self.priors * factor)
        floor = np.minimum(self.p, np.maximum(self.variance[:, None] / 4, 1e-7))
        self.priors[1:] = normalise(np.clip(moved, floor, 1))[1:]
        self.floored += (moved < floor)[1:].sum()

    def reach(self, mean, r2):
        rows, found, predicted = self.recent
        own = np.clip(predicted / rows + (found - predicted) / (rows * r2), 0, 1)
        worth, along = rows * r2 * (1 + rows / lagging._RECENT_ROWS), (2 * mean + own) / 3
        nats = worth * (own - mean) ** 2 / (2 * along * (1 - along))
        outrun = nats >= np.log(1 / self.variance[1] / em._YOUNG)
        outrun &= np.sign(own - mean) == np.sign(found - predicted)
        far_end = own + np.sign(own - mean) * 2 * np.sqrt(own * (1 - own) / worth)
        return np.where(outrun, np.clip(far_end, 0, 1), mean)

    def interact(self, rows, r2, mean, mixed):
        leaving = self.weights * rows * (em._SWITCH + em._SETTLE * em._STEPS * r2 / 32)
        stayed, arrived = self.weights - leaving, leaving.mean()
        self.weights = stayed + arrived
        self.variance = (stayed * self.variance + arrived * mixed) / self.weights
        priors = (stayed[:, None] * self.priors + arrived * mean) / self.weights[:, None]
        self.priors[1:] = priors[1:]


@pytest.mark.parametrize("classes", [3, 2, 12])
def test_each_segment_has_a_bank_of_stepwise_ems_that_jumps_and_knows_when_it_is_behind(classes):
    stream = eventful(classes)
    reference, table = stream.baseline.profiles.prior, stream.baseline.r2
    effects, banks = design_effects(stream), [Bank(own, table) for own in reference]
    expected = [
        banks[block.segment].learn(block.scores, effect)
        for block, effect in zip(stream.blocks, effects, strict=True)
    ]
    tracker = em.Tracker.at(reference)

    track = in_batches(stream, lambda *batch: tracker.follow(*batch, reference, table), effects)

    assert_fields(track, expected)
    assert_allclose(tracker.decided, [bank.decided for bank in banks])
    assert (track.reach > track.estimate).any() and (track.reach < track.estimate).any()
    assert banks[0].floored and (banks[0].jumps or classes == 2)
