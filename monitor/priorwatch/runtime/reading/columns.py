"""The one place where columns become events, for files and messages alike."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from itertools import chain
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.runtime.reading.inputs import TableInputs
from priorwatch.runtime.reading.numbers import NO_VALUE, as_floats, as_names, as_text, is_numeric
from priorwatch.runtime.reading.times import as_times, time_advice
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.files.records import nested_columns, to_columns

Columns = Mapping[str, pa.Array]

_PREFIX: str = InputSettings.model_fields["class_prefix"].default
_H2O = "predict"
"""The column that H2O writes before those of the classes."""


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


def is_within(name: str, asked: str) -> bool:
    """Whether a field is the one asked for, or inside it.

    >>> is_within("features.Age", "features"), is_within("age_band", "age")
    (True, False)
    """
    return f"{_loose(name)}.".startswith(f"{_loose(asked).rstrip('.')}.")


def _plain_names(settings: InputSettings, names: Iterable[str]) -> dict[str, list[str]]:
    """What a plain file calls each field that the log has inside another, or from its server."""
    plain = {name: [name.rpartition(".")[2]] for name in names if "." in name}
    for key in ("score", "label", "time", "id", "model"):
        name = getattr(settings, key)
        if name in plain or (
            name and key == "score" and (settings.layout or name == "predictions")
        ):
            plain.setdefault(name, []).insert(0, InputSettings.model_fields[key].default)
    return plain


class Decoder:
    """Reads the fields that the engine needs. It refuses rows, never a batch.

    ``fields`` are the numeric fields that costs depend on. ``ids`` are read only if asked for,
    and only ``known`` classes. A ``reference`` can do without its times, so none is refused, and
    may have plain columns where the log has nested ones. ``inputs`` are kept from JSON and frames
    too; a file's rows come with all their columns anyway.
    """

    def __init__(
        self,
        settings: InputSettings,
        fields: Iterable[str] = (),
        *,
        ids: bool = False,
        audits: bool = False,
        known: Container[str] | None = None,
        reference: bool = False,
        inputs: Iterable[str] = (),
    ) -> None:
        if settings.predicted and _loose(settings.predicted) == _loose(settings.label):
            # One column cannot be both: it is the truth in a reference, and not in a log.
            settings = settings.model_copy(update={"predicted" if reference else "label": ""})
        self.settings = settings
        self.stated = settings.classes or ()
        """The classes that the user listed, in their order."""
        self.fields = tuple(fields)
        self.ids, self.audits = ids, audits
        self.inputs = tuple(inputs)
        self._inputs = {_loose(name) for name in self.inputs}
        self._holders = {name.partition(".")[0] for name in self.inputs}
        self._known = known
        self.reference, self.untimed = reference, ""
        names = [settings.score, settings.time, settings.label, settings.model, settings.version]
        names += [settings.segment, settings.predicted, settings.id if ids else "", *self.fields]
        names += ["audit", "audit_probability"] * audits
        self._plain = _plain_names(settings, names) if reference else {}
        self._wanted = {_loose(name) for name in chain(names, *self._plain.values()) if name}
        self.paths = {name for name in (*names, settings.class_prefix) if "." in name}
        """The dotted paths to look up inside nested values."""

    def changed(self, **settings: object) -> "Decoder":
        """The same decoder with other values for some settings."""
        new = self.settings.model_copy(update=settings)
        return Decoder(
            new,
            self.fields,
            ids=self.ids,
            audits=self.audits,
            known=self._known,
            reference=self.reference,
            inputs=self.inputs,
        )

    def uses(self, name: str) -> bool:
        """Whether a column of this name may be read."""
        return (
            _loose(name) in self._wanted
            or self._class_of(name, self.settings.class_prefix) is not None
            or (self._plain_prefix and self._class_of(name, _PREFIX) is not None)
            or (self._finds_classes and (name == _H2O or self._exported_class(name) is not None))
        )

    def watches(self, name: str) -> bool:
        """Whether a column of this name may be an input, or hold some."""
        if self.reference:
            return self.settings.inputs != "none"
        return name in self._holders or _loose(name) in self._inputs

    def _offered(self, name: str) -> bool:
        """Whether a reference's column is one of those that ``--inputs`` means."""
        settings, loose = self.settings, _loose(name)
        if not isinstance(settings.inputs, str):
            return any(is_within(name, each) for each in settings.inputs)
        roots = {path.partition(".")[0] for path in self.paths.difference(self.fields)}
        taken = self.uses(name) or name in roots or loose == _loose(settings.id)
        return not taken or find(name, self.fields) is not None

    @property
    def _plain_prefix(self) -> bool:
        prefix = self.settings.class_prefix
        return self.reference and prefix != _PREFIX and bool("." in prefix or self.settings.layout)

    @property
    def _finds_classes(self) -> bool:
        return self.settings.class_prefix == _PREFIX

    def sources(self, names: Collection[str]) -> dict[str, str]:
        """Each name that can be asked for, and its column: a reference's may stand in."""
        found = {name: name for name in names}
        for name, others in self._plain.items():
            plain = next(filter(None, (find(other, names) for other in others)), None)
            if plain and not find(name, names):
                found[name] = plain
        if self._plain_prefix and not self.class_columns(names):
            prefix = self.settings.class_prefix
            found |= {prefix + c: name for name in names if (c := self._class_of(name, _PREFIX))}
        return found

    def columns(self, given: Columns) -> Columns:
        """The columns under the names that the settings use."""
        if not self.reference:
            return given
        return {name: given[source] for name, source in self.sources(given).items()}

    def _class_of(self, name: str, prefix: str) -> str | None:
        name = name.strip()
        if not (prefix or self.stated) or name[: len(prefix)].casefold() != prefix.casefold():
            return None
        rest = normalize("NFC", name[len(prefix) :])
        rest = rest.removesuffix(")") if prefix.endswith("(") else rest
        known = self.stated or self._known
        return rest if rest and (known is None or rest in known) else None

    def _exported_class(self, name: str) -> str | None:
        """The class of a column as PMML or H2O names it, or as the user listed it."""
        numbered = name[1:].isdecimal() and self._class_of(name, "p")
        return self._class_of(name, "probability(") or numbered or self._class_of(name, "")

    def class_columns(self, names: Collection[str]) -> dict[str, str]:
        """The column of each class's score, by class."""
        prefix = self.settings.class_prefix
        found = {each: name for name in names if (each := self._class_of(name, prefix))}
        if prefix[-1:].isalpha():  # Such a prefix also starts other words: p3, p4 and predict.
            return {
                each: name
                for each, name in found.items()
                if not name.casefold().startswith(_H2O) or prefix.casefold().startswith(_H2O)
                if _loose(name) not in self._wanted
            }
        if found or not self._finds_classes or find(self.settings.score, names):
            return found
        found = {each: name for name in names if (each := self._exported_class(name))}
        # p50 and p99 are more often percentiles.
        unsure = _H2O not in names and not self.stated
        return {each: name for each, name in found.items() if not unsure or "(" in name}

    def decode_records(
        self, records: list[dict[str, Any]], faults: Mapping[int, str] | None = None
    ) -> Events:
        """Decode JSON objects. Stand ``{}`` and a fault in for one that could not be parsed."""
        inner = [name for name in self.inputs if "." in name]
        columns = nested_columns(records, inner, inner.__contains__)
        columns |= nested_columns(records, self.paths, self.uses)
        columns |= to_columns(records, lambda name: self.uses(name) or _loose(name) in self._inputs)
        return self.decode(columns, len(records), faults)

    def decode(
        self, columns: Columns, rows: int, faults: Mapping[int, str] | None = None
    ) -> Events:
        """Decode ``rows`` rows. ``faults`` are the reader's own refusals, by row."""
        settings, faults, columns = self.settings, dict(faults or {}), self.columns(columns)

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
        untimed: dict[int, str] = {}
        if (column := get(settings.time)) is not None:
            times, reasons = as_times(column, settings), untimed if self.reference else faults
            _refuse(reasons, settings.time, column, times == NO_TIME, time_advice)
        ids = get(settings.id) if self.ids else None
        audit = None
        if self.audits and get("audit_probability") is not None and (marks := names("audit")):
            marked = marks.lookup([name.lower() in ("true", "1") for name in marks.names], 0)
            audit = np.nan_to_num(amounts("audit_probability")).clip(0, 1) * marked
        predicted = names(settings.predicted)
        if predicted is None and settings.predicted and not self.reference:
            predicted = Coded(np.full(rows, -1), [])
        return Events(
            score=score,
            class_scores=class_scores,
            class_names=tuple(classes),
            ts=times,
            model=names(settings.model),
            version=names(settings.version),
            segment=names(settings.segment),
            label=names(settings.label, NO_VALUE.difference(classes)),
            predicted=predicted,
            ids=None if ids is None else as_text(ids).to_pylist(),
            audit=audit,
            fields={name: amounts(name) for name in self.fields},
            faults=faults,
            untimed=next(iter(untimed.values()), self.untimed),
            inputs=None
            if settings.inputs == "none"
            else TableInputs(columns, rows, settings.decimal, self._offered, find),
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
