"""Describes charts as data, for ``assets/charts.js`` to draw."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from priorwatch.report.markup import Html, card, el

Colour = Literal["main", "truth", "idle", "raw", "best", "guide"]
Shape = Literal["line", "step", "dash", "dots", "linked", "bars"]
Unit = Literal["share", "number", "row", "time", "name"]
Series = dict[str, Any]

RULES: dict[str, tuple[str, Colour]] = {
    "raw": ("Raw scores", "raw"),
    "calibrated": ("Doing nothing", "idle"),
    "priorwatch": ("priorwatch", "main"),
    "hindsight": ("Hindsight", "best"),
}
"""The ways of deciding that a backtest compares."""


def rounded(values: ArrayLike, digits: int) -> list[float]:
    """Values to so many significant digits. JSON writes those that are not finite as null.

    >>> rounded([0.123456, 0, 98765, None], 3)
    [0.123, 0.0, 98800.0, nan]
    """
    numbers = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        places = np.clip(digits - 1 - np.floor(np.log10(np.abs(numbers))), -20, 20)
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        short: list[float] = (np.round(numbers * up / down) * down / up).tolist()
    return short


def series(
    label: str,
    colour: Colour,
    x: ArrayLike,
    y: ArrayLike,
    shape: Shape = "line",
    band: tuple[ArrayLike, ArrayLike] | None = None,
) -> Series:
    """Points to draw, and perhaps the low and high ends of an interval around them."""
    points = {"label": label, "colour": colour, "shape": shape, "x": rounded(x, 12)}
    return points | {"y": rounded(y, 4), "band": band and [rounded(end, 4) for end in band]}


def chart(
    title: str,
    note: str,
    lines: Iterable[Series | None],
    x: tuple[str, Unit],
    y: tuple[str, Unit],
    **more: object,
) -> Html | None:
    """A card with a chart, or None if no series has a point. Each axis is a label and a unit.

    ``more`` may hold ``spans`` to shade, ``names`` for the places of a ``name`` axis, the ``top``
    of the y axis, whether it should ``float`` free of zero, the ``size`` and the ``range`` of x.
    """
    shown = [line for line in lines if line and any(value == value for value in line["y"])]
    if not shown:
        return None
    data = msgspec.json.encode({"series": shown, "x": x, "y": y, **more}).decode()
    style = f"div.chart.{more.get('size', 'usual')}"
    return card(
        title, note, el(style, data_chart=data, role="group", aria_label=title, tabindex="0")
    )
