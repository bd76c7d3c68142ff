"""Settings of the engine: sensitivity, limits on action, and late labels."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from priorwatch.settings.base import Duration, Proportion, Section, parse_duration

_MULTIPLES = {None: 1, "thousand": 1e3, "k": 1e3, "million": 1e6, "m": 1e6, "billion": 1e9}

Share = Annotated[Proportion, Field(gt=0, le=1)]


def parse_budget(value: object) -> object:
    """Read a false-alarm budget as a number of rows.

    >>> parse_budget("one per 20 million rows")
    20000000
    """
    if not isinstance(value, str):
        return value
    match = re.fullmatch(
        r"(?:(?:one|1) (?:per|in) )?(\d[\d_]*(?:,\d{3})*(?:\.\d+)?)? ?"
        r"(thousand|million|billion|k|m)?(?: (?:rows|events))?",
        value.strip().lower(),
    )
    if not match or not (match[1] or match[2]):
        raise ValueError('expected a budget such as "one per 20 million rows"')
    return round(float((match[1] or "1").replace(",", "")) * _MULTIPLES[match[2]])


def rows_or_duration(value: object) -> object:
    """Read ``500`` as rows, and ``2h`` as a duration."""
    if value is None or str(value).isdecimal():
        return value and int(str(value))
    try:
        return parse_duration(value)
    except ValueError:
        raise ValueError("expected a number of rows, or a duration such as 2h or 7d") from None


class MonitorSettings(Section):
    """``[monitor]``: when a shift counts."""

    false_alarms: Annotated[int, BeforeValidator(parse_budget), Field(ge=1000, le=10**15)] = (
        20_000_000
    )
    """Stable rows per false alert, over all models and segments together."""
    tolerance: Annotated[float, Field(ge=0, le=2)] | None = None
    """Calibration error, in logits, that is not a shift. Unset: the baseline's own."""
    min_change: Annotated[Proportion, Field(ge=0, le=100)] = 0.2
    """The relative move in some class's odds that is worth an alert."""
    window: Duration = timedelta(hours=1)
    """Event time after which a block closes even if it is not full."""
    silence: Duration | None = None
    """How long a model may send nothing. Unset: the daemon judges by the model's own gaps."""
    max_keys: Annotated[int, Field(ge=1)] = 10_000
    """The most models and segments followed."""
    unknown_models: Literal["pass", "reject"] = "pass"
    """Whether events of a model without a baseline are decided on their raw scores, or rejected."""


class LimitSettings(Section):
    """``[limits]``: what a policy may change."""

    shadow: bool = False
    """Publish what would change, and apply nothing."""
    min_prior: dict[str, Annotated[Proportion, Field(ge=0, le=1)]] = Field(default_factory=dict)
    max_prior: dict[str, Share] = Field(default_factory=dict)
    max_step: Annotated[float, Field(gt=1)] | None = None
    """The largest factor by which one policy may move the odds between two classes."""
    review_capacity: Share | None = None
    """The largest share of events that may be flagged."""

    @model_validator(mode="after")
    def _bounds_leave_room(self) -> Self:
        for name, low in self.min_prior.items():
            if low > self.max_prior.get(name, 1):
                raise ValueError(f"min_prior of class {name!r} is above its max_prior")
        if sum(self.min_prior.values()) >= 1:
            raise ValueError("min_prior must add up to less than 1")
        return self


class LabelSettings(Section):
    """``[labels]``: where late labels come from, and how long to wait for them."""

    delay: Annotated[int | timedelta | None, BeforeValidator(rows_or_duration)] = None
    """Rows or event time after which a row's own label would have been known."""
    file: str | None = None
    topic: str | None = None
    horizon: Annotated[int, Field(ge=1, le=100_000_000)] = 1_000_000
    """How many scored events are kept for a label to find."""
