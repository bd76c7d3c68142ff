"""From a caller's reference and keywords to a configuration and a catalog."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from priorwatch.api import frames
from priorwatch.api.reader import class_order, named_rows
from priorwatch.config import Config, load_config
from priorwatch.engine.baseline import Baseline, dump_baselines
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.classes import Classes
from priorwatch.engine.fitting import fit_baselines
from priorwatch.errors import InputError
from priorwatch.runtime.columns import Decoder
from priorwatch.runtime.logfile import decode_rows, fit_decoder, named_columns
from priorwatch.runtime.reference import cost_fields, load_catalog
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.rows import Rows

Pathname: TypeAlias = str | os.PathLike[str]

_SHORTCUTS = {
    "cost_fp": ("costs", "fp"),
    "cost_fn": ("costs", "fn"),
    "label_delay": ("labels", "delay"),
    "positive": ("input", "positive"),
    "scale": ("input", "scale"),
    "brokers": ("kafka", "brokers"),
    "topic": ("kafka", "topic"),
    "client": ("kafka", "client"),
}


class Setup(NamedTuple):
    """What stays fixed while a stream is followed."""

    config: Config
    catalog: Catalog
    classes: list[str] | None
    """The class of each column of an array, if the caller has said."""


def configure(settings: Mapping[str, Any]) -> tuple[Config, list[str] | None]:
    """Read keywords: ``config``, ``classes``, shortcuts, and the file's own top-level keys."""
    given = {key: value for key, value in settings.items() if value is not None}
    path = given.pop("config", None)
    classes = frames.spelt(given.pop("classes")) if "classes" in given else None
    prior: Any = given.get("training_prior")
    if isinstance(prior, list | tuple | np.ndarray):
        names = classes or range(len(prior))
        if len(names) != len(prior):
            raise InputError(f"training_prior has {len(prior)} shares for {len(names)} classes")
        given["training_prior"] = dict(zip(names, prior, strict=True))
    elif hasattr(prior, "items"):  # A pandas series names its classes too.
        given["training_prior"] = dict(prior.items())
    tree = _as_in_a_file(given)
    for keyword, (table, key) in _SHORTCUTS.items():
        if keyword in tree and isinstance(tree.setdefault(table, {}), dict):
            tree[table][key] = tree.pop(keyword)
    return load_config(path, tree), classes


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(frames.plain(key)): _as_in_a_file(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else frames.plain(value)


def set_up(reference: Any, label: Any, settings: Mapping[str, Any]) -> Setup:
    """Fit or read every baseline, and pass on what is doubtful about them as warnings."""
    if isinstance(reference, str | os.PathLike):
        settings, reference = {**settings, "reference": reference}, None
    if reference is None and label is not None:
        raise InputError("labels go with a reference that is an array or a data frame")
    config, classes = configure(settings)
    try:
        if reference is None:
            catalog = load_catalog(config)
        else:
            catalog = catalog_with(config, dump_baselines(_fit(reference, label, config, classes)))
    except ConnectorError as error:
        raise InputError(str(error)) from None
    for message in dict.fromkeys(w for m in catalog.models.values() for w in m.baseline.warnings):
        warnings.warn(message, stacklevel=3)
    return Setup(config, catalog, classes)


def catalog_with(config: Config, baselines: bytes) -> Catalog:
    """The catalog, with the content of a baseline file in place of the top-level reference."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "baseline.json")).write_bytes(baselines)
        return load_catalog(
            config.model_copy(update={"reference": str(path), "training_prior": None})
        )


def labelled_rows(
    data: Any, label: Any, decoder: Decoder, classes: Sequence[str] | None
) -> tuple[Decoder, Rows]:
    """Rows for which no baseline can say yet what an array's columns are."""
    if not frames.is_table(data):
        data = frames.score_columns(data)
        if isinstance(data, list) and not classes:
            classes = _classes_of(label, len(data))
    return named_rows(decoder, data, {"label": label}, classes or ())


def _fit(
    reference: Any, label: Any, config: Config, classes: list[str] | None
) -> dict[str, Baseline]:
    settings, prior = config.input, config.training_prior
    if label is None and isinstance(prior, dict) and len(prior) > 1 and not classes:
        classes = list(_classes_of(list(prior), len(prior)))
    # The order of a reference's rows does not matter, so neither do its times.
    decoder = Decoder(settings.model_copy(update={"time": ""}), cost_fields(config))
    decoder, rows = labelled_rows(reference, label, decoder, classes)
    if not len(rows):
        raise InputError("the reference has no rows")
    needs = ["score", *named_columns(settings, "model", "version", "segment")]
    events = decode_rows(fit_decoder(decoder, rows, needs), rows)
    fields = {name: values for name, values in events.fields.items() if not np.isnan(values).all()}
    return fit_baselines(
        replace(events, fields=fields),
        scale=settings.scale,
        positive=settings.positive,
        training_prior=prior,
    )


def _classes_of(label: Any, columns: int) -> Sequence[str]:
    """The sorted labels if there is one for each column, else 0, 1, 2, ..."""
    numbers = [str(index) for index in range(columns)]
    seen = [] if label is None else frames.spelt(label)
    if len(seen) == columns:
        return class_order(Classes.infer(seen, seen), None)
    if set(seen) <= set(numbers):
        return numbers
    raise InputError(
        f"the labels name {len(seen)} classes and the scores have {columns} columns; "
        "give the class of each column with classes=[...]"
    )
