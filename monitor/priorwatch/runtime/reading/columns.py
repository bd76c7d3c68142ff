"""The one place where columns become events, for files and messages alike."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.runtime.reading.numbers import as_floats, as_names, as_text, is_numeric
from priorwatch.runtime.reading.times import as_times, time_advice
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.files.records import nested_columns, to_columns

Columns = Mapping[str, pa.Array]

NO_VALUE = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "<NA>", "null", "NULL", "None", r"\N"}
)
"""How exports spell a label or a time that is not known."""


def _loose(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def find(name: str, names: Collection[str]) -> str | None:
    """The column that a setting names. An exact match wins; else case and spaces are ignored.

    >>> find("event_time", ["id", " Event Time"])
    ' Event Time'
    """
    if not name or name in names:
        return name or None
    wanted = _loose(name)
    return next((found for found in names if _loose(found) == wanted), None)


class Decoder:
    """Reads the fields that the engine needs. It refuses rows, never a batch.

    ``fields`` are the numeric fields that costs depend on. ``ids`` are read only if asked for.
    A ``reference`` can do without its times, so none is refused.
    """

    def __init__(
        self,
        settings: InputSettings,
        fields: Iterable[str] = (),
        *,
        ids: bool = False,
        reference: bool = False,
    ) -> None:
        self.settings = settings
        self.fields = tuple(fields)
        self.ids = ids
        self.reference = reference
        names = [settings.score, settings.time, settings.label, settings.model, settings.version]
        names += [settings.segment, settings.id if ids else "", *self.fields]
        self._wanted = {_loose(name) for name in names if name}
        self.paths = {name for name in (*names, settings.class_prefix) if "." in name}
        """The dotted paths to look up inside nested values."""

    def changed(self, **settings: object) -> "Decoder":
        """The same decoder with other values for some settings."""
        new = self.settings.model_copy(update=settings)
        return Decoder(new, self.fields, ids=self.ids, reference=self.reference)

    def uses(self, name: str) -> bool:
        """Whether a column of this name would be read."""
        return _loose(name) in self._wanted or self._class_of(name) is not None

    def _class_of(self, name: str) -> str | None:
        prefix, classes = self.settings.class_prefix, self.settings.classes
        name = name.strip()
        if not prefix or name[: len(prefix)].casefold() != prefix.casefold():
            return None
        rest = normalize("NFC", name[len(prefix) :])
        return rest if rest and (classes is None or rest in classes) else None

    def class_columns(self, names: Iterable[str]) -> dict[str, str]:
        """The column of each class's score, by class."""
        return {found: name for name in names if (found := self._class_of(name)) is not None}

    def decode_records(
        self, records: list[dict[str, Any]], faults: Mapping[int, str] | None = None
    ) -> Events:
        """Decode JSON objects. Stand ``{}`` and a fault in for one that could not be parsed."""
        columns = nested_columns(records, self.paths, self.uses) | to_columns(records, self.uses)
        return self.decode(columns, len(records), faults)

    def decode(
        self, columns: Columns, rows: int, faults: Mapping[int, str] | None = None
    ) -> Events:
        """Decode ``rows`` rows. ``faults`` are the reader's own refusals, by row."""
        settings, faults = self.settings, dict(faults or {})

        def get(name: str) -> pa.Array | None:
            found = find(name, columns)
            return None if found is None else columns[found]

        def names(name: str, missing: frozenset[str] = frozenset()) -> Coded | None:
            return None if (column := get(name)) is None else as_names(column, missing)

        def amounts(name: str) -> Floats:
            if (column := get(name)) is None:
                return np.full(rows, np.nan)
            return as_floats(column, settings.decimal, amounts=True)

        classes = self.class_columns(columns)
        score = class_scores = times = None
        if (column := get(settings.score)) is not None:
            score = self._scores(column)
            if not is_numeric(column):
                _refuse(faults, settings.score, column, np.isnan(score), _score_advice)
        elif not classes:
            score = np.full(rows, np.nan)
        if classes:
            class_scores = np.stack([self._scores(columns[name]) for name in classes.values()]).T
        if (column := get(settings.time)) is not None:
            times = as_times(column, settings)
            if not self.reference:
                _refuse(faults, settings.time, column, times == NO_TIME, time_advice)
        ids = get(settings.id) if self.ids else None
        return Events(
            score=score,
            class_scores=class_scores,
            class_names=tuple(classes),
            ts=times,
            model=names(settings.model),
            version=names(settings.version),
            segment=names(settings.segment),
            label=names(settings.label, NO_VALUE.difference(classes)),
            ids=None if ids is None else as_text(ids).to_pylist(),
            fields={name: amounts(name) for name in self.fields},
            faults=faults,
        )

    def _scores(self, column: pa.Array) -> Floats:
        if self.settings.scale == "percent" and not is_numeric(column):
            column = pc.utf8_rtrim(as_text(column), "%")
        return as_floats(column, self.settings.decimal)


def _refuse(
    faults: dict[int, str], name: str, column: pa.Array, unread: Bools, advice: Callable[[str], str]
) -> None:
    """Give a reason for each row that holds a value which could not be read."""
    if len(rows := np.flatnonzero(unread)) > column.null_count:
        for row, value in zip(rows.tolist(), as_text(column.take(rows)).to_pylist(), strict=True):
            if value is not None and value not in NO_VALUE:
                faults.setdefault(row, f"{name} {advice(value)}: {value[:40]!r}")


def _score_advice(value: str) -> str:
    if value.endswith("%"):
        return "is a percentage; set --scale percent"
    if value.replace(",", "", 1).lstrip("-").isdigit():
        return "has a decimal comma; set --decimal ,"
    return "is not a number"
