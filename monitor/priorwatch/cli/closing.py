"""The few plain lines that end a replay or an estimate, made from its summary."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from priorwatch.cli.printing import count, percent, say, table, warn
from priorwatch.errors import InputError

Record = Mapping[str, Any]

MOST = 5
"""How many models, segments, classes or reasons are named."""

_STATES = {
    "too_little_data": "too little data to tell",
    "stable": "no shift now",
    "unreliable": "the scores moved in a way that no prior explains, so the estimate is unreliable",
    "too_weak": "this model is too weak to reveal its priors, so it is left alone",
}


def close(summary: Record, lines: list[str], out: str) -> None:
    """Print the counts, ``lines`` and where the results are. A log with no good row is an error."""
    for name, model in list(summary["models"].items())[:MOST]:
        warn(_titled(summary, name) + message for message in model["warnings"])
    warn(summary["warnings"])
    reasons, examples = summary["rejected_by_reason"], summary["rejected_examples"]
    if reasons and not summary["rows"]:
        raise InputError(
            f"every row was rejected (see {out}/rejected.jsonl): {examples[next(iter(reasons))]}"
        )
    say(f"{count(summary['rows'], 'row')} scored, {summary['rejected']:,} rejected")
    say(
        *(
            f"  {rows:,} like this: {examples[reason]}"
            for reason, rows in list(reasons.items())[:MOST]
        )
    )
    say(*lines, f"results in {out}")


def _titled(summary: Record, name: str) -> str:
    return f"{name}: " if len(summary["models"]) > 1 else ""


def replay_lines(summary: Record) -> list[str]:
    """What moved, since when, and what was done about it."""
    lines = []
    models = sorted(summary["models"].values(), key=lambda m: (not m["incidents"], -m["rows"]))
    for model in models[:MOST]:
        title = _titled(summary, model["model"])
        first, *others = _moves(model)
        lines += [title + "; ".join([first, *_effects(model)]), *(title + move for move in others)]
        moved = [each for each in model["segments"].values() if each["incidents"]]
        for segment in sorted(moved, key=lambda each: -each["rows"])[:MOST]:
            lines.append(f"{title}segment {segment['segment']}: {_moves(segment)[0]}")
        if len(moved) > MOST:
            lines.append(f"{title}and {count(len(moved) - MOST, 'more segment')} with incidents")
    if len(models) > MOST:
        lines.append(f"and {count(len(models) - MOST, 'more model')}")
    kinds = ", ".join(f"{total} {kind}" for kind, total in summary["incidents_by_kind"].items())
    return [*lines, f"incidents: {kinds or 'none'}"]


def _most_moved(record: Record) -> list[str]:
    """Classes, by how far they moved relative to their size. Of two, only the positive one."""
    before, after = record["reference"], record["estimate"]
    if len(before) == 2:
        return list(before)[1:]
    return sorted(before, key=lambda name: -abs(math.sqrt(after[name]) - math.sqrt(before[name])))


def _interval(record: Record, name: str) -> str:
    return f"{percent(record['low'][name])[:-1]} to {percent(record['high'][name])[:-1]}"


def _moves(status: Record) -> list[str]:
    if not status["rows"]:
        return ["no rows"]
    if status["state"] not in ("stable", "shifted"):
        return [_STATES[status["state"]]]
    lines = [
        f"class {name}: {percent(status['reference'][name])} -> "
        f"{percent(status['estimate'][name])} ({_interval(status, name)})"
        for name in _most_moved(status)[: MOST if status["state"] == "shifted" else 1]
    ]
    for alert in status["incidents"]:
        if alert["kind"] == "prior_shift":
            time, row = alert["onset_ts"], f"row {alert['onset_row']:,}"
            lines[0] += f" since {time[:16].replace('T', ' ') + ' UTC' if time else row}"
    if status["state"] in _STATES:
        lines[0] += f"; {_STATES[status['state']]}"
    return lines


def _effects(model: Record) -> Iterator[str]:
    before, policy = model["first_policy"]["raw_threshold"], model["policy"]
    after = (policy["proposed"] or policy).get("raw_threshold")
    if before is not None and after is not None:
        # Near 1, three digits would show no difference.
        old, new = (f"{each:.{5 if 0.99 < each < 1 else 3}g}" for each in (before, after))
        change = f"{old} -> {new}" if old != new else old
        yield f"raw threshold {change}" + " (shadow: not applied)" * bool(policy["proposed"])
    costs = model["costs"] or {}
    if len(model["reference"]) == 2 and costs.get("flagged_end") is not None:
        yield f"flagged {percent(costs['flagged_start'])} -> {percent(costs['flagged_end'])}"
    yield from _cost(model)


def _cost(model: Record) -> Iterator[str]:
    if (change := (model["costs"] or {}).get("cost_change")) is not None:
        yield f"cost {change:+.0%}" if round(change, 2) else "cost unchanged"


def estimate_lines(summary: Record) -> list[str]:
    """Each model's estimate, with the confusion matrix's beside it."""
    lines = []
    for name, model in list(summary["models"].items())[:MOST]:
        classes = _most_moved(model)
        if len(classes) <= 20:
            classes = list(model["reference"])
        rows = [["class", "reference", "EM", "95% interval", "confusion matrix", "applied"]]
        for each in classes[:20]:
            before, after, check, applied = (
                percent((model[key] or {}).get(each))
                for key in ("reference", "estimate", "cross_check", "applied")
            )
            rows.append([each, before, after, _interval(model, each), check, applied])
        verdict = ["the prior has shifted" if model["shifted"] else "no shift shown"]
        verdict += [_STATES["unreliable"]] * (not model["reliable"])
        verdict += ["EM did not converge"] * (not model["converged"])
        if model["raw_threshold"] is not None:
            verdict.append(f"raw threshold {model['raw_threshold']:.4g}")
        verdict += _cost(model)
        lines += [_titled(summary, name) + "; ".join(verdict), *table(rows)]
        if len(classes) > 20:
            lines.append(f"  and {len(classes) - 20:,} classes that moved less")
    return lines
