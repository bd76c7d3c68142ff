"""One prior for a whole file: a first pass estimates it, and a second corrects by it."""

from dataclasses import replace as replace_rows
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from priorwatch.arrays import Floats, Ints, likeliest, pieces
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.convertible import Plain
from priorwatch.engine.policy.limits import needed_caution, within_bounds
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import PolicyBook, prepare
from priorwatch.engine.shift.covariate_shift import CERTAIN, Rivalry
from priorwatch.engine.shift.mixture_fit import Expectation, batch_misfit
from priorwatch.engine.shift.shrinkage import trust_in
from priorwatch.stats.correction import logit, normalise, two_columns
from priorwatch.stats.em import log_likelihood
from priorwatch.stats.intervals import prior_interval, r2_at, reference_error
from priorwatch.stats.wilks import score_slack, wilks_test
from priorwatch.words import count, describe_move

LEVEL = 0.05
_MISFIT_LEVEL = 1e-6
_LEAST_TRUST = 0.5
_LEAST_ROWS = 30
_MOST_CELLS, _MOST_ROWS = 2**24, 2**21
"""Past this many scores or rows, a model is estimated from a random share of them."""
_BINS_PER_LOGIT = 50
_CAPACITY_ROWS = 100_000
_OBJECTION = 3.0
"""Nats by which a segment's rows must prefer its reference not to borrow its model's shift."""


class Estimate(Struct, Plain, frozen=True, kw_only=True):
    """The prior of one model, or one of its segments, over a whole file."""

    model: str
    rows: int
    reference: dict[str, float]
    estimate: dict[str, float]
    applied: dict[str, float]
    """The estimate; the reference if the test does not reject; between them if it is unreliable."""
    low: dict[str, float]
    high: dict[str, float]
    cross_check: dict[str, float] | None
    converged: bool
    statistic: float
    p_value: float
    shifted: bool
    reliable: bool
    contested: bool
    """Shifted, but a drift in the inputs of so weak a model would look the same."""
    misfit: float
    threshold: float | None = None
    raw_threshold: float | None = None
    segments: dict[str, "Estimate"] = {}

    def __repr__(self) -> str:
        state = (
            "unreliable" if not self.reliable else "shifted" if self.shifted else "no shift shown"
        )
        move = describe_move(self.reference, self.estimate, self.low, self.high)
        return f"<Estimate of {self.model}: {state} in {count(self.rows, 'row')}; {move}>"


class _Gathered:
    """One model's accepted rows, thinned at random to bounded memory."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rows = np.zeros(len(model.baseline.segment_index), np.int64)
        self._most = min(_MOST_CELLS // len(model.baseline.classes), _MOST_ROWS)
        self._kept: list[tuple[Summary, Floats]] = []
        self._share, self._rng = 1.0, np.random.default_rng(0)

    def add(self, rows: Summary) -> None:
        self.rows[1:] += np.bincount(np.maximum(rows.segment, 0), minlength=len(self.rows))[1:]
        self.rows[0] += len(rows)
        self._kept.append((rows, self._rng.random(len(rows))))
        first = len(self._kept) - 1
        while self.rows[0] * self._share > self._most:
            self._share, first = self._share / 2, 0
        if self._share < 1:
            kept = [(s, u, np.flatnonzero(u < self._share)) for s, u in self._kept[first:]]
            self._kept[first:] = [(s.take(keep), u[keep]) for s, u, keep in kept]

    def drain(self) -> Summary:
        kept, self._kept = self._kept, []
        return Summary.join([rows for rows, _ in kept])


class BatchEstimator:
    """Call :meth:`add` for each batch, then :meth:`finish`, then score by ``book``."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._gathered: dict[str, _Gathered] = {}
        self.book = PolicyBook(catalog)

    def add(self, events: Events) -> None:
        """Gather a batch's accepted rows."""
        for summary in prepare(events, self._catalog).summaries:
            name, model = summary.model, self._catalog.find(summary.model)
            if model is None or not summary.baseline or summary.rejected.all():
                continue
            if name not in self._gathered and len(self._gathered) < self._catalog.monitor.max_keys:
                self._gathered[name] = _Gathered(model)
            if name in self._gathered:
                self._gathered[name].add(summary.accepted())

    def finish(self) -> list[Estimate]:
        """Estimate each model's prior, and put its policies in ``book``."""
        return [self._finish(gathered) for gathered in self._gathered.values()]

    def _finish(self, gathered: _Gathered) -> Estimate:
        model, rows = gathered.model, gathered.drain()
        baseline, priors = model.baseline, model.baseline.profiles.prior.copy()
        expected = Expectation.of(baseline, _MISFIT_LEVEL / len(priors))
        found = {0: self._estimate(model, 0, rows, expected)}
        priors[0] = list(found[0].applied.values())
        if baseline.segments:
            found |= self._segments(model, rows, gathered.rows, priors, expected)

        rules = [Rule(within_bounds(prior, model.bounds)) for prior in priors]
        if model.limits.review_capacity:
            some = np.random.default_rng(0).permutation(len(rows))[:_CAPACITY_ROWS]
            caution = needed_caution(model, rules, rows.take(some), 1.0)
            rules = [rule._replace(caution=caution) for rule in rules]
        if model.limits.shadow:
            rules = list(map(Rule, baseline.profiles.prior))
        drafts = [
            Draft(s, r, len(rules) + s, 0, None, "the whole file") for s, r in enumerate(rules)
        ]
        for segment, policy in enumerate(write_policies(model, drafts)):
            self.book.put(policy)
            if segment in found:
                found[segment] = replace(
                    found[segment],
                    rows=int(gathered.rows[segment]),
                    applied=policy.applied,
                    threshold=policy.threshold,
                    raw_threshold=policy.raw_threshold,
                )
        whole = found.pop(0)
        return replace(whole, segments={baseline.segments[s - 1]: e for s, e in found.items()})

    def _segments(
        self, model: Model, rows: Summary, counts: Ints, priors: Floats, expected: Expectation
    ) -> dict[int, Estimate]:
        """Estimate each segment, and write the prior to apply to it into ``priors``."""
        baseline, found = model.baseline, {}
        reference = baseline.profiles.prior
        # What the segments' shares of the traffic explain is no shift within any of them.
        mixed = np.append(counts[0] - counts[1:].sum(), counts[1:]) @ reference / counts[0]
        if (priors[0] != reference[0]).any():
            priors[1:] = normalise(reference[1:] * priors[0] / mixed)
        order = np.argsort(rows.segment, kind="stable")
        starts = np.searchsorted(rows.segment[order], np.arange(len(priors) + 1))
        for segment in (np.flatnonzero(np.diff(starts)[1:]) + 1).tolist():
            own = rows.take(order[starts[segment] : starts[segment + 1]])
            own = replace_rows(own, calibrated=baseline.tilted(own.calibrated, own.segment))
            found[segment] = estimate = self._estimate(model, segment, own, expected)
            if estimate.shifted:
                priors[segment] = list(estimate.applied.values())
            elif log_likelihood(own.calibrated, reference[segment], priors[segment]) < -_OBJECTION:
                priors[segment] = reference[segment]
        return found

    def _estimate(
        self, model: Model, segment: int, rows: Summary, expected: Expectation
    ) -> Estimate:
        baseline, tolerance = model.baseline, model.baseline.tolerance_under(self._catalog.monitor)
        profiles, reference = baseline.profiles, baseline.profiles.prior[segment]
        # One look at one file needs the guard only as wide as its own level.
        level = LEVEL / len(baseline.segments) if segment else LEVEL
        width = NormalDist().inv_cdf(1 - level / 2)
        slack = score_slack(profiles.softness[segment], profiles.error[segment], tolerance, width)
        scores, counts = _binned(rows.calibrated)
        test = wilks_test(scores, reference, counts, tolerance=slack / reference)
        estimate = test.estimate.prior
        r2 = r2_at(baseline.r2, estimate)
        fixed = reference_error(estimate, r2, profiles.counts[segment], tolerance)
        low, high = prior_interval(estimate, 1 / (len(rows) * r2) + fixed)

        cells = np.bincount(rows.cell, minlength=len(baseline.cells)).astype(np.float64)
        misfit, reliable, share = _judge(baseline, segment, cells, estimate, expected)
        shifted = test.p_value < level and len(rows) >= _LEAST_ROWS
        applied, shares = reference, share * baseline.leeway
        if shifted and not baseline.too_weak:
            ratio = np.maximum(estimate, np.minimum(reference, 0.01 / len(rows))) / reference
            applied = normalise(reference * ratio**shares)
        outgrown = np.concatenate([likeliest(scores[span] / reference) for span in pieces(scores)])
        decided = np.bincount(outgrown, counts, len(reference))
        return Estimate(
            model=model.name,
            rows=len(rows),
            reference=baseline.named(reference),
            estimate=baseline.named(estimate),
            applied=baseline.named(applied),
            low=baseline.named(low),
            high=baseline.named(high),
            cross_check=None if segment else baseline.cross_check(decided.astype(np.float64)),
            converged=test.estimate.converged,
            statistic=test.statistic,
            p_value=test.p_value,
            shifted=shifted,
            reliable=reliable and not baseline.too_weak,
            contested=bool(
                shifted and reliable and shares[abs(estimate - reference).argmax()] < 0.5
            ),
            misfit=misfit,
        )


def _binned(scores: Floats) -> tuple[Floats, Floats]:
    """Weighted rows: with two classes, those of nearly the same logit as one."""
    if scores.shape[1] > 2:
        return scores, np.ones(len(scores))
    bins = np.rint((np.clip(logit(scores[:, 1]), -30, 30) + 30) * _BINS_PER_LOGIT).astype(np.int64)
    counts, sums = np.bincount(bins).astype(np.float64), np.bincount(bins, scores[:, 1])
    return two_columns(np.minimum(sums[counts > 0] / counts[counts > 0], 1)), counts[counts > 0]


def _judge(
    baseline: Baseline, segment: int, cells: Floats, estimate: Floats, expected: Expectation
) -> tuple[float, bool, float]:
    """The misfit, whether this is label shift, and the share of the shift, in logits, to apply."""
    reference = baseline.profiles.prior[segment]
    if not baseline.rows:
        # With nothing to compare to, a minority class that fills the file is taken for a fault.
        sane = not ((estimate > 0.97) & (reference <= 0.5)).any()
        return 0.0, sane, float(sane)
    fit = batch_misfit(cells, estimate, segment, expected)
    misfit, trust, belief = float(fit.misfit[0]), 1.0, 1.0
    if fit.level[0] == 2:
        trust = trust_in(estimate, reference, r2_at(baseline.r2, reference), misfit)
    reliable = trust >= _LEAST_TRUST
    share = 1.0 if reliable else trust**2
    if rivalry := Rivalry.of(baseline):
        lead = 0.0 if segment else rivalry.weigh(cells, estimate)
        belief = float(rivalry.belief(np.array(lead), estimate, reference))
        reliable = reliable and lead < CERTAIN
    return misfit, reliable, share * belief
