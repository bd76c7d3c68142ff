"""The learner's role. The summaries topic has one partition, so its group elects one holder."""

import time
import uuid
from contextlib import closing

import msgspec
import structlog

from priorwatch.engine.learner import Learner
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Labelled, Summary
from priorwatch.engine.stored.fields import SchemaError, check
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.control import read_to_end
from priorwatch.runtime.daemon.kafka.labels import Matcher
from priorwatch.runtime.daemon.kafka.ledger import Ledger, SavedOffset
from priorwatch.runtime.daemon.kafka.ordering import Sequencer
from priorwatch.runtime.daemon.kafka.worker import Worker, fingerprint
from priorwatch_connectors.kafka import Consumer, Messages, Producer

log = structlog.get_logger()

HEARTBEAT_SECONDS = 2.0
_POLL_SECONDS = 0.5


def run_learner(worker: Worker) -> None:
    """Stand by, and learn whenever elected, until told to stop or the configuration changes."""
    names, setup = worker.names, worker.setup
    with closing(worker.cluster.consumer(names.summaries, f"{names.group}.learner")) as consumer:
        polled: list[Messages] = []
        while worker.running() and worker.setup is setup:
            if not consumer.assignment.partitions:
                polled = consumer.poll(_POLL_SECONDS)
                continue
            try:
                with (
                    worker.producer("learner") as producer,
                    closing(worker.cluster.producer(None, worker.layout.max_bytes)) as announcer,
                ):
                    polled = _Term(worker, consumer, producer, announcer).serve(polled)
            finally:
                worker.services.resign()


def has_reached(consumer: Consumer, extent: tuple[int, int] | None, place: int) -> bool:
    """Whether the summaries are read up to ``place``. Raises if they never can be."""
    if extent is None:
        return False
    position, high = extent
    # The client's watermark can be an old one after a broker fails, so the broker is asked.
    if high <= position < place and consumer.bounds(0)[1] < place:
        raise InputError(
            f"topic {consumer.topic} ends before the place that the state had reached; "
            "if it was deleted, start afresh with another kafka.prefix"
        )
    return position >= place


class _Term:
    """From being elected to the next rebalance. Nothing in memory outlives it."""

    def __init__(
        self, worker: Worker, consumer: Consumer, producer: Producer, announcer: Producer
    ) -> None:
        self._worker, self._consumer, self._announcer = worker, consumer, announcer
        self._setup = config, catalog, refit = worker.setup
        self._id = uuid.uuid4().hex
        names = worker.names

        # The assignment waited for the last holder's transaction, so the state is final.
        has_run = bool(consumer.assignment.offsets)
        self._ledger = Ledger(worker, consumer, producer)
        with closing(worker.cluster.consumer(names.state, names.group, join=False)) as reader:
            snapshots, self._stored = self._ledger.load(
                read_to_end(reader, worker.running), has_run
            )
        self._learner = Learner.restore(catalog, snapshots, refit=refit)
        self._learner.on_labels = self._ledger.shared.chronicle.count_labels
        self._next, self._first_row = self._stored.next, self._learner.rows
        patience = worker.settings.idle_timeout.total_seconds()
        self._sequencer = Sequencer(worker.layout.partitions[names.events], patience, self._usable)
        self._matcher = Matcher(catalog, self._stored.joined) if config.labels.topic else None
        self._resumed = False
        self._announced: wire.Progress | None = None
        self._announced_at = self._ticked_at = 0.0
        self._ledger.note(self._learner.go_live())
        self._ledger.restate([status.policy for status in self._learner.status()])
        self._notice_expiry()
        log.info("learning", rows=self._learner.rows)

    def serve(self, polled: list[Messages]) -> list[Messages]:
        """Returns what was polled for the next term, if this one ends in a rebalance."""
        worker, consumer, assignment = self._worker, self._consumer, self._consumer.assignment
        while True:
            self._turn(polled)
            if not worker.running() or worker.setup is not self._setup:
                break
            polled = consumer.poll(_POLL_SECONDS, limit=100)
            if consumer.assignment is not assignment:
                return polled
        self._save()
        worker.services.outbox.drain(2.0)
        self._save()
        return []

    def _turn(self, polled: list[Messages]) -> None:
        now, ledger, services = time.monotonic(), self._ledger, self._worker.services
        for messages in polled:
            for offset, value in zip(messages.offsets, messages.values, strict=True):
                self._take(offset, value or b"", now)
        extent = self._consumer.extent(0)
        lag = None if extent is None else max(0, extent[1] - extent[0])
        # Until all that the last holder had seen is back, what is due cannot be told.
        self._resumed = self._resumed or has_reached(self._consumer, extent, self._stored.next)
        if not self._resumed:
            return
        # Scorers that work off a backlog wait for the learner, so it does not wait for them.
        backlog = self._sequencer.behind > 0
        gathering = self._sequencer.gathering(now) and not (backlog and lag == 0)
        for summary in () if gathering else self._sequencer.release(now):
            ledger.note(self._learner.update(summary))
        if polled:
            ledger.note(self._learner.notice_skews(self._sequencer.skews), learnt=False)
        idle = lag == 0 and not (backlog or gathering) and self._sequencer.longest_wait(now) < 1
        if idle and now - self._ticked_at >= 1:
            self._ticked_at = now
            ledger.note(self._learner.tick(time.time_ns() // 1000), learnt=False)
        learnt, offsets = self._learner.rows - self._first_row, self._next - self._stored.next
        ledger.shared.measure(learnt, offsets, lag or 0)
        if ledger.due(now):
            self._save()
        if not (ledger.urgent or (gathering and backlog)):
            self._announce(now)
        services.lag("summaries", lag or 0)

    def _take(self, offset: int, value: bytes, now: float) -> None:
        """Messages before the stored position only rebuild what is not stored."""
        new = offset >= self._stored.next
        if new:
            self._next, self._ledger.dirty = offset + 1, True
        try:
            record = wire.decode_to_learner(value)
        except msgspec.DecodeError:
            log.warning("skipped a foreign message", topic=self._consumer.topic, offset=offset)
            return
        if isinstance(record, wire.Report):
            if new:
                self._ledger.shared.note(record)
            wanted = record.summaries if new or offset in self._stored.held else []
            report = wire.Report(record.marks, record.top, wanted, runs=record.runs)
            self._sequencer.add(offset, report, now, self._stored.held.get(offset, NO_TIME))
        elif isinstance(record, wire.Order):
            if new:
                self._obey(record)
        elif self._matcher and offset >= self._stored.joiner:
            rows, counts = self._matcher.take(offset, record)
            if new:
                self._learn_labels(record, rows, counts)

    def _learn_labels(
        self, record: wire.Scores | wire.Labels, rows: list[Labelled], counts: dict[str, int]
    ) -> None:
        labels = record if isinstance(record, wire.Labels) else wire.Labels([], [])
        if labels.restarted and self._learner.label_accounts.counts:
            self._notice_gap(
                f"the group {self._worker.names.group}.labels has lost its offsets, so labels are "
                "read again from the start of their topic, and any that it has deleted are lost"
            )
        self._learner.count_labels(counts, labels.reason)
        for labelled in rows:
            self._ledger.note(self._learner.learn(labelled))

    def _notice_expiry(self) -> None:
        """Events wait for their labels in the summaries topic, so its retention limits the wait."""
        earliest = self._consumer.bounds(0)[0]
        if self._matcher and self._stored.start < min(earliest, self._stored.next):
            self._notice_gap(
                f"Kafka has deleted events of {self._consumer.topic} that were waiting for labels, "
                "whose labels will count as unknown; raise that topic's retention.ms and "
                "retention.bytes to cover labels.horizon"
            )

    def _notice_gap(self, message: str) -> None:
        log.warning("labels may be lost", cause=message)
        self._worker.services.gaps("labels", 1)
        self._ledger.note(self._learner.notice_lost_labels(message))

    def _usable(self, summary: Summary) -> bool:
        """While a fleet reloads, some of its scorers have another baseline."""
        catalog = self._setup.catalog
        if summary.baseline != fingerprint(catalog, summary.model):
            return False
        try:
            if summary.baseline and (model := catalog.find(summary.model)):
                check(summary, model.baseline.sizes)
        except SchemaError as error:
            log.warning("skipped a damaged summary", model=summary.model, cause=str(error))
            return False
        return True

    def _obey(self, order: wire.Order) -> None:
        try:
            if time.time() > order.expires:
                raise InputError("the command had lapsed when it was read; do the clocks agree?")
            update = self._learner.command(order.command)
        except InputError as error:
            self._ledger.reply(wire.Reply(order.id, str(error)[:1000], []))
        else:
            log.info("obeyed", **msgspec.structs.asdict(order.command))
            self._ledger.note(update)
            keys = [(each.model, each.segment) for each in update.policies]
            self._ledger.reply(wire.Reply(order.id, None, keys))

    def _save(self) -> None:
        if not self._resumed:
            return
        held = self._sequencer.held
        offset, joined = (self._matcher and self._matcher.start) or (self._next, 0)
        start = min([*held, self._next, offset])
        self._ledger.save(self._learner, SavedOffset(start, self._next, held, joined, offset))

    def _announce(self, now: float) -> None:
        """Let scorers go on. This needs no transaction: it only paces them."""
        sequencer, last = self._sequencer, self._announced
        waiting = sequencer.waiting
        question = f"{self._id}.{max(sequencer.held, default=0)}" if waiting else ""
        rows, received = self._learner.rows, sequencer.received
        progress = wire.Progress(
            rows, received, sequencer.time, sequencer.behind, waiting, question
        )
        if now - self._announced_at < HEARTBEAT_SECONDS and last is not None:
            small_step = rows - last.rows < self._worker.settings.max_lead // 10
            if progress == last or (small_step and not (progress.behind or last.behind or waiting)):
                return
        self._announcer.send(self._worker.names.control, 0, [wire.encode(progress)], [b"progress"])
        self._announcer.flush()
        self._announced, self._announced_at = progress, now
