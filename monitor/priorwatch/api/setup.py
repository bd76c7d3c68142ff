"""From a caller's reference and keywords to a configuration and a catalog."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from priorwatch.api import frames
from priorwatch.api.keywords import configure, keywords_in_errors, warn, with_label
from priorwatch.api.reader import class_order, named_rows
from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Events
from priorwatch.errors import InputError
from priorwatch.runtime.loading import (
    fit_reference,
    load_catalog,
    lost_fields,
    lost_segments,
    read_reference,
)
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, Source, decode_rows, fit_decoder, read_logs
from priorwatch.runtime.reading.span import reference_span
from priorwatch.settings.flags import SPAN

Pathname: TypeAlias = str | os.PathLike[str]

HOLDS_LABELS = "label= takes the true classes of a reference in memory, or a column's name"


class Setup(NamedTuple):
    """What stays fixed while a stream is followed."""

    config: Config
    catalog: Catalog
    classes: list[str] | None
    """The class of each column of an array, if the caller has said."""


def set_up(reference: Any, label: Any, settings: Mapping[str, Any], log: Any = None) -> Setup:
    """Fit or read every baseline, and pass on what is doubtful about them as warnings.

    ``since``, ``until`` and ``reference_until`` pick rows of the ``log``, or else of the reference.
    """
    label, settings = with_label(label, settings)
    picks = log is None and any(settings.get(key) is not None for _, key, _, _ in SPAN)
    if log is not None and reference is None and configure(settings)[0].reference_until:
        reference, picks = log, True
    if (is_path := isinstance(reference, str | os.PathLike)) and not picks:
        settings, reference = {**settings, "reference": reference}, None
    if (reference is None or is_path) and label is not None:
        raise InputError(HOLDS_LABELS)
    config, classes = configure(settings)
    if config.reference_until and reference is not None and log is not None and not picks:
        raise InputError("give a reference or reference_until, not both")
    with keywords_in_errors():
        fitted, prior = None, config.training_prior
        if reference is not None:
            source: Source = partial(read_logs, [os.fspath(reference)] if is_path else [])
            if not is_path:
                source, classes = source_of(reference, label, classes, config)
            events = read_reference(
                config, source, prior, reference_span(config) if picks else None
            )
            fitted = fit_reference(config, events, prior)
        catalog = load_catalog(config, fitted=fitted)
    doubts = [message for model in catalog.models.values() for message in model.baseline.warnings]
    warn(doubts + lost_fields(catalog), stacklevel=3)
    return Setup(config, catalog, classes)


def warn_of_segments(catalog: Catalog, events: Events, stacklevel: int = 3) -> None:
    """Only a batch can show that segments are lost, since they may come with it by keyword."""
    if events.segment is None and len(events):
        warn(lost_segments(catalog, "segment=..."), stacklevel)


def source_of(
    data: Any, label: Any, classes: list[str] | None, config: Config
) -> tuple[Source, list[str] | None]:
    """Rows in memory, and the class of each column if they are an array of several."""
    data = frames.in_memory(data, config.input.score)
    if not frames.is_table(data):
        data = frames.score_columns(data)
        if isinstance(data, list) and not classes:
            classes = _classes_of(label, config.training_prior, len(data))

    def read(decoder: Decoder, needs: Collection[str]) -> Iterator[Chunk]:
        decoder, rows = named_rows(decoder, data, {"label": label}, classes or ())
        if len(rows):
            decoder = fit_decoder(decoder, rows, needs)
            yield Chunk("the data", rows, decode_rows(decoder, rows), decoder)

    return read, classes


def _classes_of(label: Any, prior: object, columns: int) -> list[str]:
    """The sorted labels if there is one for each column, else 0, 1, 2, ..."""
    numbers = [str(index) for index in range(columns)]
    seen = [] if label is None else frames.sorted_labels(label)
    if not seen and isinstance(prior, dict) and len(prior) > 1:
        seen = list(class_order(Classes.infer([], list(prior)), None))
    if len(seen) == columns:
        return seen
    if not seen or {"0"} <= set(seen) <= set(numbers):
        return numbers
    raise InputError(
        f"the labels name {len(seen)} classes and the scores have {columns} columns; "
        "give the class of each column with classes=[...]"
    )
