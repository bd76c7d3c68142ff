"""Decodes what a caller passes, through the decoder that files and messages go through."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorwatch.api import frames
from priorwatch.api.keywords import keywords_in_errors
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.probabilities import RANGES
from priorwatch.errors import InputError
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, decode_rows, fit_decoder
from priorwatch.runtime.reading.span import Span
from priorwatch_connectors.files.rows import Rows

_ROLES = {"ts": "time"} | {key: key for key in ("label", "id", "model", "version", "segment")}
"""The keyword of each column, and the ``[input]`` setting that names it."""


class Batch(NamedTuple):
    """Events, with the shape in which their results are due."""

    events: Events
    classes: Sequence[str] | None
    """The class of each column; None where one score stands for two classes."""


def class_order(classes: Classes, stated: Sequence[str] | None) -> Sequence[str]:
    """The class of each column of an array: as stated, else sorted, as scikit-learn has them."""
    if stated and sorted(map(classes.index, stated)) == list(range(len(classes))):
        return [classes.names[classes.index(name)] for name in stated]
    if stated:
        raise InputError(f"classes must name each of: {', '.join(classes.names[:20])}")
    return [name for _, name in sorted(zip(classes.values, classes.names, strict=True))]


def widened(events: Events, baseline: Baseline) -> Events:
    """Let the positive class's score stand for both, where a baseline was fitted on both."""
    classes, score = baseline.classes, events.score
    if not classes.per_class or score is None or events.class_scores is not None:
        return events
    if len(classes) > 2:
        raise InputError(f"expected a score for each of {len(classes)} classes, not one score")
    other = np.zeros(len(score)) if baseline.scale == "logit" else RANGES[baseline.scale][1] - score
    return replace(events, class_scores=np.stack([other, score]).T, class_names=classes.names)


def named_rows(
    decoder: Decoder, data: Any, columns: Mapping[str, Any], classes: Sequence[str] = ()
) -> tuple[Decoder, Rows]:
    """Name the columns of a table, or those that :func:`frames.score_columns` gave."""
    settings, extra = decoder.settings, {}
    for keyword, values in columns.items():
        if keyword not in _ROLES and keyword not in (*decoder.fields, *decoder.inputs):
            known = ", ".join([*_ROLES, *decoder.fields])
            raise InputError(f"unknown column {keyword!r}; expected one of: {known}")
        if values is None:
            continue
        if (role := _ROLES.get(keyword)) and not getattr(settings, role):
            settings = settings.model_copy(update={role: keyword})
        extra[getattr(settings, role) if role else keyword] = values
    if not frames.is_table(data):
        if not isinstance(data, list):
            data = {settings.score: data}
        elif len(data) == len(classes):
            data = {settings.class_prefix + c: each for c, each in zip(classes, data, strict=True)}
        else:
            raise InputError(f"the scores have {len(data)} columns for {len(classes)} classes")
    if settings is not decoder.settings:
        decoder = decoder.changed(**{role: getattr(settings, role) for role in _ROLES.values()})
    return decoder, frames.table_rows(data, decoder, extra)


class Reader:
    """Reads the batches of one stream. As in a file, the first settles how values are spelt."""

    def __init__(
        self,
        catalog: Catalog,
        decoder: Decoder,
        needs: Collection[str],
        classes: Sequence[str] | None,
    ) -> None:
        self.decoder = decoder
        self._catalog, self._needs, self._stated = catalog, needs, classes

    def read(self, data: Any, columns: Mapping[str, Any], span: Span | None = None) -> Batch:
        """Decode a table, or an array of scores, with more columns by keyword."""
        data = frames.in_memory(data, self.decoder.settings.score)
        if frames.is_table(data):
            # One event that lacks a field is a bad row; a frame that lacks it is a mistake.
            needs = () if frames.is_records(data) else self._needs
            return Batch(self._decode(data, columns, needs, span=span), self._table_classes())
        scores, baseline = frames.score_columns(data), self._baseline(columns.get("model"))
        if not isinstance(scores, list) and len(scores):
            events = self._decode(scores, columns, self._needs, span=span)
            return Batch(widened(events, baseline) if baseline else events, None)
        if not isinstance(scores, list):
            return Batch(self._decode(scores, columns, ()), self._table_classes())
        if baseline is None:
            raise InputError("the models have different classes; give one model's name, or a frame")
        classes = class_order(baseline.classes, self._stated)
        return Batch(self._decode(scores, columns, self._needs, classes, span), classes)

    @keywords_in_errors()
    def _decode(
        self,
        data: Any,
        columns: Mapping[str, Any],
        needs: Collection[str],
        classes: Sequence[str] = (),
        span: Span | None = None,
    ) -> Events:
        decoder, rows = named_rows(self.decoder, data, columns, classes)
        # Bare scores say nothing of the inputs, not even that they are missing.
        bare = not frames.is_table(data) and columns.keys().isdisjoint(decoder.inputs)
        if len(rows):
            decoder = fit_decoder(decoder, rows, needs)
            settled = {key: getattr(decoder.settings, key) for key in ("decimal", "date_order")}
            if any(getattr(self.decoder.settings, key) != value for key, value in settled.items()):
                self.decoder = self.decoder.changed(**settled)
        events = decode_rows(decoder, rows)
        if span:
            [(_, _, events, _)] = span.select([Chunk("the data", rows, events, decoder)])
        return replace(events, inputs=None) if bare or not decoder.inputs else events

    def _baseline(self, model: object) -> Baseline | None:
        """A baseline with the classes that an array's rows have, if they all have the same."""
        if isinstance(model, str) and (found := self._catalog.find(model)):
            return found.baseline
        if isinstance(model, str) and len(alike := self._catalog.stand_ins(model)) == 1:
            return alike[0].baseline
        first, *others = (each.baseline for each in self._catalog.models.values())
        return first if all(other.classes == first.classes for other in others) else None

    def _table_classes(self) -> Sequence[str] | None:
        if baseline := self._baseline(None):
            classes = baseline.classes
            return class_order(classes, self._stated) if classes.per_class else None
        shapes = [model.baseline.classes for model in self._catalog.models.values()]
        if not any(classes.per_class for classes in shapes):
            return None
        return list(dict.fromkeys(name for each in shapes for name in class_order(each, None)))
