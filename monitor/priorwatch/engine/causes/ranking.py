"""Likely causes, in order, as records and as a sentence. They are associations, and no more."""

from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.causes.comparison import compare
from priorwatch.engine.causes.faults import SOUND, STUCK
from priorwatch.engine.causes.slices import Slice, find_slices
from priorwatch.engine.causes.tallies import moments_of, scores_of, tally
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import HASH_BITS, HUGE, MISSING, ODD, TINY, Binning, Bytes
from priorwatch.stats.correction import two_columns
from priorwatch.stats.em import estimate_prior
from priorwatch.words import clip, listing, move, where

Record = dict[str, Any]

_FAULTS = {MISSING: "missing", ODD: "type", HUGE: "unit", TINY: "unit", STUCK: "stuck"}
_MOSTLY = 0.5


class Standing(NamedTuple):
    """Of each input, at a check."""

    fault: Ints
    present: Bools


def fault_name(binning: Binning, fault: int) -> str | None:
    """One word for what is wrong with an input."""
    if fault == SOUND:
        return None
    return "new_categories" if fault == ODD and binning.categories else _FAULTS[fault]


def rank_inputs(
    profile: InputProfile, rows: Bytes, standing: Standing, slices: list[Record]
) -> list[Record]:
    """The inputs that live events have: the broken first, then by how far beyond normal they are.

    An input that holds the change counts for more than one that has merely drifted beside it.
    """
    found = compare(profile, tally(rows, *profile.usual.shape))
    parts = {each["name"]: min(each["part"], 1) for each in slices}
    distance, drifted, ranked = found.distance[0].tolist(), found.drifted[0].tolist(), []
    for i in np.flatnonzero(standing.present).tolist():
        binning, ratio = profile.binnings[i], found.divergence[0, i] / found.limit[0, i]
        expected, observed = found.expected[0, i] ** 2, found.observed[0, i] ** 2
        labels, order = binning.labels, [*binning.order, TINY, HUGE, ODD, MISSING]
        shown = [b for b in order if expected[b] + observed[b] > 1e-9]
        record = {
            "name": binning.name,
            "distance": round(distance[i], 4),
            "limit": round(min(float(found.limit[0, i] / 2) ** 0.5, 1), 4),
            "drifted": drifted[i],
            "missing": round(float(observed[MISSING]), 4),
            "fault": fault_name(binning, int(standing.fault[i])),
            "bins": [labels[b] for b in shown],
            "expected": (expected[shown] / expected.sum()).round(4).tolist(),
            "observed": observed[shown].round(4).tolist(),
        }
        part = parts.get(binning.name, 0)
        merit = ratio * (1 + part) if drifted[i] else ratio / 10 + part
        ranked.append(((record["fault"] is None, not drifted[i], -merit), record))
    return [record for _, record in sorted(ranked, key=lambda pair: pair[0])]


def score_slices(
    profile: InputProfile,
    classes: tuple[str, ...],
    before: Bytes | None,
    after: Bytes,
    present: Bools,
) -> list[Record]:
    """The slices behind the change in the score that moved most since ``before``, or else since
    the reference."""
    shape = inputs, _ = profile.usual.shape
    scores = scores_of(after, inputs)
    earlier = None if before is None else scores_of(before, inputs)
    usual = profile.prior @ profile.responses if earlier is None else earlier.mean(axis=0)
    moved = np.abs(scores.mean(axis=0) ** 0.5 - usual**0.5)
    moved[np.bincount(profile.groups) > 1] = -1
    group = 1 if len(moved) == 2 else int(moved.argmax())
    old = profile.moments[group]
    if before is not None and earlier is not None:
        old = moments_of(before, earlier[:, group], *shape)
    new, records = moments_of(after, scores[:, group], *shape), []
    for found in find_slices(profile.binnings, old, new):
        if present[found.input] and not profile.calendar[found.input]:
            record = slice_record(profile.binnings[found.input], found, "score")
            record["class"] = classes[int((profile.groups == group).argmax())]
            inside = np.isin(after[:, found.input] >> HASH_BITS, found.bins)
            record["rate"] = _rates(profile.moments[group], found, scores[inside, group])
            records.append(record)
    return records


def loss_slices(profile: InputProfile, expected: Floats, moments: Floats) -> list[Record]:
    """The slices in which the loss of labelled rows is furthest above what was expected."""
    found = find_slices(profile.binnings, expected, moments, loss=True)
    return [
        slice_record(profile.binnings[each.input], each, "loss")
        for each in found
        if not profile.calendar[each.input]
    ]


def _rates(reference: Floats, found: Slice, scores: Floats) -> list[float]:
    """The class's share of a slice in the reference, and now if only that share has changed."""
    rows, total, _ = reference[:, found.input, found.bins].sum(axis=1)
    usual = float(
        np.clip(
            (total + reference[1, 0].sum() / reference[0, 0].sum()) / (rows + 1), 1e-4, 1 - 1e-4
        )
    )
    now = estimate_prior(two_columns(scores), np.array([1 - usual, usual])).prior[1]
    return [round(usual, 4), round(float(now), 4)]


def slice_record(binning: Binning, found: Slice, measure: str) -> Record:
    """A slice as JSON holds it. Each pair is before and after."""
    first, last = found.bins[0], found.bins[-1]
    record: Record = {"name": binning.name, "value": binning.spell(first, last)}
    if not binning.categories and first >= STUCK:
        record["low"], record["high"] = binning.bounds(first, last)
    return record | {
        "kind": found.kind,
        "part": round(found.part, 2),
        "clear": found.clear,
        "traffic": [round(share, 4) for share in found.traffic],
        measure: [round(mean, 4) for mean in found.mean],
    }


def some_of(names: list[str], most: int = 3) -> str:
    """Names in a sentence.

    >>> some_of(list("abcde"))
    'a, b, c and 2 more'
    """
    return listing([*map(clip, names[:most]), *[f"{len(names) - most} more"] * (len(names) > most)])


def sentence(inputs: list[Record], slices: list[Record], new_prior: bool, classes: int) -> str:
    """What stands out, if anything does."""
    said = []
    if slices and (top := slices[0])["clear"]:
        opening = "mostly" if top["part"] >= _MOSTLY else "partly"
        whose = f"class {clip(top['class'])} " if classes > 2 and "class" in top else ""
        if top["kind"] == "traffic":
            change = move(*top["traffic"])
            said.append(f"{opening} from more traffic where {where(top)}: {change} of rows")
        elif "loss" in top:
            said.append(
                "{} where {}: squared error {:.2g} -> {:.2g}".format(
                    opening, where(top), *top["loss"]
                )
            )
        elif new_prior:
            said.append(f"{opening} where {where(top)}: {whose}{move(*top['rate'])}")
        else:
            said.append(
                f"{opening} where {where(top)}: {whose}mean probability {move(*top['score'])}"
            )
    broken = [each["name"] for each in inputs if each["fault"]]
    if names := broken or [each["name"] for each in inputs if each["drifted"]]:
        verbs = ("looks broken", "look broken") if broken else ("has drifted", "have drifted")
        many = len(names) > 1
        said.append(f"input{'s' * many} {some_of(names)} {verbs[many]}")
    return ", and ".join(said)
