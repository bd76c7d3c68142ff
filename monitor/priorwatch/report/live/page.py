"""The page of a daemon: a run's, with what only the present of a stream has."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import NamedTuple

from priorwatch.report.live import lists
from priorwatch.report.live.label_counts import LabelCounts
from priorwatch.report.live.late_labels import clock_time, label_tile, labelled_rates
from priorwatch.report.markup import document, el, grid, opening
from priorwatch.report.monitoring import LiveParts, Run, run_page
from priorwatch.report.population import Population, Record, Urgency
from priorwatch.report.verdict import Verdict, judge, judge_run
from priorwatch.words import about, clip, count, listing, place

_FRESH = timedelta(minutes=1)
_RECENT_EVENTS = timedelta(minutes=15)
"""A figure is of "now" only if it was made so lately, and from events so recent."""


class Present(NamedTuple):
    """The daemon's own circumstances."""

    now: datetime
    source: str
    behind: int
    """About how many rows it has yet to catch up on."""
    trouble: str | None
    """Why it is not ready."""
    updated: Mapping[str, float]
    """The wall-clock time of each model's last estimate."""
    labels: Mapping[str, LabelCounts]


def live_page(run: Run, present: Present, chosen: str | None) -> tuple[bytes, bool]:
    """The page, and whether there is such a model. The ``chosen`` or most pressing one leads."""
    models = run.models
    garbage = [
        alert
        for alert in run.incidents
        if (alert["model"], alert["status"], alert["details"].get("cause"))
        == ("", "firing", "rejects")
    ]
    for model in models:
        _date(model, present, interrupted=bool(garbage))
    shown = [model for model in models if chosen in (None, model.model.name)][:1]
    if models and not shown:
        return _not_found(run, present, chosen or ""), False
    counts = _take_labels(shown[0], present) if shown else None

    verdict = judge_run(models, run.incidents) or _starting()
    if garbage and all(model.lead.urgency < Urgency.INPUT for model in shown):
        verdict = judge_run([], garbage) or verdict
    elif chosen is not None and shown:
        verdict = judge(shown[0], name_model=len(models) > 1)
    if verdict.tiles and counts:
        verdict = verdict._replace(tiles=[*verdict.tiles, label_tile(shown[0], counts)])

    if present.behind and models:
        verdict = _catching_up(verdict, shown[0], present)
    elif present.trouble and models and verdict.tone == "good":
        verdict = _set_aside(verdict, "Not ready", f"The daemon is not ready: {present.trouble}")
    elif present.trouble:
        run = run._replace(warnings=[f"the daemon is not ready: {present.trouble}"])
    cards = lists.holds(models), lists.model_list(models, chosen) if len(models) > 1 else None
    run = run._replace(
        models=[*shown, *(model for model in models if model not in shown)],
        incidents=[alert for alert in run.incidents if _concerns(alert, chosen)],
        policies=[model.status["policy"] for model in shown],
    )
    parts = LiveParts(verdict, grid(cards, columns=1))
    kind = "Catching up" if present.behind else "Live"
    return run_page(run, present.source, kind=kind, live=parts), True


def _concerns(alert: Record, chosen: str | None) -> bool:
    """One model's page keeps the open incidents of the others, but not their past."""
    return chosen in (None, alert["model"]) or alert["status"] == "firing"


def _take_labels(model: Population, present: Present) -> LabelCounts | None:
    counts = present.labels.get(model.model.name)
    if counts and counts.baseline != model.model.baseline.fingerprint:
        counts = None
    model.labelled = labelled_rates(model, counts)
    return counts


def _date(model: Population, present: Present, *, interrupted: bool) -> None:
    """Give figures that are not of the present their date."""
    status, updated = model.status, present.updated.get(model.model.name)
    old = updated is None or present.now.timestamp() - updated > _FRESH.total_seconds()
    if status["ts"]:
        old = old or present.now - datetime.fromisoformat(status["ts"]) > _RECENT_EVENTS
    if status["rows"] and (old or interrupted or present.behind or model.stale):
        made = clock_time(updated * 1e6) if updated and not present.behind else None
        date = made if made and not status["ts"] else place(status["ts"], status["rows"])
        for population in (model, *model.segments):
            population.as_of = date


def _starting() -> Verdict:
    why = "The daemon is starting or, on Kafka, no learner has saved its work yet."
    return Verdict("Starting", "quiet", "There are no estimates yet", {"Why": why})


def _catching_up(verdict: Verdict, model: Population, present: Present) -> Verdict:
    headline = f"Catching up: about {about(present.behind)} rows behind"
    if (ts := model.status["ts"]) and (age := present.now - datetime.fromisoformat(ts)) > _FRESH:
        headline += f", at events from {_roughly(age)} ago"
    return _set_aside(verdict, "Catching up", headline)


def _set_aside(verdict: Verdict, badge: str, headline: str) -> Verdict:
    """What was last known is no verdict on the present, and no ground for advice."""
    answers = {key: text for key, text in verdict.answers.items() if key != "What to do"}
    answers = {"So far": f"{verdict.headline}.", **answers}
    return verdict._replace(badge=badge, tone="quiet", headline=headline, answers=answers)


def _roughly(age: timedelta) -> str:
    """
    >>> _roughly(timedelta(minutes=90)), _roughly(timedelta(days=3))
    ('90 minutes', '3 days')
    """
    units = {"day": timedelta(days=1), "hour": timedelta(hours=1)}
    name = next((name for name, unit in units.items() if age >= 2 * unit), "minute")
    return count(age / units.get(name, timedelta(minutes=1)), name)


def _not_found(run: Run, present: Present, name: str) -> bytes:
    headline, answers = f"There is no model named {clip(name)}", {}
    own = [
        alert for alert in run.incidents if (alert["model"], alert["status"]) == (name, "firing")
    ]
    if own:
        answers["Why"] = f"An incident is open: {own[0]['message']}."
    names = [model.model.name for model in run.models]
    if like := get_close_matches(name[:200], names):
        answers["Similar names"] = f"{listing([clip(each) for each in like])}."
    back = el("p.also", el("a", "Go to the most pressing model", href="?"))
    return document(
        "Live",
        [present.source, count(len(names), "model")],
        headline,
        opening(Verdict("Not found", "quiet", headline, answers), back),
        grid(lists.model_list(run.models, None), columns=1),
        live=True,
    )
