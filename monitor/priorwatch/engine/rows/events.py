"""A batch of events as the engine takes it, whatever it was read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from priorwatch.arrays import Floats, Ints

NO_TIME = int(np.iinfo(np.int64).min)
"""Stands for a missing time in arrays of UTC microseconds."""

Scale = Literal["probability", "logit", "percent"]


class Coded(NamedTuple):
    """A text column as indices into its distinct values; -1 is a missing value."""

    codes: Ints
    names: Sequence[str]

    @classmethod
    def of(cls, values: Sequence[str | None]) -> "Coded":
        """Encode plain values."""
        names = [name for name in dict.fromkeys(values) if name is not None]
        index: dict[str | None, int] = {name: code for code, name in enumerate(names)}
        index[None] = -1
        return cls(np.fromiter(map(index.__getitem__, values), np.int64, len(values)), names)

    def lookup(self, table: Sequence[int] | Ints, missing: int = -1) -> Ints:
        """Replace each value by its entry in ``table``, which parallels ``names``."""
        return np.append(np.asarray(table, np.int64), missing)[self.codes]


class InputColumns(Protocol):
    """The other fields of some events. Each is read on demand, for some ``rows`` or for all."""

    @property
    def names(self) -> Sequence[str]:
        """Those that a reference offers as inputs."""

    def numbers(self, name: str, rows: Ints | None) -> Floats:
        """NaN where there is no value, and infinity where it is not a number."""

    def categories(self, name: str, rows: Ints | None) -> Coded:
        """The values as text."""


class _SomeInputs:
    def __init__(self, whole: InputColumns, rows: Ints) -> None:
        self._whole, self._rows = whole, rows

    @property
    def names(self) -> Sequence[str]:
        return self._whole.names

    def numbers(self, name: str, rows: Ints | None) -> Floats:
        return self._whole.numbers(name, self._rows if rows is None else self._rows[rows])

    def categories(self, name: str, rows: Ints | None) -> Coded:
        return self._whole.categories(name, self._rows if rows is None else self._rows[rows])


@dataclass(frozen=True)
class Events:
    """Every row that was read, in order, including those a reader could not make sense of."""

    score: Floats | None = None
    """``(n,)`` scores of the positive class on the model's own scale; NaN where missing."""
    class_scores: Floats | None = None
    """``(n, len(class_names))`` scores from the per-class columns; NaN where missing."""
    class_names: Sequence[str] = ()
    ts: Ints | None = None
    """Event time in UTC microseconds, or ``NO_TIME``."""
    model: Coded | None = None
    version: Coded | None = None
    segment: Coded | None = None
    label: Coded | None = None
    predicted: Coded | None = None
    """If set, ``score`` is not the positive class's, but that of the class named here."""
    ids: Sequence[str | None] | None = None
    """Needed only when labels are joined by id."""
    audit: Floats | None = None
    """In our own output, the probability with which a row was marked for the audit, or 0."""
    fields: Mapping[str, Floats] = field(default_factory=dict)
    """The numeric fields that costs depend on; NaN where missing."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """Why the reader refused a row, by its index. The engine adds its own reasons."""
    inputs: InputColumns | None = None
    untimed: str = ""
    """Why some of a reference's times could not be read. Its rows are of use without them."""

    def __len__(self) -> int:
        scores = self.score if self.score is not None else self.class_scores
        return 0 if scores is None else len(scores)

    def take(self, start: int, stop: int) -> "Events":
        """The rows from ``start`` to ``stop``."""

        def cut(column: Any) -> Any:
            if isinstance(column, Coded):
                return column._replace(codes=column.codes[start:stop])
            if isinstance(column, Mapping):
                return {name: cut(values) for name, values in column.items()}
            return None if column is None else column[start:stop]

        whole = ("class_names", "faults", "inputs", "untimed")
        columns = {name: cut(column) for name, column in vars(self).items() if name not in whole}
        faults = {row - start: why for row, why in self.faults.items() if start <= row < stop}
        inputs = self.inputs and _SomeInputs(self.inputs, np.arange(start, min(stop, len(self))))
        return replace(self, **columns, faults=faults, inputs=inputs)
