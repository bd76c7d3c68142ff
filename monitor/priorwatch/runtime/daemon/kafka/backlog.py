"""A scorer's unscored messages, and how many of them it may take without outrunning the learner."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from operator import not_
from typing import Literal

from priorwatch.arrays import Ints
from priorwatch.runtime.daemon.kafka.ordering import reached
from priorwatch.runtime.daemon.kafka.wire import Mark, Progress
from priorwatch_connectors.kafka import Consumer, Messages

MIN_ALLOWANCE = 250
"""Events that a partition may always be ahead by, however many partitions share the lead."""
QUIET_SECONDS = 3.0
BATCH_BYTES = 8 << 20
BUFFER_BYTES = 64 << 20
_MESSAGE_OVERHEAD = 150


@dataclass
class _Lane:
    buffer: Messages
    size: int = 0
    lag: int | None = None
    paused: bool = False
    reached_end: bool = False
    arrival: float = -QUIET_SECONDS
    """When a message last came that was not part of the backlog found at the start."""
    end: int | None = None
    time: int | None = None
    unlearnt: deque[tuple[int, Ints]] = field(default_factory=lambda: deque(maxlen=1000))
    """The end offset and the event times of each batch that the learner has yet to cover."""
    ahead: int = 0

    def __len__(self) -> int:
        return len(self.buffer.offsets)


def _size(messages: Messages) -> int:
    size = sum(map(len, filter(None, messages.values))) + sum(map(len, filter(None, messages.keys)))
    size += sum(len(value or b"") for each in filter(None, messages.headers) for _, value in each)
    return size + _MESSAGE_OVERHEAD * len(messages.values)


class Backlog:
    """One assignment's partitions. Times given as ``now`` are in seconds."""

    def __init__(self, consumer: Consumer, max_lead: int, partitions: int) -> None:
        self._consumer = consumer
        self.assignment = consumer.assignment
        self._lanes = {
            n: _Lane(Messages(n, [], [], [], [], [])) for n in self.assignment.partitions
        }
        self._max_lead = max_lead
        self._allowance = max(MIN_ALLOWANCE, max_lead // partitions)
        self._events_per_message = 1.0

    def add(self, polled: list[Messages], now: float) -> None:
        """Buffer what was polled, and stop reading partitions that have piled up."""
        # After a lull, one partition's first messages say that the others' may be on their way.
        if polled and all(now - lane.arrival >= QUIET_SECONDS for lane in self._lanes.values()):
            for lane in self._lanes.values():
                lane.arrival = now if lane.reached_end else lane.arrival
        for messages in polled:
            lane = self._lanes[messages.partition]
            for column, more in zip(lane.buffer.columns, messages.columns, strict=True):
                column.extend(more)
            lane.size += _size(messages)
            if lane.reached_end:
                lane.arrival = now
        full = BUFFER_BYTES // max(1, len(self._lanes))
        for lane in self._lanes.values():
            lane.paused = lane.size > (full // 2 if lane.paused else full)
        self._consumer.pause({number for number, lane in self._lanes.items() if lane.paused})

    def follow(self, progress: Progress) -> None:
        """Make room for as much as the learner has covered."""
        self._allowance = max(MIN_ALLOWANCE, self._max_lead // max(1, progress.behind))
        for number, lane in self._lanes.items():
            received, time = progress.received.get(number, -1), progress.time
            if (
                lane.time is not None
                and received == lane.end
                and (time is None or lane.time <= time)
            ):
                lane.unlearnt.clear()  # Strays from the future must not stop the slowest partition.
            counts = [
                len(times) if end > received else 0 if time is None else int((times > time).sum())
                for end, times in lane.unlearnt
            ]
            for _ in takewhile(not_, counts):
                lane.unlearnt.popleft()
            lane.ahead = sum(counts)

    def measure(self) -> int:
        """Ask the client where the partitions end. Returns how many messages are unscored."""
        for number, lane in self._lanes.items():
            lane.lag = self._consumer.lag(number)
            lane.reached_end |= lane.lag == 0
        return sum(len(lane) + (lane.lag or 0) for lane in self._lanes.values())

    @property
    def unscored(self) -> dict[int, int]:
        """About how many events each partition has left."""
        left = {number: len(lane) + (lane.lag or 0) for number, lane in self._lanes.items()}
        return {number: round(count * self._events_per_message) for number, count in left.items()}

    @property
    def empty(self) -> bool:
        return not any(self._lanes.values())

    @property
    def drained(self) -> bool:
        """Whether every partition was scored to its end when last measured."""
        joined = self.assignment.membership is not None
        return joined and all(lane.lag == 0 and not lane for lane in self._lanes.values())

    @property
    def ahead(self) -> int:
        """How many scored events the learner has yet to take in."""
        return sum(lane.ahead for lane in self._lanes.values())

    @property
    def hungry(self) -> bool:
        """Whether reading on could make the next batch larger."""
        return not self._lanes or any(
            len(lane) < self._allowance and lane.size < BATCH_BYTES // len(self._lanes)
            for lane in self._lanes.values()
        )

    @property
    def ripe(self) -> bool:
        """Whether a batch is at hand that is too large to wait for the commit interval."""
        return any(
            2 * lane.ahead <= self._allowance
            and (len(lane) >= self._room(lane) or lane.size >= BATCH_BYTES)
            for lane in self._lanes.values()
        )

    def _room(self, lane: _Lane) -> int:
        """In messages."""
        return max(0, math.ceil((self._allowance - lane.ahead) / self._events_per_message))

    def offer(self) -> list[Messages]:
        """The next batch. A trickle of fresh events is never kept waiting for the learner."""
        fresh = sum(len(lane) for lane in self._lanes.values() if self._keeping_up(lane))
        trickle = fresh * self._events_per_message <= self._max_lead // 10
        lanes = [lane for lane in self._lanes.values() if lane]
        batch = []
        for lane in lanes:
            count = len(lane) if trickle and self._keeping_up(lane) else self._room(lane)
            if count and lane.size > (share := BATCH_BYTES // len(lanes)):
                sizes = accumulate(len(value or b"") for value in lane.buffer.values[:count])
                count = max(1, sum(1 for _ in takewhile(share.__ge__, sizes)))
            if count:
                batch.append(lane.buffer.head(count))
        return batch

    def _keeping_up(self, lane: _Lane) -> bool:
        return lane.lag is not None and lane.lag <= MIN_ALLOWANCE

    def scored(self, messages: Messages, times: Ints) -> None:
        """Drop messages that were offered, given the times of the events that they held."""
        lane = self._lanes[messages.partition]
        for column in lane.buffer.columns:
            del column[: len(messages.offsets)]
        lane.size = lane.size - _size(messages) if lane else 0
        lane.end = messages.offsets[-1] + 1
        if len(times):
            lane.time = reached(times)
            lane.unlearnt.append((lane.end, times))
            lane.ahead += len(times)
        self._events_per_message = max(1.0, len(times) / len(messages.offsets))

    def marks(self, now: float, skews: Mapping[int, int]) -> list[Mark]:
        """Where each partition stands, for the learner."""
        marks = []
        for number, lane in self._lanes.items():
            state: Literal["behind", "current", "quiet"] = "current"
            if lane.lag is None or len(lane) + lane.lag > MIN_ALLOWANCE:
                state = "behind"
            elif len(lane) + lane.lag == 0 and now - lane.arrival >= QUIET_SECONDS:
                state = "quiet"
            marks.append(Mark(number, lane.end, lane.time, state, skews.get(number)))
        return marks
