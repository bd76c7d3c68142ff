"""All that the steering learns and publishes, beside the same walk over plain NumPy twins."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from priorwatch.engine.labels.history import ESTIMATED, GUARDED, MIXED, TRUSTED, UNCORRECTED
from priorwatch.engine.labels.lessons import Arrivals, Lessons, Terms
from priorwatch.engine.labels.selection import (
    BY_CLASS,
    BY_SCORE,
    FEW,
    RANDOM,
    LabelTally,
    Yardstick,
)
from priorwatch.engine.labels.steering import steer
from priorwatch.engine.labels.trust import BRAKE, Stakes
from priorwatch.stats.correction import normalise
from tests.support import label_twins as twins
from tests.support.label_twins import posteriors, ramp
from tests.support.twins import assert_fields, eventful

pytestmark = pytest.mark.twin

PATIENCE = 400
RECORD = np.array([-2.0, 0, 8])
"""What the accounts begin with: the mix has cost more, but has fitted better."""


class Walk:
    def __init__(self, terms, row):
        self.terms, self.prior, self.first_row = terms, terms.reference[0], row
        cells, classes = terms.yardstick.posterior.shape
        self.past, self.tally = twins.Past(self.prior, cells, row), LabelTally.none(classes, cells)
        self.forget()
        self.heard, self.patience, self.outnumbered, self.changed = row, PATIENCE, -1, False
        self.level, self.shares, self.errors = np.zeros(classes), self.prior, np.zeros(3)
        self.stretch, self.sums = np.zeros((2, classes)), np.zeros((3, classes))

    def forget(self):
        self.fits = [twins.KalmanFilter(fit, len(self.prior)) for fit in range(3)]
        self.record, self.taught = twins.Record(), 0

    def follow(self, block, estimate, aim, labels):
        now = self.past.now
        if block.segment == 0:
            self.past.count(block, estimate, self.terms.half_life)
            now.adjustments[GUARDED, :-1] = now.features[0] = np.log(aim / self.prior)
            now.adjustments[ESTIMATED, :-1] = np.log(estimate / self.prior + 1e-12)
        for start in range(0, len(labels), 32):
            self.learn(labels[start : start + 32], self.count(labels[start : start + 32]))
        informed = self.tally.kind[0] != FEW and self.taught >= 16
        fresh = informed * ramp(now.row - self.heard, 3 * self.patience, 1.5 * self.patience)
        if block.segment == 0:
            self.combine(fresh)
            self.past.remember()
        return self.policy(aim, self.terms.reference[block.segment], informed), self.advice(fresh)

    def count(self, labels):
        past, tally, yardstick = self.past, self.tally, self.terms.yardstick
        for each in labels:
            each.then = past.slots[past.place_of(each.row, each.ts)]
            each.row = each.row if each.row >= 0 else each.then.row
        newest = max(tally.newest[0], *(each.row for each in labels))
        passed, tally.newest[0] = newest - tally.newest[0], newest
        for sums in (tally.labels, tally.expected, tally.scores):
            sums *= yardstick.kept ** len(labels)
        tally.counts[:] *= 0.5 ** (passed / 5000)
        for each in labels:
            too_early = self.first_row and each.then is past.slots[0]
            recent = 0 if too_early else 0.5 ** ((newest - each.row) / 5000)
            classes = np.arange(len(self.prior))
            change = each.weight * (classes == each.labels) - each.weight * (
                classes == each.previous
            )
            tally.labels[each.cells] = np.maximum(tally.labels[each.cells] + change, 0)
            tally.counts[:] = np.maximum(tally.counts + recent * change, 0)
            if each.previous < 0:
                tally.expected[:] += each.weight * each.then.cells / max(each.then.cells.sum(), 1)
                tally.scores[:] += each.weight * each.scores

        place = past.place_of(newest, None)
        then, after = past.slots[place], past.after(place)
        part = ramp(newest + 1, then.row, after.row + 1e-9)
        self.level = then.features[-1]
        self.estimated = (then.totals + part * (after.totals - then.totals))[-1]
        self.coverage = min(tally.counts.sum() / (self.estimated.sum() + 1e-9), 1)
        kind = twins.kind_of(tally, yardstick, self.coverage, self.terms.by_design)
        if kind == BY_CLASS and tally.kind[0] != BY_CLASS:
            self.forget()
        tally.kind[0], self.changed = kind, twins.have_classes_changed(tally, yardstick)
        heaviest = max(1, *(each.weight for each in labels))
        found = twins.first_outnumbered(tally, self.estimated, heaviest, self.outnumbered)
        self.outnumbered = found if kind == BY_CLASS else -1
        return np.clip(passed, len(labels), 50 * len(labels))

    def learn(self, labels, rows):
        stakes, random = self.terms.stakes, self.tally.kind[0] == RANDOM
        fair = twins.cells_that_teach(self.tally, self.terms.yardstick, self.coverage)
        costs, log_losses = np.zeros((2, 8))
        for fit in self.fits:
            fit.drift(rows)
        for each in (each for each in labels if fair[each.cells] or each.audit):
            then, classes = each.then, np.arange(len(self.prior))
            change = 1.0 * (classes == each.labels) - (classes == each.previous)
            table = stakes.constant + np.tensordot(each.fields, stakes.factors, 1)
            said = posteriors(each.scores, then.adjustments, self.prior)
            costs += table[(said @ table.T).argmin(axis=1)] @ change
            log_losses -= np.log(said + 1e-4) @ change
            for fit in self.fits:
                posterior = posteriors(each.scores, fit.adjustment(then.features), self.prior)
                inputs = np.vstack([then.features, each.logs])
                fit.observe(inputs, each.labels, each.previous, posterior)
            if each.previous < 0:
                each.excess = self.excess(each, said, change, random)
                if random or each.audit:
                    weight = 1 if random else 1 / each.audit
                    self.add_residual(said[MIXED], change, weight, rows / len(labels))
                wait = self.past.now.row - min(self.heard, each.row)
                self.patience, self.heard = max(self.patience, wait), self.past.now.row
                self.taught += 1
        for fit in self.fits:
            fit.step()
        losses = (costs + log_losses) / 2
        self.record.reweigh(losses[:MIXED], rows)
        by_cost = costs[[GUARDED, UNCORRECTED]] - costs[[MIXED, TRUSTED]]
        self.record.enter(np.append(by_cost, losses[GUARDED] - losses[MIXED]), rows)

    def excess(self, each, said, truth, random):
        said = np.array([*said[[GUARDED, ESTIMATED]], normalise(np.exp(each.logs) * self.shares)])
        best, fade = said[self.errors[: 3 if random else 2].argmin()], np.log(2) / 250
        self.errors = (1 - fade) * self.errors + ((said - truth) ** 2).sum(axis=1)
        self.shares = (1 - fade) * self.shares + fade * (0.99 * truth + 0.01 * self.prior)
        return ((best - truth) ** 2).sum() - best @ (1 - best)

    def add_residual(self, posterior, truth, weight, rows):
        new = weight * np.array([truth - posterior, posterior * (1 - posterior)])
        products, pairs = new * self.stretch
        self.sums = self.sums * (1 - rows / 30_000) ** np.array([[1], [1], [2]])
        self.sums += [products, pairs, products**2]
        self.stretch = self.stretch * (1 - rows / 500) + new

    def combine(self, fresh):
        now, features = self.past.now.adjustments, self.past.now.features
        now[1:MIXED] = [fit.adjustment(features) for fit in self.fits]
        departure = self.record.weights @ (now[:MIXED] - now[GUARDED])
        familiar = np.exp(-((np.ptp(features[1] - self.level) / 3) ** 2))
        share = fresh * familiar * self.record.earned(self.tally.kind[0] == BY_SCORE)
        now[[MIXED, TRUSTED]] = now[GUARDED] + np.outer([1, share], departure)

    def policy(self, aim, reference, informed):
        now, saving = self.past.now.adjustments, self.record.proof[BRAKE]
        strength = np.interp(saving, [-2, -1], [0, 1]) if informed or self.outnumbered < 0 else 0
        shift = np.log(aim / reference) + (now[TRUSTED] - now[GUARDED])[:-1]
        return {
            "kind": self.tally.kind[0],
            "changed": self.changed,
            "saving": saving,
            "steered": informed or strength < 1,
            "prior": normalise(reference * np.exp(np.clip(strength * shift, -12, 12))),
            "power": 1 + strength * now[TRUSTED, -1],
        }

    def advice(self, fresh):
        now, (products, pairs, noise), k = self.past.now.adjustments, self.sums, self.outnumbered
        known = (pairs > 0) & (fresh == 1)
        return {
            "weight": fresh * self.record.weights[1:].sum(),
            "departure": fresh * (now[MIXED] - now[GUARDED]),
            "wander": (products.clip(0) + noise**0.5) / np.where(known, pairs, np.nan),
            "outnumbered": k,
            "floor": self.tally.counts[k] / self.estimated.sum() if k >= 0 else 0,
        }


def arrivals(stream, chosen_by, rng):
    """Late labels, some of them audits, in a lump, corrected, or known only by their time."""
    scores, labels, prior = stream.rows.calibrated, stream.labels, stream.baseline.prior
    place = np.arange(len(labels))
    chance = {
        "chance": 0.12,
        "score": np.where(scores[:, -1] > 0.7, 0.6, 0),
        "class": np.where(labels == len(prior) - 1, 0.6, 0.1 * (place < 150)),
    }[chosen_by]
    audit = np.where(rng.random(len(place)) < 0.02 * (chosen_by == "score"), 0.02, 0)
    row = np.flatnonzero(((rng.random(len(place)) < chance) | (audit > 0)) & (place < 8200))
    due = np.where((row > 3000) & (row < 3500), 3600, row + rng.integers(40, 200, len(row)))
    again = np.flatnonzero(rng.random(len(row)) < 0.04)
    wrong = (labels[row[again]] - 1) % len(prior)
    said, previous = labels[np.append(row, row[again])], np.append(np.full(len(row), -1), wrong)
    said[again] = wrong
    row, due = np.append(row, row[again]), np.append(due, due[again] + 100)
    new = Arrivals(
        scores=scores[row],
        logs=np.log(np.maximum(scores[row], 1e-12) / prior),
        cells=stream.rows.cell[row].astype(np.int64),
        fields=rng.exponential(1, (len(place), 1))[row],
        labels=said,
        previous=previous,
        weight=rng.choice([1.0, 1.5], len(place))[row],
        audit=audit[row],
        row=np.where(rng.random(len(row)) < 0.1, -1, row),
        ts=stream.rows.ts[row],
        block=np.searchsorted([block.row for block in stream.blocks], due),
    )
    return Arrivals._make(field[np.argsort(new.block, kind="stable")] for field in new)


@pytest.mark.parametrize(
    ("classes", "chosen_by", "first_row", "kind"),
    [
        (2, "class", 0, BY_CLASS),
        (2, "chance", 0, RANDOM),
        (2, "score", 3, BY_SCORE),
        (3, "chance", 3, RANDOM),
        (12, "score", 0, BY_SCORE),
    ],
)
def test_each_label_is_judged_by_what_stood_then_and_steers_what_follows(
    classes, chosen_by, first_row, kind
):
    rng, stream = np.random.default_rng(0), eventful(classes)
    baseline, size = stream.baseline, len(stream.blocks)
    reference, mistakes = baseline.profiles.prior, 1 - np.eye(classes)
    stakes = Stakes(mistakes, rng.random((1, classes, classes)) * mistakes, 1.0, False)
    terms = Terms(reference, Yardstick.of(baseline), stakes, 3000.0, by_design=classes == 12)
    own = reference[[block.segment for block in stream.blocks]]
    estimates, aims = (normalise(own * rng.lognormal(0, 0.3, own.shape)) for _ in range(2))
    # At first the aim is far off, so that the brake has something to do.
    aims[: size // 4] = normalise(aims[: size // 4] * np.geomspace(1, 30, classes))
    new, walk = arrivals(stream, chosen_by, rng), Walk(terms, first_row)
    labels = [
        SimpleNamespace(**Arrivals(*a)._asdict(), excess=np.nan) for a in zip(*new, strict=True)
    ]
    walk.record.saved, walk.record.proof = RECORD, RECORD / 2
    bounds = new.block.searchsorted(np.arange(size + 1))
    expected = [
        walk.follow(block, estimates[b], aims[b], labels[bounds[b] : bounds[b + 1]])
        for b, block in enumerate(stream.blocks)
    ]
    state, stop = Lessons.at(baseline, first_row), 0
    state.patience[0], state.savings.saved[:] = PATIENCE, RECORD

    for batch in (batch for batch in stream.batches if len(batch.row)):
        start, stop = stop, stop + len(batch.row)
        due = slice(bounds[start], bounds[stop])
        own = Arrivals._make(field[due] for field in new._replace(block=new.block - start))
        found = steer(state, terms, batch, estimates[start:stop], aims[start:stop], own)

        policies, advice = zip(*expected[start:stop], strict=True)
        assert_fields(found, policies, rtol=1e-6, atol=1e-8)
        assert_fields(found.advice, advice, rtol=1e-6, atol=1e-8)
        assert found.row.tolist() == [each.row for each in labels[due]]
        assert_allclose(found.excess, [each.excess for each in labels[due]], atol=1e-8)

    slots = walk.past.slots
    assert state.past.row[: state.past.used[0]].tolist() == [slot.row for slot in slots]
    for name in ("cells", "totals"):
        assert_allclose(getattr(state.past, name)[: len(slots)], [vars(s)[name] for s in slots])
    for name, sums in walk.tally._asdict().items():
        assert_allclose(getattr(state.selection, name), sums, atol=1e-9, err_msg=name)
    assert found.kind[-1] == kind
