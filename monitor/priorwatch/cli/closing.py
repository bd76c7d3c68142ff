"""The few plain lines that end a replay or an estimate, made from its summary."""

from priorwatch.cli.printing import say, table, warn
from priorwatch.errors import InputError
from priorwatch.report.population import Record, most_moved
from priorwatch.report.verdict.brief import MOST, cost_change
from priorwatch.report.verdict.changes import STATES, too_few
from priorwatch.words import CONTESTED, count, move, percent, span, threshold

_MOST_CLASSES = 20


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


def estimate_lines(summary: Record) -> list[str]:
    """Each model's verdict and estimate, and then its segments that shifted."""
    lines = []
    for name, model in list(summary["models"].items())[:MOST]:
        moved = [(key, own) for key, own in model["segments"].items() if own["shifted"]]
        verdict = [_finding(model) + " overall" * bool(model["segments"] and _is_plain(model))]
        verdict += ["the estimate did not converge"] * (not model["converged"])
        if model["raw_threshold"] is not None:
            cut = f"raw threshold {threshold(model['raw_threshold'])}"
            verdict.append("each segment has its own raw threshold" if moved else cut)
        verdict += cost_change(model["costs"], bool(model["review_capacity"]))
        lines += [_titled(summary, name) + "; ".join(verdict), *_shares(model)]
        lines += (_segment(key, own) for key, own in moved[:MOST])
        if len(moved) > MOST:
            lines.append(f"and {len(moved) - MOST:,} more segments that shifted")
    return lines


def _is_plain(found: Record) -> bool:
    return bool(found["reliable"] and not found["contested"] and not _is_short(found))


def _is_short(found: Record) -> bool:
    return bool(found["rows"] < found["rows_needed"] and not found["shifted"])


def _is_broken(found: Record) -> bool:
    """Under a gross fault every interval is open, as it may also be under a weak model."""
    unbounded = not any(found["low"].values()) and min(found["high"].values()) == 1
    return unbounded and not found.get("too_weak")


def _finding(found: Record) -> str:
    if _is_short(found):
        return too_few(found["rows"], found["rows_needed"])
    if found.get("too_weak"):
        return STATES["too_weak"]
    if not found["reliable"]:
        return STATES["unreliable" if _is_broken(found) else "drifted"]
    if found["contested"]:
        return f"the class shares seem to have shifted, but {CONTESTED}"
    return "the class shares have shifted" if found["shifted"] else "no shift shown"


def _shares(model: Record) -> list[str]:
    classes = most_moved(model["reference"], model["estimate"])
    if len(classes) <= _MOST_CLASSES:
        classes = list(model["reference"])
    rows = [["class", "reference", "estimate", "95% interval", "confusion matrix", "applied"]]
    for name in classes[:_MOST_CLASSES]:
        before, after, check, applied = (
            percent((model[key] or {}).get(name))
            for key in ("reference", "estimate", "cross_check", "applied")
        )
        figures = [after, span(model["low"][name], model["high"][name]), check]
        rows.append([name, before, *(["-"] * 3 if _is_broken(model) else figures), applied])
    left_out = len(classes) - _MOST_CLASSES
    return table(rows) + [f"  and {left_out:,} classes that moved less"] * (left_out > 0)


def _segment(segment: str, own: Record) -> str:
    name = most_moved(own["reference"], own["estimate"])[0]
    said = [
        f"segment {segment}, class {name}: {move(own['reference'][name], own['estimate'][name])} "
        f"({span(own['low'][name], own['high'][name])})"
    ]
    said += [_finding(own)] * (not _is_plain(own))
    if own["raw_threshold"] is not None:
        said.append(f"raw threshold {threshold(own['raw_threshold'])}")
    return "; ".join(said)
