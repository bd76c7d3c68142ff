"""A run's verdict in a few short lines, for a terminal."""

from collections.abc import Iterator, Sequence

from priorwatch.report.population import Population, Record, Urgency
from priorwatch.report.verdict import changes, decisions
from priorwatch.report.verdict.judging import account, judge, judge_run, likely_cause, strays
from priorwatch.report.verdict.situation import Share, Situation, WholeLog, situation_of
from priorwatch.words import change, clip, count, move, percent, span, threshold

MOST = 5
"""How many models, segments, classes or reasons are named."""


def brief(models: Sequence[Population], incidents: Sequence[Record] = ()) -> Iterator[str]:
    """The page's headline; then for each model its end, its whole log, and what to do."""
    opening, loose = judge_run(models, incidents), strays(models, incidents)
    verdicts = [judge(model, name_model=len(models) > 1) for model in models[:MOST]]
    if opening and opening.headline not in (verdict.headline for verdict in verdicts):
        yield opening.headline
    yield from (f"  {alert['message']}" for alert in loose[:MOST])
    for model, verdict in zip(models, verdicts, strict=False):
        yield verdict.headline
        yield from (f"  {line}" for line in _model(model))
        yield f"  what to do: {verdict.answers['What to do']}"
    if len(models) > MOST:
        yield f"and {count(len(models) - MOST, 'more model')}"


def cost_change(backtest: Record | None, limited: bool) -> Iterator[str]:
    """How the cost compares with doing nothing, if labels tell."""
    if backtest and backtest.get("cost_change") is not None:
        rules = backtest["overall"]
        shown = change(rules["calibrated"]["total_cost"], rules["priorwatch"]["total_cost"])
        words = "cost unchanged" if shown == "0%" else f"cost {shown}"
        yield words + " (against no review capacity)" * limited


def _model(model: Population) -> Iterator[str]:
    lead, whole = situation_of(model.lead), situation_of(model)
    overall = ", all segments" * bool(model.segments)
    told = lead.incident["id"] if lead.incident else None
    said = f"{changes.headline(lead)}; "
    yield from (clause.removeprefix(said) for clause in changes.evidence(lead))
    if cause := likely_cause(lead):
        yield f"likely cause: {cause}"
    if model.lead is not model:
        yield _segment(lead)
    if whole.standing != "too_little_data":
        first, *others = whole.shares[: MOST if whole.standing == "shifted" else 1]
        yield f"{whole.moment}{overall}: {_standing(whole, first)}"
        yield from (f"  {_move(share)}" for share in others)
    moved = [each for each in model.segments if each.urgency > Urgency.ENDED]
    moved = [each for each in moved if each.incident and each is not model.lead]
    yield from (_segment(situation_of(each)) for each in moved[:MOST])
    if len(moved) > MOST:
        yield f"and {count(len(moved) - MOST, 'more segment')} with open incidents"
    for alert in model.status["incidents"]:
        if alert["id"] not in (told, (whole.drift or {}).get("id")):
            yield f"also: {alert['message']}"
    if log := account(model, lead):
        paid = cost_change(model.backtest, bool(model.model.limits.review_capacity))
        yield "; ".join([f"whole log{overall}: {_whole_log(log)}", *paid])
    where = f" in segment {model.lead.name}" * (model.lead is not model)
    yield f"in force{where}: {decisions.rule(lead, short=True)}"


def _move(share: Share) -> str:
    shown = move(share.reference, share.estimate)
    if percent(share.reference) == percent(share.estimate):
        shown = percent(share.estimate)
    return f"class {clip(share.name)}: {shown} ({span(share.low, share.high)})"


def _standing(situation: Situation, share: Share) -> str:
    drift, remark = situation.drift, changes.remark(situation)
    since = f" since {changes.onset(drift)}" if drift and drift["status"] == "firing" else ""
    if situation.standing == "unreliable":
        return remark + since
    if situation.standing == "drifted":
        return f"{_move(share)}; other drift{since}"
    if situation.standing == "shifted" and situation.topic == "labels":
        return f"{_move(share)}; prior shift{since}"
    if situation.standing == situation.topic == "too_weak":
        return _move(share)
    return (
        _move(share)
        + since
        + (", " if remark.startswith("which") else "; ") * bool(remark)
        + remark
    )


def _segment(situation: Situation) -> str:
    line = f"segment {situation.population.name}: {_standing(situation, situation.shares[0])}"
    if situation.in_force.thresholds:
        old, new = map(threshold, situation.in_force.thresholds)
        line += f"; raw threshold {old} -> {new}" * (old != new and not situation.in_force.shadow)
    return line


def _whole_log(log: WholeLog) -> str:
    share = log.share
    line = f"class {clip(share.name)} averaged {percent(share.estimate)}"
    line += f" ({span(share.low, share.high)})"
    if log.extremes:
        line += ", from {} to {} by period".format(*map(percent, log.extremes))
    if log.actual is not None:
        line += f"; {percent(log.actual)} by the labels"
    if log.flagged:
        line += "; flagged {} -> {}".format(*map(percent, log.flagged))
    return line + f", and {percent(log.peak)} at most" * bool(log.peak)
