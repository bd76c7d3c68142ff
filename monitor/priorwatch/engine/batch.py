"""One prior for a whole file: a first pass estimates it, and a second corrects by it."""

from statistics import NormalDist

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats
from priorwatch.engine.actuator import trust_in
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.events import Events
from priorwatch.engine.limits import within_bounds
from priorwatch.engine.misfit import Expectation, batch_misfit
from priorwatch.engine.rules import Draft, Rule, write_policies
from priorwatch.engine.scorer import Calibrated, PolicyBook, prepare
from priorwatch.stats.correction import normalise
from priorwatch.stats.intervals import clarity_at, prior_interval, reference_error
from priorwatch.stats.wilks import guard_width, score_slack, wilks_test

LEVEL = 0.05
_MISFIT_LEVEL = 1e-6
_LEAST_TRUST = 0.5
_MOST_CELLS = 2**24
"""Past this many scores, a model of three or more classes is estimated from a random share."""
_BINS_PER_LOGIT = 50
_WIDEST_LOGIT = 30


class Estimate(Struct, frozen=True, kw_only=True):
    """One model's prior over a whole file."""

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
    misfit: float
    threshold: float | None
    raw_threshold: float | None


class _Gathered:
    """One model's calibrated scores, in bounded memory."""

    def __init__(self, model: Model) -> None:
        classes = len(model.baseline.classes)
        self.model, self.rows = model, 0
        self.cells, self.decided = np.zeros(len(model.baseline.cells)), np.zeros(classes)
        self._bins = np.zeros((2, 2 * _WIDEST_LOGIT * _BINS_PER_LOGIT + 1))
        self._kept: list[tuple[Floats, Floats]] = []
        self._share, self._rng = 1.0, np.random.default_rng(0)

    def add(self, part: Calibrated) -> None:
        scores, baseline = part.calibrated, self.model.baseline
        self.rows += len(scores)
        self.cells += np.bincount(baseline.cells(scores), minlength=len(self.cells))
        self.decided += np.bincount(
            (scores / baseline.prior).argmax(axis=1), minlength=len(self.decided)
        )
        if scores.shape[1] == 2:
            logits = np.clip(np.log(scores[:, 1] / scores[:, 0]), -_WIDEST_LOGIT, _WIDEST_LOGIT)
            bins = np.rint((logits + _WIDEST_LOGIT) * _BINS_PER_LOGIT).astype(np.int64)
            self._bins[0] += np.bincount(bins, minlength=self._bins.shape[1])
            np.add.at(self._bins[1], bins, scores[:, 1])
            return
        self._kept.append((scores, self._rng.random(len(scores))))
        first = len(self._kept) - 1
        while self.rows * self._share * scores.shape[1] > _MOST_CELLS:
            self._share, first = self._share / 2, 0
        if self._share < 1:
            self._kept[first:] = [
                (s[u < self._share], u[u < self._share]) for s, u in self._kept[first:]
            ]

    def weighted_rows(self) -> tuple[Floats, Floats]:
        if self._kept:
            scores = np.concatenate([scores for scores, _ in self._kept])
            return scores, np.ones(len(scores))
        counts, sums = self._bins[:, self._bins[0] > 0]
        return np.column_stack([np.maximum(1 - sums / counts, 0), sums / counts]), counts


class BatchEstimator:
    """Call :meth:`add` for each batch, then :meth:`finish`, then score by ``book``."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._gathered: dict[str, _Gathered] = {}
        self.book = PolicyBook(catalog)

    def add(self, events: Events) -> None:
        """Gather a batch's accepted rows."""
        for part in prepare(events, self._catalog).parts:
            name = part.model.name
            if name not in self._gathered and len(self._gathered) < self._catalog.monitor.max_keys:
                self._gathered[name] = _Gathered(part.model)
            if name in self._gathered:
                self._gathered[name].add(part)

    def finish(self) -> list[Estimate]:
        """Estimate each model's prior, and put its policies in ``book``."""
        return [self._estimate(gathered) for gathered in self._gathered.values()]

    def _estimate(self, gathered: _Gathered) -> Estimate:
        model = gathered.model
        baseline, tolerance = model.baseline, self._catalog.tolerance(model.baseline)
        profiles, reference = baseline.profiles, baseline.prior
        # One look at one file needs the guard only as wide as its own level.
        width = min(guard_width(len(reference)), NormalDist().inv_cdf(1 - LEVEL / 2))
        slack = score_slack(profiles.softness[0], profiles.error[0], tolerance, width)
        scores, counts = gathered.weighted_rows()
        test = wilks_test(scores, reference, counts, tolerance=slack / reference)
        estimate = test.estimate.prior
        clarity = clarity_at(baseline.clarity, estimate)
        fixed = reference_error(estimate, clarity, profiles.counts[0], tolerance)
        low, high = prior_interval(estimate, 1 / (test.estimate.rows * clarity) + fixed)

        misfit, trust = 0.0, 1.0
        if baseline.rows:
            fit = batch_misfit(gathered.cells, estimate, 0, Expectation.of(baseline, _MISFIT_LEVEL))
            misfit = float(fit.misfit[0])
            if fit.level[0] == 2:
                trust = trust_in(
                    estimate, reference, clarity_at(baseline.clarity, reference), misfit
                )
        shifted, reliable = test.p_value < LEVEL, trust >= _LEAST_TRUST and not baseline.too_weak
        applied = reference
        if shifted and not baseline.too_weak:
            ratio = np.maximum(estimate, np.minimum(reference, 0.01 / gathered.rows)) / reference
            applied = normalise(reference * ratio ** (1.0 if reliable else trust**2))
        if model.limits.shadow:
            applied = reference

        priors = enumerate(normalise(profiles.prior * applied / reference))
        drafts = [
            Draft(
                s,
                Rule(within_bounds(prior, model.bounds)),
                len(profiles.prior) + s,
                0,
                None,
                "the whole file",
            )
            for s, prior in priors
        ]
        policies = write_policies(model, drafts)
        for policy in policies:
            self.book.put(policy)
        return Estimate(
            model=model.name,
            rows=gathered.rows,
            reference=baseline.named(reference),
            estimate=baseline.named(estimate),
            applied=policies[0].applied,
            low=baseline.named(low),
            high=baseline.named(high),
            cross_check=baseline.cross_check(gathered.decided),
            converged=test.estimate.converged,
            statistic=test.statistic,
            p_value=test.p_value,
            shifted=shifted,
            reliable=reliable,
            misfit=misfit,
            threshold=policies[0].threshold,
            raw_threshold=policies[0].raw_threshold,
        )
