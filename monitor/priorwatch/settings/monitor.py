"""Settings of the engine: sensitivity, limits on action, and late labels."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from priorwatch.settings.base import Duration, Proportion, Section, parse_duration
from priorwatch.settings.input import ClassName

_MULTIPLES = {None: 1, "thousand": 1e3, "k": 1e3, "million": 1e6, "m": 1e6, "billion": 1e9}

_HORIZON = 1_000_000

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


Wait = Annotated[int | timedelta | None, BeforeValidator(rows_or_duration)]


class LabelSettings(Section):
    """``[labels]``: where late labels come from, which rows get one, and how long to wait."""

    delay: Wait = None
    """Rows or event time after which a row's own label would have been known."""
    file: str | None = None
    topic: str | None = None
    labels_for: Literal["all", "flagged"] = "all"
    """With ``flagged``, every flagged or audited row gets a label, and no other's own is used."""
    audit_rate: Share | None = None
    """The share of events to mark for labelling."""
    default_label: ClassName | None = None
    default_after: Wait = None
    """An event with no label by then has the default one."""
    horizon: Wait = None
    """How long a scored event is kept for a label to find. See :attr:`reach`."""
    memory_mb: Annotated[int, Field(ge=1, le=2**20)] = 128
    """For those events. Past it, they are sampled."""

    @property
    def reach(self) -> int | timedelta:
        """The horizon. Unset, it is a million events, or twice the wait for the default label."""
        after = self.default_after or 0
        return self.horizon or (
            2 * after if isinstance(after, timedelta) else max(2 * after, _HORIZON)
        )

    @property
    def horizon_rows(self) -> int:
        """How far labels may be read ahead of their events."""
        return min(self.reach, _HORIZON) if isinstance(self.reach, int) else _HORIZON

    @property
    def by_id(self) -> bool:
        """Whether labels come apart from their events."""
        return bool(self.file or self.topic)

    @property
    def reads_ids(self) -> bool:
        """Whether anything depends on the events' ids."""
        return self.by_id or self.audit_rate is not None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if (self.default_label is None) != (self.default_after is None):
            raise ValueError("--default-label and --default-after go together; give both")
        if self.horizon is not None and not self.horizon:
            raise ValueError("the horizon must be above 0")
        for name, wait in (("delay", self.delay), ("default_after", self.default_after)):
            if self.horizon and type(wait) is type(self.horizon) and wait > self.horizon:  # type: ignore[operator]
                raise ValueError(
                    f"events would be forgotten before labels.{name}; raise labels.horizon"
                )
        if self.labels_for == "flagged" and self.default_label is not None:
            raise ValueError("a default label gives every row one; leave out --labels-for flagged")
        return self
