"""The learner of one model and its segments: evidence in; policies, alerts and a status out."""

from dataclasses import replace as replace_rows
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.alerts.drift import DriftAlerts, Episode
from priorwatch.engine.alerts.incidents import Incidents
from priorwatch.engine.alerts.input_health import SILENCE, InputHealth, fire_silence
from priorwatch.engine.alerts.observation import observe
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.causes.watch import InputWatch, WatchState, close_stale
from priorwatch.engine.labels.accounts import LabelAccounts
from priorwatch.engine.labels.stage import LabelStage, LabelState
from priorwatch.engine.policy.actuator import Actuator, PolicyLedger
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.policy.limits import capacity_window
from priorwatch.engine.policy.portable import rule_digest
from priorwatch.engine.policy.rules import Rule, RuleTable
from priorwatch.engine.policy.schedule import Schedule
from priorwatch.engine.records import Alert, Command, Policy, Status, Timeline, Update
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import MICROSECOND, Point, moment
from priorwatch.engine.rows.summary import Labelled, Summary
from priorwatch.engine.shift.evidence import Evidence, Findings, Stages
from priorwatch.engine.shift.lifecycle import Phase
from priorwatch.engine.shift.shrinkage import FACTORS
from priorwatch.engine.status import Latest
from priorwatch.engine.timeline import build_timeline, expected_at, expected_under
from priorwatch.stats.correction import logit


class ModelState(Struct):
    """All that is stored of one key. A key without a baseline has only its intake and incidents."""

    baseline: str = ""
    intake: InputHealth | None = None
    incidents: dict[str, Alert] = {}
    ledger: PolicyLedger | None = None
    stages: Stages | None = None
    schedule: Schedule | None = None
    latest: Latest | None = None
    episodes: dict[int, Episode] = {}
    labels: LabelState | None = None
    accounts: LabelAccounts | None = None
    recent: Summary | None = None
    inputs: WatchState | None = None


class ModelLearner:
    """Everything that it learns is kept in ``state``."""

    def __init__(
        self, model: Model, catalog: Catalog, metrics: ExpectedMetrics, state: ModelState
    ) -> None:
        baseline, reference = model.baseline, model.baseline.profiles.prior
        self.model, self.state = model, state
        self._settings, self._metrics = catalog.monitor, metrics
        self.intake = state.intake = state.intake or InputHealth()
        self.incidents = Incidents(model.name, baseline.fingerprint, state.incidents)
        self._evidence = Evidence(model, catalog, state.stages, self.intake.accepted)
        state.stages, state.baseline = self._evidence.stages, baseline.fingerprint
        self._buffers = self._evidence.stages.buffers
        self._schedule = state.schedule = state.schedule or Schedule.at(reference)
        self._latest = state.latest = state.latest or Latest.at(reference)
        self._alarms = DriftAlerts(
            baseline, metrics, catalog.monitor.min_change, self.incidents, state.episodes
        )
        state.ledger = state.ledger or PolicyLedger()
        self._actuator = Actuator(model, state.ledger, self.now, rule_digest(model, catalog))
        self._unsent = self._actuator.drain()
        self._policies = list(self._unsent) or self._actuator.in_force()
        self._table: RuleTable | None = None
        self.labels = (
            LabelStage(model, catalog.labels, state.labels, self.now.row)
            if catalog.expects_labels
            else None
        )
        state.labels = self.labels.state if self.labels else None
        if state.recent is not None and state.recent.costs.shape[1] != len(model.fields):
            state.recent = None
        if state.inputs is None:
            close_stale(self.incidents, self.now)
        self._inputs = (
            InputWatch(baseline, self.incidents, state.inputs, bool(self.labels))
            if baseline.inputs
            else None
        )
        if self._inputs:
            state.inputs, self.incidents.explain = self._inputs.state, self._inputs.explain
            if self.labels and self._inputs.losses:
                self.labels.on_due = self._inputs.losses.add
        if self._unsent:
            self._expect()

    @property
    def now(self) -> Point:
        """The present place in the stream."""
        return Point(self._buffers.rows, self._buffers.clock)

    @property
    def table(self) -> RuleTable:
        """The policies in force, by segment."""
        if self._table is None:
            self._table = RuleTable.of(self._policies, self.model.baseline.classes.names)
        return self._table

    def update(self, summary: Summary, *, flush: bool = False, gaps: bool = False) -> Update:
        """Learn from a summary. With ``gaps``, a jump in event time can be a silence."""
        self.intake.count(summary, self.incidents, self.model.baseline.segments)
        rows = summary.accepted()
        recent = self._remember(rows)
        start, blocks = self.now.row, self._evidence.cut(rows, flush)
        lead = self._inputs.follow(rows, start, blocks) if self._inputs else 0.0
        if not len(blocks.segment):
            return self.drain()
        if gaps and (limit := self._settings.silence):
            for block in np.flatnonzero(blocks.gap > limit // MICROSECOND):
                place = Point(blocks.row[block], blocks.clock[block])
                fire_silence(self.incidents, place, int(blocks.gap[block]))
                self.incidents.resolve(SILENCE, place, "events are arriving again")
        return self.drain(self._learn(blocks, recent, lead))

    def learn(self, labelled: Labelled) -> None:
        """Queue late labels."""
        if self.labels:
            self.labels.add(labelled)

    def obey(self, command: Command) -> Update:
        """Carry out an operator's order."""
        self._actuator.obey(command, self.now)
        if command.action == "accept":
            segments = self._actuator.addressed(command)
            self._evidence.accept(segments, self._latest.shares[0, segments])
            self._alarms.accept(segments, self.now, f": {command.note[:500]}" * bool(command.note))
            if self._inputs and command.segment is None:
                self._inputs.accept(self.now)
        if command.action == "release":
            self._schedule.regret[:] = np.inf
        self._issue()
        self._expect()
        return self.drain()

    def drain(self, *timelines: Timeline) -> Update:
        """What has not yet been handed on."""
        policies, self._unsent = self._unsent, []
        if self._inputs:
            self._inputs.forget_batch()
        return Update(policies, self.incidents.drain(), list(timelines))

    def _remember(self, rows: Summary) -> Summary | None:
        """The rows that a review capacity is judged on: some earlier ones, then these."""
        window = capacity_window(self.model)
        if not window or rows.costs.shape[1] != len(self.model.fields):
            return None
        rows = replace_rows(rows, inputs=None, binning="")
        recent = Summary.join([self.state.recent, rows]) if self.state.recent else rows
        self.state.recent = recent.take(np.arange(len(recent))[-window:])
        return recent

    def _expect(self) -> None:
        """Restate the expected performance for a policy that came without a block."""
        if self._latest.expected:
            shares = self._latest.shares[:, 0]
            self._latest.expected = expected_under(self.table, self._metrics, shares)

    def _issue(self) -> list[Policy]:
        issued = self._actuator.drain()
        self._unsent += issued
        for policy in issued:
            self._policies[self.model.baseline.segment_index[policy.segment]] = policy
            self._table = None
        return issued

    def _learn(self, blocks: Blocks, recent: Summary | None, lead: Floats | float) -> Timeline:
        found = self._evidence.weigh(blocks, lead)
        prior, power = found.factors.prior, np.ones(len(blocks.segment))
        steered = power < 0
        if self.labels:
            helped = self.labels.steer(blocks, found.shares, prior, self.incidents)
            prior, power, steered = helped.prior, helped.power, helped.by_labels
            found = found._replace(shares=helped.shares)
        held, phase = self.intake.held(blocks.row, blocks.segment), found.phases.phase
        reference = self.model.baseline.profiles.prior
        due = self._schedule.policies(blocks, prior, power, held, reference, self._actuator.limited)

        ends = None if recent is None else self.now.row - recent.rows + recent.counts.cumsum()
        for block in due.tolist():
            segment, now = int(blocks.segment[block]), Point(blocks.row[block], blocks.clock[block])
            window = None
            if recent is not None and ends is not None:
                end = int(np.searchsorted(ends, now.row, "right"))
                window = recent.take(slice(max(end - capacity_window(self.model), 0), end))
            moved = bool((prior[block] != reference[segment]).any())
            reason = _reason(bool(steered[block]), moved, phase[block] >= Phase.DRIFTED)
            self._actuator.consider(segment, Rule(prior[block], power[block]), now, reason, window)

        policies, reliable = [*self._policies, *self._issue()], ~held & (phase != Phase.BROKEN)
        timeline = build_timeline(self.model, self._metrics, blocks, found, reliable, policies)
        if self.labels:
            timeline = self.labels.revise(blocks, helped, timeline, policies)
        self._alert(blocks, found, timeline, held)
        self._latest.keep(blocks, found, timeline)
        return timeline

    def _alert(self, blocks: Blocks, found: Findings, timeline: Timeline, held: Bools) -> None:
        phase, news = found.phases
        code = phase + len(Phase) * (held + 2 * news)
        stages, whole = self._evidence.stages, np.flatnonzero(blocks.segment == 0)
        for block in self._schedule.alerts(blocks, code, phase != Phase.NORMAL).tolist():
            expected, baseline = partial(expected_at, timeline, block), self.model.baseline
            seen = observe(blocks, found, block, stages, baseline, held[block], expected)
            last = int(np.searchsorted(whole, block, "right"))
            model = found.shares.estimate[whole[last - 1]] if last else self._latest.shares[0, 0]
            self._alarms.read(seen, logit(model) - logit(stages.usual[0]))

    def status(self) -> list[Status]:
        """Where the model and each of its segments stand."""
        baseline, stages = self.model.baseline, self._evidence.stages
        of_segment = partial(self._status, self.intake.restated(self.incidents))
        whole, *segments = map(of_segment, baseline.segment_index.values())
        whole = replace(
            whole,
            rows=self.now.row,
            rejected=self.intake.rejected,
            cross_check=baseline.cross_check(stages.tracker.decided[0]),
            expected=self._latest.expected,
            labels=self.labels.report() if self.labels else {},
        )
        if self._inputs:
            whole = replace(whole, **self._inputs.report())
        return [whole, *segments]

    def _status(self, incidents: list[Alert], segment: int) -> Status:
        baseline, latest, stages = self.model.baseline, self._latest, self._evidence.stages
        name, hold = baseline.segment_name(segment), self._actuator.hold(segment)
        estimate, low, high = map(baseline.named, latest.shares[:, segment])
        accepted = np.isfinite(stages.gauge.normal.rows[segment])
        observed, fitted = stages.gauge.windows.recent_cells(segment, self._evidence.components)
        return Status(
            model=self.model.name,
            segment=name,
            state=latest.state(baseline, segment, stages.lifecycle.phase[segment]),
            rows=int(latest.rows[segment] + stages.buffers.filled[segment]),
            rejected=0,
            ts=moment(self.now.clock),
            reference=baseline.named(baseline.profiles.prior[segment]),
            estimate=estimate,
            low=low,
            high=high,
            cross_check=None,
            statistic=float(latest.statistic[segment]),
            misfit=float(latest.misfit[segment]),
            correction=dict(zip(FACTORS, latest.factors[segment].tolist(), strict=True)),
            accepted=baseline.named(stages.usual[segment]) if accepted else None,
            policy=self._policies[segment],
            frozen=hold is not None,
            hold=hold,
            incidents=[alert for alert in incidents if alert.segment == name],
            expected={},
            labels={},
            observed=observed.tolist(),
            fitted=fitted.tolist(),
        )


def _reason(steered: bool, moved: bool, drifted: bool) -> str:
    if steered:
        return "late labels and the estimate"
    if drifted:
        return "the scores changed in another way, so little or nothing is corrected"
    return "the prior has shifted" if moved else "back at the reference"
