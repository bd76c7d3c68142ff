"""The scorer's role: a member of the group that corrects the input topic's events."""

import time
from collections.abc import Iterator
from contextlib import closing

import msgspec
import structlog
from msgspec.structs import replace

from priorwatch.engine.rows.bundles import encode_bundles
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import Scoring
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.backlog import Backlog
from priorwatch.runtime.daemon.kafka.batches import BatchScorer
from priorwatch.runtime.daemon.kafka.clocks import Clocks, Survey
from priorwatch.runtime.daemon.kafka.control import Bulletin
from priorwatch.runtime.daemon.kafka.labels import scores_to_remember
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch.runtime.daemon.past import reasons_of
from priorwatch_connectors.kafka import Consumer, Interrupted, Producer
from priorwatch_connectors.kafka.interface import RESET_ADVICE

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_REPEAT_SECONDS = 2.0
_LONGEST_TRANSACTION = 600.0
"""Brokers allow 15 minutes by default."""
_EAGER_SECONDS = 0.002
"""Without transactions an event is readable once sent, so batches wait only this long to fill."""


def run_scorer(worker: Worker, bulletin: Bulletin) -> None:
    """Score until told to stop."""
    names = worker.names
    with (
        worker.producer("scorer", worker.slack) as producer,
        closing(worker.cluster.consumer(names.events, names.group)) as consumer,
    ):
        scorer = _Scorer(worker, bulletin, consumer, producer)
        try:
            slack = worker.slack
            while worker.running() and worker.slack == slack:
                scorer.turn()
            scorer.commit(time.monotonic())
        except Interrupted:
            worker.stalled = True
            scorer.allow_for_batch()
            raise
        finally:
            worker.scoring = False


class _Scorer:
    def __init__(
        self, worker: Worker, bulletin: Bulletin, consumer: Consumer, producer: Producer
    ) -> None:
        self._worker, self._bulletin = worker, bulletin
        self._consumer, self._producer = consumer, producer
        self._interval = worker.settings.commit_interval.total_seconds()
        self._score_at = self._commit_at = self._cpu_then = 0.0
        self._open_since: float | None = None
        """When work began on messages that are not committed."""
        self._configure()
        self._begin_term()

    def _configure(self) -> None:
        self._corrector = BatchScorer(self._worker)
        self._adopt(fresh_only=False)

    def _adopt(self, *, fresh_only: bool) -> None:
        for policy in self._bulletin.policies(fresh_only=fresh_only):
            self._corrector.book.put(policy)

    def _begin_term(self) -> None:
        """Forget what is not committed: whoever has those partitions now reads it again."""
        worker = self._worker
        partitions = worker.layout.partitions[worker.names.events]
        self._intake = Backlog(self._consumer, worker.settings.max_lead, partitions)
        self._clocks = Clocks(Survey(worker, self._consumer, lambda m: self._corrector.times(m)))
        self._scored: list[Scoring] = []
        self._open_since = None
        self._offsets = dict(self._consumer.assignment.offsets)
        """Sent with every commit, even unchanged, since they are what fences a stalled member."""
        self._progress: wire.Progress | None = None
        self._told: list[wire.Mark] = []
        self._answered: str | None = None
        if self._consumer.assignment.partitions and not self._offsets:
            self._found_group(partitions)
        if self._consumer.assignment.membership is not None:
            log.info("scoring", partitions=list(self._consumer.assignment.partitions))
            worker.scoring = True

    def _found_group(self, partitions: int) -> None:
        """Give a new group an offset before any output, so that one with none has lost them."""
        consumer, progress = self._consumer, self._bulletin.progress
        if any(consumer.committed(number) is not None for number in range(partitions)):
            return
        if progress and progress.rows:
            raise InputError(
                f"events of {consumer.topic} have been scored, but the group "
                f"{self._worker.names.group} has no offsets: they expired or were deleted, or the "
                f"group was renamed. Either {RESET_ADVICE}, or start afresh with another "
                "kafka.prefix"
            )
        number = consumer.assignment.partitions[0]
        self._offsets[number] = consumer.bounds(number)[0]
        self._producer.commit(consumer, self._offsets)

    def allow_for_batch(self) -> None:
        """A message is scored in one transaction. If that ran out of time, it would again."""
        worker, since = self._worker, self._open_since
        allowed = worker.slack or worker.settings.session_timeout.total_seconds()
        # A commit that only waited, as in an outage, used next to no CPU.
        busy = time.thread_time() - self._cpu_then > allowed / 20
        if since is not None and time.monotonic() - since > allowed and busy:
            worker.slack = min(4 * allowed, _LONGEST_TRANSACTION)

    def turn(self) -> None:
        self._read()
        progress = self._bulletin.progress
        self._adopt(fresh_only=True)
        if progress is not None and progress is not self._progress:
            self._progress = progress
            self._intake.follow(progress)
        now, ripe = time.monotonic(), self._intake.ripe
        if ripe or now >= self._score_at:
            self._worker.services.lag("events", self._intake.measure())
            self._worker.services.lag("learner", self._intake.ahead)
            self._worker.stalled &= not (self._intake.drained and self._open_since is None)
            self._score(now)
        if ripe or now >= self._commit_at or (self._worker.exactly_once and self._scored):
            self.commit(now)
        if self._open_since is None:
            self._clocks.review()
        if self._corrector.setup is not self._worker.setup:
            self.commit(now)
            self._configure()

    def _read(self) -> None:
        intake, news = self._intake, self._bulletin.news
        wait = 0.0 if intake.ripe else self._score_at - time.monotonic()
        if wait < 0:  # A batch is due, so either there is nothing to score, or no room.
            wait = _IDLE_SECONDS if intake.empty else 0.01
            if self._scored:
                wait = min(wait, max(0, self._commit_at - time.monotonic()))
        if intake.hungry:
            polled = self._consumer.poll(wait)
        else:
            polled = self._consumer.poll(0, limit=1)  # Only to stay in the group.
            news.wait(wait)
            news.clear()
        if self._consumer.assignment is not intake.assignment:
            self._begin_term()
        self._intake.add(polled, time.monotonic())

    def _score(self, now: float) -> None:
        if not (polled := self._intake.offer()):
            return
        worker = self._worker
        if self._open_since is None:
            self._open_since, self._cpu_then = now, time.thread_time()
        outcome = self._corrector.correct(polled, self._producer, self._clocks)
        for messages, times in outcome.done:
            self._intake.scored(messages, times)
            self._offsets[messages.partition] = messages.offsets[-1] + 1
        if ids := outcome.events.ids:
            records = scores_to_remember(outcome.scoring.parts, ids, worker.layout.max_bytes)
            self._producer.send(worker.names.summaries, 0, list(map(wire.encode, records)))
        self._scored.append(outcome.scoring)
        self._score_at = now + (self._interval if worker.exactly_once else _EAGER_SECONDS)

    def commit(self, now: float) -> None:
        """Report to the learner, and make that final with the outputs and the offsets."""
        marks, progress = self._intake.marks(now, self._clocks.skews), self._progress
        asked = (
            progress is not None
            and progress.question != self._answered
            and any(mark.partition in progress.waiting for mark in marks)
        )
        # Without transactions, a member that was replaced can leave a stale mark after ours.
        stuck = not self._intake.empty and now > self._commit_at + _REPEAT_SECONDS
        if not (self._scored or asked or stuck or marks != self._told):
            return
        worker = self._worker
        if not worker.exactly_once:
            self._producer.flush()  # Or the learner could count events that never came out.
        summaries = [summary for each in self._scored for summary in each.summaries]
        rejects = reasons_of(why for each in self._scored for why in each.rejects.values())
        last = wire.Report(marks, 0, [], rejects, self._intake.unscored)
        reports = _reports(summaries, last, worker.layout.max_bytes)
        self._producer.send(worker.names.summaries, 0, list(map(wire.encode, reports)))
        self._producer.commit(self._consumer, self._offsets)
        if self._open_since is not None:
            worker.stalled = False
            # Readers wait out a dead worker's transaction, so it is long only while it must be.
            usual = worker.settings.session_timeout.total_seconds()
            if self._intake.drained and time.monotonic() - self._open_since < usual / 2:
                worker.slack = None
            self._open_since = None
        for scoring in self._scored:
            worker.services.scored(scoring.decided, scoring.rejects)
        self._scored, self._told = [], marks
        self._answered = progress.question if progress else None
        self._commit_at = now + self._interval


def _reports(summaries: list[Summary], last: wire.Report, max_bytes: int) -> Iterator[wire.Report]:
    """Pack summaries into as few messages as hold them. The rest of ``last`` ends them."""
    top = max((mark.time for mark in last.marks if mark.time is not None), default=NO_TIME)
    room = max_bytes - len(wire.encode(last)) - 100
    report, used = wire.Report([], top, []), 0
    for data, runs in encode_bundles(summaries, room):
        size = len(data) + len(msgspec.msgpack.encode(runs)) + 5
        if used and used + size > room:
            yield report
            report, used = wire.Report([], top, []), 0
        report.summaries.append(data)
        report.runs.append(runs)
        used += size
    yield replace(last, top=top, summaries=report.summaries, runs=report.runs)
