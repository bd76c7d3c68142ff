"""What every section of the configuration shares."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(BaseModel):
    """An immutable table of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )


def parse_percent(value: object) -> object:
    """Read a percentage as a share, and leave a number alone.

    >>> parse_percent("15%"), parse_percent(0.2)
    (0.15, 0.2)
    """
    if isinstance(value, bool):
        raise ValueError("expected a number")
    percentage = isinstance(value, str) and re.fullmatch(r"(\d+\.?\d*) ?%", value)
    return float(percentage[1]) / 100 if percentage else value


def parse_duration(value: object) -> timedelta:
    """Read a duration with its unit.

    >>> parse_duration("90m")
    datetime.timedelta(seconds=5400)
    """
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*", str(value))
    if not match or float(match[1]) * _SECONDS[match[2]] > 100 * 365 * _SECONDS["d"]:
        raise ValueError("expected a duration under 100 years, such as 500ms, 30s, 15m, 2h or 7d")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


Proportion = Annotated[float, BeforeValidator(parse_percent)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration), Field(gt=timedelta(0))]
