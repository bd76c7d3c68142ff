"""Minimum-expected-cost decisions (Elkan, *The Foundations of Cost-Sensitive Learning*, 2001)."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Bools, Floats, Ints, likeliest
from priorwatch.errors import InputError
from priorwatch.stats.shapes import class_indices, class_scores

Fields: TypeAlias = Mapping[str, ArrayLike]
NO_FIELDS: Fields = MappingProxyType({})

PROBES = (100.0, 1000.0, 10.0, 1.0, 1e4, 1e5, 1e6, 1e9, 0.1, 0.01)
"""Field values at which a per-event matrix is examined, the most usual first."""


def has_choice(table: Floats) -> bool:
    """Whether the best action of an ``(actions, classes)`` table depends on the class."""
    return not (table <= table.min(axis=0)).all(axis=1).any()


class CostMatrix:
    """The cost of each action for each true class: ``constant + sum(factor * field)``.

    ``constant`` and each of ``factors`` are ``(actions, classes)``. `priorwatch.costs.build` takes
    the entries by name, so that they cannot be transposed.

    >>> costs = CostMatrix.binary(fp=1, fn=9)
    >>> costs.threshold
    0.1
    >>> costs.decide(np.array([[0.95, 0.05], [0.8, 0.2]]))
    array([0, 1])
    """

    def __init__(
        self,
        classes: Sequence[str],
        actions: Sequence[str],
        constant: ArrayLike,
        factors: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.classes = tuple(classes)
        self.actions = tuple(actions)
        self.constant: Floats = np.asarray(constant, np.float64)
        self.factors: dict[str, Floats] = {
            name: np.asarray(table, np.float64) for name, table in (factors or {}).items()
        }
        self.fields = tuple(self.factors)
        shape = (len(self.actions), len(self.classes))
        for table in (self.constant, *self.factors.values()):
            if table.shape != shape or not np.isfinite(table).all():
                raise InputError(f"costs must be finite numbers of shape {shape}: actions, classes")

    @classmethod
    def zero_one(cls, classes: Sequence[str]) -> "CostMatrix":
        """Every mistake costs 1, so the likeliest class is chosen."""
        return cls(classes, classes, 1 - np.eye(len(classes)))

    @classmethod
    def binary(cls, fp: float, fn: float, classes: Sequence[str] = ("0", "1")) -> "CostMatrix":
        """A false alarm costs ``fp``, a miss ``fn``, and a right answer nothing."""
        if not (fp > 0 and fn > 0):
            raise InputError("the costs of a false alarm and of a miss must both be above 0")
        return cls(classes, classes, [[0, fn], [fp, 0]])

    @property
    def predicts_classes(self) -> bool:
        """Whether action ``i`` means "the class is ``i``"."""
        return self.actions == self.classes

    def at(self, value: float) -> Floats:
        """The ``(actions, classes)`` costs of an event whose fields all equal ``value``."""
        return sum((value * table for table in self.factors.values()), self.constant)

    @cached_property
    def typical(self) -> Floats:
        """The costs of an ordinary event: one for which there is something to decide."""
        return next(filter(has_choice, map(self.at, PROBES)), self.constant)

    @cached_property
    def flags(self) -> Bools:
        """``(actions,)``: true for every action but the one that is best for the first class."""
        usual = 0 if self.predicts_classes else self.typical[:, 0].argmin()
        flags: Bools = np.arange(len(self.actions)) != usual
        return flags

    @cached_property
    def positives(self) -> Bools:
        """``(classes,)``: true for the classes whose best action is a flag."""
        if len(self.classes) == 2:
            return np.array([False, True])
        positives: Bools = self.flags[self.typical.argmin(axis=0)]
        return positives

    @cached_property
    def threshold(self) -> float | None:
        """The second class's probability from which action 1 is best, if one number says so."""
        if self.constant.shape != (2, 2) or self.fields:
            return None
        false_alarm, miss = self._regrets(NO_FIELDS)
        return float(false_alarm / (false_alarm + miss)) if min(false_alarm, miss) > 0 else None

    def thresholds(self, fields: Fields) -> Floats:
        """Each event's threshold, for two classes and two actions; NaN where there is none.

        >>> costs = CostMatrix("01", "01", [[0, 0], [5, 0]], {"amount": [[0, 1], [0, 0]]})
        >>> costs.thresholds({"amount": np.array([5.0, 95.0])})
        array([0.5 , 0.05])
        """
        if self.constant.shape != (2, 2):
            raise InputError("a threshold needs two classes and two actions")
        false_alarm, miss = self._regrets(fields)
        total = false_alarm + miss
        return false_alarm / np.where(total > 0, total, np.nan)

    def expected(self, posterior: ArrayLike, fields: Fields = NO_FIELDS) -> Floats:
        """``(n, actions)`` expected costs for ``(n, classes)`` probabilities."""
        posterior = class_scores(posterior, len(self.classes))
        expected = posterior @ self.constant.T
        for name, table in self.factors.items():
            expected += _field(fields, name)[..., None] * (posterior @ table.T)
        return expected

    def decide(self, posterior: ArrayLike, fields: Fields = NO_FIELDS) -> Ints:
        """The index of each row's cheapest action. Fields must be finite.

        Between two actions for two classes a tie goes to the second, otherwise to the first.
        """
        posterior = class_scores(posterior, len(self.classes))
        if self.threshold is not None:
            return (posterior[:, 1] >= self.threshold).astype(np.int64)
        if self.constant.shape == (2, 2):
            false_alarm, miss = self._regrets(fields)
            return (posterior[:, 1] * miss >= posterior[:, 0] * false_alarm).astype(np.int64)
        if self.mistakes_cost_alike:
            return likeliest(posterior)
        cheapest: Ints = self.expected(posterior, fields).argmin(axis=1)
        return cheapest

    def realised(
        self, decisions: ArrayLike, labels: ArrayLike, fields: Fields = NO_FIELDS
    ) -> Floats:
        """What each decision cost, given the index of the true class."""
        chosen = class_indices(decisions, len(self.actions), np.size(decisions))
        cells = chosen * len(self.classes) + class_indices(labels, len(self.classes), len(chosen))
        costs: Floats = self.constant.take(cells)
        for name, table in self.factors.items():
            costs += table.take(cells) * _field(fields, name)
        return costs

    @cached_property
    def mistakes_cost_alike(self) -> bool:
        """Whether every mistake costs 1, and a right answer nothing."""
        if self.fields or not self.predicts_classes:
            return False
        return np.array_equal(self.constant, 1 - np.eye(len(self.classes)))

    def _regrets(self, fields: Fields) -> tuple[Floats, Floats]:
        """What the wrong action adds to the cost for the first class, and for the second."""
        costs = self.constant
        false_alarm, miss = costs[1, 0] - costs[0, 0], costs[0, 1] - costs[1, 1]
        for name, table in self.factors.items():
            false_alarm = false_alarm + (table[1, 0] - table[0, 0]) * _field(fields, name)
            miss = miss + (table[0, 1] - table[1, 1]) * _field(fields, name)
        return false_alarm, miss


def _field(fields: Fields, name: str) -> Floats:
    if name not in fields:
        raise InputError(f"the costs depend on the field {name!r}, which the events lack")
    return np.asarray(fields[name], np.float64)
