"""The columns of ``periods.parquet``, for groups of rows that lie one after another."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Model
from priorwatch.stats.correction import reweight, row_totals
from priorwatch.stats.intervals import Z95

_LEAST_BIN, _BINS = (127 - 24) * 8, 48 * 8
"""The top 12 bits of a float32 cut odds from ``2**-24`` to ``2**24`` into eight bins an octave."""
_GROUPS_AT_ONCE = 1024

Figures = dict[str, NDArray[Any]]


class PeriodRows(NamedTuple):
    """Scored rows of one model."""

    calibrated: Floats
    decision: Ints
    labels: Ints
    segment: Ints
    ts: Ints
    fields: Floats
    """``(n, fields)``, in the order of ``Model.fields``."""


class Known(NamedTuple):
    """What the learner knew during each group's rows."""

    log_weights: Floats
    below: Floats
    above: Floats
    """``(groups, K)``: how far the true shares may be from the mean guess."""
    power: Floats


def figures(model: Model, rows: PeriodRows, starts: Ints, known: Known) -> Figures:
    """Group ``i`` begins at row ``starts[i]``. Undefined figures are NaN."""
    sizes = np.diff(starts, append=len(rows.ts))
    weights = np.exp(known.log_weights).T.repeat(sizes, axis=1).T
    power = known.power.repeat(sizes)[:, None] if (known.power != 1).any() else 1.0
    guess = reweight(rows.calibrated, weights, power)
    groups = _Groups(model, rows, starts, np.arange(len(starts)).repeat(sizes))

    estimate = groups.total(guess) / sizes[:, None]
    # Even with the right probabilities, the classes that came are a matter of chance.
    chance = (estimate - groups.total(guess**2) / sizes[:, None]).clip(0)
    chance *= Z95**2 / sizes[:, None]
    shares = {
        "estimate": estimate,
        "low": np.maximum(estimate - np.sqrt(known.below**2 + chance), 0),
        "high": np.minimum(estimate + np.sqrt(known.above**2 + chance), 1),
    }
    found: Figures = {"rows": sizes}
    for place, name in enumerate(model.baseline.classes.names):
        found |= {f"{kind}_{name}": values[:, place] for kind, values in shares.items()}
    fields = dict(zip(model.fields, rows.fields.T, strict=True))
    idle = model.decide(rows.calibrated, rows.segment, fields)
    for name, flags in (
        ("flagged", groups.flags),
        ("unadjusted_flagged", model.costs.flags.take(idle)),
    ):
        found[name] = groups.count(flags) / sizes
    with np.errstate(invalid="ignore", divide="ignore"):
        expected = groups.expected(guess, estimate * sizes[:, None])
        sound = (known.below + known.above < 0.999).any(axis=1)
        found |= {f"expected_{k}": np.where(sound, v, np.nan) for k, v in expected.items()}
        return found | groups.measured()


class _Groups:
    """Adds rows up by group."""

    def __init__(self, model: Model, rows: PeriodRows, starts: Ints, group: Ints) -> None:
        self._model, self._rows, self._starts, self._group = model, rows, starts, group
        self._classes = len(model.baseline.classes)
        self.flags: Bools = model.costs.flags.take(rows.decision)

    def count(self, marks: Bools) -> Ints:
        counts: Ints = np.add.reduceat(marks, self._starts, dtype=np.int64)
        return counts

    def total(self, values: Floats) -> Floats:
        totals: Floats = np.add.reduceat(values, self._starts)
        return totals

    def expected(self, guess: Floats, present: Floats) -> Figures:
        """As if each row were of each class by its probability."""
        rows, costs = self._rows, self._model.costs
        if self._by_class:
            right = guess[np.arange(len(guess)), rows.decision]
        else:
            right = row_totals(guess.T[costs.positives].T) * self.flags
        paid = self._paid(lambda table: row_totals(table.T.take(rows.decision, axis=1).T * guess))
        cost = self.total(paid) / row_totals(present)
        area = self._expected_area(guess) if self._classes == 2 else cost * np.nan
        rates = self._rates(right, np.ones(len(right), bool), present)
        return rates | {"roc_auc": area, "cost": cost}

    def measured(self) -> Figures:
        """By the rows that have labels."""
        rows, costs, known = self._rows, self._model.costs, self._rows.labels >= 0
        width = self._classes + 1
        counts = np.bincount(self._group * width + rows.labels + 1, None, len(self._starts) * width)
        present = counts.reshape(-1, width)[:, 1:].astype(np.float64)
        labelled = present.sum(axis=1)
        if self._by_class:
            right = rows.labels == rows.decision
        else:
            right = costs.positives.take(rows.labels) & self.flags & known
        outcome = rows.decision * self._classes + rows.labels
        paid = self._paid(lambda table: table.take(outcome))
        names = self._model.baseline.classes.names
        return {
            "labelled": labelled.astype(np.int64),
            **{f"actual_{name}": present[:, k] / labelled for k, name in enumerate(names)},
            **self._rates(right.astype(np.float64), known, present),
            "roc_auc": self._area(present) if len(names) == 2 else labelled * np.nan,
            "cost": self.total(np.where(known, paid, 0.0)) / labelled,
        }

    @property
    def _by_class(self) -> bool:
        """Whether precision and recall are means over classes, rather than those of flagging."""
        return self._classes > 2 and self._model.costs.predicts_classes

    def _by(self, index: Ints, weights: Floats | Bools) -> Floats:
        size = len(self._starts) * self._classes
        totals = np.bincount(self._group * self._classes + index, weights, size)
        return totals.astype(np.float64).reshape(-1, self._classes)

    def _rates(self, right: Floats, counted: Bools, present: Floats) -> Figures:
        costs, decision = self._model.costs, self._rows.decision
        if self._by_class:
            hits, chosen = self._by(decision, right), self._by(decision, counted)
        else:
            hits = self.total(right)[:, None]
            chosen = self.count(self.flags & counted).astype(np.float64)[:, None]
            present = present[:, costs.positives].sum(axis=1, keepdims=True)
        # A mean over the classes that came. Under one expected row, a class counts only in part.
        return {
            name: (hits / whole.clip(1)).sum(axis=1) / whole.clip(max=1).sum(axis=1)
            for name, whole in (("precision", chosen), ("recall", present))
        }

    def _paid(self, charge: Callable[[Floats], Floats]) -> Floats:
        """Each row's cost, given what a table of costs charges it."""
        return reduce(np.add, (charge(table) * factor for table, factor in self._terms()))

    def _terms(self) -> list[tuple[Floats, Floats | float]]:
        """Tables of costs, each with what it is multiplied by in each row."""
        model, rows = self._model, self._rows
        fields = dict(zip(model.fields, rows.fields.T, strict=True))
        own = {model.baseline.segment_index[name]: c for name, c in model.segment_costs.items()}
        parts: list[tuple[CostMatrix, Any]] = [(c, rows.segment == s) for s, c in own.items()]
        parts.append((model.costs, ~np.isin(rows.segment, list(own)) if own else 1.0))
        return [
            term
            for costs, chosen in parts
            for term in [
                (costs.constant, chosen),
                *((table, fields[name] * chosen) for name, table in costs.factors.items()),
            ]
        ]

    @cached_property
    def _odds(self) -> NDArray[np.int32]:
        """The bits of each row's odds, which sort as the odds do."""
        scores = self._rows.calibrated
        bits: NDArray[np.int32] = (scores[:, 1] / (scores[:, 0] + 1e-30)).astype("f4").view("i4")
        return bits

    def _expected_area(self, guess: Floats) -> Floats:
        """The area under the ROC curve of rows that are positive by their probability."""
        cells = self._group * _BINS + ((self._odds >> 20) - _LEAST_BIN).clip(0, _BINS - 1)
        ends, areas = np.append(self._starts, len(cells)), []
        for first in range(0, len(self._starts), _GROUPS_AT_ONCE):
            last = min(first + _GROUPS_AT_ONCE, len(self._starts))
            rows = slice(ends[first], ends[last])
            negatives, positives = (
                np.bincount(cells[rows] - first * _BINS, side, (last - first) * _BINS).reshape(
                    -1, _BINS
                )
                for side in guess[rows].T
            )
            below = negatives.cumsum(axis=1) - negatives / 2
            pairs = positives.sum(axis=1) * negatives.sum(axis=1)
            areas.append((positives * below).sum(axis=1) / pairs)
        return np.concatenate(areas)

    def _area(self, present: Floats) -> Floats:
        """The share of each group's pairs in which the positive row scores higher."""
        keys, labels = self._group << 32 | self._odds, self._rows.labels
        negatives, positives = np.sort(keys[labels == 0]), np.sort(keys[labels == 1])
        below = (negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")) / 2
        pairs = np.bincount(positives >> 32, below, len(present))
        earlier = present[:, 0].cumsum() - present[:, 0]
        area: Floats = (pairs - earlier * present[:, 1]) / present.prod(axis=1)
        return area
