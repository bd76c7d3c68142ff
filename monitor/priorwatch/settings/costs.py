"""What each action costs or earns, by the class an event turns out to have."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from priorwatch.settings.base import Section

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_NAME = r"[^\W\d][\w.]*"
_TERM = re.compile(
    rf"\s*(?P<sign>[+-]?)\s*(?:(?:(?P<before>{_NUMBER})\s*\*\s*)?(?P<field>{_NAME})"
    rf"(?:\s*\*\s*(?P<after>{_NUMBER}))?|(?P<constant>{_NUMBER}))\s*"
)
_FORM = 'expected a number, or "constant + factor * field" such as "20 + 0.02 * amount"'

Money = Annotated[float, Field(ge=-1e15, le=1e15, strict=True)]


def parse_entry(text: str) -> dict[str, float | str]:
    """Read ``constant + factor * field``; either term may be left out.

    >>> parse_entry("20 - 0.02 * order.amount")
    {'constant': 20.0, 'field': 'order.amount', 'factor': -0.02}
    """
    entry: dict[str, float | str] = {}
    position = 0
    while position < len(text) or not entry:
        term = _TERM.match(text, position)
        if not term or (entry and not term["sign"]):
            raise ValueError(_FORM)
        kind = "field" if term["field"] else "constant"
        if kind in entry or (term["field"] or "").lower() in ("nan", "inf", "infinity"):
            raise ValueError(_FORM)
        sign = -1.0 if term["sign"] == "-" else 1.0
        if kind == "field":
            entry["field"] = term["field"]
            entry["factor"] = sign * float(term["before"] or 1) * float(term["after"] or 1)
        else:
            entry["constant"] = sign * float(term["constant"])
        position = term.end()
    return entry


class Entry(Section):
    """``constant + factor * field``, written as a number, as that text, or as a table."""

    constant: Money = 0.0
    factor: Money = 1.0
    field: Annotated[str, Field(min_length=1, max_length=500)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, value: object) -> object:
        if isinstance(value, str):
            return parse_entry(value)
        if not isinstance(value, dict | Entry):
            return {"constant": value}
        if isinstance(value, dict) and value.get("field") is None and value.get("factor", 1) != 1:
            raise ValueError("a factor needs the field that it multiplies")
        return value


Table = dict[str, dict[str, Entry]]


class CostSettings(Section):
    """``[costs]``: ``fp`` and ``fn``, or one matrix. With neither, every mistake costs 1."""

    fp: Entry | None = None
    """The cost of flagging an event of the first class. 1 if only ``fn`` is given."""
    fn: Entry | None = None
    """The cost of missing an event of the second class. 1 if only ``fp`` is given."""
    matrix: Table | None = None
    """Costs by action, then by class. The class ``"*"`` stands for all that a row leaves out."""
    benefits: Table | None = None
    """The same with the opposite sign: what each action earns."""
    class_independent: tuple[str, ...] = ()
    """Actions whose real outcome is the same whatever the class, such as refusing a loan."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        tables = [table for table in (self.matrix, self.benefits) if table is not None]
        if len(tables) + (self.fp is not None or self.fn is not None) > 1:
            raise ValueError("give one of: fp and fn, matrix, benefits")
        if tables and not 2 <= len(tables[0]) <= 2000:
            raise ValueError("a matrix needs from 2 to 2,000 actions")
        return self
