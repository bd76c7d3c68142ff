"""The page of a run: a finished replay, or a daemon as it stands."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from priorwatch.arrays import Floats
from priorwatch.engine.catalog import Catalog
from priorwatch.report import scores, tables
from priorwatch.report.canary import canary_section
from priorwatch.report.charts import RULES
from priorwatch.report.inputs import inputs_section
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
from priorwatch.report.periods import period_charts, period_length
from priorwatch.report.population import DRIFTS, Population, Record, gather
from priorwatch.report.timeline import OverTime
from priorwatch.report.trace import Trace
from priorwatch.report.verdict import Verdict, badge, judge, judge_run
from priorwatch.report.verdict.changes import gist, onset
from priorwatch.words import clip, count, title

_MOST_MODELS = 5
"""How many models are shown in full. This, and the two below, keep a page under 3 MB."""
_LEAD = 1000, 6
_OTHERS = 150, 3
"""The points of a large chart, and how many classes and segments get a small one."""
_SMALL_POINTS = 150
_ROW = 3

_NOTHING = Verdict("No data", "quiet", "No row could be scored", {})
_RIVALS = {"priorwatch": "priorwatch", "calibrated": "Calibrated only", "raw": "Raw scores"}

CurvesByRule = Callable[[str, Collection[str]], Mapping[str, scores.Curves]]
"""Given a model and some rules, their curves on the stream's own labels."""
PeriodsOf = Callable[[Population], Mapping[str, Floats]]
"""The columns of ``periods.parquet`` for a model or a segment, and each period's ``middle`` row."""


class Run(NamedTuple):
    """What a page is made from."""

    models: Sequence[Population]
    incidents: Sequence[Record]
    """The last record of each, with those that belong to no followed model."""
    accepted: int
    rejects: Mapping[str, int]
    examples: Mapping[str, str] = {}
    warnings: Sequence[str] = ()
    policies: Sequence[Record] = ()
    curves: CurvesByRule = lambda model, rules: {}
    canaries: Sequence[Record] = ()
    periods: PeriodsOf = lambda population: {}


class LiveParts(NamedTuple):
    """What a daemon puts on its page. That shows one model in full, and has links to the others."""

    verdict: Verdict
    lists: Part


def finished_run(
    summary: Record,
    catalog: Catalog,
    traces: Mapping[str, Trace],
    curves: CurvesByRule,
    periods: PeriodsOf,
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
        periods=periods,
        canaries=summary["canaries"],
    )


def run_page(
    run: Run, source: str, *, live: LiveParts | None = None, kind: str = "Replay"
) -> bytes:
    """The verdict on the most pressing model or segment, and then the evidence."""
    models, many = run.models, len(run.models) > 1
    verdict = live.verdict if live else judge_run(models, run.incidents) or _NOTHING
    shown = models[: 1 if live else _MOST_MODELS]
    listed = grid(tables.standings(models, "model"), columns=1) if many and not live else None
    warnings = [*run.warnings]
    incidents = tables.incidents(run.incidents, name_models=many or not models)
    for model in shown:
        warnings += [f"{model.name}: " * many + text for text in model.model.baseline.warnings]
    others = (
        fold(
            model.model.name,
            (el("b", model.name), pill(*badge(model.lead))),
            opening(judge(model), heading="h2"),
            _priors(model, run, *_OTHERS),
            inputs_section(model, 0),
            _effects(model, run, _OTHERS[0]),
        )
        for model in shown[1:]
    )
    facts = [source, count(run.accepted, "row")]
    facts += [count(len(models), "model")] * many
    return document(
        kind,
        facts,
        verdict.headline,
        opening(verdict, _also(run, verdict.incident)),
        notices(warnings),
        tiles(verdict.tiles),
        live.lists if live else listed,
        canary_section(run.canaries),
        el("h2.model", f"Model {models[0].name}") if many else None,
        _priors(models[0], run, *_LEAD) if models else None,
        grid(incidents, columns=1),
        inputs_section(models[0], _ROW) if models else None,
        _effects(models[0], run, _LEAD[0]) if models else None,
        section("Other models", others),
        section(
            "Input and policies" if run.policies else "Input",
            tables.rejects(run.rejects, run.examples, run.accepted),
            tables.policies(run.policies),
        ),
        live=live is not None,
    )


def _also(run: Run, told: str | None) -> Part:
    """What the verdict does not cover, but must not be missed."""
    firing = [
        alert for alert in run.incidents if alert["status"] == "firing" and alert["id"] != told
    ]
    notes = [_mention(alert, len(run.models) != 1) for alert in firing[:2]]
    notes += [count(len(firing) - 2, "more open incident")] * (len(firing) > 2)
    notes += [count(rejected := sum(run.rejects.values()), "rejected row")] * bool(rejected)
    held = [each for model in run.models for each in _held(model) if each is not run.models[0].lead]
    many = len(run.models) > 1
    names = (tables.scope(each.status, name_model=many) or each.name for each in held[:2])
    notes += [f"the policy of {name} is on hold" for name in names]
    notes += [count(len(held) - 2, "more hold")] * (len(held) > 2)
    return notes and el("p.also", el("b", "Also: "), "; ".join(notes) + ".")


def _mention(alert: Record, name_model: bool) -> str:
    where = tables.scope(alert, name_model=name_model)
    if alert["kind"] in (*DRIFTS, "performance"):
        what = (
            "worse performance" if alert["kind"] == "performance" else title(alert["kind"]).lower()
        )
        return f"{what}{where and f' in {where}'} since {onset(alert)}"
    return f"{where and f'in {where}, '}{gist(alert)}"


def _held(model: Population) -> list[Population]:
    """A hold on a model covers its segments."""
    if model.status["frozen"]:
        return [model]
    return [each for each in model.segments if each.status["frozen"]]


def _priors(model: Population, run: Run, points: int, smalls: int) -> Iterator[Part]:
    lead, top = model.lead, []
    for population in dict.fromkeys((lead, model)):
        if charts := _over_time(population, run, points):
            where = f" in segment {population.name}" if population.segment else " in all segments"
            name = population.charted[0]
            heading = f"Share of class {clip(name)}" + where * bool(model.segments)
            top.append(charts.prior(name, heading, "large"))
    yield section("Class shares over time", top)
    if not model.binary:
        small = _over_time(model, run, _SMALL_POINTS)
        others = model.charted[1:]
        names = others[: smalls if len(model.moved) > _ROW + 1 else _ROW]
        yield grid(map(small.prior, names) if small else None, columns=_ROW)
        yield grid(tables.classes(model), columns=1)
    if model.segments:
        yield section("By segment", tables.standings(model.segments, "segment"))
        rest = [each for each in model.segments[: smalls + 1] if each is not lead]
        moved = sum(bool(each.urgency) for each in rest)
        yield grid(
            (_segment_chart(each, run) for each in rest[: smalls if moved > _ROW else _ROW]),
            columns=_ROW,
        )


def _effects(model: Population, run: Run, points: int) -> Iterator[Part]:
    if charts := _over_time(model, run, points):
        if charts.periods:
            heading = f"Performance, in periods of {period_length(model)}"
            yield section(heading, period_charts(model, charts), columns=_ROW)
        cut = (_over_time(model.lead, run, points) or charts).threshold()
        yield section("Decisions and their cost", cut, charts.flagged(), charts.costs(), columns=2)
    yield grid(tables.rules(model), columns=1)
    curves = run.curves(model.model.name, _RIVALS)
    rivals = [(label, RULES[rule][1], curves[rule]) for rule, label in _RIVALS.items() if curves]
    graded = (
        scores.curve_charts(rivals) if rivals else scores.reference_charts(model.model.baseline)
    )
    # The first of them is the calibration, which shares a row with the mixture.
    yield section("The scores", scores.mixture(model.lead), next(graded, None), columns=2)
    yield grid(graded, columns=_ROW)


def _over_time(population: Population, run: Run, points: int) -> OverTime | None:
    if not population.columns:
        return None
    return OverTime(population, population.columns, points, run.periods(population))


def _segment_chart(segment: Population, run: Run) -> Part:
    charts, name = _over_time(segment, run, _SMALL_POINTS), segment.charted[0]
    return charts.prior(name, f"{segment.name}: class {clip(name)}") if charts else None
