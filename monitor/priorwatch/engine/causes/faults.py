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
from priorwatch.engine.kernel import kernel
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
    """``(inputs,)``: how often the value has changed, until that is often enough."""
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
        _runs(
            self, np.ascontiguousarray(rows), *tables, found, changes, np.empty_like(self.changes)
        )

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


@kernel
def _count_changes(state: Faults, rows: Bytes) -> None:
    """Count each input's changes of value, until it is known to vary."""
    for i in range(len(state.changes)):
        for r in range(len(rows) if state.changes[i] < _VARIED else 0):
            state.changes[i] += rows[r, i] != (rows[r - 1, i] if r else state.previous[i])


@kernel
def _last_in(rows: Bytes, stop: int, column: int, wanted: int) -> int:
    """The last row before ``stop`` that has this bin, or any if that is ``SOUND``; else -1."""
    r = stop - 1
    while r >= 0 and wanted != SOUND and rows[r, column] >> HASH_BITS != wanted:
        r -= 1
    return r


@kernel
def _differences(row: Bytes, in_slice: Bytes, in_stream: Bytes) -> int:
    """Inputs that differ from the slice's last row, and 1 if the scores do from the stream's."""
    inputs, rescored = 0, False
    for i in range(len(in_slice)):
        inputs += row[i] != in_slice[i]
    for f in range(len(in_slice), len(row)):
        rescored |= row[f] != in_stream[f]
    return inputs + rescored


@kernel
def _lengthen(
    state: Faults, s: int, rows: Bytes, column: int, wanted: int, unlike: int, running: Ints
) -> None:
    """Bring a slice's runs to the end of these rows. Most runs are short, so it goes backward, and
    stops once each has found its start. ``running`` is room for the inputs that have not."""
    value, run, left, length = state.value[s], state.run[s], len(running), 0
    last = r = _last_in(rows, len(rows), column, wanted)
    if last < 0:
        return
    for i in range(left):
        running[i] = i
    while r >= 0 and left:
        row, earlier = rows[r], _last_in(rows, r, column, wanted)
        before = rows[earlier, : len(value)] if earlier >= 0 else value
        length += _differences(row, before, rows[r - 1] if r else state.previous) >= unlike
        for place in range(left - 1, -1, -1):
            i = running[place]
            if row[i] != before[i]:
                run[i], state.age[s, i], left = length, 0, left - 1
                running[place] = running[left]
        r = earlier
    for place in range(left):
        run[running[place]] += length
    for i in range(len(value)):
        value[i] = rows[last, i]
    state.idle[s] = 0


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
    work: Ints,
) -> None:
    for c in range(len(changes)):
        own = rows[c * CHECK : (c + 1) * CHECK]
        _count_changes(state, own)
        # The first slice that is stuck has the last word.
        for s in range(len(slices) - 1, -1, -1):
            _lengthen(state, s, own, slices[s, 0], slices[s, 1] if s else SOUND, unlike, work)
            _check(state, s, surprise[s], limits[s], c, out)
        for i in range(len(work)):
            changes[c, i] = state.changes[i]
        for f in range(own.shape[1]):
            state.previous[f] = own[-1, f]
