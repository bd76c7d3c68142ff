"""The page of a run: a finished replay, or a daemon as it stands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from priorwatch.engine.catalog import Catalog
from priorwatch.report import scores, tables
from priorwatch.report.charts import RULES
from priorwatch.report.markup import (
    Part,
    document,
    el,
    fold,
    grid,
    notices,
    opening,
    pill,
    section,
    tiles,
)
from priorwatch.report.stream import Record, Stream, gather
from priorwatch.report.timeline import OverTime
from priorwatch.report.trace import Trace
from priorwatch.report.verdict import Verdict, badge, interval, judge
from priorwatch.report.words import clip, count, number, percent, threshold

_MOST_MODELS = 5
"""How many models are shown in full. This, and the two below, keep a page under 3 MB."""
_LEAD = 1000, 6
_OTHERS = 150, 3
"""The points of a large chart, and how many classes and segments get a small one."""
_SMALL_POINTS = 150


class Run(NamedTuple):
    """What a page is made from."""

    models: Sequence[Stream]
    incidents: Sequence[Record]
    """The last record of each, with those that belong to no followed model."""
    accepted: int
    rejects: Mapping[str, int]
    examples: Mapping[str, str] = {}
    warnings: Sequence[str] = ()
    policies: Sequence[Record] = ()
    curves: Callable[[str], Mapping[str, scores.Curves]] = lambda model: {}
    """A model's curves by rule, from the stream's own labels."""


def finished_run(
    summary: Record,
    catalog: Catalog,
    traces: Mapping[str, Trace],
    curves: Callable[[str], Mapping[str, scores.Curves]],
) -> Run:
    """A replay, from its summary."""
    models = summary["models"].values()
    statuses = [each for model in models for each in (model, *model["segments"].values())]
    # The summary lists only the latest incidents, and an open one may be older.
    alerts = (*(alert for each in statuses for alert in each["incidents"]), *summary["incidents"])
    incidents = list({alert["id"]: alert for alert in alerts}.values())
    return Run(
        gather(catalog, statuses, incidents, traces),
        incidents,
        accepted=summary["rows"],
        rejects=summary["rejected_by_reason"],
        examples=summary["rejected_examples"],
        warnings=summary["warnings"],
        curves=curves,
    )


def run_page(run: Run, source: str, *, live: bool = False) -> bytes:
    """The verdict on the most pressing model or segment, and then the evidence."""
    models, many = run.models, len(run.models) > 1
    verdict = judge(models[0].lead, name_model=many) if models else _nothing(live)
    warnings = [*run.warnings]
    for model in models[:_MOST_MODELS]:
        warnings += [f"{model.name}: " * many + text for text in model.model.baseline.warnings]
    others = (
        fold(
            model.model.name,
            (el("b", model.name), pill(*badge(model.lead))),
            opening(judge(model.lead), heading="h2"),
            _model(model, run, *_OTHERS),
        )
        for model in models[1:_MOST_MODELS]
    )
    facts = [source, count(run.accepted, "row") + " since the daemon started" * live]
    facts += [count(len(models), "model")] * many
    return document(
        "Live" if live else "Replay",
        facts,
        verdict.headline,
        opening(verdict, _also(run)),
        notices(warnings),
        tiles(_figures(models[0].lead)) if models else None,
        grid(tables.standings(models, "model", links=live), columns=1) if many else None,
        el("h2.model", f"Model {models[0].name}") if many else None,
        _model(models[0], run, *_LEAD) if models else None,
        section("Other models", others),
        section(
            "Incidents and input",
            tables.incidents(run.incidents, name_models=many or not models),
            tables.policies(run.policies),
            tables.rejects(run.rejects, run.examples, run.accepted),
        ),
        live=live,
    )


def _nothing(live: bool) -> Verdict:
    if not live:
        return Verdict("No data", "quiet", "No row could be scored", {})
    why = (
        "The daemon is starting or, on Kafka, another worker holds the learner. "
        "That worker's page has the estimates and incidents."
    )
    return Verdict("No estimates", "quiet", "This process has no estimates to show", {"Why": why})


def _also(run: Run) -> Part:
    """What the verdict does not cover, but must not be missed."""
    firing = sum(alert["status"] == "firing" for alert in run.incidents)
    told = bool(run.models and run.models[0].lead.status["incidents"])
    notes = [count(firing - told, "other open incident" if told else "open incident")] * (
        firing > told
    )
    notes += [count(rejected := sum(run.rejects.values()), "rejected row")] * bool(rejected)
    if any(model.model.limits.shadow for model in run.models[:1]):
        notes.append("shadow mode, so no correction is applied")
    return notes and el("p.also", el("b", "Also: "), "; ".join(notes) + ".")


def _figures(stream: Stream) -> Iterator[tuple[str, str, str]]:
    status, backtest = stream.status, stream.backtest
    name, expected = stream.moved[0], status["expected"]
    usual = f"{percent(status['reference'][name])} in the reference"
    known = stream.state in ("stable", "shifted")
    if known:
        usual = f"{interval(status, name)}; {usual}"
    yield (
        f"Class {clip(name, 24)} now",
        percent(status["estimate"][name]) if known else "Unknown",
        usual,
    )
    if stream.thresholds:
        old, new = map(threshold, stream.thresholds)
        label = "Proposed raw threshold" if stream.model.limits.shadow else "Raw threshold"
        yield label, new, f"{old} at the reference"
    if stream.binary and backtest.get("flagged_end") is not None:
        start = percent(backtest["flagged_start"])
        yield "Flagged at the end", percent(backtest["flagged_end"]), f"{start} at the start"
    elif known and stream.binary and expected.get("expected_flagged") is not None:
        idle = percent(expected["unadjusted_flagged"])
        yield "Expected flagged", percent(expected["expected_flagged"]), f"{idle} doing nothing"
    if (change := backtest.get("cost_change")) is not None:
        shown = f"{change:+.0%}" if round(change, 2) else "0%"
        yield "Cost against doing nothing", shown, "by the labels, over the whole log"
    elif known and expected.get("expected_cost") is not None:
        idle, now = (
            number(1000 * expected[f"{rule}_cost"], 3) for rule in ("unadjusted", "expected")
        )
        yield "Expected cost per 1,000 rows", now, f"{idle} doing nothing"
    if known and expected.get("expected_recall") is not None:
        precision = f"precision {percent(expected['expected_precision'])}; no labels used"
        yield "Expected recall now", percent(expected["expected_recall"]), precision
    if rate := status["labels"].get("prior"):
        then = f"the estimate then: {percent(status['labels']['estimate_then'][name])}"
        yield "True rate by late labels", percent(rate[name]), then


def _model(model: Stream, run: Run, points: int, smalls: int) -> Iterator[Part]:
    lead, baseline = model.lead, model.model.baseline
    large = _over_time(model, points)
    top = []
    if lead is not model and (own := _over_time(lead, points)):
        heading = f"Share of class {clip(lead.classes[0])} in segment {lead.name}"
        top.append(own.prior(lead.classes[0], heading, "large"))
    if large:
        heading = f"Share of class {clip(model.classes[0])}" + " in all segments" * bool(
            model.segments
        )
        top.append(large.prior(model.classes[0], heading, "large"))
    yield section("The prior over time", top)
    if not model.binary:
        small = _over_time(model, _SMALL_POINTS)
        yield grid(small and map(small.prior, model.classes[1 : smalls + 1]), columns=3)
        yield grid(tables.classes(model), columns=1)
    if model.segments:
        yield section("By segment", tables.standings(model.segments, "segment"))
        shown = [each for each in model.segments[: smalls + 1] if each is not lead][:smalls]
        yield grid(map(_segment_chart, shown), columns=3)
    charts = [*large.decisions(), *large.costs()] if large else []
    yield section("Decisions and their cost", charts, columns=2)
    yield grid(tables.rules(model), columns=1)
    curves = run.curves(model.model.name)
    rivals = [
        (label, colour, curves[rule])
        for rule, (label, colour) in (
            ("priorwatch", RULES["priorwatch"]),
            ("calibrated", ("Calibrated", "best")),
            ("raw", RULES["raw"]),
        )
        if rule in curves
    ]
    yield section(
        "The scores", scores.mixture(baseline, baseline.streams[lead.segment], lead.status)
    )
    graded = scores.curve_charts(rivals) if rivals else scores.reference_charts(baseline)  # type: ignore[arg-type]
    yield grid(graded, columns=2)


def _over_time(stream: Stream, points: int) -> OverTime | None:
    return OverTime(stream, stream.columns, points) if stream.columns else None


def _segment_chart(segment: Stream) -> Part:
    charts, name = _over_time(segment, _SMALL_POINTS), segment.classes[0]
    return charts and charts.prior(name, f"{segment.name}: class {clip(name)}")
