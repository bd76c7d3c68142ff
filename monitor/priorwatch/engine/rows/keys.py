"""Which model each event belongs to."""

from itertools import pairwise

import numpy as np

from priorwatch.arrays import Ints, order_by
from priorwatch.engine.rows.events import Events

DEFAULT_MODEL = "default"
"""The key of events that name no model. Its baseline also serves any model that has none."""
LONGEST_KEY = 200


def rows_by_model(events: Events, unnamed: str = DEFAULT_MODEL) -> dict[str, Ints]:
    """The rows of each key, ``name`` or ``name@version``, in order of first appearance."""
    if events.model is None and events.version is None:
        return {unnamed: np.arange(len(events))} if len(events) else {}
    names = [DEFAULT_MODEL, *(events.model.names if events.model else ())]
    versions = ["", *(f"@{name}" for name in (events.version.names if events.version else ()))]
    codes = np.zeros(len(events), np.int64)
    if events.model is not None:
        codes += (events.model.codes + 1) * len(versions)
    if events.version is not None:
        codes += events.version.codes + 1
    order = order_by(codes)
    ends = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1)).tolist()
    groups = [order[start:stop] for start, stop in pairwise(ends)]
    found: dict[str, Ints] = {}
    for rows in sorted(groups, key=lambda rows: int(rows[0])):
        name, version = divmod(int(codes[rows[0]]), len(versions))
        key = (names[name] or DEFAULT_MODEL) + versions[version]
        key = unnamed if key == DEFAULT_MODEL else key
        found[key] = np.union1d(found[key], rows) if key in found else rows
    return found
