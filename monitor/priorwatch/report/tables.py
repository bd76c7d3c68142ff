"""The tables of a run. Each leads with what moved, and says how much it leaves out."""

from collections.abc import Mapping, Sequence

from priorwatch.report.charts import RULES
from priorwatch.report.markup import Html, Part, bar, card, el, pill, table
from priorwatch.report.population import Population, Record, is_notice
from priorwatch.report.verdict import Tone
from priorwatch.report.verdict.changes import onset
from priorwatch.report.verdict.judging import BADGES
from priorwatch.report.verdict.situation import situation_of
from priorwatch.words import (
    capital,
    change,
    clip,
    count,
    name_of,
    number,
    percent,
    place,
    span,
    threshold,
    title,
)

MOST_ROWS = 12
_MOST_LISTED = 30


def rest(total: int, shown: int, noun: str, which: str = "") -> str:
    """The line under a table that is not whole."""
    return f"and {count(total - shown, f'more {noun}')}{which}" if total > shown else ""


def scope(record: Record, *, name_model: bool) -> str:
    """The model and segment of an alert or a policy."""
    names = [record["model"]] * name_model + [record["segment"]]
    return " / ".join(name_of(name) for name in names if name)


def standings(populations: Sequence[Population], noun: str) -> Html:
    """Models or segments."""

    def row(population: Population) -> list[Part]:
        lead, name = population.lead, population.name
        situation = situation_of(lead)
        share, force, alert = situation.shares[0], situation.in_force, situation.incident
        known = situation.standing not in ("unreliable", "too_little_data")
        where = f" in {lead.name}" * (lead is not population)
        held = el("small.prose", f"On hold: {force.reason}") if lead.status["frozen"] else None
        return [
            el("div.name", name),
            (pill(*BADGES[situation.topic]), where, held),
            *[clip(share.name)] * (not binary),
            percent(share.reference),
            (
                percent(share.estimate) if known else "-",
                el("small", situation.moment) if lead.as_of else None,
            ),
            span(share.low, share.high) if known else "-",
            *[_thresholds(force.thresholds)] * cuts,
            el("span.whole", onset(alert)) if alert else "",
            f"{population.status['rows']:,}",
            *[change(population.paid("calibrated"), population.paid("priorwatch"))] * graded,
        ]

    pressing = sum(bool(each.lead.urgency) for each in populations)
    shown = [*populations[: min(max(pressing, MOST_ROWS), _MOST_LISTED)]]
    shown += [each for each in populations[len(shown) :] if each.status["frozen"]][:_MOST_LISTED]
    binary = len({tuple(each.classes) for each in shown}) == 1 and shown[0].binary
    graded = any(each.paid("calibrated") for each in shown)
    cuts = any(each.lead.thresholds and not each.lead.segments for each in shown)
    head = [capital(noun), "State", *["Class"] * (not binary), ">Reference"]
    head += [">At the end" if shown[0].finished else ">Now", ">95% interval"]
    head += [*[">Raw threshold"] * cuts, "Since", ">Rows", *[">Cost change"] * graded]
    note = f"{pressing:,} of {count(len(populations), noun)} moved or had an incident."
    note += f" Shares are of class {clip(shown[0].classes[0])}." * binary
    note += " Thresholds are proposed, not applied." * (cuts and shown[0].model.limits.shadow)
    note += " The cost is compared with doing nothing." * graded
    left_out = rest(len(populations), len(shown), noun)
    return card(f"{capital(noun)}s", note, table(head, map(row, shown), left_out))


def _thresholds(pair: tuple[float, float] | None) -> Part:
    if pair is None:
        return "-"
    old, new = map(threshold, pair)
    return new, el("small", f"was {old}") if old != new else None


def classes(population: Population) -> Html:
    """Each class's share, then and now."""
    status, names = population.status, population.classes[:MOST_ROWS]
    most = max(status["estimate"][name] for name in names) or 1
    rows = (
        [
            clip(name),
            percent(status["reference"][name]),
            percent(status["estimate"][name]),
            bar(status["estimate"][name] / most),
            span(status["low"][name], status["high"][name]),
            percent((status["cross_check"] or {}).get(name)),
            percent(status["policy"]["applied"][name]),
        ]
        for name in names
    )
    now = ">At the end" if population.finished else ">Now"
    head = "Class", ">Reference", now, "", ">95% interval", ">Cross-check", ">Applied"
    note = (
        "Those that moved most come first. The cross-check is a second estimate, from the "
        "predicted classes alone. Applied is the share that decisions assume."
    )
    if population.state not in ("stable", "shifted", "drifted"):
        note = "These estimates cannot be relied on at present."
    left_out = rest(len(population.classes), len(names), "class", " that moved less")
    return card("Classes", note, table(head, rows, left_out))


def rules(population: Population) -> Html | None:
    """What each way of deciding came to on the labelled rows."""
    backtest = population.backtest
    if not backtest.get("labelled"):
        return None
    overall = backtest["overall"]
    shares = ["flagged"] * population.binary + ["accuracy", "precision", "recall"]
    plain = ["total_cost", *["roc_auc"] * population.binary, "log_loss", "calibration_error"]
    rows = (
        [
            label,
            *(percent(overall[rule].get(key)) for key in shares),
            *(_fixed(key, overall[rule].get(key)) for key in plain),
        ]
        for rule, (label, _) in RULES.items()
    )
    note = f"On {count(backtest['labelled'], 'labelled row')}."
    if backtest["selective_labels"]:
        note += " Flagged rows got labels at another rate than the rest, so these are biased."
    head = ["Deciding by", *(f">{title(key)}" for key in (*shares, *plain))]
    return card("Four ways of deciding", note, table(head, rows))


def _fixed(key: str, value: float | None) -> str:
    return number(value) if value is None or key == "total_cost" else f"{value:.4f}"


def incidents(alerts: Sequence[Record], *, name_models: bool) -> Html | None:
    """Open incidents, then the latest of those that ended."""

    def row(alert: Record) -> list[Part]:
        firing = alert["status"] == "firing"
        tone: Tone = "shift" if alert["kind"] == "prior_shift" else "bad"
        where = scope(alert, name_model=name_models)
        return [
            pill(title(alert["kind"]), tone if firing and not is_notice(alert) else "quiet"),
            _point(alert["onset_ts"], alert["onset_row"]),
            el("span.whole", "still open") if firing else _point(alert["ts"], alert["row"]),
            el("div.prose", where and el("b", f"{where}: "), alert["message"]),
        ]

    if not alerts:
        return None
    ordered = sorted(alerts, key=lambda alert: (alert["status"] != "firing", -alert["onset_row"]))
    rows, left_out = map(row, ordered[:_MOST_LISTED]), rest(len(alerts), _MOST_LISTED, "incident")
    return card("Incidents", "", table(("Kind", "From", "Until", "Last message"), rows, left_out))


def _point(ts: str | None, row: int) -> Html:
    return el("span.whole", place(ts, row), el("small", place(None, row)) if ts and row else None)


def rejects(reasons: Mapping[str, int], examples: Mapping[str, str], accepted: int) -> Html:
    """Rejected rows by reason, the commonest first."""
    if not (total := sum(reasons.values())):
        return card("Rejected rows", "None of the rows read.")
    ordered = sorted(reasons, key=lambda reason: -reasons[reason])[:MOST_ROWS]
    rows = (
        [
            el("div.prose", clip(examples.get(reason, reason), 160)),
            f"{reasons[reason]:,}",
            bar(reasons[reason] / total),
        ]
        for reason in ordered
    )
    head = "Reason" + ", with an example" * bool(examples), ">Rows", ""
    note = f"{count(total, 'row')}, or {percent(total / (total + accepted))} of those read."
    return card("Rejected rows", note, table(head, rows, rest(len(reasons), MOST_ROWS, "reason")))


def policies(current: Sequence[Record]) -> Html | None:
    """The policies in force."""
    rows = (
        [
            scope(policy, name_model=True),
            str(policy["version"]),
            number(policy["raw_threshold"]),
            _point(policy["ts"], policy["row"]),
            el("div.prose", policy["reason"]),
        ]
        for policy in current[:MOST_ROWS]
    )
    head = "Model", ">Version", ">Raw threshold", "Since", "Reason"
    left_out = rest(len(current), MOST_ROWS, "model or segment")
    return card("Policies in force", "", table(head, rows, left_out)) if current else None
