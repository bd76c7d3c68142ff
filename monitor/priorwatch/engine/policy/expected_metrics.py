"""What a decision rule is expected to achieve at given priors, judged on the reference."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.costs import CostMatrix
from priorwatch.metrics import Interval, Measured, expected_binary, expected_macro, expected_mean
from priorwatch.stats.sample import Sample, softened

FIGURES = ("precision", "recall", "f1", "flagged", "cost")
_SUFFIXES = ("", "_low", "_high")
_BLOCKS_AT_ONCE = 4096
_VANISHED = 0.01
"""Below this multiple of its reference share, a class is left out of means over classes."""


class _Conduct(NamedTuple):
    """How a rule treats each class: ``(4, K)`` means and margins of being flagged and of cost,
    and for many classes the ``(K, K)`` shares of its predictions."""

    table: Floats
    rates: Floats | None


class ExpectedMetrics:
    """Label-free performance of rules ``corrected ~ calibrated ** power * exp(log_weights)``.

    Classes that the sample lacks are left out. Every figure is NaN when fewer than two remain, as
    when the costs depend on a field that the reference does not have.

    >>> scores = np.array([0.1, 0.6, 0.4, 0.9])
    >>> calibrated, labels = np.column_stack([1 - scores, scores]), np.array([0, 0, 1, 1])
    >>> sample = Sample(calibrated, labels, np.ones(4), {})
    >>> metrics = ExpectedMetrics(sample, CostMatrix.zero_one("01"))
    >>> prior, rule = np.array([[0.5, 0.5]]), (np.ones(1), np.log([[1, 2]]), np.arange(1))
    >>> metrics.columns(prior, prior, prior, *rule)["expected_flagged"].round(6)
    array([0.75])
    """

    def __init__(self, sample: Sample, costs: CostMatrix) -> None:
        # A score is calibrated over all events, not among those with large or small fields.
        if len(costs.classes) == 2 and not costs.fields:
            sample = softened(sample)
        usable = sample.weights > 0
        for name in costs.fields:
            usable = usable & np.isfinite(sample.fields.get(name, np.nan))
        self.costs = costs
        self._scores = sample.calibrated if usable.all() else sample.calibrated[usable]
        self._labels, weights = sample.labels[usable], sample.weights[usable]
        self._fields = {name: values[usable] for name, values in sample.fields.items()}
        self._present, self._group = np.unique(self._labels, return_inverse=True)
        if len(self._present) < 2:
            return
        self._rows: Floats = np.bincount(self._group, weights).astype(np.float64)
        self._floor = _VANISHED * self._rows / self._rows.sum()
        self._shares = weights / self._rows[self._group]
        if len(costs.classes) > 2:
            # Thinning along one score leaves the other scores as noisy as in a small sample.
            self._rows = np.minimum(self._rows, 1 / np.bincount(self._group, self._shares**2))
        self._stakes = np.ptp(costs.constant[:, self._present], axis=0)
        for name, factors in costs.factors.items():
            size = self._mean(np.abs(self._fields[name]))
            self._stakes += np.ptp(factors[:, self._present], axis=0) * size
        if costs.threshold is not None:
            self._ladders = [self._ladder(self._labels == label) for label in (0, 1)]
            # The ladders answer everything, and a daemon may hold a thousand metrics.
            del self._scores, self._labels, self._group, self._shares, self._fields
            return
        remembered = int(np.clip(2**21 // len(costs.classes) ** 2, 2, 256))
        self._conduct = lru_cache(remembered)(self._measure)

    def columns(
        self,
        estimate: Floats,
        low: Floats,
        high: Floats,
        power: Floats,
        log_weights: Floats,
        rule: Ints,
    ) -> dict[str, Floats]:
        """``(B,)`` figures for ``(B, K)`` priors: ``expected_*`` under the rule in force, which
        ``rule`` picks from ``(P,)`` powers and ``(P, K)`` log weights, and ``unadjusted_*`` under
        the rule that ignores the shift. Costs are per event."""
        names, blocks = [name + end for name in FIGURES for end in _SUFFIXES], len(rule)
        out = np.full((len(names), 2 * blocks), np.nan)
        if len(self._present) >= 2 and blocks:
            prior = np.array([estimate.T, low.T, high.T])
            if len(self._present) < prior.shape[1]:
                prior = prior[:, self._present]
                prior = np.minimum(prior / np.maximum(prior[0].sum(axis=0), 1e-300), 1)
            # Every block comes a second time, under one more rule that changes nothing.
            rules = np.append(power, 1.0), np.vstack([log_weights, np.zeros(estimate.shape[1])])
            twice = np.append(rule, np.full(blocks, len(power)))
            self._fill(out, np.concatenate([prior, prior], axis=2), *rules, twice)
        halves = {"expected": out[:, :blocks], "unadjusted": out[:, blocks:]}
        return {
            f"{prefix}_{name}": values
            for prefix, half in halves.items()
            for name, values in zip(names, half, strict=True)
        }

    def _fill(
        self, out: Floats, prior: Floats, power: Floats, log_weights: Floats, rule: Ints
    ) -> None:
        if self.costs.predicts_classes and len(self.costs.classes) > 2:
            order = np.argsort(rule, kind="stable")
            for blocks in np.split(order, np.flatnonzero(np.diff(rule[order])) + 1):
                index = rule[blocks[0]]
                table, rates = self._conduct(power[index], tuple(log_weights[index].tolist()))
                out[:, blocks] = self._figures(prior[..., blocks], table[..., None], rates)
            return
        tables = self._tables(power, log_weights)
        for start in range(0, len(rule), _BLOCKS_AT_ONCE):
            span = slice(start, start + _BLOCKS_AT_ONCE)
            table = tables.take(rule[span], axis=2)
            for row, values in zip(out, self._figures(prior[..., span], table, None), strict=True):
                row[span] = values

    def _figures(self, bounds: Floats, table: Floats, rates: Floats | None) -> list[Floats]:
        prior, flagged = Interval(*bounds), Measured(*table[:2])
        if rates is not None:
            figures = expected_macro(prior, rates, self._rows, self._floor)
        elif len(self.costs.classes) == 2:
            tpr, fpr = Measured(*table[:2, 1]), Measured(*table[:2, 0])
            figures = expected_binary(Interval(*bounds[:, 1]), tpr, fpr)
        else:
            positive = self.costs.positives[self._present, None].astype(np.float64)
            share = expected_mean(prior, Measured(positive, positive * 0)).clipped()
            tpr, fpr = (flagged.pooled(prior.value * side) for side in (positive, 1 - positive))
            figures = expected_binary(share, tpr, fpr)
        figures["flagged"] = expected_mean(prior, flagged).clipped()
        figures["cost"] = expected_mean(prior, Measured(*table[2:]))
        return [bound for name in FIGURES for bound in figures[name]]

    def _tables(self, power: Floats, log_weights: Floats) -> Floats:
        """``(4, K, P)``: the `_Conduct` tables of several rules."""
        threshold = self.costs.threshold
        if threshold is None:
            rules = zip(power.tolist(), map(tuple, log_weights.tolist()), strict=True)
            return np.stack([self._conduct(*rule).table for rule in rules], axis=2)
        # With one threshold a rule is a cut in the calibrated log odds, found by bisection.
        cut = np.log(threshold / (1 - threshold)) - (log_weights[:, 1] - log_weights[:, 0])
        cut = cut / np.maximum(power, 1e-300)
        rates = np.array([above[np.searchsorted(odds, cut)] for odds, above in self._ladders])
        flagged = Measured.rate(rates, self._rows[:, None])
        passed, stopped = self.costs.constant[:, :, None]
        extra = stopped - passed
        return np.array([*flagged, passed + extra * rates, np.abs(extra) * flagged.margin])

    def _ladder(self, rows: Bools) -> tuple[Floats, Floats]:
        """One class's rising log odds, and the share of the class at or above each."""
        logs = np.log(np.maximum(self._scores[rows], 1e-300))
        odds = logs[:, 1] - logs[:, 0]
        order = np.argsort(odds)
        above = np.append(self._shares[rows][order][::-1].cumsum()[::-1], 0)
        return odds[order], above / above[0]

    def _measure(self, power: float, log_weights: tuple[float, ...]) -> _Conduct:
        costs, classes = self.costs, len(self.costs.classes)
        scores = self._scores if power == 1 else self._scores**power
        # Left unnormalised: without a threshold, no decision depends on a row's total.
        weights = np.exp(np.array(log_weights) - max(log_weights))
        decisions = costs.decide(scores * weights, self._fields)
        flagged = Measured.rate(self._mean(costs.flags[decisions]), self._rows)
        paid = costs.realised(decisions, self._labels, self._fields)
        mean = self._mean(paid)
        cost = Measured.of(mean, self._mean(paid**2) - mean**2, self._rows, self._stakes)
        rates = None
        if costs.predicts_classes and classes > 2:
            rates = np.zeros((len(self._present), classes))
            np.add.at(rates.ravel(), self._group * classes + decisions, self._shares)
            if len(self._present) < classes:
                rates = rates[:, self._present]
        return _Conduct(np.array([*flagged, *cost]), rates)

    def _mean(self, values: Floats | Bools) -> Floats:
        return np.bincount(self._group, self._shares * values).astype(np.float64, copy=False)
