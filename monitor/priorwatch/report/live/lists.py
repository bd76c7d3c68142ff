"""The live page's lists. They leave nothing out and go by name, so that no row changes place."""

from collections.abc import Sequence
from urllib.parse import quote

from priorwatch.report.markup import Html, Part, card, el, pill, table
from priorwatch.report.population import Population, Record, Urgency
from priorwatch.report.tables import scope
from priorwatch.report.verdict import badge
from priorwatch.report.verdict.changes import onset
from priorwatch.words import clip, count, listing, percent, place, threshold

_NAMED = 5


def link(model: Population, *, current: bool = False) -> Html:
    """A model's name, which leads to its own page."""
    address = f"?model={quote(model.model.name, safe='')}"
    return el("a", model.name, href=address, aria_current="page" if current else None)


def model_list(models: Sequence[Population], chosen: str | None) -> Html:
    """Every model, with a box to search them. ``models`` come with the most pressing first."""

    def row(model: Population) -> list[Part]:
        lead = model.lead
        status, name = lead.status, lead.moved[0]
        known = lead.state not in ("unreliable", "too_little_data")
        held = any(each.status["frozen"] for each in (model, *model.segments))
        state = pill(*badge(lead)), f" in {lead.name}" * (lead is not model), ", on hold" * held
        return [
            el("div.name", link(model, current=model.model.name == chosen)),
            state,
            clip(name),
            percent(status["reference"][name]),
            percent(status["estimate"][name]) if known else "-",
            el("span.whole", lead.as_of or "now") if known else "",
            "by segment" if lead.segments and _cut(status) != "-" else _cut(status),
            el("span.whole", onset(lead.incident)) if lead.incident else "",
            f"{model.status['rows']:,}",
        ]

    troubled = [model for model in models if model.lead.urgency >= Urgency.MINOR]
    note = f"None of {count(len(models), 'model')} has an open incident."
    if troubled:
        names = [model.name for model in troubled[:_NAMED]]
        names += [f"{len(troubled) - _NAMED:,} more"] * (len(troubled) > _NAMED)
        note = f"Of {count(len(models), 'model')}, incidents are open in {listing(names)}."
    head = ["Model", "State", "Class", ">Reference", ">Estimate", "As of", ">Raw threshold"]
    rows = map(row, sorted(models, key=lambda model: model.model.name))
    prompt = "Search by name or state"
    return card(
        "Models",
        note,
        el("input", type="search", placeholder=prompt, aria_label=prompt),
        el("div.long.searched", table([*head, "Incident since", ">Rows"], rows)),
        el("p.unmatched.rest", "No model matches.", hidden=""),
    )


def holds(models: Sequence[Population]) -> Html | None:
    """Every policy that an operator holds."""

    def row(population: Population) -> list[Part]:
        status, name = population.status, population.moved[0]
        hold = status["hold"]
        return [
            el("div.name", scope(status, name_model=True)),
            el("div.prose", hold["reason"]),
            _cut(status),
            clip(name),
            percent(status["policy"]["applied"][name]),
            el("span.whole", place(hold["ts"], hold["row"])),
        ]

    held = [each for model in models for each in (model, *model.segments) if each.status["hold"]]
    held.sort(key=lambda each: (each.model.name, each.index))
    head = "Model or segment", "Order", ">Raw threshold", "Class", ">Share assumed", "Held from"
    note = "These policies do not follow the estimate until you run priorwatch policy release."
    return card("On hold", note, el("div.long", table(head, map(row, held)))) if held else None


def _cut(status: Record) -> str:
    cut = status["policy"]["raw_threshold"]
    return "-" if cut is None else threshold(cut)
