"""The learner of every model: summaries, labels and orders in; policies and alerts out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.alerts.clock_skew import notice_skews
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.alerts.input_health import SILENCE, InputHealth
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.labels.accounts import LOST, LabelAccounts
from priorwatch.engine.model_learner import ModelLearner, ModelState
from priorwatch.engine.policy.actuator import PolicyLedger
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.records import Alert, Command, Status, Update
from priorwatch.engine.rows.blocks import Room
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.keys import DEFAULT_MODEL
from priorwatch.engine.rows.summary import NO_MODEL, Labelled, Summary
from priorwatch.engine.scorer import PolicyBook
from priorwatch.engine.stored.codec import build, pack, read
from priorwatch.errors import InputError

_CAP = Topic("data_quality", cause="cap")
_NOWHERE = Point(0, NO_TIME)


class Learner:
    """Follows each key that summaries bring, up to ``monitor.max_keys``."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._models: dict[str, ModelLearner] = {}
        self._expected: dict[tuple[str, int], ExpectedMetrics] = {}
        self._unfollowed = PolicyBook(catalog)
        self._keys = 0
        self._changed: set[str] = set()
        self._unsent: list[Update] = []
        self._live = False
        self.on_labels: Callable[[Labelled], None] | None = None
        """Is shown the labels that it is given, due or not."""
        self._adopt_rest(ModelState())

    @classmethod
    def restore(
        cls, catalog: Catalog, snapshots: Mapping[str, bytes], refit: bool = False
    ) -> "Learner":
        """Resume from :meth:`snapshot`.

        A model stored under another baseline is refused unless ``refit``. It then starts afresh,
        its incidents are resolved, and its row count and policy numbers go on.
        """
        learner = cls(catalog)
        for key, data in sorted(snapshots.items()):
            plain = read("snapshot", data)
            if key == NO_MODEL:
                learner._adopt_rest(build("snapshot", plain, ModelState))
                continue
            model, state = catalog.find(key), _lasting(plain)
            if model is None or state.baseline != model.baseline.fingerprint:
                if model is not None and not refit:
                    raise InputError(
                        f"the stored state of model {key!r} was made with another baseline; give "
                        "the reference it was made with, or --refit to start the model afresh"
                    )
                state = learner._retire(key, state)
            else:
                state = learner._resume(model, plain, state)
            if model is not None:
                learner._unsent.append(learner._follow(model, state).drain())
        for topic, alert in list(learner._rest.open.items()):
            if alert.model != NO_MODEL and catalog.find(alert.model):
                learner._rest.close(topic, _NOWHERE, "the model has a baseline now")
            elif topic == _CAP.key and alert.details.get("max_keys") != catalog.monitor.max_keys:
                learner._rest.resolve(_CAP, _NOWHERE, "monitor.max_keys was changed")
        return learner

    @property
    def rows(self) -> int:
        """Accepted rows so far, of all models."""
        return sum(own.now.row for own in self._models.values())

    @property
    def clock(self) -> int:
        """The latest event time that any model has reached."""
        return max((own.now.clock for own in self._models.values()), default=NO_TIME)

    def rows_of(self, key: str) -> int:
        """Accepted rows so far of one model."""
        return self._models[key].now.row if key in self._models else 0

    def follows(self, key: str) -> bool:
        """Whether a model has been seen, and has found room."""
        return key in self._models

    def room(self, key: str) -> Room | None:
        """What a model can take before a block closes, and so before a policy can change."""
        stages = self._models[key].state.stages if key in self._models else None
        return stages.buffers.room(self._catalog.monitor.window) if stages else None

    def table(self, model: Model) -> RuleTable:
        """A model's policies in force, by segment."""
        own = self._models.get(model.name)
        return own.table if own else self._unfollowed.table(model)

    def update(self, summary: Summary) -> Update:
        """Learn from one model's rows."""
        key = summary.model
        own, updates = self._models.get(key), []
        model = own.model if own else self._catalog.find(key) if key else None
        if key == NO_MODEL:
            self._intake.count(summary, self._rest)
            self._changed.add(NO_MODEL)
        elif model is None:
            self._intake.notice_model(summary, self._rest)
            self._changed.add(NO_MODEL)
        elif (
            own is None
            and self._keys + len(model.baseline.segment_index) > self._catalog.monitor.max_keys
        ):
            self._report_cap(summary)
        elif summary.baseline == model.baseline.fingerprint:
            self._changed.add(key)
            updates.append((own or self._follow(model)).update(summary, gaps=not self._live))
        return self._drain(updates)

    def learn(self, labelled: Labelled) -> Update:
        """Take late labels. Each counts from the first block that closes after it is due."""
        model = self._catalog.find(labelled.model)
        if model and model.baseline.fingerprint == labelled.baseline:
            room = self._keys + len(model.baseline.segment_index) <= self._catalog.monitor.max_keys
            if labelled.model in self._models or room:
                self._follow(model).learn(labelled)
                self._changed.add(labelled.model)
                if self.on_labels and len(labelled):
                    self.on_labels(labelled)
        return self._drain([])

    def decided(self, key: str, start: int, decisions: Ints) -> None:
        """Take a model's decisions from row ``start`` on, whose labels may have come first."""
        if (own := self._models.get(key)) and own.labels:
            own.labels.decided(start, decisions)

    def count_labels(self, counts: Mapping[str, int], reason: str = "") -> None:
        """Take what became of labels that came by id, and why one was rejected."""
        if any(counts.values()):
            self.label_accounts.add(counts, reason)
            self._changed.add(NO_MODEL)

    def notice_lost_labels(self, message: str) -> Update:
        """Alert that labels will not find their events. It resolves once they do."""
        self._rest.fire(LOST, Point(self.rows, self.clock), message, {"cause": "labels_lost"})
        return self._drain([])

    def go_live(self) -> Update:
        """Judge silence by :meth:`tick` from now on, and return what a start or restore owes."""
        self._live = True
        named = [model for key, model in self._catalog.models.items() if key != DEFAULT_MODEL]
        return self._drain([self._follow(m).drain() for m in named if m.name not in self._models])

    def tick(self, now: int) -> Update:
        """Look for silent models, given the wall clock in UTC microseconds."""
        limit, updates = self._catalog.monitor.silence, [self.go_live()]
        for key, own in self._models.items():
            if own.intake.listen(now, limit, own.incidents):
                self._changed.add(key)
                updates.append(own.drain())
        self.label_accounts.judge(self._rest, Point(self.rows, now))
        if not self._models:
            self._intake.listen(now, limit, self._rest)
        elif SILENCE in self._rest:
            self._rest.resolve(SILENCE, Point(0, now), "events are arriving")
        return self._drain(updates)

    def notice_skews(self, skews: Mapping[int, int]) -> Update:
        """Take how far the clocks of some of the input's partitions are ahead of the rest."""
        if any(skews.values()) or self._rest.open:
            notice_skews(skews, Point(self.rows, self.clock), self._rest)
        return self._drain([])

    def command(self, command: Command) -> Update:
        """Carry out an operator's order, or raise ``InputError`` saying why not."""
        known = self._models or self._catalog.models
        key = command.model or next(iter(known))
        if (command.model is None and len(known) > 1) or key not in {*known, *self._catalog.models}:
            raise InputError(f"name one of the models: {', '.join(list(known)[:20])}")
        self._changed.add(key)
        own = self._models.get(key) or self._follow(self._catalog.models[key])
        return self._drain([own.obey(command)])

    def finish(self) -> Update:
        """Close every open block, at the end of a log."""
        self._changed.update(self._models)
        updates = []
        for key, own in self._models.items():
            model = own.model
            fields = len(model.fields) if model.limits.review_capacity else 0
            nothing = Summary.blank(key, np.arange(0), len(model.baseline.classes), fields)
            updates.append(own.update(nothing, flush=True, gaps=not self._live))
        return self._drain(updates)

    def status(self) -> list[Status]:
        """Where each model and segment stands; before any row, each of the catalog's."""
        followed = list(self._models.values()) or [
            ModelLearner(model, self._catalog, self._metrics(model), ModelState())
            for model in self._catalog.models.values()
        ]
        statuses = [status for own in followed for status in own.status()]
        for status in statuses if self._catalog.labels.by_id else ():
            status.labels.update(self.label_accounts.report() if status.labels else {})
        return statuses

    def strays(self) -> list[Alert]:
        """The open incidents that no status lists."""
        return self._intake.restated(self._rest)

    def snapshot(self, changed_only: bool = False) -> dict[str, bytes]:
        """The state by key; with ``changed_only``, of keys changed since that was last asked."""
        states = {key: own.state for key, own in self._models.items()}
        states[NO_MODEL] = ModelState(
            intake=self._intake, incidents=self._rest.open, accounts=self.label_accounts
        )
        if changed_only:
            states = {key: states[key] for key in sorted(self._changed)}
            self._changed.clear()
        return {key: pack("snapshot", state) for key, state in states.items()}

    def _adopt_rest(self, state: ModelState) -> None:
        """Keep the counts and incidents that belong to no followed model."""
        self._intake = state.intake or InputHealth()
        self.label_accounts = state.accounts or LabelAccounts()
        self._rest = Incidents(NO_MODEL, "", state.incidents)

    def _metrics(self, model: Model) -> ExpectedMetrics:
        key = (model.baseline.fingerprint, id(model.costs))
        if key not in self._expected:
            self._expected[key] = ExpectedMetrics(model.baseline.sample, model.costs)
        return self._expected[key]

    def _follow(self, model: Model, state: ModelState | None = None) -> ModelLearner:
        if model.name not in self._models:
            own = ModelLearner(model, self._catalog, self._metrics(model), state or ModelState())
            self._models[model.name] = own
            self._keys += len(model.baseline.segment_index)
            self._changed.add(model.name)
        return self._models[model.name]

    def _resume(self, model: Model, plain: dict[str, Any], lasting: ModelState) -> ModelState:
        """The stored state, laid over a fresh one that begins at the same row."""
        start = ModelState(intake=lasting.intake)
        fresh = ModelLearner(model, self._catalog, self._metrics(model), start).state
        if fresh.labels is None:
            plain.pop("labels", None)
        watched, digest = plain.get("inputs"), fresh.inputs.digest if fresh.inputs else None
        if not isinstance(watched, dict) or watched.get("digest") != digest:
            plain["inputs"] = None
        kind = f"snapshot of model {model.name!r}"
        return build(kind, plain, ModelState, model.baseline.sizes, fresh)

    def _retire(self, key: str, state: ModelState) -> ModelState:
        intake = state.intake or InputHealth()
        incidents = Incidents(key, state.baseline, state.incidents)
        for topic in list(incidents.open):
            incidents.close(
                topic, Point(intake.accepted, NO_TIME), "the baseline was replaced or removed"
            )
        self._unsent.append(Update([], incidents.drain(), []))
        ledger = PolicyLedger(next_version=state.ledger.next_version if state.ledger else 0)
        return ModelState(intake=InputHealth(intake.accepted, intake.rejected), ledger=ledger)

    def _report_cap(self, summary: Summary) -> None:
        if _CAP not in self._rest:
            message = (
                f"monitor.max_keys ({self._catalog.monitor.max_keys:,}) is reached: "
                f"{summary.model!r} and later models are calibrated and decided, but not followed"
            )
            details = {"cause": "max_keys", "max_keys": self._catalog.monitor.max_keys}
            self._rest.fire(_CAP, Point(0, summary.ts[0]), message, details, salt=self._keys)

    def _drain(self, updates: list[Update]) -> Update:
        if alerts := self._rest.drain():
            self._changed.add(NO_MODEL)
        updates, self._unsent = [*self._unsent, *updates, Update([], alerts, [])], []
        return Update.join(updates)


def _lasting(plain: dict[str, Any]) -> ModelState:
    """The part of a snapshot that can be read without its baseline."""
    part: dict[str, Any] = {
        name: plain[name] for name in plain.keys() & {"baseline", "intake", "incidents"}
    }
    if isinstance(ledger := plain.get("ledger"), dict):
        part["ledger"] = {"next_version": ledger.get("next_version")}
    return build("snapshot", part, ModelState)
