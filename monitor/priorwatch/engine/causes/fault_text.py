"""What the alert of a broken input says."""

import numpy as np

from priorwatch.arrays import Bools
from priorwatch.engine.causes.faults import STUCK
from priorwatch.engine.causes.ranking import Record
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import HASH_BITS, HUGE, MISSING, ODD, TINY, ZERO, Bytes
from priorwatch.words import clip, percent, where

_PHRASES = {
    MISSING: "is missing",
    ODD: "is not a number",
    HUGE: "is far too large, as if in another unit,",
    TINY: "is far too small, as if in another unit,",
    ZERO: "is 0",
}


def describe_fault(
    profile: InputProfile, rows: Bytes, i: int, fault: int, filled: int, stuck_in: int
) -> tuple[str, list[Record]]:
    """A message and the slice, if any, for input ``i``, whose bin ``filled`` in recent ``rows``."""
    binning, faulty = profile.binnings[i], rows[:, i] >> HASH_BITS == filled
    if stuck_in >= 0:
        places = [tuple(profile.slices[stuck_in].tolist())] * bool(stuck_in)
    else:
        places = _holder(profile, rows, i, faulty)
    slices: list[Record] = []
    for j, b in places:
        inside = rows[:, j] >> HASH_BITS == b
        traffic = [round(float(share), 4) for share in (profile.usual[j, b], inside.mean())]
        value = profile.binnings[j].labels[b]
        slices.append(
            {"name": profile.names[j], "value": value, "kind": "within", "traffic": traffic}
        )
    stuck = fault == STUCK and stuck_in >= 0
    if stuck:
        phrase = f"is stuck at {binning.labels[filled] if binning.exact[filled] else 'one value'}"
    else:
        new = fault == ODD and binning.categories
        phrase = "has values that were rare or unknown" if new else _PHRASES[fault]
        phrase += f" in {percent(faulty.mean())} of recent rows"
        phrase += f" (usually {percent(profile.usual[i, filled])})"
    place = "".join(f"{'' if stuck else ', mostly'} where {where(each)}" for each in slices)
    return f"input {clip(binning.name)} {phrase}{place}", slices


def _holder(profile: InputProfile, rows: Bytes, i: int, faulty: Bools) -> list[tuple[int, ...]]:
    """The smallest slice of another input that has nearly all the faulty rows, and few others."""
    found = []
    for j, binning in enumerate(profile.binnings):
        bins = rows[:, j] >> HASH_BITS
        b = int(np.bincount(bins[faulty], minlength=1).argmax())
        inside = bins == b
        both = np.count_nonzero(inside & faulty)
        holds = both >= max(0.9 * faulty.sum(), inside.sum() / 2, 10) and inside.mean() < 0.8
        if holds and j != i and b < binning.size and binning.exact[b]:
            found.append((int(inside.sum()), j, b))
    return [min(found)[1:]] if found else []
