"""The learner of one model and its segments: evidence in; policies, alerts and a status out."""

from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from priorwatch.arrays import Bools, Ints
from priorwatch.engine.alarms import Alarms, Episode, Reading
from priorwatch.engine.audit import RANDOM
from priorwatch.engine.blocks import MICROSECOND, Blocks
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.evidence import Evidence, Findings, Stages
from priorwatch.engine.governor import Governor, Ledger
from priorwatch.engine.incidents import Incidents, Point, moment
from priorwatch.engine.intake import SILENCE, Intake, fire_silence
from priorwatch.engine.labels import Labels, LabelState
from priorwatch.engine.limits import capacity_window
from priorwatch.engine.outlook import Outlook
from priorwatch.engine.records import Alert, Command, Policy, Status, Timeline, Update
from priorwatch.engine.rules import Rule, RuleTable
from priorwatch.engine.schedule import Schedule
from priorwatch.engine.status import Latest
from priorwatch.engine.summary import Labelled, Summary
from priorwatch.engine.timeline import build_timeline, expected_at


class WatchState(Struct):
    """All that is stored of one key. A key without a baseline has only its intake and incidents."""

    baseline: str = ""
    intake: Intake | None = None
    incidents: dict[str, Alert] = {}
    ledger: Ledger | None = None
    stages: Stages | None = None
    schedule: Schedule | None = None
    latest: Latest | None = None
    episodes: dict[int, Episode] = {}
    labels: LabelState | None = None
    recent: Summary | None = None


class Watch:
    """Everything that it learns is kept in ``state``."""

    def __init__(self, model: Model, catalog: Catalog, outlook: Outlook, state: WatchState) -> None:
        baseline, reference = model.baseline, model.baseline.profiles.prior
        self.model, self.state = model, state
        self._settings, self._outlook = catalog.monitor, outlook
        self.intake = state.intake = state.intake or Intake()
        self.incidents = Incidents(model.name, baseline.fingerprint, state.incidents)
        self._evidence = Evidence(baseline, catalog, state.stages, self.intake.accepted)
        state.stages, state.baseline = self._evidence.stages, baseline.fingerprint
        self._buffers = self._evidence.stages.buffers
        self._schedule = state.schedule = state.schedule or Schedule.at(reference)
        self._latest = state.latest = state.latest or Latest.at(reference)
        self._alarms = Alarms(
            baseline, outlook, catalog.monitor.min_change, self.incidents, state.episodes
        )
        state.ledger = state.ledger or Ledger()
        self._governor = Governor(model, state.ledger, self.now)
        self._unsent = self._governor.drain()
        self._policies = list(self._unsent) or self._governor.in_force()
        self._table: RuleTable | None = None
        self._labels = (
            Labels(baseline, catalog.labels.horizon, state.labels)
            if catalog.expects_labels
            else None
        )
        state.labels = self._labels.state if self._labels else None
        if state.recent is not None and state.recent.costs.shape[1] != len(model.fields):
            state.recent = None

    @property
    def now(self) -> Point:
        """The present place in the stream."""
        return Point(self._buffers.rows, self._buffers.clock)

    @property
    def table(self) -> RuleTable:
        """The policies in force, by stream."""
        if self._table is None:
            self._table = RuleTable.of(self._policies, self.model.baseline.classes.names)
        return self._table

    def update(self, summary: Summary, *, flush: bool = False, gaps: bool = False) -> Update:
        """Learn from a summary. With ``gaps``, a jump in event time can be a silence."""
        self.intake.count(summary, self.incidents, self.model.baseline.segments)
        rows = summary.accepted()
        recent = self._remember(rows)
        blocks = self._buffers.add(
            rows, self.model.baseline.profiles.tilt, self._settings.window, flush
        )
        if not len(blocks.stream):
            return self.drain()
        if gaps and (limit := self._settings.silence):
            for block in np.flatnonzero(blocks.gap > limit // MICROSECOND):
                place = Point(blocks.row[block], blocks.clock[block])
                fire_silence(self.incidents, place, int(blocks.gap[block]))
                self.incidents.resolve(SILENCE, place, "events are arriving again")
        return self.drain(self._learn(blocks, recent))

    def learn(self, labelled: Labelled) -> None:
        """Queue late labels."""
        if self._labels:
            self._labels.add(labelled)

    def obey(self, command: Command) -> Update:
        """Carry out an operator's order."""
        self._governor.obey(command, self.now)
        if command.action == "release":
            self._schedule.regret[:] = np.inf
        self._issue()
        return self.drain()

    def drain(self, *timelines: Timeline) -> Update:
        """What has not yet been handed on."""
        policies, self._unsent = self._unsent, []
        return Update(policies, self.incidents.drain(), list(timelines))

    def _remember(self, rows: Summary) -> Summary | None:
        """The rows that a review capacity is judged on: some earlier ones, then these."""
        window = capacity_window(self.model)
        if not window or rows.costs.shape[1] != len(self.model.fields):
            return None
        recent = Summary.join([self.state.recent, rows]) if self.state.recent else rows
        self.state.recent = recent.take(np.arange(len(recent))[-window:])
        return recent

    def _issue(self) -> list[Policy]:
        issued = self._governor.drain()
        self._unsent += issued
        for policy in issued:
            self._policies[self.model.baseline.streams[policy.segment]] = policy
            self._table = None
        return issued

    def _learn(self, blocks: Blocks, recent: Summary | None) -> Timeline:
        found = self._evidence.weigh(blocks)
        prior, power = found.aims.prior, np.ones(len(blocks.stream))
        steered = power < 0
        if self._labels:
            prior, power, kind, *_ = self._labels.steer(
                blocks, found.estimate, prior, self.incidents
            )
            steered = kind == RANDOM
        held = self.intake.held(blocks.row, blocks.stream)
        doubted = held | ~found.reliable
        reference = self.model.baseline.profiles.prior
        withheld = doubted | found.unclear
        code = found.shifted + 2 * found.aims.drifted + 4 * withheld + 8 * found.verdicts.news
        due = self._schedule.pick(
            blocks, prior, power, held, code, reference, self._governor.limited
        )

        ends = None if recent is None else self.now.row - recent.rows + recent.counts.cumsum()
        for block in np.flatnonzero(due.policy).tolist():
            stream, now = int(blocks.stream[block]), Point(blocks.row[block], blocks.clock[block])
            window = None
            if recent is not None and ends is not None:
                end = int(np.searchsorted(ends, now.row, "right"))
                window = recent.take(slice(max(end - capacity_window(self.model), 0), end))
            moved = bool((prior[block] != reference[stream]).any())
            reason = _reason(bool(steered[block]), moved, bool(found.reliable[block]))
            self._governor.consider(stream, Rule(prior[block], power[block]), now, reason, window)

        before = list(self._policies)
        found = found._replace(reliable=~doubted)
        timeline = build_timeline(self.model, self._outlook, blocks, found, before + self._issue())
        self._alert(blocks, found, timeline, np.flatnonzero(due.alert), withheld)
        self._latest.keep(blocks, found, timeline)
        return timeline

    def _alert(
        self, blocks: Blocks, found: Findings, timeline: Timeline, due: Ints, withheld: Bools
    ) -> None:
        whole = np.flatnonzero(blocks.stream == 0)
        for block in due.tolist():
            last = int(np.searchsorted(whole, block, "right"))
            onset_row, onset_clock = found.levels.onset_row[block], found.levels.onset_clock[block]
            now = Point(int(blocks.row[block]), int(blocks.clock[block]))
            reading = Reading(
                stream=int(blocks.stream[block]),
                now=now,
                onset=Point(round(onset_row), min(round(onset_clock / 1e6) * 10**6, now.clock)),
                shifted=bool(found.shifted[block]),
                drifted=bool(found.aims.drifted[block]),
                withheld=bool(withheld[block]),
                contested=bool(found.contested[block]),
                strict=float(found.levels.strict[block]),
                news=int(found.verdicts.news[block]),
                estimate=found.estimate[block],
                low=found.low[block],
                high=found.high[block],
                misfit=float(found.fit.misfit[block]),
                expected=partial(expected_at, timeline, block),
            )
            self._alarms.read(
                reading, found.estimate[whole[last - 1]] if last else self._latest.shares[0, 0]
            )

    def status(self) -> list[Status]:
        """Where the model and each of its segments stand."""
        baseline, stages = self.model.baseline, self._evidence.stages
        whole, *segments = map(self._status, baseline.streams.values())
        whole = replace(
            whole,
            rows=self.now.row,
            rejected=self.intake.rejected,
            cross_check=baseline.cross_check(stages.tracker.decided[0]),
            expected=self._latest.expected,
            labels=self._labels.state.helm.report(baseline) if self._labels else {},
        )
        return [whole, *segments]

    def _status(self, stream: int) -> Status:
        baseline, latest, stages = self.model.baseline, self._latest, self._evidence.stages
        segment = baseline.segment(stream)
        estimate, low, high = map(baseline.named, latest.shares[:, stream])
        return Status(
            model=self.model.name,
            segment=segment,
            state=latest.state(baseline, stream),
            rows=int(latest.rows[stream] + stages.buffers.filled[stream]),
            rejected=0,
            ts=moment(self.now.clock),
            reference=baseline.named(baseline.profiles.prior[stream]),
            estimate=estimate,
            low=low,
            high=high,
            cross_check=None,
            statistic=float(latest.statistic[stream]),
            misfit=float(latest.misfit[stream]),
            policy=self._policies[stream],
            frozen=stream in self._governor.frozen,
            incidents=[alert for alert in self.incidents.open.values() if alert.segment == segment],
            expected={},
            labels={},
            observed=stages.misfit.observed[stream, 1].tolist(),
            fitted=stages.misfit.fitted[stream, 1].tolist(),
        )


def _reason(steered: bool, moved: bool, reliable: bool) -> str:
    if steered:
        return "late labels and the estimate"
    if not reliable:
        return "other drift: the correction is shrunk toward none"
    return "the prior has shifted" if moved else "back at the reference"
