"""Reading the control topic: the policies in force, the learner's progress and its replies."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import msgspec

from priorwatch.engine.records import Command, Policy
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.topics import Names, reach
from priorwatch.settings.kafka import KafkaSettings
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Cluster, Consumer, Interrupted, Messages

_PROBE_SECONDS = 3.0
_GRACE_SECONDS = 3.0
"""How long after an order lapses its reply may still be on the way."""


def read_to_end(consumer: Consumer, go_on: Callable[[], bool]) -> Iterator[Messages]:
    """Read partition 0 up to the high watermark, and so past any transaction open there now."""
    while consumer.lag(0) != 0:
        if not go_on():
            raise Interrupted(f"gave up reading {consumer.topic}")
        yield from consumer.poll(0.02)


class Bulletin:
    """What the learner has announced. One thread reads the topic, and others look on."""

    def __init__(self, on_policies: Callable[[list[Policy]], None] = lambda _: None) -> None:
        self._on_policies = on_policies
        self._lock = threading.Lock()
        self._policies: dict[tuple[str, str | None], Policy] = {}
        self._fresh: dict[tuple[str, str | None], Policy] = {}
        self.progress: wire.Progress | None = None
        """Set only after the policies that came before it."""
        self.heard: float | None = None
        """When progress was last announced, not counting what the topic held at the start."""
        self.answered: float | None = None
        """When the broker last answered, which is asked only while the learner is silent."""
        self.loaded = threading.Event()
        self.news = threading.Event()

    def policies(self, *, fresh_only: bool = False) -> list[Policy]:
        """The latest policy of each model and segment, or of those changed since the last call."""
        with self._lock:
            fresh, self._fresh = self._fresh, {}
            return list((fresh if fresh_only else self._policies).values())

    def note(self, messages: Messages) -> list[wire.Reply]:
        """Take messages in, and return the replies among them."""
        records = []
        for value in filter(None, messages.values):
            with suppress(msgspec.DecodeError):
                records.append(wire.decode_from_learner(value))
        policies = [each.policy for each in records if isinstance(each, wire.Issued)]
        latest = {(each.model, each.segment): each for each in policies}
        with self._lock:
            self._policies |= latest
            self._fresh |= latest
        self._on_policies(policies)
        for record in records:
            if isinstance(record, wire.Progress):
                self.progress = record
                self.heard = time.monotonic() if self.loaded.is_set() else None
        self.news.set()
        return [each for each in records if isinstance(each, wire.Reply)]

    def follow(self, cluster: Cluster, names: Names, go_on: Callable[[], bool]) -> None:
        """Read the topic for as long as ``go_on``."""
        with closing(cluster.consumer(names.control, names.group, join=False)) as consumer:
            for messages in read_to_end(consumer, go_on):
                self.note(messages)
            self.loaded.set()
            while go_on():
                for messages in consumer.poll(0.5):
                    self.note(messages)
                if time.monotonic() - max(self.heard or 0, self.answered or 0) > _PROBE_SECONDS:
                    with suppress(Interrupted):
                        consumer.bounds(0)
                        self.answered = time.monotonic()


def ask(settings: KafkaSettings, command: Command | None, seconds: float) -> list[Policy]:
    """Have the learner obey ``command`` and return what it issued; with None, all that is in force.

    Raises ``InputError`` if the learner refuses, or none answers within ``seconds``.
    """
    names, bulletin = Names(settings), Bulletin()
    try:
        with closing(reach(settings)) as cluster:
            if names.control not in cluster.partitions():
                raise InputError(f"no daemon has run on {names.events}: {names.control} is missing")
            with closing(cluster.consumer(names.control, names.group, join=False)) as consumer:
                deadline = time.monotonic() + max(seconds, 30)
                for messages in read_to_end(consumer, lambda: time.monotonic() < deadline):
                    bulletin.note(messages)
                if command is None:
                    return bulletin.policies()
                order = wire.Order(uuid.uuid4().hex, command, time.time() + seconds)
                with closing(cluster.producer(None, settings.max_message_bytes)) as producer:
                    producer.send(names.summaries, 0, [wire.encode(order)])
                    producer.flush()
                return _await_reply(consumer, bulletin, order)
    except Interrupted as error:
        raise ConnectorError(str(error)) from None


def _await_reply(consumer: Consumer, bulletin: Bulletin, order: wire.Order) -> list[Policy]:
    while time.time() < order.expires + _GRACE_SECONDS:
        replies = [reply for messages in consumer.poll(0.2) for reply in bulletin.note(messages)]
        for reply in replies:
            if reply.id == order.id:
                if reply.refusal:
                    raise InputError(f"the daemon refused: {reply.refusal}")
                keys = set(reply.policies)
                return [each for each in bulletin.policies() if (each.model, each.segment) in keys]
    raise InputError(
        "no daemon answered in time; the command has lapsed, and none will obey it later"
    )
