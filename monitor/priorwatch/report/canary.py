"""Two versions of a model that ran side by side: which is better, or that it is too soon."""

from collections.abc import Callable, Sequence

from priorwatch.report.markup import Part, card, el, pill, section, table
from priorwatch.report.population import Record
from priorwatch.report.verdict import Tone
from priorwatch.words import capital, clip, count, number, percent

MOST = 5

_VERDICTS: dict[str, tuple[str, Tone, str]] = {
    "new_is_better": ("Better", "good", "{new} is better than {old}"),
    "old_is_better": ("Worse", "bad", "{new} is worse than {old}"),
    "alike": ("Alike", "good", "{new} is about as good as {old}"),
    "too_soon": ("Too soon", "quiet", "too soon to tell {new} from {old}"),
    "no_labels": ("No labels", "quiet", "only labels can tell whether {new} is better than {old}"),
    "selective_labels": (
        "Biased labels",
        "quiet",
        "labels came mostly for flagged rows, so they cannot tell {new} from {old}",
    ),
    "other_costs": ("Other costs", "quiet", "{new} and {old} have different costs or classes"),
}


def canary_lines(canaries: Sequence[Record]) -> list[str]:
    """A line for each of the first few pairs."""
    lines = [f"{clip(each['model'])}: {_sentence(each)}" for each in canaries[:MOST]]
    return lines + [_rest(canaries)] * (len(canaries) > MOST)


def canary_section(canaries: Sequence[Record]) -> Part:
    """A card for each of them."""
    rest = el("p.rest", _rest(canaries)) if len(canaries) > MOST else None
    return section("Versions side by side", map(_card, canaries[:MOST]), rest)


def _rest(canaries: Sequence[Record]) -> str:
    return f"and {count(len(canaries) - MOST, 'more pair')} of versions in summary.json"


def _sentence(pair: Record) -> str:
    names = {side: f"version {clip(pair[side], 30)}" for side in ("old", "new")}
    for side in pair["uncorrected"]:
        names[side] += " (uncorrected)"
    words, cost, flagged = (
        _VERDICTS[pair["verdict"]][2].format(**names),
        pair["cost"],
        pair["flagged"],
    )
    if cost["low"] is not None and cost["old"]:
        middle, low, high = (cost[key] / abs(cost["old"]) for key in ("difference", "low", "high"))
        return f"{words}; its cost is {middle:+.0%} ({low:+.0%} to {high:+.0%})"
    if flagged["old"] is not None:
        return f"{words}; it flags {percent(flagged['new'])} against {percent(flagged['old'])}"
    return words


def _card(pair: Record) -> Part:
    def row(
        label: str, key: str, value: Callable[[float], str], scale: int, unit: str
    ) -> list[Part]:
        figure = pair[key]
        old, new = ("-" if figure[s] is None else value(figure[s]) for s in ("old", "new"))
        middle, low, high = (_signed(figure[k], scale) for k in ("difference", "low", "high"))
        span = "too few rows" if figure["low"] is None else f"{low} to {high}"
        return [label, old, new, middle + unit * (figure["difference"] is not None), span]

    mean = "Mean " * (pair["flagged"]["old"] is None)
    shares = {"flagged": "Flagged", "precision": f"{mean}precision", "recall": f"{mean}recall"}
    rows = {key: row(capital(label), key, percent, 100, " points") for key, label in shares.items()}
    rows["cost"] = row("Cost per 1,000 rows", "cost", lambda v: number(1000 * v, 3), 1000, "")
    shown = [cells for key, cells in rows.items() if pair[key]["old"] is not None]
    for label, key in (("Rows", "rows"), ("Labelled", "labelled")):
        shown.append([label, f"{pair[key]['old']:,}", f"{pair[key]['new']:,}", "", ""])
    old, new = (f">Version {clip(pair[side], 30)}" for side in ("old", "new"))
    badge, tone, _ = _VERDICTS[pair["verdict"]]
    return card(
        f"Model {clip(pair['model'])}",
        "On the traffic that both had, weighted so that they cover the same hours.",
        el("p", pill(badge, tone), f" {capital(_sentence(pair))}."),
        table(["", old, new, ">Difference", ">95% interval"], shown),
    )


def _signed(value: float | None, scale: int) -> str:
    return "-" if value is None else "+" * (value > 0) + number(scale * value, 2)
