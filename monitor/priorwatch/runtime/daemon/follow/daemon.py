"""The loop: read, score, and commit outputs, state and position as one."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import structlog

from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Policy, Update
from priorwatch.engine.stored.codec import pack, unpack
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.annotating import Annotators
from priorwatch.runtime.daemon.follow.commands import Answer, Mailbox
from priorwatch.runtime.daemon.follow.feed import Feed, FeedState
from priorwatch.runtime.daemon.follow.formats import CsvBatch, JsonBatch
from priorwatch.runtime.daemon.follow.gaps import GapIncidents
from priorwatch.runtime.daemon.follow.history_file import HistoryEnd, HistoryFile
from priorwatch.runtime.daemon.overview import Lookout
from priorwatch.runtime.daemon.past import Chronicle, reasons_of
from priorwatch.runtime.daemon.services import Services
from priorwatch.runtime.outputs import ScoreTable, encode_lines
from priorwatch.runtime.reading.messages import catalog_decoder
from priorwatch.runtime.reading.needs import label_decoder, needed_columns
from priorwatch.runtime.reading.span import stream_span
from priorwatch_connectors.follow.store import Store

log = structlog.get_logger()

OUTPUTS = CORRECTED, REJECTED, POLICIES, ALERTS = (
    "corrected.jsonl",
    "rejected.jsonl",
    "policies.jsonl",
    "alerts.jsonl",
)
_POLL_SECONDS = 0.1
_CAUGHT_UP_BYTES = 256 << 10
_LABEL_BLOCKS = 32
_PENDING_BYTES = 8 << 20
"""Output that forces a commit, on top of twice the size of the state."""
_WORK_PER_COMMIT = 5
"""A large state is committed less often: after this many times as long as its last commit took."""


class Checkpoint(msgspec.Struct):
    """All that a commit stores."""

    engine: bytes
    outbox: bytes
    feeds: dict[str, FeedState]
    answers: dict[str, Answer]
    policies: list[Policy] = []
    history: HistoryEnd = HistoryEnd()


def run_follow(
    config: Config, catalog: Catalog, services: Services, log_file: Path, out: Path, refit: bool
) -> None:
    """Follow ``log_file`` until ``services.stopping``.

    With ``refit``, a model whose stored state was learnt with another baseline starts afresh.
    """
    if config.labels.topic:
        raise InputError("with --follow, late labels come from a file: set labels.file")
    paths = {"events": log_file}
    if config.labels.file:
        paths["labels"] = Path(config.labels.file)
    for path in paths.values():
        if path.resolve() in [(out / name).resolve() for name in OUTPUTS]:
            raise InputError(f"{path} is also an output; change --out")
    with ExitStack() as stack:
        store = stack.enter_context(Store(out, OUTPUTS))
        engine, stored = _resume(store, catalog, refit)
        feeds = {}
        for role, path in paths.items():
            feeds[role] = feed = Feed(path, stored.feeds.get(role), config.input.olddir)
            stack.callback(feed.close)
            if not feed.follows_the_same_file():
                raise InputError(
                    f"{out} holds the results of following {feed.state.name}, not {path.name}; "
                    "choose another folder"
                )
        services.outbox.restore(stored.outbox)
        log.info("following", file=str(log_file), out=str(out), rows=feeds["events"].state.rows)
        daemon = _Daemon(services, store, feeds, engine, stored)
        daemon.configure(config, catalog)
        daemon.run(stored.answers)


def _resume(store: Store, catalog: Catalog, refit: bool) -> tuple[Engine, Checkpoint]:
    if (data := store.load()) is None:
        return Engine(catalog), Checkpoint(b"", b"", {}, {})
    try:
        stored = unpack("checkpoint", data, Checkpoint)
        return Engine.restore(catalog, stored.engine, refit=refit), stored
    except InputError as error:
        raise InputError(f"{store.checkpoint}: {error}") from None


class _Daemon:
    def __init__(
        self,
        services: Services,
        store: Store,
        feeds: dict[str, Feed],
        engine: Engine,
        stored: Checkpoint,
    ) -> None:
        self._services, self._store, self._feeds, self._engine = services, store, feeds, engine
        self._policies = {(each.model, each.segment): each for each in stored.policies}
        self._history = HistoryFile(store.checkpoint.parent, stored.history)
        self._chronicle, self._lookout = Chronicle(self._history.load()), Lookout()
        self._mailbox = Mailbox(store.folder)
        self._lines: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._updates: list[Update] = []
        self._answers: dict[str, Answer] = {}
        self._gaps = GapIncidents(services.outbox.incidents())
        self._dirty, self._stored = True, 0
        self._commit_at = self._tick_at = 0.0

    def configure(self, config: Config, catalog: Catalog) -> None:
        self.annotators, self.table = Annotators(catalog), ScoreTable(catalog)
        # Each model and segment has a fixed cost in every batch, so many call for larger batches.
        self._block_bytes = min(max(catalog.keys << 15, 1 << 20), 4 << 20)
        decoder = catalog_decoder(config.input, catalog, ids="labels" in self._feeds)
        self._span = stream_span(config)
        self._feeds["events"].configure(decoder, needed_columns(config), self._span)
        if labels := self._feeds.get("labels"):
            labels.configure(label_decoder(config.input), ("id", "label"))
        self._policies = {key: p for key, p in self._policies.items() if catalog.serves(p)}
        self._chronicle.keep_only(filter(catalog.find, self._chronicle.past.traces))
        self._engine.learner.on_labels = self._chronicle.count_labels
        self._note(self._engine.learner.go_live())

    def run(self, unsent: dict[str, Answer]) -> None:
        services = self._services
        services.learning = True
        self._mailbox.folder.mkdir(exist_ok=True)
        self._insist(self._store.flush)
        self._insist(lambda: self._mailbox.answer(unsent))
        while not services.stopping.is_set():
            services.beat()
            self._take_orders()
            busy = self._read()
            self._dirty |= services.outbox.changed
            full = sum(map(len, self._lines.values())) > _PENDING_BYTES + 2 * self._stored
            if self._dirty and (full or self._answers or time.monotonic() >= self._commit_at):
                self._commit()
            if not self._dirty and services.url is not None and self._lookout.due:
                unread, gaps = self._feeds["events"].unread, self._gaps.open.values()
                overview = self._lookout.take(self._engine.learner, unread, gaps)
                services.history.show(overview, self._chronicle.past)
            services.ready()
            if not busy:
                services.stopping.wait(_POLL_SECONDS)
        if self._dirty:
            self._commit()
        services.outbox.drain(2.0)
        if services.outbox.changed:
            self._commit()

    def _take_orders(self) -> None:
        if reloaded := self._services.reloaded():
            config, catalog = reloaded
            self._engine = Engine.restore(catalog, self._engine.snapshot(), refit=True)
            self.configure(config, catalog)
            self._dirty = True
        for name, command in self._mailbox.orders():
            try:
                update = self._engine.learner.command(command)
            except InputError as error:
                self._answers[name] = Answer(refusal=str(error))
            else:
                self._answers[name] = Answer(update.policies)
                self._note(update)
            log.info("command", action=command.action, refusal=self._answers[name].refusal)
            self._dirty = True

    def _read(self) -> bool:
        """Take in one block of each file, and say whether there was any."""
        events, joiner = self._feeds["events"], self._engine.joiner
        before, late = events.state.rows, False
        batch = self._take("events", self._block_bytes)
        # Labels are read ahead of their events, but not so far that they lapse while they wait.
        for _ in range(_LABEL_BLOCKS):
            if joiner.waiting >= joiner.capacity // 2 or not self._read_labels():
                break
            late = True
        if batch and len(batch.events):
            output = self._engine.feed(batch.events)
            self._lines[CORRECTED] += batch.corrected(output.decided, self)
            self._lines[REJECTED] += encode_lines(list(batch.rejected(output.rejects, before)))
            self._services.scored(output.decided, output.rejects)
            self._chronicle.reject(reasons_of(output.rejects.values()))
            self._note(output.update)
        if not batch or events.behind < _CAUGHT_UP_BYTES:
            late = late or self._read_labels()
            if (now := time.monotonic()) >= self._tick_at:
                self._tick_at = now + 1
                self._note(self._engine.learner.tick(time.time_ns() // 1000))
                self._note(Update([], self._gaps.resolve(datetime.now(UTC)), []))
        for role, feed in self._feeds.items():
            self._services.lag(role, feed.behind)
        self._dirty |= bool(batch or late)
        return bool(batch or late)

    def _take(self, role: str, about: int = 1 << 20) -> JsonBatch | CsvBatch | None:
        feed = self._feeds[role]
        row, batch = feed.state.rows, feed.read(about)
        self._services.gaps(role, len(feed.gaps))
        for why in feed.gaps:
            alert = self._gaps.fire(role, feed.state.name, row, why, datetime.now(UTC))
            self._note(Update([], [alert], []))
        return batch

    def _read_labels(self) -> bool:
        if (
            "labels" not in self._feeds
            or not self._span.begun
            or not (batch := self._take("labels"))
        ):
            return False
        size = len(batch.events.ids or ())
        if rejects := self._engine.add_labels(batch.events, size, self._span.skipped):
            log.warning("labels skipped", rows=len(rejects), first=next(iter(rejects.values())))
        return True

    def _note(self, update: Update) -> None:
        if update.policies or update.alerts or update.timelines:
            self._lines[POLICIES] += encode_lines(update.policies)
            self._lines[ALERTS] += encode_lines(update.alerts)
            self._policies.update(((each.model, each.segment), each) for each in update.policies)
            self._updates.append(update)
            self._chronicle.add(update)
            self._dirty = True

    def _commit(self) -> None:
        started = time.monotonic()
        alerts = [alert for update in self._updates for alert in update.alerts]
        feeds = {role: feed.state for role, feed in self._feeds.items()}
        outbox = self._services.outbox.snapshot(adding=alerts)
        engine, policies = self._engine.snapshot(), list(self._policies.values())
        if entry := self._chronicle.next_entry():
            self._insist(lambda: self._history.write(entry))
        history = self._history.extent
        state = pack(
            "checkpoint", Checkpoint(engine, outbox, feeds, self._answers, policies, history)
        )
        self._insist(lambda: self._store.commit(state, self._lines))
        self._lines.clear()
        for update in self._updates:
            self._services.publish(update)
        self._insist(self._store.flush)
        self._insist(lambda: self._mailbox.answer(self._answers))
        if entry and entry.number == 0:
            self._insist(self._history.tidy)
        self._updates, self._answers, self._dirty, self._stored = [], {}, False, len(state)
        now = time.monotonic()
        self._commit_at = now + min(max(_WORK_PER_COMMIT * (now - started), _POLL_SECONDS), 10)

    def _insist(self, write: Callable[[], None]) -> None:
        """Wait out a full disk. Told to stop meanwhile, leave the rest to the next start."""
        while True:
            try:
                return write()
            except OSError as error:
                self._services.beat()
                self._services.unready(f"cannot write the results: {error.strerror}")
                if self._services.stopping.wait(1):
                    raise
