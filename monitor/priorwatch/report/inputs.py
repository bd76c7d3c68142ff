"""What is said and shown of a model's inputs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from priorwatch.engine.reference.baseline import Baseline
from priorwatch.report.charts import chart, series
from priorwatch.report.markup import Html, Part, bar, card, grid, pill, section, table
from priorwatch.report.population import DRIFTS, Population, Record
from priorwatch.words import clip, count, move, number, percent, where

_MOST_NAMED, _MOST_ROWS, _LONGEST_BIN = 70, 10, 24
_ROW = 3
_FAULTS = {
    "missing": "Went missing",
    "type": "Not a number",
    "unit": "Another unit",
    "stuck": "Stuck",
    "new_categories": "New categories",
}


def input_lines(baseline: Baseline) -> list[str]:
    """For ``fit``: what will be watched, and what is skipped and why."""
    groups: dict[str, list[str]] = defaultdict(list)
    if profile := baseline.inputs:
        for binning, calendar in zip(profile.binnings, profile.calendar, strict=True):
            kind = "categories" if binning.categories else "numbers"
            groups["changing with time, so watched only for faults" if calendar else kind] += [
                binning.name
            ]
    skipped = cast(dict[str, str], baseline.quality.get("skipped_inputs", {}))
    for name, reason in skipped.items():
        groups[f"skipped ({reason})"].append(name)
    if not groups:
        return []
    lines = [
        f"  {kind}: {', '.join(map(clip, names[:_MOST_NAMED]))}"
        + ", ..." * (len(names) > _MOST_NAMED)
        for kind, names in groups.items()
    ]
    watched = count(len(profile.names) if profile else 0, "input")
    return ["", f"watching {watched} in live events (--inputs chooses):", *lines]


def inputs_section(model: Population, charts: int) -> Part:
    """The ranked inputs, the histograms of the first few, and the slices that stand out."""
    status = model.status
    inputs: list[Record] = status.get("inputs_at_worst") or status.get("inputs") or []
    if not inputs:
        return None
    broken = {
        each["name"]: each["fault"]
        for details in (*(alert["details"] for alert in model.incidents), status)
        for each in details.get("inputs", ())
        if each["fault"]
    }
    inputs = sorted(inputs, key=lambda each: each["name"] not in broken)
    return (
        section("Inputs", _ranking(inputs, broken, status)),
        grid(map(_histogram, inputs[:charts]), columns=_ROW),
        grid(_slices(model), _losses(status.get("slices_that_lost", [])), columns=1),
    )


def _ranking(inputs: Sequence[Record], broken: Mapping[str, str], status: Record) -> Html:
    whole = "periods_drifted" in inputs[0]
    rows = []
    for each in inputs[:_MOST_ROWS]:
        state = pill("Drifted", "shift") if each["drifted"] else pill("As expected", "good")
        if each["limit"] == 1:
            state = pill("Always changing", "quiet")
        if each["name"] in broken:
            state = pill(_FAULTS[broken[each["name"]]], "bad")
        figures = [f"{each['distance']:.2f}", f"{each['limit']:.2f}", percent(each["missing"])]
        if whole:
            figures.append(f"{each['periods_drifted']:,} of {status['whole_log']['periods']:,}")
        rows.append([clip(each["name"]), state, bar(each["distance"]), *figures])
    head = ["Input", "State", "", ">Distance", ">Normal up to", ">Missing"]
    left = len(inputs) - _MOST_ROWS
    return card(
        "Each input in its worst period" if whole else "Each input in recent rows",
        "Beside what the class mix predicts of it, so that a new mix blames none.",
        table(head + [">Periods drifted"] * whole, rows, f"and {left:,} calmer ones" * (left > 0)),
    )


def _histogram(record: Record) -> Html | None:
    places = range(len(record["bins"]))
    lines = [
        series("Observed", "main", places, record["observed"], "bars"),
        series("Expected", "truth", places, record["expected"], "dots"),
    ]
    first = record.get("first_row")
    note = "" if first is None else f"Rows {first + 1:,} to {first + record['rows']:,}."
    names = [clip(name, _LONGEST_BIN) for name in record["bins"]]
    return chart(clip(record["name"]), note, lines, ("", "name"), ("Rows", "share"), names=names)


def _slices(model: Population) -> Html | None:
    """Those of recent rows while a drift lasts; else those of the last drift alert."""
    drifts = [alert for alert in model.incidents if alert["kind"] in DRIFTS]
    found, when = model.status.get("slices"), "In recent rows"
    if drifts and not (found and drifts[-1]["status"] == "firing"):
        found, when = drifts[-1]["details"].get("slices"), "At the last drift alert"
    rows = [
        [
            where(each),
            "Traffic moved into it" if each["kind"] == "traffic" else "Scores changed within it",
            f"{each['part']:.0%}",
            move(*each["traffic"]),
            move(*each["score"]),
        ]
        for each in found or ()
        if each["clear"]
    ]
    if not (found and rows and drifts):
        return None
    mean = f">Mean probability of {clip(found[0]['class'])}"
    return card(
        "Where the scores changed",
        f"{when}. Slices overlap, and these are associations: none is shown to be the cause.",
        table(("Slice", "How", ">Part of the change", ">Share of rows", mean), rows),
    )


def _losses(slices: Sequence[Record]) -> Html | None:
    rows = [
        [where(each), percent(each["traffic"][1]), *(number(loss, 2) for loss in each["loss"])]
        for each in slices
        if each["clear"]
    ]
    head = ("Slice", ">Share of labelled rows", ">Squared error expected", ">Found")
    return card("The slices that lost most", "By labels.", table(head, rows)) if rows else None
