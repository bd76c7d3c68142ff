"""A run's verdict in a few short lines, for a terminal."""

from collections.abc import Iterator, Sequence

from priorwatch.report.population import Population, Record
from priorwatch.report.verdict.judging import STATES, interval, judge, onset, trouble
from priorwatch.words import count, percent, threshold

MOST = 5
"""How many models, segments, classes or reasons are named."""


def brief(models: Sequence[Population]) -> Iterator[str]:
    """What moved, since when, and what was done about it; then what to do."""
    for model in models[:MOST]:
        title = f"{model.model.name}: " * (len(models) > 1)
        first, *others = _moves(model)
        yield title + "; ".join([first, *_effects(model)])
        yield from (title + move for move in others)
        if alert := trouble(model):
            yield title + alert["message"]
        moved = [each for each in model.segments if each.incidents]
        for segment in moved[:MOST]:
            yield f"{title}segment {segment.segment}: {_moves(segment)[0]}"
        if len(moved) > MOST:
            yield f"{title}and {count(len(moved) - MOST, 'more segment')} with incidents"
    if len(models) > MOST:
        yield f"and {count(len(models) - MOST, 'more model')}"
    if models:
        lead = models[0].lead
        where = [lead.model.name] * (len(models) > 1) + [lead.name] * (lead.segment is not None)
        place = f" ({', '.join(where)})" if where else ""
        yield f"what to do{place}: {judge(lead).answers['What to do']}"


def cost_change(backtest: Record | None, limited: bool) -> Iterator[str]:
    """How the cost compares with doing nothing, if labels tell."""
    if (change := (backtest or {}).get("cost_change")) is not None:
        words = f"cost {change:+.0%}" if round(change, 2) else "cost unchanged"
        yield words + " (against no review capacity)" * limited


def _moves(population: Population) -> list[str]:
    status = population.status
    if not status["rows"]:
        return ["no rows"]
    if population.state not in ("stable", "shifted", "drifted"):
        return [STATES[population.state]]
    lines = [
        f"class {name}: {percent(status['reference'][name])} -> "
        f"{percent(status['estimate'][name])} ({interval(status, name)})"
        for name in (
            population.moved[:MOST] if population.state == "shifted" else population.classes[:1]
        )
    ]
    if alert := population.latest("prior_shift", "firing"):
        lines[0] += f" since {onset(alert)}"
    if population.state in STATES:
        lines[0] += f"; {STATES[population.state]}"
    return lines


def _effects(model: Population) -> Iterator[str]:
    if model.thresholds:
        old, new = map(threshold, model.thresholds)
        change = f"{old} -> {new}" if old != new else old
        yield f"raw threshold {change}" + " (shadow: not applied)" * model.model.limits.shadow
    costs = model.backtest
    if model.binary and costs.get("flagged_end") is not None:
        yield f"flagged {percent(costs['flagged_start'])} -> {percent(costs['flagged_end'])}"
    yield from cost_change(costs, bool(model.model.limits.review_capacity))
