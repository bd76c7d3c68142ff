"""What the live page says of late labels: how many, until when, and the rate among them."""

import numpy as np

from priorwatch.engine.rows.clock import moment
from priorwatch.engine.status import rows_needed
from priorwatch.report.live.label_counts import LabelCounts, Stretches
from priorwatch.report.population import LabelledRates, Population
from priorwatch.report.verdict.judging import Tile
from priorwatch.words import clip, count, percent, place

_DOT, _TILE = 4, 20
"""Labels for one figure, in multiples of those that should hold five of the rarer classes."""


def clock_time(microseconds: float) -> str | None:
    """A time as the page gives it; None if there is none."""
    time = moment(int(microseconds))
    return place(time.isoformat(), 0) if time else None


def labelled_rates(model: Population, counts: LabelCounts | None) -> LabelledRates:
    """The dots for a model's charts."""
    classes = model.model.baseline.classes.names
    if not (counts and model.columns):
        return LabelledRates("", np.zeros(0), dict.fromkeys(classes, np.zeros(0)))
    name, found = _rates(model, counts, _DOT)
    rows = found.place
    if counts.by_time:
        times = np.maximum.accumulate(model.columns.get("ts"))
        rows = np.interp(found.place, times, model.columns.get("row"))
    return LabelledRates(name, rows, dict(zip(classes, found.shares.T, strict=True)))


def label_tile(model: Population, counts: LabelCounts) -> Tile:
    """The latest rate by the labels or, if they cannot show one, their number."""
    name, found = _rates(model, counts, _TILE)
    until = clock_time(counts.ts) or place(None, counts.row + 1)
    dates = f"for events up to {until}; the last came at {clock_time(counts.arrived * 1e6)}"
    if not len(found.place):
        return "Late labels", f"{counts.labels:,}", dates
    shown = model.lead.moved[0]
    rate = found.shares[-1, model.model.baseline.classes.names.index(shown)]
    name += f" of class {clip(shown, 24)}" * (not model.binary)
    name += ", all segments" * bool(model.segments)
    used = f"{found.labels[-1]:,.0f} of " * bool(found.labels[-1] < counts.labels)
    return name, percent(rate), f"by {used}{count(counts.labels, 'label')}, {dates}"


def _rates(model: Population, counts: LabelCounts, least: int) -> tuple[str, Stretches]:
    """Labels that are chosen by score or class show no rate, but an audit among them does."""
    sample, size = model.status["labels"].get("sample"), rows_needed(model.model.baseline.prior)
    audited = counts.stretches(least * size, audited=True)
    if sample == "selective" or (sample != "random" and len(audited.place)):
        return "True rate", audited
    # The learner judges the sample only as events come, so until then it may be of any kind.
    name = "True rate" if sample == "random" else "Rate in labelled rows"
    return name, counts.stretches(least * size, audited=False)
