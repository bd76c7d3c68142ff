"""The configuration: one TOML file, then secrets from the environment, then flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError
from pydantic_core import ErrorDetails

from priorwatch.errors import InputError
from priorwatch.settings.base import Duration, Section
from priorwatch.settings.costs import CostSettings
from priorwatch.settings.hooks import HookSettings
from priorwatch.settings.http import HttpSettings
from priorwatch.settings.input import InputSettings
from priorwatch.settings.kafka import KafkaSettings
from priorwatch.settings.monitor import (
    LabelSettings,
    LimitSettings,
    MonitorSettings,
    rows_or_duration,
)

MAX_BYTES = 16 << 20
_ROWS = r"\d{1,9}|\d{1,3}([,_]\d{3})+"
"""A longer number, unless it is grouped, is a time since 1970."""
_KAFKA_SECRETS = ("username", "password", "key_password", "registry_url")
_KAFKA_FILES = ("ca_file", "cert_file", "key_file", "token_file")
_SHAPES = dict.fromkeys(("list_type", "tuple_type"), 'a list, as in ["a", "b"]') | dict.fromkeys(
    ("dict_type", "model_type"), "a table, as in { name = 1 }"
)


def parse_shares(value: Any) -> float | dict[str, float]:
    """Read the positive class's share, or a share for each class.

    >>> parse_shares("2%"), parse_shares("cat=0.25, dog=0.75")
    (0.02, {'cat': 0.25, 'dog': 0.75})
    """

    def share(item: object) -> float:
        text = str(item).strip()
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if not 0 < number < 1:
            raise ValueError
        return number

    try:
        if isinstance(value, str) and "=" in value:
            value = dict(pair.rsplit("=", 1) for pair in value.split(","))
        if isinstance(value, Mapping):
            return {str(name).strip(): share(item) for name, item in value.items()}
        return share(value)
    except ValueError:
        raise ValueError(
            "expected a share between 0 and 1, or one per class as in cat=0.25,dog=0.75"
        ) from None


def parse_bound(value: object) -> int | str:
    """Read a count of rows, or keep a time as text: the log's own settings say how to read it.

    >>> parse_bound("5,000"), parse_bound(date(2024, 3, 5)), parse_bound(1709596800)
    (5000, '2024-03-05', '1709596800')
    """
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if isinstance(value, bool) or re.fullmatch(r"-\d+|\d{0,4}\.\d*|", text):
        raise ValueError("expected a time such as 2024-03-05, or a whole number of rows")
    return int(re.sub("[,_]", "", text)) if re.fullmatch(_ROWS, text) else text


Prior = Annotated[float | dict[str, float], BeforeValidator(parse_shares)]
Bound = Annotated[int | str, BeforeValidator(parse_bound)]


class SegmentSettings(Section):
    """``[models.NAME.segments.NAME]``: what differs in one segment."""

    costs: CostSettings


class ModelSettings(Section):
    """``[models.NAME]``: what differs for one model. The rest comes from the top level."""

    reference: str | None = None
    training_prior: Prior | None = None
    costs: CostSettings | None = None
    limits: LimitSettings | None = None
    segments: dict[str, SegmentSettings] = Field(default_factory=dict)


class Config(Section):
    """Every setting."""

    reference: str | None = None
    """A labelled log, or a baseline written by ``fit``."""
    training_prior: Prior | None = None
    """The class shares that the model was trained on, for users with no labelled log."""
    period: Annotated[PositiveInt | Duration | None, BeforeValidator(rows_or_duration)] = None
    """The length of a replay's periods. Unset: a round number of rows that suits the log."""
    reference_until: Bound | None = None
    """A time or a count of rows. The log's rows before it are the reference."""
    since: Bound | None = None
    until: Bound | None = None
    input: InputSettings = Field(default_factory=InputSettings)
    costs: CostSettings = Field(default_factory=CostSettings)
    monitor: MonitorSettings = Field(default_factory=MonitorSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)
    labels: LabelSettings = Field(default_factory=LabelSettings)
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    hooks: list[HookSettings] = Field(default_factory=list)
    http: HttpSettings = Field(default_factory=HttpSettings)
    models: dict[str, ModelSettings] = Field(default_factory=dict)


def load_config(
    path: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Config:
    """Read and check the settings. ``overrides`` is nested like the file, and wins over it."""
    tree = {} if path is None else _read(Path(path))
    secrets = {key: os.environ.get(f"PRIORWATCH_KAFKA_{key.upper()}") for key in _KAFKA_SECRETS}
    if secrets := {key: value for key, value in secrets.items() if value}:
        kafka = tree.get("kafka")
        if not (isinstance(kafka, dict) and kafka.get("sasl")):
            secrets.pop("username", None)
        tree = _merge(tree, {"kafka": secrets})
    overrides = overrides or {}
    if "costs" in overrides and isinstance(costs := tree.get("costs"), dict):
        # Costs given as flags replace a matrix, and a whole entry rather than a part of it.
        kept = {"fp", "fn"}.difference(overrides["costs"])
        tree["costs"] = {key: entry for key, entry in costs.items() if key in kept}
    if overrides.keys() & {"reference", "reference_until"}:
        # Either way of giving a reference replaces the other.
        tree = {key: tree[key] for key in tree if key not in ("reference", "reference_until")}
    tree = _merge(tree, overrides)
    if tree.get("reference") and tree.get("reference_until") is not None:
        raise InputError("give --reference or --reference-until, not both; --since skips rows")
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        problems = "; ".join(map(_explain, error.errors(include_input=False)[:5]))
        raise InputError(problems if path is None else f"{problems} (using {path})") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"{path}: a configuration file may hold {MAX_BYTES >> 20} MB at most")
        tree = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    _anchor(tree, path.parent)
    return tree


def _anchor(node: object, folder: Path, keys: tuple[str, ...] = ()) -> None:
    """Make the paths in a file relative to that file, not to where a command is run."""
    if isinstance(node, list):
        for item in node:
            _anchor(item, folder, keys)
    elif isinstance(node, dict) and len(keys) < 3 and "costs" not in keys:
        for key, value in node.items():
            is_path = key in ("reference", "file", "olddir") or key in _KAFKA_FILES
            if is_path and isinstance(value, str) and keys != ("hooks", "labels"):
                node[key] = str(folder / os.path.expanduser(value))
            elif (*keys, key) == ("hooks", "command") and isinstance(value, list):
                if value and isinstance(value[0], str) and "/" in value[0]:
                    value[0] = str(folder.absolute() / os.path.expanduser(value[0]))
            else:
                _anchor(value, folder, (*keys, key))


def _merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        nested = isinstance(below, Mapping) and isinstance(value, Mapping)
        merged[key] = _merge(merged[key], value) if nested else value
    return merged


def _explain(error: ErrorDetails) -> str:
    """Name the key and the fault, but never the value, which may be a secret."""
    parts = map(str, error["loc"])
    key = ".".join(part for part in parts if not part.endswith(("]", "constrained-int")))
    if error["type"] != "extra_forbidden":
        shape = "[[hooks]] tables" if key == "hooks" else _SHAPES.get(error["type"])
        return f"{key}: " + (
            f"expected {shape}" if shape else error["msg"].removeprefix("Value error, ")
        )
    *table, name = error["loc"]
    close = difflib.get_close_matches(str(name).lower(), _keys_of(Config, table), n=1, cutoff=0.75)
    close += [f"{name} at the top, above any [table]"] * (name in Config.model_fields)
    close += [f"{home}.{name}" for home in Config.model_fields if name in _keys_of(Config, [home])]
    return f"{key}: unknown setting" + (f", did you mean {close[0]}?" if close else "")


def _keys_of(kind: Any, path: Sequence[int | str]) -> list[str]:
    """The settings that the table at ``path`` may hold."""
    if not (isinstance(kind, type) and issubclass(kind, Section)):
        inside = path[1:] if getattr(kind, "__origin__", None) in (dict, list) else path
        return [key for part in get_args(kind) for key in _keys_of(part, inside)]
    if not path:
        return list(kind.model_fields)
    field = kind.model_fields.get(str(path[0]))
    return _keys_of(field.annotation, path[1:]) if field else []
