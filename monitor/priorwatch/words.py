"""Numbers, times and names as a person would write them."""

import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import PurePath

_SPELT = {
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "f1": "F1",
    "f_beta": "F-beta",
    "g_mean": "G-mean",
    "brier": "Brier score",
    **{name: name.upper() for name in ("mcc", "cba", "rmse", "mae", "sera")},
}

CONTESTED = "a drift in the model's inputs would look the same, so little is corrected"


def percent(share: float | None) -> str:
    """A share, with enough digits to tell rare classes apart.

    >>> percent(0.0612), percent(0.00213), percent(1e-9), percent(None)
    ('6.1%', '0.21%', '0.0%', '-')
    """
    if share is None:
        return "-"
    return f"{100 * share:.2g}%" if 1e-6 <= share < 0.00995 else f"{share:.1%}"


def describe_move(*shares: Mapping[str, float]) -> str:
    """From the shares before, now, and at least and most now: the positive or most moved class.

    >>> describe_move(*({"0": 1 - share, "1": share} for share in (0.02, 0.06, 0.05, 0.07)))
    'class 1: 2.0% -> 6.0% (5.0% to 7.0%)'
    """
    before, now = shares[:2]
    names = list(before)[len(before) == 2 :]
    name = max(names, key=lambda each: abs(now[each] - before[each]))
    return "class {}: {} -> {} ({} to {})".format(clip(name), *(percent(s[name]) for s in shares))


def shares_apart(before: float, after: float) -> tuple[str, str]:
    """Two shares, with enough digits to tell them apart."""
    old, new = percent(before), percent(after)
    for decimals in range(2, 6):
        if old == new:
            old, new = f"{before:.{decimals}%}", f"{after:.{decimals}%}"
    return old, new


def move(before: float, after: float) -> str:
    """From one share to another.

    >>> move(0.02, 0.061), move(0.1111, 0.1114)
    ('2.0% -> 6.1%', '11.11% -> 11.14%')
    """
    return " -> ".join(shares_apart(before, after))


def span(low: float, high: float) -> str:
    """The ends of an interval, in percent.

    >>> span(0.054, 0.065)
    '5.4 to 6.5'
    """
    return f"{percent(low)[:-1]} to {percent(high)[:-1]}"


def count(number: float, noun: str) -> str:
    """A number with its noun.

    >>> count(1, "row"), count(1200, "row"), count(3, "class")
    ('1 row', '1,200 rows', '3 classes')
    """
    return f"{number:,.0f} {noun}{('es' if noun.endswith('s') else 's') * (number != 1)}"


def number(value: float | None, digits: int = 4) -> str:
    """A figure of any size.

    >>> number(30806.2), number(0.121575), number(178.3, 2), number(None)
    ('30,806', '0.1216', '178', '-')
    """
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def change(old: float | None, new: float | None) -> str:
    """How far a cost moved.

    >>> change(200, 176), change(-200, -220), change(200, 200.1), change(0, 3)
    ('-12%', '-10%', '0%', '-')
    """
    if not old or new is None:
        return "-"
    share = round((new - old) / abs(old), 2)
    return f"{share:+.0%}" if share else "0%"


def about(rows: float) -> str:
    """A rough count.

    >>> about(12_345)
    '12,000'
    """
    return f"{float(f'{rows:.2g}'):,.0f}"


def threshold(value: float) -> str:
    """A threshold; near 1, three digits would show no difference."""
    return f"{value:.{5 if 0.99 < value < 1 else 3}g}"


def place(ts: str | None, row: int) -> str:
    """A point of a stream, by its time if it has one.

    >>> place("2026-01-02T03:47:24Z", 7), place(None, 7000)
    ('2026-01-02 03:47 UTC', 'row 7,000')
    """
    return f"{ts[:16].replace('T', ' ')} UTC" if ts else f"row {row:,}"


def clip(text: str, most: int = 60) -> str:
    """Names come from the user's data, and may be of any length."""
    return text if len(text) <= most else text[: most - 1] + "…"


def name_of(text: str, most: int = 80) -> str:
    """A model's or a segment's name. A long one keeps both ends, and stays unlike every other.

    >>> name_of("emea/retail/cards/north", 16), name_of("emea/online/cards/north", 16)
    ('emea/…north #cc94', 'emea/…north #8603')
    """
    if len(text) <= most + 1:
        return text
    end, mark = (most - 6) // 2, zlib.crc32(text.encode(errors="replace")) % 2**16
    return f"{text[:end]}…{text[-end:]} #{mark:04x}"


def where(found: Mapping[str, object]) -> str:
    """A slice of the traffic.

    >>> where({"name": "country", "value": "BR"})
    'country is BR'
    """
    return f"{clip(str(found['name']))} is {found['value']}"


def title(key: str) -> str:
    """The heading for a figure or a kind of alert.

    >>> title("log_loss"), title("roc_auc")
    ('Log loss', 'ROC AUC')
    """
    return _SPELT.get(key) or capital(key.replace("_", " "))


def capital(text: str) -> str:
    """Start a sentence, leaving the case of any name in it alone."""
    return text[:1].upper() + text[1:]


def sources(paths: Sequence[str]) -> str:
    """What was read, without its folders: a report gets passed around.

    >>> sources(["logs/a.csv", "logs/b.csv"])
    'a.csv and 1 more file'
    """
    names = ["standard input" if path == "-" else PurePath(path).name for path in paths[:1]]
    return " and ".join(names + [count(len(paths) - 1, "more file")] * (len(paths) > 1))


def listing(items: Sequence[str]) -> str:
    """Items in a sentence.

    >>> listing(["a"]), listing(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
