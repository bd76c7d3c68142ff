"""What both Kafka clients are made to look like.

A method raises ``ConnectorError`` when the user must change something, and ``Interrupted`` when
trying again may work. Every wait is bounded.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from priorwatch_connectors.errors import ConnectorError

Headers: TypeAlias = list[tuple[str, bytes | None]] | None

REQUEST_SECONDS = 10.0
CLOSE_SECONDS = 2.0
METADATA_SECONDS = 3
"""How soon a group's members notice partitions that were added."""
BATCH_OVERHEAD = 1024
"""Room for what Kafka wraps around a message, which counts against a topic's size limit."""
RESET_ADVICE = "say where to go on with kafka-consumer-groups.sh --reset-offsets"


class Interrupted(Exception):
    """The broker went away or this member was fenced.

    The outcome of a commit under way is unknown. Close the consumer and the producer, forget
    what was not committed, and make new ones: neither client is sound after an abort.
    """


class SettingRefused(ConnectorError):
    """The cluster does not allow a topic with these settings."""


class RecordRefused(ConnectorError):
    """The broker found a message invalid, as a compacted topic does one without a key."""


class Token(NamedTuple):
    """An OAuth access token."""

    text: str
    expires: float
    """In seconds since 1970."""


@dataclass(frozen=True)
class Connection:
    """Where a cluster is and how to log in."""

    brokers: str
    session_seconds: float = 10.0
    """How long a silent process keeps its partitions, and its transaction open."""
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = field(default=None, repr=False)
    sasl: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token: Callable[[], Token] | None = None
    """For OAUTHBEARER. It is called at every login, from the clients' own threads."""
    extensions: Mapping[str, str] = field(default_factory=dict)
    properties: Mapping[str, str | float] = field(default_factory=dict, repr=False)
    """More settings of the client library, which win over those chosen here."""

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")


class Messages(NamedTuple):
    """Consecutive messages of one partition, as columns: Python is slow per message."""

    partition: int
    offsets: list[int]
    timestamps: list[int]
    """Milliseconds since 1970; negative where there is none."""
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[Headers]

    def head(self, end: int) -> "Messages":
        """The messages before index ``end``."""
        return Messages(self.partition, *(column[:end] for column in self.columns))

    @property
    def columns(self) -> Sequence[list[Any]]:
        return self[1:]


@dataclass(frozen=True, eq=False)
class Assignment:
    """One term as a group member. Each rebalance makes a new one, even of the same partitions."""

    partitions: Sequence[int] = ()
    membership: object = None
    """The group generation, taken when the term began. A client that has been expelled forgets
    its generation, and the broker does not fence a commit that names none."""
    offsets: Mapping[int, int] = field(default_factory=dict)
    """Where the term starts: the group's offsets, for the partitions that have one."""


class Consumer(ABC):
    """Reads the committed messages of one topic."""

    topic: str
    assignment = Assignment()

    _next: dict[int, int]
    """For each partition, the lowest offset that has not been handed out."""

    def _begin(self, partitions: Sequence[int], membership: object = None) -> None:
        """Start a term. The client must then be put at its offsets, and not look them up itself.

        If librdkafka is reassigned while an open transaction holds a group's offsets, it takes the
        broker's "not yet" for "none", and reads from the earliest offset.
        """
        found = {} if membership is None else {n: self.committed(n) for n in partitions}
        self._next = {number: offset for number, offset in found.items() if offset is not None}
        self.assignment = Assignment(partitions, membership, dict(self._next))

    def poll(self, seconds: float, limit: int = 10_000) -> list[Messages]:
        """Wait at most ``seconds`` for a message, and return it with others that are at hand.

        What is returned belongs to ``assignment`` as it stands afterwards, and never lies before
        its offsets or before what was returned already. A partition with no offset is read from
        the earliest. Starting an assignment can take longer, since it waits for ``committed``.
        """
        polled = self._poll(seconds, limit)
        for messages in polled:
            number, first = messages.partition, messages.offsets[0]
            expected = self._next.get(number, 0)
            # Clients go to the earliest offset when theirs is out of range, at either end.
            if first < expected:
                self._refuse_if_cut_short(number)
                raise Interrupted(f"the client went back in {self.topic}, partition {number}")
            # A gap of one is a transaction's marker.
            if first > expected + 1 and expected == self.assignment.offsets.get(number):
                self._warn_if_expired(number, expected)
            self._next[number] = messages.offsets[-1] + 1
        return polled

    def _refuse_if_cut_short(self, partition: int) -> None:
        offset = None if self.assignment.membership is None else self.committed(partition)
        if offset is not None and offset > (end := self.bounds(partition)[1]):
            raise ConnectorError(
                f"{self.topic}, partition {partition}, was read up to offset {offset} but now ends "
                f"at {end}, so it was made anew or has lost messages; {RESET_ADVICE}"
            )

    def _warn_if_expired(self, partition: int, offset: int) -> None:
        if (earliest := self.bounds(partition)[0]) > offset:
            logging.getLogger(__name__).warning(
                f"Kafka deleted offsets {offset} to {earliest - 1} of {self.topic}, "
                f"partition {partition}, before they were read"
            )

    @abstractmethod
    def _poll(self, seconds: float, limit: int) -> list[Messages]: ...

    @abstractmethod
    def bounds(self, partition: int) -> tuple[int, int]:
        """Ask the broker for the earliest offset, and the end of what is committed."""

    @abstractmethod
    def extent(self, partition: int) -> tuple[int, int] | None:
        """The next offset to be polled, and the high watermark; None until the broker says."""

    def lag(self, partition: int) -> int | None:
        """How many offsets are left to poll, those of open transactions included."""
        if (extent := self.extent(partition)) is None:
            return None
        if extent[1] < self._next.get(partition, 0):
            self._refuse_if_cut_short(partition)  # Before it grows back, and nothing shows.
        return max(0, extent[1] - extent[0])

    @abstractmethod
    def pause(self, partitions: Set[int]) -> None:
        """Read nothing from exactly these partitions, until the next call or assignment."""

    @abstractmethod
    def seek(self, offsets: Mapping[int, int]) -> None:
        """Read just these partitions, from these offsets. Not for a member of a group."""

    @abstractmethod
    def committed(self, partition: int) -> int | None:
        """The group's offset, once no open transaction can still change it."""

    @abstractmethod
    def close(self) -> None:
        """Leave the group, committing nothing. Never raises."""


class Producer(ABC):
    """Writes messages, in transactions if it was given a transactional id."""

    @abstractmethod
    def send(
        self,
        topic: str,
        partition: int,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        """Queue messages in order, beginning a transaction if one is needed."""

    @abstractmethod
    def flush(self) -> None:
        """Wait until the broker has all that was sent."""

    @abstractmethod
    def commit(self, consumer: Consumer, offsets: Mapping[int, int]) -> None:
        """Make what was sent final, with the offsets that ``consumer``'s group reads next.

        It is all or nothing in a transaction; otherwise the offsets go last. It fails if the
        consumer has lost its assignment.
        """

    @abstractmethod
    def close(self) -> None:
        """Abort what is not committed, if the broker answers soon. Never raises."""


class Cluster(ABC):
    """Looks after topics, and makes consumers and producers."""

    @abstractmethod
    def partitions(self) -> dict[str, int]:
        """How many partitions each topic has that this user may see."""

    @abstractmethod
    def create(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        """Create a topic, replicated as the cluster prefers, unless it exists."""

    @abstractmethod
    def settings(self, topic: str) -> dict[str, str]:
        """A topic's configuration; empty if this user may not see it."""

    @abstractmethod
    def consumer(self, topic: str, group: str, *, join: bool = True) -> Consumer:
        """Join ``group``; or, without joining, read partition 0 from its start."""

    @abstractmethod
    def producer(
        self, transactional_id: str | None, max_bytes: int, patience: float | None = None
    ) -> Producer:
        """A producer of messages up to ``max_bytes``. It fences any earlier one with this id.

        A transaction or a write may take ``patience`` seconds: unless given, as long as a session.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop looking after topics. Consumers and producers can still be made and used."""


def rows(
    values: Sequence[bytes | None],
    keys: Sequence[bytes | None] | None,
    headers: Sequence[Headers] | None,
) -> Iterator[tuple[bytes | None, bytes | None, Headers]]:
    """Pair each value with its key and headers, either of which may be left out."""
    nothing = [None] * len(values)
    return zip(values, keys or nothing, headers or nothing, strict=True)
