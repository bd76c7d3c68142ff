"""One model's inputs as the stream goes by: alerts, evidence for the correction, and causes."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.causes.comparison import compare, total_lead
from priorwatch.engine.causes.explaining import Causes, Recent, briefly, explain_drift, explain_loss
from priorwatch.engine.causes.fault_text import describe_fault
from priorwatch.engine.causes.faults import SOUND, Faults, Verdicts
from priorwatch.engine.causes.losses import Losses, LossRows
from priorwatch.engine.causes.ranking import Record, Standing, rank_inputs, score_slices, some_of
from priorwatch.engine.causes.tallies import CHECK, Tallies, as_bytes, fade, tally
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import MISSING, UNREAD, Bytes
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary

KEPT = 4096
"""The latest rows, from which causes are found."""
_RECENT = 2048
_KEEP = 0.5 ** (CHECK / np.array([512, 4096]))
"""What is left after a check, in the two windows that give evidence."""
_AT_ONCE = 128 * CHECK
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
    losses: LossRows | None = None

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

    def __init__(
        self, baseline: Baseline, incidents: Incidents, stored: WatchState | None, labels: bool
    ) -> None:
        assert baseline.inputs is not None
        self._baseline, self._profile, self._incidents = baseline, baseline.inputs, incidents
        self.state = stored or WatchState.at(self._profile)
        self._batch: _Batch | None = None
        self._report: dict[str, list[Record]] = {}
        self._reported = (0, 0)
        fresh, kept = (
            LossRows.empty(len(self._profile.names)) if labels else None,
            self.state.losses,
        )
        self.state.losses = (
            kept if kept and fresh and kept.rows.shape == fresh.rows.shape else fresh
        )
        self.losses = Losses(self._profile, self.state.losses) if self.state.losses else None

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
        state.lead, state.clock = float(lead[-1]), int(clocks[-1])
        state.taken += len(new)
        size = min(state.taken, KEPT)
        state.rows[KEPT - size :], state.segments[KEPT - size :] = rows[-KEPT:], segments[-KEPT:]
        return np.asarray(lead[checked.searchsorted(blocks.row, "right")])

    def forget_batch(self) -> None:
        """No more alerts will ask about the last batch."""
        self._batch = None
        if self.losses:
            self.losses.forget_batch()

    def explain(self, topic: Topic, now: Point, onset: Point | None) -> Causes:
        """The likely causes of an alert of the present batch."""
        if topic.kind == "performance" and self.losses:
            return explain_loss(self._profile, self._until(now.row), self.losses.slices(now.row))
        if topic.kind not in ("prior_shift", "other_drift"):
            return "", {}
        segment = self._baseline.segment_index[topic.segment]
        since, shifted = max(int(now.row - (onset or now).row), 0), topic.kind == "prior_shift"
        return explain_drift(self._baseline, self._until(now.row), segment, since, shifted)

    def accept(self, now: Point) -> None:
        """Resolve the incidents. An input that is broken now alerts again only once it mended."""
        incident = self.state.incident
        for leader in np.unique(incident[incident >= 0]).tolist():
            self._incidents.resolve(self._topic(leader), now, "accepted as normal", accepted=True)
        incident[incident >= 0] = _ACCEPTED

    def report(self) -> dict[str, list[Record]]:
        """What a status says of the latest rows, up to the last check."""
        state, profile, checks = self.state, self._profile, self.state.taken // CHECK
        if (moment := (checks, state.losses.taken if state.losses else 0)) != self._reported:
            stop = KEPT - state.taken % CHECK
            rows = state.rows[stop - min(checks * CHECK, _RECENT) : stop]
            present, names = state.faults.present, self._baseline.classes.names
            slices = score_slices(profile, names, None, rows, present) if checks else []
            slices = [each for each in slices if each["clear"]]
            lost = self.losses.slices() if self.losses else []
            self._reported = moment
            self._report = {
                "inputs": rank_inputs(profile, rows, Standing(state.fault, present), slices),
                "slices": slices,
                "slices_that_lost": [each for each in lost if each["clear"]],
            }
        return self._report

    def _check(self, rows: Bytes, done: int) -> tuple[Verdicts, Floats]:
        profile, state = self._profile, self.state
        seen = tally(rows, len(profile.names), profile.usual.shape[1], CHECK)
        found, leads = state.faults.follow(profile, rows, seen.counts), []
        # Older windows are as good as full, and their powers would be slow subnormal numbers.
        age = np.minimum(done + 1 + np.arange(len(seen.counts)), 1000)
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
        details = {"cause": "input", "inputs": briefly(ranked), "slices": slices}
        self._incidents.fire(self._topic(i), now, f"{message}; events are still scored", details)

    def _topic(self, i: int) -> Topic:
        return Topic("data_quality", cause=_CAUSE + self._profile.names[i])

    def _until(self, row: int) -> Recent:
        """What was known once the model had that many rows."""
        batch = self._batch
        assert batch is not None
        stop = len(batch.rows) - len(batch.ends) + int(batch.ends.searchsorted(row, "right"))
        kept, check = slice(max(stop - KEPT, 0), stop), batch.checked.searchsorted(row, "right")
        rows = batch.rows[kept]
        present = batch.present[check] | rows[:, : len(self._profile.names)].any(axis=0)
        return Recent(rows, batch.segments[kept], Standing(batch.fault[check], present))
