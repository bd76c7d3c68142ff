"""Settings that say what the fields of an event are called and how they are spelt."""

import io
import re
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field

from priorwatch.settings.base import Section

_PATTERN = r"[^%]*(%[aAwdbBmyYHIpMSfzZjUWcxXGuV%][^%]*)+"


def _class_name(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else value


def _known_zone(name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("expected a time zone such as UTC or Europe/Paris") from None


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError("expected an encoding such as utf-8, utf-16 or cp1252") from None
    return name


def _time_format(text: str) -> str:
    if text not in ("s", "ms", "us", "ns", "excel") and not re.fullmatch(_PATTERN, text):
        raise ValueError("expected s, ms, us, ns, excel or a pattern such as %d/%m/%Y %H:%M:%S")
    return text


def _one_character(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError("expected one character, such as ; or a tab")
    return text


def _input_names(value: object) -> object:
    if not isinstance(value, str) or value in ("auto", "none"):
        return value if isinstance(value, str | bool) or value else "none"
    return [name.strip() for name in value.split(",") if name.strip()] or "none"


ClassName = Annotated[str, BeforeValidator(_class_name)]


class InputSettings(Section):
    """``[input]``. A name with dots reaches into nested fields; an empty one is not read."""

    score: str = "score"
    class_prefix: str = "p_"
    """What the name of each class's score starts with. ``probs.`` reads an object or a list."""
    classes: Annotated[list[ClassName], Field(min_length=2)] | None = None
    """Unset: every field that starts with the prefix is a class."""
    id: str = "id"
    time: str = "ts"
    label: str = "label"
    model: str = "model"
    version: str = ""
    segment: str = ""
    predicted: str = ""
    """Set where the score is the probability of the class in this column."""
    layout: Literal["kserve", "mlflow", "sagemaker", "huggingface"] | None = None
    """The server whose responses the log holds. Unset: each is recognised by its shape."""
    predictions: str | None = None
    """The dotted path of a list of events, in a shape that is not recognised."""
    inputs: Annotated[Literal["auto", "none"] | list[str], BeforeValidator(_input_names)] = "auto"
    """The model's inputs to watch. ``auto`` is the reference's other usable columns."""

    scale: Literal["probability", "logit", "percent"] = "probability"
    positive: ClassName | None = None
    """The label of the class whose probability the score is."""
    decimal: Literal[".", ","] | None = None
    """Unset: as the numbers at the top of a file have it."""
    date_order: Literal["day-first", "month-first"] | None = None
    """How to read 01/02/2024. Unset: as the dates at the top of a file prove it."""
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    """The unit of numeric times, or a ``strptime`` pattern."""
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    """The zone of times that name none."""

    format: Literal["csv", "jsonl", "parquet"] | None = None
    """Unset: told from the file's first bytes."""
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8-sig"
    olddir: str | None = None
    """The folder that followed files are rotated into, if it is not found by itself."""
    batch_rows: Annotated[int, Field(ge=1, le=10_000_000)] = 600_000
    """The most rows read at a time. It changes speed and memory, never a result."""
