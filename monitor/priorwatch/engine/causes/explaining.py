"""Which rows an alert is about, and what they say of its causes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwatch.engine.causes.ranking import Record, Standing, rank_inputs, score_slices, sentence
from priorwatch.engine.causes.tallies import scores_of
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import Bytes

_LEAST_BEFORE, _LEAST_AFTER, _FEWEST = 1000, 128, 64
_NAMED = 5

Causes = tuple[str, Record]
"""The sentence and the details that an alert gains."""


class Recent(NamedTuple):
    """What was known at some row."""

    rows: Bytes
    segments: NDArray[np.int32]
    standing: Standing


def explain_drift(
    baseline: Baseline, recent: Recent, segment: int, since: int, new_prior: bool
) -> Causes:
    """``since`` is how many rows ago the change began, or 0 if that is not known."""
    (rows, segments, standing), profile = recent, baseline.inputs
    if profile is None or len(rows) < _FEWEST:
        return _told("", [], [])
    length = max(since or _changed(profile, rows), _LEAST_AFTER)
    before, after, own = rows[:-length], rows[-length:], segments == segment
    # The reference is the better witness, unless traffic wanders from it by itself.
    witness = before if len(before) >= _LEAST_BEFORE and baseline.envelope.ordered[0] else None
    if segment and min(own[:-length].sum(), own[-length:].sum()) >= _FEWEST:
        witness, after = before[own[:-length]], after[own[-length:]]
    names = baseline.classes.names
    slices = score_slices(profile, names, witness, after, standing.present)
    inputs = rank_inputs(profile, rows[-length:], standing, slices)
    return _told(sentence(inputs, slices, new_prior, len(names)), inputs, slices)


def explain_loss(profile: InputProfile, recent: Recent, slices: list[Record]) -> Causes:
    """``slices`` are those in which labelled rows err most."""
    inputs = rank_inputs(profile, recent.rows, recent.standing, slices)
    return _told(sentence(inputs, slices, False, 2), inputs, slices)


def _told(said: str, inputs: list[Record], slices: list[Record]) -> Causes:
    return said, {"likely_cause": said or None, "inputs": briefly(inputs), "slices": slices}


def briefly(inputs: list[Record]) -> list[Record]:
    """The first few, without their histograms."""
    return [
        {key: value for key, value in each.items() if not isinstance(value, list)}
        for each in inputs[:_NAMED]
    ]


def _changed(profile: InputProfile, rows: Bytes) -> int:
    """Over how many of the last rows the scores differ most clearly from the reference's."""
    excess = scores_of(rows[::-1], len(profile.names)) - profile.prior @ profile.responses
    clearness = (excess.cumsum(axis=0) ** 2).sum(axis=1) / (np.arange(len(rows)) + _LEAST_AFTER)
    return int(clearness.argmax()) + 1
