"""One model's inputs as the stream goes by: alerts, evidence for the correction, and causes."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.causes.comparison import compare, total_lead
from priorwatch.engine.causes.fault_text import describe_fault
from priorwatch.engine.causes.faults import SOUND, Faults, Verdicts
from priorwatch.engine.causes.ranking import (
    Record,
    Standing,
    rank_inputs,
    score_slices,
    sentence,
    some_of,
)
from priorwatch.engine.causes.tallies import CHECK, Tallies, as_bytes, fade, scores_of, tally
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import MISSING, UNREAD, Bytes
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary

KEPT = 4096
"""The latest rows, from which causes are found."""
_RECENT, _LEAST_BEFORE, _LEAST_AFTER = 2048, 1000, 128
_KEEP = 0.5 ** (CHECK / np.array([512, 4096]))
"""What is left after a check, in the two windows that give evidence."""
_AT_ONCE = 128 * CHECK
_NAMED = 5
_EXPLAINED = ("prior_shift", "other_drift", "performance")
_CAUSE = "input "
_ACCEPTED = -2


class WatchState(Struct):
    """What is stored of a model's inputs."""

    digest: str
    rows: Bytes
    segments: NDArray[np.int32]
    faults: Faults
    counts: Floats
    scores: Floats
    """The fading tallies of each window."""
    fault: Ints
    incident: Ints
    """For each broken input, the one after which its incident is named."""
    taken: int = 0
    lead: float = 0.0
    clock: int = NO_TIME

    @classmethod
    def at(cls, profile: InputProfile) -> "WatchState":
        """Before any row."""
        inputs, groups = len(profile.names), len(profile.prior)
        return cls(
            digest=profile.digest,
            rows=np.zeros((KEPT, inputs + groups), np.uint8),
            segments=np.zeros(KEPT, np.int32),
            faults=Faults.at(len(profile.slices), inputs, groups),
            counts=np.zeros((len(_KEEP), profile.usual.size)),
            scores=np.zeros((len(_KEEP), groups)),
            fault=np.full(inputs, SOUND),
            incident=np.full(inputs, SOUND),
        )


class _Batch(NamedTuple):
    """The kept rows followed by a batch's, and the standing before it and after each check."""

    rows: Bytes
    segments: NDArray[np.int32]
    ends: Ints
    """The model's rows, up to each of the batch's."""
    checked: Ints
    fault: Ints
    present: Bools


def rows_of(summary: Summary, profile: InputProfile) -> tuple[Bytes, Bools]:
    """The rows whose inputs were read under these bins, and which those are."""
    codes = summary.inputs
    if codes is None or (summary.binning, codes.shape[1]) != (profile.digest, len(profile.names)):
        codes = np.full((len(summary), len(profile.names)), UNREAD, np.uint8)
    read, rows = codes[:, 0] != UNREAD, as_bytes(codes, summary.calibrated, profile.groups)
    return rows if read.all() else rows[read], read


def lead_of(summary: Summary, profile: InputProfile) -> float:
    """The nats for a drift in the inputs, from a whole file's rows."""
    rows, _ = rows_of(summary, profile)
    if len(rows) < CHECK:
        return 0.0
    found = compare(profile, tally(rows, *profile.usual.shape))
    return float(total_lead(found.lead, found.observed[..., MISSING] < 1)[0])


def close_stale(incidents: Incidents, now: Point) -> None:
    """Resolve the incidents of inputs, when those are no longer watched as they were."""
    for key in [key for key in incidents.open if key.startswith(f"data_quality/{_CAUSE}")]:
        incidents.close(key, now, "other inputs are watched now")


class InputWatch:
    """Checks a model's inputs at fixed counts of rows, so batches do not matter."""

    def __init__(self, baseline: Baseline, incidents: Incidents, stored: WatchState | None) -> None:
        assert baseline.inputs is not None
        self._baseline, self._profile, self._incidents = baseline, baseline.inputs, incidents
        self.state = stored or WatchState.at(self._profile)
        self._batch: _Batch | None = None
        self._report: tuple[int, list[Record], list[Record]] = (0, [], [])

    def follow(self, summary: Summary, start: int, blocks: Blocks) -> Floats:
        """Take the accepted rows after the first ``start``, which closed ``blocks``.

        Returns, for each block, the nats for a drift in the inputs rather than a new prior.
        """
        state, (new, read) = self.state, rows_of(summary, self._profile)
        kept = slice(KEPT - min(state.taken, KEPT), None)
        rows = np.concatenate([state.rows[kept], new])
        segments = np.concatenate([state.segments[kept], summary.segment[read]])
        ends, waiting = start + summary.counts.cumsum()[read], state.taken % CHECK
        checked = ends[CHECK - waiting - 1 :: CHECK]
        first = len(rows) - len(new) - waiting
        due = rows[first : first + len(checked) * CHECK]
        leads: list[Floats] = [np.array([state.lead])]
        verdicts: list[Verdicts] = []
        fault, present = [state.fault[None].copy()], [state.faults.present[None].copy()]
        for at in range(0, len(due), _AT_ONCE):
            found, lead = self._check(due[at : at + _AT_ONCE], (state.taken + at) // CHECK)
            verdicts.append(found)
            leads.append(lead)
        fault += [each.fault for each in verdicts]
        present += [each.present for each in verdicts]
        self._batch = _Batch(rows, segments, ends, checked, np.vstack(fault), np.vstack(present))
        clocks = np.append(state.clock, blocks.clock)
        if verdicts:
            every = Verdicts(*map(np.vstack, zip(*verdicts, strict=True)))
            self._alert(self._batch, every, clocks[blocks.row.searchsorted(checked)])
        lead = np.concatenate(leads)
        state.taken, state.lead, state.clock = (
            state.taken + len(new),
            float(lead[-1]),
            int(clocks[-1]),
        )
        size = min(state.taken, KEPT)
        state.rows[KEPT - size :], state.segments[KEPT - size :] = rows[-KEPT:], segments[-KEPT:]
        return np.asarray(lead[checked.searchsorted(blocks.row, "right")])

    def forget_batch(self) -> None:
        """No more alerts will ask about the last batch."""
        self._batch = None

    def explain(self, topic: Topic, now: Point, onset: Point | None) -> tuple[str, Record]:
        """The sentence and the details that an alert gains."""
        if topic.kind not in _EXPLAINED:
            return "", {}
        rows, segments, standing = self._until(now.row)
        if len(rows) < _LEAST_AFTER // 2:
            return "", {"inputs": [], "slices": []}
        length = int(now.row - onset.row) if onset and onset.row < now.row else self._changed(rows)
        length = min(max(length, _LEAST_AFTER), len(rows))
        before, after = rows[:-length], rows[-length:]
        own = segments == self._baseline.segment_index[topic.segment]
        least = _LEAST_BEFORE
        if topic.segment and min(own[:-length].sum(), own[-length:].sum()) >= _LEAST_AFTER // 2:
            before, after, least = before[own[:-length]], after[own[-length:]], 0
        # The reference is the better witness, unless traffic wanders from it by itself.
        stale = not least or (len(before) >= least and self._baseline.envelope.ordered[0])
        names = self._baseline.classes.names
        slices = score_slices(
            self._profile, names, before if stale else None, after, standing.present
        )
        inputs = rank_inputs(self._profile, rows[-length:], standing, slices)
        said = sentence(inputs, slices, topic.kind == "prior_shift", len(names))
        return said, {"inputs": _brief(inputs), "slices": slices}

    def accept(self, now: Point) -> None:
        """Resolve the incidents. An input that is broken now alerts again only once it mended."""
        incident = self.state.incident
        for leader in np.unique(incident[incident >= 0]).tolist():
            self._incidents.resolve(self._topic(leader), now, "accepted as normal", accepted=True)
        incident[incident >= 0] = _ACCEPTED

    def report(self) -> tuple[list[Record], list[Record]]:
        """The inputs and the slices of the latest rows, up to the last check."""
        state, checks = self.state, self.state.taken // CHECK
        if checks != self._report[0]:
            stop = KEPT - state.taken % CHECK
            rows = state.rows[stop - min(checks * CHECK, _RECENT) : stop]
            standing, names = (
                Standing(state.fault, state.faults.present),
                self._baseline.classes.names,
            )
            slices = score_slices(self._profile, names, None, rows, standing.present)
            slices = [each for each in slices if each["clear"]]
            self._report = checks, rank_inputs(self._profile, rows, standing, slices), slices
        return self._report[1:]

    def _check(self, rows: Bytes, done: int) -> tuple[Verdicts, Floats]:
        profile, state = self._profile, self.state
        seen = tally(rows, len(profile.names), profile.usual.shape[1], CHECK)
        found, leads = state.faults.follow(profile, rows, seen.counts), []
        age = done + 1 + np.arange(len(seen.counts))
        for keep, counts, scores in zip(_KEEP, state.counts, state.scores, strict=True):
            faded = Tallies(*map(np.empty_like, seen))
            fade(
                seen.counts.reshape(len(age), -1), keep, counts, faded.counts.reshape(len(age), -1)
            )
            fade(seen.scores, keep, scores, faded.scores)
            worth = CHECK * (1 + keep) / (1 - keep) * (1 - keep**age) / (1 + keep**age)
            leads.append(total_lead(compare(profile, faded, worth).lead, found.present))
        # Either window may show a drift. Failing that, the clearer one speaks for a new prior.
        most, least = np.max(leads, axis=0), np.min(leads, axis=0)
        return found, np.where(most > 2, most, np.maximum(most, 0) + np.minimum(least, 0))

    def _alert(self, batch: _Batch, found: Verdicts, clocks: Ints) -> None:
        incident, broken = self.state.incident, batch.fault != SOUND
        for check in np.flatnonzero((broken[1:] != broken[:-1]).any(axis=1)).tolist():
            now, was = Point(batch.checked[check], clocks[check]), set(incident.tolist())
            incident[~broken[check + 1]] = SOUND
            for leader in sorted(was - {*incident.tolist(), SOUND, _ACCEPTED}):
                self._incidents.resolve(self._topic(leader), now, "the input looks right again")
            if (new := broken[check + 1] & ~broken[check]).any():
                self._fire(now, new, Verdicts(*(each[check] for each in found)))
        self.state.fault[:] = batch.fault[-1]

    def _fire(self, now: Point, new: Bools, found: Verdicts) -> None:
        """Inputs that break together are one incident."""
        profile, (rows, _, standing) = self._profile, self._until(now.row)
        rows = rows[-2 * CHECK :]
        ranked = rank_inputs(profile, rows, standing, [])
        ranked.sort(key=lambda each: not new[profile.names.index(each["name"])])
        i = self.state.incident[new] = profile.names.index(ranked[0]["name"])
        message, slices = describe_fault(profile, rows, i, *(int(each[i]) for each in found[:3]))
        if others := [each["name"] for each in ranked[1 : new.sum()]]:
            message += f"; {some_of(others)} broke with it"
        details = {"cause": "input", "inputs": _brief(ranked), "slices": slices}
        self._incidents.fire(self._topic(i), now, f"{message}; events are still scored", details)

    def _topic(self, i: int) -> Topic:
        return Topic("data_quality", cause=_CAUSE + self._profile.names[i])

    def _until(self, row: int) -> tuple[Bytes, NDArray[np.int32], Standing]:
        """What was known once the model had that many rows."""
        batch, state = self._batch, self.state
        if batch is None:
            kept = slice(KEPT - min(state.taken, KEPT), None)
            return (
                state.rows[kept],
                state.segments[kept],
                Standing(state.fault, state.faults.present),
            )
        stop = len(batch.rows) - len(batch.ends) + int(batch.ends.searchsorted(row, "right"))
        kept, check = slice(max(stop - KEPT, 0), stop), batch.checked.searchsorted(row, "right")
        rows = batch.rows[kept]
        present = batch.present[check] | rows[:, : len(state.fault)].any(axis=0)
        return rows, batch.segments[kept], Standing(batch.fault[check], present)

    def _changed(self, rows: Bytes) -> int:
        """With no onset to go by: over how many of the last rows the scores differ most clearly."""
        profile = self._profile
        excess = scores_of(rows[::-1], len(profile.names)) - profile.prior @ profile.responses
        clearness = (excess.cumsum(axis=0) ** 2).sum(axis=1) / (np.arange(len(rows)) + _LEAST_AFTER)
        return int(clearness.argmax()) + 1


def _brief(inputs: list[Record]) -> list[Record]:
    """The first few, without their histograms."""
    return [
        {key: value for key, value in each.items() if not isinstance(value, list)}
        for each in inputs[:_NAMED]
    ]
