"""One prior for a whole file: a first pass estimates it, and a second corrects by it."""

from collections.abc import Callable
from dataclasses import replace as replace_rows
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from priorwatch.arrays import Floats, Ints, likeliest, order_by, pieces
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.causes.watch import lead_of
from priorwatch.engine.convertible import Plain
from priorwatch.engine.policy.limits import needed_caution, within_bounds
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.rounding import Rounding
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import PolicyBook, prepare
from priorwatch.engine.shift.best_estimate import best_estimate
from priorwatch.engine.shift.segments import borrow
from priorwatch.engine.shift.shrinkage import (
    FACTORS,
    Signs,
    floors,
    is_label_shift,
    leading,
    shrink,
    significance,
)
from priorwatch.engine.shift.signs import FAULT, Appraiser, Window
from priorwatch.engine.status import rows_needed
from priorwatch.engine.variation.gauge import LEAST_SHAPE
from priorwatch.engine.variation.mixture_fit import misfit_of
from priorwatch.engine.variation.scales import FULL_ROWS, LEVEL, SCALES, SHAPE
from priorwatch.stats.correction import logit, two_columns
from priorwatch.stats.wilks import ShiftTest, score_slack, wilks_test
from priorwatch.words import count, describe_move

_SIGNIFICANCE = 0.05
_MOST_CELLS, _MOST_ROWS = 2**24, 2**21
"""Past this many scores or rows, a model is estimated from a random share of them."""
_BINS_PER_LOGIT = 50
_CAPACITY_ROWS = 100_000

Appraise = Callable[[Window], Signs]


class Estimate(Struct, Plain, frozen=True, kw_only=True):
    """The prior of one model, or one of its segments, over a whole file."""

    model: str
    rows: int
    reference: dict[str, float]
    estimate: dict[str, float]
    """EM's under label shift; nearer the mean score, the likelier another kind of drift is."""
    em: dict[str, float]
    applied: dict[str, float]
    correction: dict[str, float]
    """The factors of the rule that gave ``applied``."""
    low: dict[str, float]
    high: dict[str, float]
    cross_check: dict[str, float] | None
    converged: bool
    statistic: float
    p_value: float
    shifted: bool
    reliable: bool
    """Whether a new prior explains the scores. If not, the interval is wider."""
    broken: bool
    """Whether the scores are nothing like the reference's, and so say nothing."""
    contested: bool
    """Shifted, but a drift in the inputs of so weak a model would look the same."""
    misfit: float
    rows_needed: int
    """With fewer rows than this, there is too little data to tell."""
    threshold: float | None = None
    raw_threshold: float | None = None
    segments: dict[str, "Estimate"] = {}

    def __repr__(self) -> str:
        state = (
            "unreliable" if not self.reliable else "shifted" if self.shifted else "no shift shown"
        )
        if self.rows < self.rows_needed and not self.shifted:
            state = f"too little data (about {self.rows_needed:,} rows are needed)"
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
        return Summary.join([rows.binned_as(kept[-1][0]) for rows, _ in kept])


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
        model, rounding = gathered.model, Rounding(gathered.model.baseline)
        rows, _ = rounding.restore(gathered.drain(), 0, rounding.at_first)
        baseline, priors = model.baseline, model.baseline.profiles.prior.copy()
        appraiser = Appraiser(baseline, baseline.tolerance_under(self._catalog.monitor))
        lead = lead_of(rows, baseline.inputs) if baseline.inputs else 0.0

        def appraise(window: Window) -> Signs:
            return appraiser(window._replace(inputs=lead))

        found = {0: self._estimate(model, appraise, 0, rows, priors[0])}
        priors[0] = list(found[0].applied.values())
        if baseline.segments:
            found |= self._segments(model, appraise, rows, gathered.rows, priors)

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
        self, model: Model, appraise: Appraise, rows: Summary, counts: Ints, priors: Floats
    ) -> dict[int, Estimate]:
        """Estimate each segment, and write the prior to apply to it into ``priors``."""
        baseline, found = model.baseline, {}
        reference = baseline.profiles.prior
        mixed = np.append(counts[0] - counts[1:].sum(), counts[1:]) @ reference / counts[0]
        priors[1:] = borrow(reference[1:], reference[0], priors[0], mixed)
        order = order_by(rows.segment + np.int64(1))
        starts = np.searchsorted(rows.segment[order], np.arange(len(priors) + 1))
        for segment in (np.flatnonzero(np.diff(starts)[1:]) + 1).tolist():
            own = rows.take(order[starts[segment] : starts[segment + 1]])
            own = replace_rows(own, calibrated=baseline.tilted(own.calibrated, own.segment))
            found[segment] = self._estimate(model, appraise, segment, own, priors[segment])
            priors[segment] = list(found[segment].applied.values())
        return found

    def _estimate(
        self, model: Model, appraise: Appraise, segment: int, rows: Summary, borrowed: Floats
    ) -> Estimate:
        baseline, envelope = model.baseline, model.baseline.envelope
        reference, effect = baseline.profiles.prior[segment], envelope.design_effect[segment]
        scores, counts = _binned(rows.calibrated)
        level = _SIGNIFICANCE / len(baseline.segments) if segment else _SIGNIFICANCE
        test = self._test(baseline, segment, scores, counts / effect[LEVEL], level)
        em = np.maximum(test.estimate.prior, np.minimum(reference, 0.01 / len(rows)))[None]

        mean = counts @ scores / len(rows)
        signs = appraise(window := _window(baseline, segment, rows, em, mean, test.p_value < level))
        floor = floors(reference, model.costs_of(segment)) if baseline.rows else 0.0
        factors = shrink(signs, floor, borrowed[None])
        shares = best_estimate(
            signs, factors, mean[None], window.rows, baseline, envelope.ordered[[segment]]
        )
        correction = dict(
            zip(FACTORS, leading(signs, factors, np.arange(1))[0].tolist(), strict=True)
        )
        shifted = bool(
            signs.rejected[0] and significance(em, reference, signs.variance + signs.wander).any()
        )
        misfit, explained = float(window.misfit[0]), is_label_shift(signs)[0]
        drifted = (not explained and (shifted or misfit > LEAST_SHAPE)) or signs.misfit[0] == FAULT
        outgrown = np.concatenate([likeliest(scores[span] / reference) for span in pieces(scores)])
        decided = np.bincount(outgrown, counts, len(reference))
        return Estimate(
            model=model.name,
            rows=len(rows),
            reference=baseline.named(reference),
            estimate=baseline.named(shares.estimate[0]),
            em=baseline.named(test.estimate.prior),
            applied=baseline.named(factors.prior[0]),
            correction=correction,
            low=baseline.named(shares.low[0]),
            high=baseline.named(shares.high[0]),
            cross_check=None if segment else baseline.cross_check(decided.astype(np.float64)),
            converged=test.estimate.converged,
            statistic=test.statistic,
            p_value=test.p_value,
            shifted=shifted,
            reliable=not (drifted or baseline.too_weak),
            broken=bool(signs.misfit[0] == FAULT),
            contested=shifted and not drifted and correction["belief"] < 0.5,
            misfit=misfit,
            rows_needed=rows_needed(reference),
        )

    def _test(
        self, baseline: Baseline, segment: int, scores: Floats, counts: Floats, level: float
    ) -> ShiftTest:
        """One look at one file needs the guard only as wide as its own level."""
        profiles, tolerance = baseline.profiles, baseline.tolerance_under(self._catalog.monitor)
        error = profiles.error[segment] * np.sqrt(baseline.envelope.design_effect[segment, LEVEL])
        width = NormalDist().inv_cdf(1 - level / 2)
        slack = score_slack(profiles.softness[segment], error, tolerance, width)
        return wilks_test(
            scores, profiles.prior[segment], counts, tolerance=slack / profiles.prior[segment]
        )


def _window(
    baseline: Baseline, segment: int, rows: Summary, em: Floats, mean: Floats, rejected: bool
) -> Window:
    """A file's rows as one window, at the time scale of their number."""
    envelope, scale = baseline.envelope, min(int(FULL_ROWS.searchsorted(len(rows))), SCALES - 1)
    independent = len(rows) / envelope.design_effect[segment]
    cells, misfit = np.bincount(rows.cell, minlength=len(baseline.cells)) / len(rows), 0.0
    if baseline.rows:
        misfit = misfit_of(baseline.components, segment, mean, cells, independent[SHAPE])
    return Window(
        segment=np.array([segment]),
        estimate=em,
        sampling=np.full_like(em, 1 / independent[LEVEL]),
        level=mean[None],
        cells=cells[None],
        rows=independent[[SHAPE]],
        scale=np.array([scale]),
        misfit=np.maximum(misfit - envelope.wander[[segment], scale, SHAPE], 0),
        allowed=envelope.limit[[segment], scale],
        rejected=np.array([rejected]),
    )


def _binned(scores: Floats) -> tuple[Floats, Floats]:
    """Weighted rows: with two classes, those of nearly the same logit as one."""
    if scores.shape[1] > 2:
        return scores, np.ones(len(scores))
    bins = np.rint((np.clip(logit(scores[:, 1]), -30, 30) + 30) * _BINS_PER_LOGIT).astype(np.int64)
    counts, sums = np.bincount(bins).astype(np.float64), np.bincount(bins, scores[:, 1])
    return two_columns(np.minimum(sums[counts > 0] / counts[counts > 0], 1)), counts[counts > 0]
