"""Which of a reference's columns are inputs, and where their bins lie.

Nothing that points to a person may reach a baseline. So a value is kept only if many rows share it
and it does not look like an id or a sentence, and the other edges of bins are round numbers.
"""

import re

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.bins import FIRST, MOST_BINS, Binning
from priorwatch.engine.rows.events import Coded, InputColumns

SHARED_BY = 20
"""The fewest rows that must share a value for it to be stored."""
MOST_CATEGORIES = MOST_BINS - FIRST
_QUANTILES = np.array([0.01, *np.arange(1, 12) / 12, 0.99])
_COMMON, _MOST_COMMON = 0.04, 12
_UNIT = 5.0
"""A number this many times beyond nearly all of the reference's is in another unit."""
_GROWTH, _DAYS = 5.0, 400.0
"""One that changes with time may go this many times further, and a count past a year's days."""

_ID_NAME = re.compile(
    r"(^|_)(id|uuid|guid|key|token|hash|ssn|iban|email|phone|ip|address|user|username|customer"
    r"|(first|last|full|user|customer|sur)_?name|(account|card|phone)_(number|no))$"
    r"|^(name|index|unnamed.*|column_1|_*index_level_\d+_*)$"
)
_TIME_NAME = re.compile(r"(^|_)(date|timestamp|datetime|ts|dob)$|_at$")
_OUTPUT_NAME = re.compile(
    r"(input_)*((calibrated|corrected)(_.+)?|decision|policy|audit|audit_probability)"
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{2,4}\b|\d\d?:\d\d:\d\d")
_PERSONAL = re.compile(
    r"\S@\S|://|\d{6}|(\d+[-. ]){2}\d{3}|(\d+\.){3}\d|(?=[a-f-]*\d)[\da-f-]{12}|.{49}|(\S+\s+){6}",
    re.IGNORECASE | re.DOTALL,
)


class Unusable(Exception):
    """Says why a column is not watched."""


def choose(
    name: str, columns: InputColumns, rows: Ints, scores: Floats, labels: Ints | None, asked: bool
) -> Binning:
    """A column's bins, from some rows in their order. One ``asked`` for is not second-guessed."""
    words = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()
    for pattern, reason in (
        (_ID_NAME.search, "an id"),
        (_TIME_NAME.search, "a time"),
        (_OUTPUT_NAME.fullmatch, "one of priorwatch's outputs"),
    ):
        if pattern(words) and not asked:
            raise Unusable(reason)
    values = columns.numbers(name, rows)
    if (present := np.count_nonzero(values == values)) < SHARED_BY:
        raise Unusable("nearly always empty")
    if np.isfinite(values).sum() >= 0.9 * present:
        known = values[np.abs(values) < 1e30]
        if not asked and _numbers_things(known):
            raise Unusable("an id or a time")
        binning = _numeric(name, known.astype(np.float32))
    else:
        coded = columns.categories(name, rows)
        binning, values = _categorical(name, coded), coded.codes.astype(np.float64)
    if not asked:
        _refuse_echoes(np.nan_to_num(values, nan=-np.inf), scores, labels)
    return binning


def leave_room(binning: Binning) -> Binning:
    """The bins of an input that changes with time, and so may grow far past the reference's."""
    counts = all(round(edge, 3).is_integer() for edge in binning.edges)
    most = max(_GROWTH * binning.magnitudes[1], _DAYS * counts)
    return binning if binning.categories else binning._replace(magnitudes=(0.0, most))


def _numbers_things(values: Floats) -> bool:
    """Whether these count rows, or are long whole numbers of one length."""
    if len(values) < SHARED_BY:
        return True
    steps = np.diff(values)
    distinct = len(np.unique(values))
    if max((steps > 0).mean(), (steps < 0).mean()) > 0.95 and distinct > len(values) / 2:
        return True
    low, high = np.quantile(values, [0.02, 0.98])
    if (values != np.rint(values)).any():
        return bool(1e9 < low < high < 2e9)
    unique = distinct == len(values) > 200 and high - low < 20 * distinct
    return bool(unique or (low >= 1e6 and high < 10 * low))


def _numeric(name: str, values: Floats) -> Binning:
    distinct, counts = np.unique(values, return_counts=True)
    least = SHARED_BY if len(distinct) <= _MOST_COMMON else max(SHARED_BY, _COMMON * len(values))
    order = np.argsort(-counts, kind="stable")[:_MOST_COMMON]
    common = distinct[order[counts[order] >= least]]
    common = common[np.abs(common) < 1e6]
    edges = [*common[common != 0], *np.nextafter(common[common != 0], np.inf), 0.0]
    rest = values[~np.isin(values, common)].astype(np.float64)
    if len(rest) >= 2 * SHARED_BY:
        levels = np.clip(_QUANTILES, SHARED_BY / len(rest), 1 - SHARED_BY / len(rest))
        cuts = np.quantile(rest, levels)
        spread = cuts[-3] - cuts[2] or abs(cuts[-1]) or 1
        digits = 2 - int(np.ceil(np.log10(spread)))
        edges += [round(cut, digits) for cut in np.ravel(cuts).tolist()]
    magnitudes = (0.0, 1e30)
    if len(sizes := np.abs(values[values != 0])):
        low, high = np.quantile(sizes, [0.01, 0.99]).tolist()
        magnitudes = (float(f"{low / _UNIT / 2:.1g}"), float(f"{high * _UNIT:.2g}"))
    unique = np.unique(np.array(edges, np.float32) + np.float32(0))
    return Binning(name, edges=tuple(unique.tolist()), magnitudes=magnitudes)


def _categorical(name: str, values: Coded) -> Binning:
    counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.names))
    some = [values.names[code] for code in values.codes[values.codes >= 0][:200]]
    if sum(bool(_TIME.match(each)) for each in some) > len(some) / 2:
        raise Unusable("a time")
    shared = sorted(
        (-int(counts[code]), values.names[code])
        for code in np.flatnonzero(counts >= SHARED_BY).tolist()
        if not _PERSONAL.search(values.names[code])
    )
    if -sum(rows for rows, _ in shared) < counts.sum() / 2:
        raise Unusable("free text or ids")
    return Binning(name, categories=tuple(value for _, value in shared[:MOST_CATEGORIES]))


def _refuse_echoes(values: Floats, scores: Floats, labels: Ints | None) -> None:
    """A column may only repeat the score, or give the label away. Sorting by one thing shows how
    well it tells another: by how often neighbours then differ."""
    distinct, classes = len(np.unique(values)), scores.shape[1]
    if distinct == 1:
        raise Unusable("one value throughout")
    shuffle = np.random.default_rng(0).permutation(len(values))
    rank = scores[:, 1] if classes == 2 else scores.argmax(axis=1) + scores.max(axis=1) / 2
    ranked = values[shuffle[np.argsort(rank[shuffle], kind="stable")]]
    rises, falls = (np.count_nonzero(f(ranked[1:], ranked[:-1])) for f in (np.greater, np.less))
    turns = min(rises, falls) if distinct > classes + 2 else rises + falls + 1 - distinct
    if turns < max(distinct / 100, 1) and len(np.unique(rank)) > 20:
        raise Unusable("it only repeats the score")
    if labels is not None:
        ranked_labels = labels[shuffle[np.argsort(values[shuffle], kind="stable")]]
        impurity = np.mean(ranked_labels[1:] != ranked_labels[:-1])
        chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()
        if impurity < min(chance / 5, (1 - (scores**2).sum(axis=1)).mean() / 2):
            raise Unusable("it gives the label away")
