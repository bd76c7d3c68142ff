"""Commits the learner's work: its state, the policies and alerts that follow, and its offset."""

import time
from collections.abc import Iterable

import msgspec

from priorwatch.engine.learner import Learner
from priorwatch.engine.policy.portable import encode_portable
from priorwatch.engine.records import Policy, Update
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.sharing import SharedParts
from priorwatch.runtime.daemon.kafka.state import StateStore
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch_connectors.kafka import Consumer, Messages, Producer

SAVE_SECONDS = 5.0
"""The most work that a new learner repeats, while the state is small."""
_ROUTINE_RATE, _URGENT_RATE = 1e6, 20e6
"""Bytes of state a second, beyond which saves are spaced out."""
_MODEL = "model/"


class SavedOffset(msgspec.Struct, frozen=True):
    """Where in the summaries topic a saved state stands."""

    start: int = 0
    """Reading resumes here, to get back what was only in memory."""
    next: int = 0
    """The first offset that the state knows nothing of."""
    held: dict[int, int] = {}
    """Reports not wholly learnt, each with the time up to which it is."""
    joined: int = 0
    joiner: int = 0
    """How many events the joiner had taken before the offset from which it is rebuilt; and that."""


class _Record(msgspec.Struct):
    topic: str
    key: bytes
    value: bytes


class Ledger:
    """Nothing that the learner decides is seen by anyone, hooks included, before ``save``."""

    def __init__(self, worker: Worker, consumer: Consumer, producer: Producer) -> None:
        self._worker, self._consumer, self._producer = worker, consumer, producer
        self._catalog = worker.setup.catalog
        self._store = StateStore(worker.names.state, worker.layout.max_bytes)
        self._updates: list[Update] = []
        self._records: list[_Record] = []
        self._whole = True
        self._saved_at, self._saved_bytes = 0.0, 0
        self.dirty = True

    def load(
        self, stored: Iterable[Messages], has_run: bool
    ) -> tuple[dict[str, bytes], SavedOffset]:
        """Restore the outbox and the past, and return the models' snapshots and their position."""
        for messages in stored:
            for key, value in zip(messages.keys, messages.values, strict=True):
                self._store.note(key, value)
        parts = self._store.load()
        if has_run and not parts:
            raise InputError(
                f"this group has run, but its state is gone from {self._worker.names.state}; "
                "to start afresh, choose another kafka.prefix and kafka.group"
            )
        self._worker.services.outbox.restore(parts.get("outbox"))
        self._worker.services.learning = True
        self.shared = SharedParts(parts, self._catalog)
        if not parts:
            return {}, SavedOffset()
        self._records = msgspec.msgpack.decode(parts["unsent"], type=list[_Record])
        models = {k.removeprefix(_MODEL): v for k, v in parts.items() if k.startswith(_MODEL)}
        return models, msgspec.msgpack.decode(parts["position"], type=SavedOffset)

    def restate(self, policies: Iterable[Policy]) -> None:
        """Tell scorers of policies in force, in case the control topic has lost them."""
        for policy in policies:
            key = msgspec.json.encode([policy.model, policy.segment])
            self._tell(key, wire.Issued(policy))

    def note(self, update: Update, *, learnt: bool = True) -> None:
        """Queue what the learner has decided. ``learnt`` says that its state has moved anyway."""
        names, encode = self._worker.names, msgspec.json.encode
        self.dirty |= learnt
        for policy in update.policies:
            value = encode_portable(policy, self._catalog, self._worker.layout.max_bytes)
            self._records.append(_Record(names.policies, policy.model.encode(), value))
        for alert in update.alerts:
            self._records.append(_Record(names.alerts, alert.id.encode(), encode(alert)))
        self.restate(update.policies)
        self.shared.chronicle.add(update)
        if update.policies or update.alerts:
            self._updates.append(update)

    def reply(self, reply: wire.Reply) -> None:
        self._tell(b"reply", reply)

    def _tell(self, key: bytes, record: wire.FromLearner) -> None:
        self._records.append(_Record(self._worker.names.control, key, wire.encode(record)))

    @property
    def urgent(self) -> bool:
        """Whether something is waiting to be published."""
        return bool(self._records)

    def due(self, now: float) -> bool:
        waited = now - self._saved_at
        if self.urgent or self._worker.services.outbox.changed:
            return waited >= self._saved_bytes / _URGENT_RATE
        wanted = self.shared.due or (self.dirty and waited >= SAVE_SECONDS)
        return wanted and waited >= self._saved_bytes / _ROUTINE_RATE

    def save(self, learner: Learner, position: SavedOffset) -> None:
        worker, producer = self._worker, self._producer
        if not (self.dirty or self.urgent or self.shared.due or worker.services.outbox.changed):
            return
        snapshots = learner.snapshot(changed_only=not self._whole)
        alerts = [alert for update in self._updates for alert in update.alerts]
        # Without transactions the records are stored before they are sent. After a crash the same
        # ones are sent again, so no version number ever stands for two policies.
        unsent = [] if worker.exactly_once else self._records
        parts = {_MODEL + name: snapshot for name, snapshot in snapshots.items()} | {
            "outbox": worker.services.outbox.snapshot(adding=alerts),
            "position": msgspec.msgpack.encode(position),
            "unsent": msgspec.msgpack.encode(unsent),
        }
        if not worker.exactly_once and (last := self._consumer.committed(0)) is not None:
            producer.commit(self._consumer, {0: last})  # Fails if another has been elected.
        parts |= self.shared.parts(learner, self._store)
        self._saved_bytes = self._store.save(producer, parts, whole=self._whole)
        if unsent:
            producer.flush()
        for record in self._records:
            producer.send(record.topic, 0, [record.value], [record.key])
        producer.commit(self._consumer, {0: position.start})

        for update in self._updates:
            worker.services.publish(update)
        self._updates, self._records, self._whole = [], [], False
        self._saved_at, self.dirty = time.monotonic(), bool(unsent)
