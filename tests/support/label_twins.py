"""Plain NumPy twins of the parts that labels steer by. None of them calls a kernel."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
from scipy.special import softmax

from priorwatch.engine.labels import recalibration, trust
from priorwatch.engine.labels.history import LEVEL_HALF_LIVES
from priorwatch.engine.labels.selection import BY_CLASS, BY_SCORE, FEW, RANDOM
from priorwatch.engine.labels.trust import FIT, TRUST
from priorwatch.engine.rows.events import NO_TIME


def posteriors(scores, adjustments, prior):
    """`prior * (scores / prior) ** power * exp(bias)`, normalised."""
    bias, power = adjustments[..., :-1], 1 + adjustments[..., -1:]
    return softmax(
        np.log(prior) + power * np.log(np.maximum(scores, 1e-12) / prior) + bias, axis=-1
    )


def ramp(value, zero, one):
    return float(np.clip((value - zero) / (one - zero), 0, 1))


class Past:
    """A list of copies of the present."""

    def __init__(self, prior, cells, row):
        classes, self.prior, self.means = len(prior), prior, np.tile(prior, (3, 1))
        self.now = SimpleNamespace(row=row, clock=NO_TIME, cells=np.zeros(cells))
        self.now.features, self.now.totals = np.zeros((4, classes)), np.zeros((3, classes))
        self.now.adjustments = np.zeros((8, classes + 1))
        self.slots, self.room = [deepcopy(self.now)], np.clip(2048 // classes, 48, 256)

    def count(self, block, estimate, half_life):
        now, rows, mean = self.now, block.row - self.now.row, block.scores.mean(axis=0)
        self.slots[-1].cells += np.bincount(block.cells, minlength=len(now.cells))
        now.totals *= 0.5 ** (rows / np.array([[np.inf], [half_life], [5000]]))
        now.totals += rows * np.array([mean, mean, estimate])
        self.means = mean + (self.means - mean) * 0.5 ** (rows / LEVEL_HALF_LIVES[:, None])
        now.features[1:] = np.log((self.means / self.prior + 0.1) / 1.1)
        now.row, now.clock = block.row, block.clock

    def remember(self):
        slots, widest = self.slots, 0.01
        if self.now.row < slots[-1].row + 32:
            return
        if len(slots) == self.room - 1:
            while len(slots) > self.room - self.room // 8:
                place = 1
                while place < len(slots):
                    end = self.after(place).row
                    if end - slots[place - 1].row <= widest * (self.now.row - end):
                        slots[place - 1].cells += slots.pop(place).cells
                    else:
                        place += 1
                widest *= 1.25
        slots.append(deepcopy(self.now))

    def after(self, place):
        return [*self.slots, self.now][place + 1]

    def place_of(self, row, ts):
        begun = [slot.row <= row if row >= 0 else slot.clock <= ts for slot in self.slots]
        return max(sum(begun) - 1, 0)


def is_even(tally, yardstick, leeway):
    """Whether labels fall where all rows do, by a G-test and a test for a trend."""
    seen, rarity = tally.labels.sum(axis=1), 1 - yardstick.posterior[:, yardstick.main]
    o, e = (np.append(a[rarity >= 0.05], a[rarity < 0.05].sum()) for a in (seen, tally.expected))
    g = (o * np.log((o + 1e-9) / (e + 0.1)) - o + e).sum()
    variance = tally.expected @ rarity**2 - (tally.expected @ rarity) ** 2 / seen.sum()
    level = ((seen - tally.expected) @ rarity) ** 2 <= (3.5 * leeway) ** 2 * 0.7 * variance + 1
    return level and g <= leeway * max(len(seen) + 10, seen.sum() / 100)


def is_even_within_classes(tally, main, coverage):
    sides = np.column_stack([tally.labels[:, main], np.delete(tally.labels, main, 1).sum(axis=1)])
    weighted = sides.T / (tally.expected + 1)
    gram = weighted @ sides + 1e-6 * np.eye(2)
    first, second = weights = np.linalg.solve(gram, weighted @ tally.expected)
    possible = (np.where(gram.diagonal() > 0.1, weights, 1) >= 0.7 * coverage).all()
    allowed = tally.expected / 4 + 3.5 * np.sqrt(sides @ weights**2 + 1)
    fits = (np.abs(sides @ weights - tally.expected) <= allowed).all()
    return possible and fits and not 0.6 * first < second < first / 0.6


def kind_of(tally, yardstick, coverage, by_design):
    if tally.expected.sum() < 24:
        return FEW
    even = is_even(tally, yardstick, 0.6 if tally.kind[0] in (BY_CLASS, BY_SCORE) else 1)
    promised = tally.scores.sum() - tally.scores
    others = tally.scores.sum() - tally.labels.sum(axis=0)
    one_sided = ((others < promised / 20) & (promised > (6 if even else 3))).any()
    if even:
        return BY_CLASS if one_sided and coverage < 0.9 and not by_design else RANDOM
    by_class = one_sided or is_even_within_classes(tally, yardstick.main, coverage)
    return BY_CLASS if by_class and not by_design else BY_SCORE


def cells_that_teach(tally, yardstick, coverage):
    seen, posterior = tally.labels.sum(axis=1), yardstick.posterior
    likeliest = tally.labels[np.arange(len(seen)), posterior.argmax(axis=1)]
    fair = (2 * seen * coverage > tally.expected) | (
        likeliest > 0.15 * seen * posterior.max(axis=1)
    )
    return (fair | (tally.kind[0] == RANDOM)) & (tally.kind[0] != BY_CLASS)


def have_classes_changed(tally, yardstick):
    rows, typical = tally.labels.sum(axis=0), (tally.labels * yardstick.typical).sum(axis=0)
    chi_square = (typical**2 / (0.7 * rows + rows**2 / (yardstick.counts + 1) + 1)).sum()
    return chi_square > len(rows) + 3.5 * (1 + np.sqrt(2 * len(rows)))


def first_outnumbered(tally, estimated, weight, already):
    margins = 1.3 * estimated + 4 * np.sqrt(tally.counts * weight)
    margins = np.where(np.arange(len(margins)) == already, 1.1 * estimated, margins)
    return next(iter(np.flatnonzero(tally.counts > margins)), -1)


class KalmanFilter:
    """One fit of the recalibration, with whole matrices: the biases, then the slopes."""

    def __init__(self, fit, classes):
        self.fit, self.classes = fit, classes
        variances = [recalibration.BIAS_VARIANCE[fit]] * classes + [*recalibration.SLOPE_VARIANCE]
        self.first = self.precision = np.diag(1 / np.array(variances))
        self.mean, self.is_bias = np.zeros(classes + 5), np.arange(classes + 5) < classes

    def adjustment(self, features):
        bias, slopes = self.mean[: self.classes], self.mean[self.classes : -1]
        return np.append(features[0] + bias + slopes @ features, self.mean[-1])

    def drift(self, rows):
        kept = np.where(self.is_bias, np.exp(-rows / recalibration.BIAS_MEMORY[self.fit]), 1)
        noise = np.diag((1 - kept**2) * recalibration.BIAS_VARIANCE[self.fit])
        precision = np.linalg.inv(np.outer(kept, kept) * np.linalg.inv(self.precision) + noise)
        lost, self.mean = 1 - np.exp(-rows * recalibration.DISCOUNT), kept * self.mean
        self.precision = (1 - lost) * precision + lost * self.first
        self.pull = -lost * self.first @ self.mean

    def observe(self, inputs, label, previous, posterior):
        each, free = np.eye(self.classes), np.arange(self.classes) >= (self.classes == 2)
        error = each[label] - (posterior if previous < 0 else each[previous])
        self.pull += np.append(error * free, inputs @ error)
        if previous < 0:
            near = posterior + recalibration.SMOOTHING * error
            rest = inputs @ (near[:, None] * (1 - each)) / (1 - near)
            against = np.vstack([each, inputs - rest])
            self.precision += against * (free * near * (1 - near)) @ against.T

    def step(self):
        step = np.linalg.solve(self.precision, self.pull)
        self.mean = self.mean + step / max(1, *np.abs(step * np.where(self.is_bias, 1, 4)))
        self.mean[-1] = max(self.mean[-1], recalibration.LEAST_POWER - 1)


class Record:
    """The mix's exponential weights, and the three accounts of what it has saved."""

    def __init__(self):
        self.weights, self.lead, self.spread = trust.FIRST_WEIGHTS, np.zeros(4), 0.0
        self.saved, self.variance, self.stretch, self.proof = np.zeros((4, 3))

    def reweigh(self, losses, rows):
        gains, kept = self.weights @ losses - losses, 0.5 ** (rows / trust.MIX_HALF_LIFE)
        lead, self.spread = kept * self.lead + gains, kept**2 * self.spread + np.mean(gains**2)
        rate = trust.LEARNING_RATE / np.sqrt(self.spread + trust.LEAST_VARIANCE)
        self.lead = np.maximum(lead, lead.max() - trust.LONGEST_LEAD / rate)
        self.weights = softmax(np.log(trust.FIRST_WEIGHTS) + rate * self.lead)

    def enter(self, saved, rows):
        kept = 0.5 ** (rows / trust.HALF_LIVES)
        earlier = self.stretch * np.exp(-rows / trust.STRETCHES)
        self.stretch = earlier + saved
        self.variance = np.maximum(kept * self.variance + self.stretch**2 - earlier**2, 0)
        error = np.sqrt(self.variance + trust.LEAST_VARIANCE)
        self.proof = np.clip(
            (kept * self.saved + saved) / error, -trust.MOST_PROOF, trust.MOST_PROOF
        )
        self.saved = self.proof * error

    def earned(self, by_score):
        cost, fit = self.proof[TRUST], self.proof[FIT]
        cost *= np.interp(fit, [1, 3], [1, 0]) if by_score and cost < 0 else 1
        return ramp(cost + np.interp(fit, [-2, 2], [-0.3, 0.3]), -0.3, 0.7)
