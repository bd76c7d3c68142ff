"""The few plain lines that end a replay or an estimate, made from its summary."""

from priorwatch.cli.printing import say, table, warn
from priorwatch.errors import InputError
from priorwatch.report.population import Record, most_moved
from priorwatch.report.verdict.brief import MOST, cost_change
from priorwatch.report.verdict.judging import STATES, interval
from priorwatch.words import CONTESTED, count, percent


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
    """Each model's estimate, with the confusion matrix's beside it."""
    lines = []
    for name, model in list(summary["models"].items())[:MOST]:
        classes = most_moved(model["reference"], model["estimate"])
        if len(classes) <= 20:
            classes = list(model["reference"])
        rows = [["class", "reference", "EM", "95% interval", "confusion matrix", "applied"]]
        for each in classes[:20]:
            before, after, check, applied = (
                percent((model[key] or {}).get(each))
                for key in ("reference", "estimate", "cross_check", "applied")
            )
            rows.append([each, before, after, interval(model, each), check, applied])
        verdict = ["the prior has shifted" if model["shifted"] else "no shift shown"]
        verdict[0] += " overall" * bool(model["segments"])
        verdict += [CONTESTED] * model["contested"]
        if not model["reliable"]:
            verdict = [STATES["too_weak" if model["too_weak"] else "unreliable"]]
        verdict += ["EM did not converge"] * (not model["converged"])
        if model["raw_threshold"] is not None:
            verdict.append(f"raw threshold {model['raw_threshold']:.4g}")
        verdict += cost_change(model["costs"], bool(model["review_capacity"]))
        lines += [_titled(summary, name) + "; ".join(verdict), *table(rows)]
        if len(classes) > 20:
            lines.append(f"  and {len(classes) - 20:,} classes that moved less")
        moved = [(segment, own) for segment, own in model["segments"].items() if own["shifted"]]
        for segment, own in moved[:MOST]:
            each = most_moved(own["reference"], own["estimate"])[0]
            before, after = (percent(own[key][each]) for key in ("reference", "estimate"))
            doubt = "" if own["reliable"] else "; unreliable"
            move = f"{before} -> {after} ({interval(own, each)})"
            lines.append(f"segment {segment}, class {each}: {move}{doubt}")
        if len(moved) > MOST:
            lines.append(f"and {len(moved) - MOST:,} more segments that shifted")
    return lines
