"""Keywords stand for flags: from them to a configuration, and back again in messages."""

import difflib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from priorwatch.api import frames
from priorwatch.config import Config, load_config
from priorwatch.errors import InputError
from priorwatch.settings.evaluate import ClassificationOptions, EvaluateOptions, RegressionOptions
from priorwatch.settings.flags import EVERYTHING, KAFKA, PERIODS
from priorwatch_connectors.errors import ConnectorError

KEYS = {
    flag[2:].replace("-", "_"): key
    for rows in (*EVERYTHING, PERIODS, KAFKA)
    for flag, key, *_ in rows
}
"""The configuration key of each keyword."""
TASKS = {
    **dict.fromkeys(ClassificationOptions.model_fields, "classification"),
    **dict.fromkeys(RegressionOptions.model_fields, "regression"),
}
"""The task that each of these keywords of ``evaluate`` belongs to."""

_KNOWN = {*KEYS, *TASKS, *EvaluateOptions.model_fields, "out"}
_VALUES = r"percent|logit|day-first|excel|utf-16|y_true|y_pred|corrected|,|%[\w%]+"
_FLAG = re.compile(rf"""(?<![\w'"/-])--([a-z][a-z-]*[a-z])(?: ({_VALUES})(?![\w-]))?""")


def as_keywords(message: str) -> str:
    """Name keywords where a message names flags.

    >>> as_keywords("set --scale percent, or give --training-prior; found '--score'")
    'set scale="percent", or give training_prior=...; found \\'--score\\''
    """

    def keyword(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        if name not in _KNOWN:
            return match[0]
        return f'{name}="{match[2]}"' if match[2] else f"{name}=..."

    return _FLAG.sub(keyword, message).replace("=....", "=...") if "--" in message else message


@contextmanager
def keywords_in_errors() -> Iterator[None]:
    """Whatever the caller must mend leaves the block as an ``InputError`` in Python's terms."""
    try:
        yield
    except (InputError, ConnectorError) as error:
        raise InputError(as_keywords(str(error))) from None


def warn(messages: Iterable[str], stacklevel: int) -> None:
    """Pass doubts on as Python warnings, each once."""
    for message in dict.fromkeys(messages):
        warnings.warn(as_keywords(message), stacklevel=stacklevel + 1)


def configure(settings: Mapping[str, Any]) -> tuple[Config, list[str] | None]:
    """Read ``config``, ``classes``, any flag's name, and the file's own top-level keys."""
    given = {key: value for key, value in settings.items() if value is not None}
    if not isinstance(given.get("labels", {}), Mapping):
        raise InputError("labels= takes the [labels] settings; give the true classes as label=")
    path = given.pop("config", None)
    classes = frames.spelt(given.pop("classes")) if "classes" in given else None
    for name in given.keys() - (known := {*KEYS, *Config.model_fields, "config", "classes"}):
        close = difflib.get_close_matches(name, known, n=1)
        raise InputError(
            f"unknown keyword {name!r}" + "".join(f", did you mean {c}?" for c in close)
        )
    prior: Any = given.get("training_prior")
    if isinstance(prior, list | tuple | np.ndarray):
        names = classes or range(len(prior))
        if len(names) != len(prior):
            raise InputError(f"training_prior has {len(prior)} shares for {len(names)} classes")
        given["training_prior"] = dict(zip(names, prior, strict=True))
    elif hasattr(prior, "items"):  # A pandas series names its classes too.
        given["training_prior"] = dict(prior.items())
    tree = _as_in_a_file(given)
    tables = {name for name in Config.model_fields if isinstance(tree.get(name), dict)}
    short = {
        name: tree.pop(name) for name in given if "." in KEYS.get(name, "") and name not in tables
    }
    for name, value in short.items():
        table, key = KEYS[name].split(".")
        if isinstance(tree.setdefault(table, {}), dict):
            tree[table][key] = value
    try:
        return load_config(path, tree), classes
    except InputError as error:
        message = str(error)
        for name in short:
            message = re.sub(rf"(^|; ){re.escape(KEYS[name])}(?=[:.])", rf"\1{name}", message)
        raise InputError(as_keywords(message)) from None


def with_label(label: Any, settings: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """``label`` is the true classes or, as text, the name of their column."""
    return (None, {**settings, "label": label}) if isinstance(label, str) else (label, settings)


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(frames.plain(key)): _as_in_a_file(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else frames.plain(value)
