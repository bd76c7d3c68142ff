"""Broken inputs: gone missing, of another type or unit, full of new categories, or stuck.

Two tests find them. A share of missing, odd, huge, tiny or zero values must stay beyond its limit
for some checks in a row (a capped CUSUM). And a run of one value, in all the traffic or in a large
slice of it, must be far longer than any before. Rows much like the last do not lengthen a run:
a burst of like events is no fault.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.causes.tallies import CHECK
from priorwatch.engine.kernel import inlined, kernel
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import FIRST, HASH_BITS, HUGE, MISSING, ODD, TINY, ZERO, Bytes

SOUND, STUCK = -1, ZERO
"""An input's fault is one of these, or the bin that has filled."""
RUN_MARGIN = 4.0
"""A normal run may be this many times the longest that was seen."""
_STEP, _ALARM, _FULL = 3.0, 8.0, 18.0
"""Standard errors: the most that one check adds, the sum that alerts, and the most it reaches."""
_LEAST_RUN, _LEAST_CHECKS, _GONE = 60, 3, 8
_VARIED = 20
"""Changes of value after which a live input is known to be logged, and to be no calendar."""


class Faults(NamedTuple):
    """The state of both tests."""

    excess: Floats
    """``(inputs, 5)``: the sums."""
    raised: Bools
    previous: Bytes
    """The last row."""
    value: Bytes
    """``(slices, inputs)``: the value of the present run, its rows, and the checks that saw it."""
    run: Ints
    age: Ints
    idle: Ints
    """``(slices,)``: the checks since each had a row."""
    standing: Floats
    """A run's nats at the last check, unless it has alerted."""
    longest: Floats
    changes: Ints
    """``(inputs,)``: how often the value has changed."""
    present: Bools
    """Whether there has ever been a value."""

    @classmethod
    def at(cls, slices: int, inputs: int, groups: int) -> "Faults":
        """Before any row."""
        size = slices, inputs
        return cls(
            excess=np.zeros((inputs, FIRST)),
            raised=np.zeros((inputs, FIRST), bool),
            previous=np.zeros(inputs + groups, np.uint8),
            value=np.zeros(size, np.uint8),
            run=np.zeros(size, np.int64),
            age=np.zeros(size, np.int64),
            idle=np.zeros(slices, np.int64),
            standing=np.zeros(size),
            longest=np.zeros(size),
            changes=np.zeros(inputs, np.int64),
            present=np.zeros(inputs, bool),
        )

    def follow(self, profile: InputProfile, rows: Bytes, counts: Floats) -> "Verdicts":
        """Take the rows of whole checks, and their counts."""
        fault, filled_bin, place, changes = np.full((4, *counts.shape[:2]), SOUND)
        present = np.logical_or.accumulate(counts[..., MISSING] < CHECK, axis=0) | self.present
        found, self.present[:] = Verdicts(fault, filled_bin, place, present), present[-1]
        tables = profile.slices, profile.surprise, profile.run_limits, profile.unlike
        _runs(self, np.ascontiguousarray(rows), *tables, found, changes)

        shares, among = fault_shares(counts)
        # Arcsines of roots have a standard error of 1 / (2 sqrt(n)), whatever the share.
        gap = np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(profile.fault_limits))
        steps = np.clip(2 * np.sqrt(among) * gap, -_STEP, _STEP)
        steps[among == 0] = -_STEP / 8
        varies = ~profile.calendar & (profile.timed | (changes >= _VARIED)) & found.present
        numeric = np.array([not binning.categories for binning in profile.binnings])
        steps[~found.present, MISSING] = steps[~(varies | numeric), ODD] = -_STEP
        steps[~(varies | profile.calendar), HUGE] = steps[~varies, TINY:] = -_STEP
        found.fault[~varies] = SOUND
        _accumulate(self, steps, found)
        return found


class Verdicts(NamedTuple):
    """Of each check and input."""

    fault: Ints
    bin: Ints
    """The bin that holds the faulty values."""
    slice: Ints
    """Where it is stuck."""
    present: Bools


def fault_shares(counts: Floats) -> tuple[Floats, Floats]:
    """``(..., 5)``: the share of each faulty bin, and the rows that could have fallen in it."""
    rows = counts.sum(axis=-1)
    filled = rows - counts[..., MISSING]
    sized = filled - counts[..., ODD] - counts[..., ZERO]
    among = np.stack([rows, filled, sized, sized, filled], axis=-1)
    return counts[..., :FIRST] / np.maximum(among, 1), among


@kernel
def _accumulate(state: Faults, steps: Floats, out: Verdicts) -> None:
    for c in range(len(steps)):
        for i in range(steps.shape[1]):
            for kind in range(FIRST - 1, -1, -1):
                total = min(max(state.excess[i, kind] + steps[c, i, kind], 0.0), _FULL)
                state.excess[i, kind] = total
                state.raised[i, kind] = total >= _ALARM or (state.raised[i, kind] and total > 0)
                if state.raised[i, kind]:
                    out.fault[c, i], out.bin[c, i], out.slice[c, i] = kind, kind, SOUND


@inlined
def _count_changes(state: Faults, row: Bytes) -> bool:
    """Count the inputs that differ from the last row's. Returns whether its scores do."""
    inputs, rescored = state.value.shape[1], False
    for f in range(inputs, len(row)):
        rescored |= row[f] != state.previous[f]
    for i in range(inputs):
        state.changes[i] += row[i] != state.previous[i]
    for f in range(len(row)):
        state.previous[f] = row[f]
    return rescored


@kernel
def _check(state: Faults, s: int, surprise: Floats, limits: Floats, c: int, out: Verdicts) -> None:
    """Find a slice's runs that are far longer than any before."""
    run, age, standing, longest = state.run[s], state.age[s], state.standing[s], state.longest[s]
    state.idle[s] += 1
    for i in range(len(run)):
        if s and state.idle[s] > _GONE:
            run[i] = 0
        if age[i] == 0:
            longest[i] = max(longest[i], standing[i])
        age[i] += 1
        b = min(np.int64(state.value[s, i]) >> HASH_BITS, surprise.shape[1] - 1)
        standing[i] = run[i] * surprise[i, b]
        far = standing[i] > max(limits[i], RUN_MARGIN * longest[i])
        if far and run[i] >= _LEAST_RUN and age[i] >= _LEAST_CHECKS:
            out.fault[c, i] = min(b, STUCK)
            out.bin[c, i], out.slice[c, i], standing[i] = b, s, 0.0


@kernel
def _runs(
    state: Faults,
    rows: Bytes,
    slices: Ints,
    surprise: Floats,
    limits: Floats,
    unlike: int,
    out: Verdicts,
    changes: Ints,
) -> None:
    """Add each row to the runs of its slices, or begin new ones with it."""
    value, run, age, inputs = state.value, state.run, state.age, state.value.shape[1]
    for r in range(len(rows)):
        row = rows[r]
        rescored = _count_changes(state, row)
        for s in range(len(slices)):
            if s == 0 or row[slices[s, 0]] >> HASH_BITS == slices[s, 1]:
                differences = int(rescored)
                for i in range(inputs):
                    differences += row[i] != value[s, i]
                state.idle[s], step = 0, int(differences >= unlike)
                for i in range(inputs):
                    same = row[i] == value[s, i]
                    run[s, i], age[s, i] = run[s, i] * same + step, age[s, i] * same
                for i in range(inputs):
                    value[s, i] = row[i]
        if (r + 1) % CHECK == 0:
            # The first slice that is stuck has the last word.
            for s in range(len(slices) - 1, -1, -1):
                _check(state, s, surprise[s], limits[s], r // CHECK, out)
            for i in range(inputs):
                changes[r // CHECK, i] = state.changes[i]
