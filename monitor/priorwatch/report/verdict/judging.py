"""The verdict that opens a page: a badge, a headline, answers and tiles, all of one situation."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from priorwatch.report.population import Population, Record, Urgency, is_notice
from priorwatch.report.verdict import changes, decisions
from priorwatch.report.verdict.situation import (
    Situation,
    Topic,
    WholeLog,
    situation_of,
    topic_of,
    whole_log,
)
from priorwatch.words import capital, change, clip, count, percent, span, threshold

Tone = Literal["good", "shift", "bad", "quiet"]
Tile = tuple[str, str, str]
"""A name, a value and a note."""

BADGES: dict[Topic, tuple[str, Tone]] = {
    "too_little_data": ("Too little data", "quiet"),
    "too_weak": ("Too weak", "quiet"),
    "stable": ("Stable", "good"),
    "ended": ("Back to normal", "good"),
    "accepted": ("Accepted", "good"),
    "shifted": ("Prior shift", "shift"),
    "drifted": ("Other drift", "bad"),
    "unreliable": ("Broken scores", "bad"),
    "interrupted": ("Data quality", "bad"),
    "labels": ("Seen in labels", "bad"),
    "data_quality": ("Data quality", "bad"),
    "silence": ("Silence", "bad"),
    "performance": ("Performance", "bad"),
    "new_segment": ("New segment", "quiet"),
}


class Verdict(NamedTuple):
    """How a page opens."""

    badge: str
    tone: Tone
    headline: str
    answers: dict[str, str]
    """By question."""
    tiles: Sequence[Tile] = ()
    incident: str | None = None
    """The id of the open incident that it speaks of."""


def badge(population: Population) -> tuple[str, Tone]:
    """A model's or a segment's state in a word or two."""
    return BADGES[topic_of(population)]


def judge(model: Population, *, name_model: bool = False) -> Verdict:
    """The verdict on a model, or on the segment of it that leads."""
    lead = model.lead
    situation = situation_of(lead)
    where = [f"segment {lead.name}"] * (lead.segment is not None)
    where += [f"model {model.name}"] * name_model
    headline = f"in {' of '.join(where)}, " * bool(where) + changes.headline(situation)
    whole = account(model, situation)
    answers = {
        "What changed": changes.what_changed(situation),
        "Likely cause": f"{capital(cause)}." if (cause := likely_cause(situation)) else "",
        "When": changes.when(situation),
        "Over the whole log": changes.over_the_log(whole, bool(model.segments)) if whole else "",
        "In force": decisions.in_force(situation),
        "What it costs": decisions.cost(situation),
        "What to do": decisions.advice(situation),
    }
    return Verdict(
        *BADGES[situation.topic],
        capital(headline),
        {question: answer for question, answer in answers.items() if answer},
        [*_tiles(situation, whole if lead is model else None)],
        situation.incident["id"] if situation.incident else None,
    )


def likely_cause(situation: Situation) -> str:
    """What the inputs say of the drift that the verdict is about. Other alerts are quoted whole."""
    drift = situation.drift
    told = drift and (drift["status"] == "firing" or situation.topic == "ended")
    if situation.incident and situation.incident["details"].get("cause") == "input":
        return ""
    return str(drift["details"].get("likely_cause") or "") if drift and told else ""


def account(model: Population, situation: Situation) -> WholeLog | None:
    """The whole log, for the class that the verdict is about."""
    if situation.standing == "too_little_data":
        return None
    found = model.status.get("labels_contradict")
    name = situation.ending.name if situation.ending else situation.shares[0].name
    return whole_log(model, found["class"] if found else name)


def strays(models: Sequence[Population], incidents: Sequence[Record]) -> list[Record]:
    """The open incidents of no followed model: rows that name none, or one without a baseline."""
    own = {alert["id"] for model in models for alert in model.status["incidents"]}
    return [
        alert
        for alert in incidents
        if alert["status"] == "firing" and alert["segment"] is None and alert["id"] not in own
    ]


def judge_run(models: Sequence[Population], incidents: Sequence[Record]) -> Verdict | None:
    """The verdict on the first model, unless that is in no trouble and the input is."""
    urgency = models[0].lead.urgency if models else Urgency.CALM
    faults = [alert for alert in strays(models, incidents) if not is_notice(alert)]
    if faults and urgency < Urgency.PERFORMANCE:
        alert = faults[0]
        answers = {
            "What changed": f"{capital(alert['message'])}.",
            "When": f"Since {changes.onset(alert)}." if alert["onset_ts"] else "It is still open.",
            "What to do": decisions.REMEDIES["data_quality"],
        }
        headline = capital(changes.gist(alert))
        return Verdict(*BADGES["data_quality"], headline, answers, incident=alert["id"])
    if not models:
        return None
    verdict = judge(models[0], name_model=len(models) > 1)
    if len(models) > 1 and all(each.state == "stable" and not each.lead.urgency for each in models):
        return verdict._replace(headline=f"No alert in any of the {count(len(models), 'model')}")
    return verdict


def _tiles(situation: Situation, whole: WholeLog | None) -> Iterator[Tile]:
    yield _share_tile(situation)
    force, paid, outlook = situation.in_force, situation.paid, situation.outlook
    if ending := situation.ending:
        yield "By the labels", percent(ending.rate), f"of the last {ending.rows:,}"
    if force.thresholds:
        old, new = map(threshold, force.thresholds)
        label = "Proposed raw threshold" if force.shadow else "Raw threshold"
        yield label, new, "as at the reference" if old == new else f"{old} at the reference"
    if whole and whole.flagged:
        first, last = map(percent, whole.flagged)
        yield "Flagged, last tenth", last, f"{first} in the first tenth"
    elif outlook and outlook.flagged:
        idle, flagged = map(percent, outlook.flagged)
        yield "Expected flagged", flagged, f"{idle} doing nothing"
    if paid and paid.idle and not force.shadow:
        shown = change(paid.idle, paid.corrected)
        yield (
            "Cost against doing nothing",
            "Same" if shown == "0%" else shown,
            "by the labels, over the whole log",
        )
    elif outlook:
        idle, cost = map(decisions.per_thousand, outlook.cost)
        label = "Cost per 1,000 rows if applied" if force.shadow else "Expected cost per 1,000 rows"
        yield label, cost, f"{idle} doing nothing"
    if outlook and outlook.recall is not None:
        label = f"Expected {'mean ' * (not situation.population.binary)}recall {situation.moment}"
        note = "nothing is flagged"
        if outlook.precision is not None:
            note = f"precision {percent(outlook.precision)}"
        yield label, percent(outlook.recall), note
    labels, name = situation.population.status["labels"], situation.shares[0].name
    if (rate := labels.get("prior")) and not (ending or situation.population.labelled):
        then = f"the scores alone said {percent(labels['estimate_then'][name])}"
        yield "True rate by late labels", percent(rate[name]), then


def _share_tile(situation: Situation) -> Tile:
    share = situation.shares[0]
    label, usual = f"Class {clip(share.name, 24)}", f"{percent(share.reference)} in the reference"
    if situation.standing == "too_little_data":
        return label, "Too few rows", usual
    if situation.standing == "unreliable":
        return f"{label} {situation.moment}", "Unknown", usual
    note = f"{span(share.low, share.high)}; {usual}"
    return f"{label} {situation.moment}", percent(share.estimate), note
