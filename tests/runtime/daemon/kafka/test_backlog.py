"""A backlog waits for the learner, and fresh events do not."""

import numpy as np

from priorwatch.runtime.daemon.kafka.backlog import BUFFER_BYTES, Backlog
from priorwatch.runtime.daemon.kafka.wire import Progress
from priorwatch_connectors.kafka import Assignment, Messages

LEAD = 10_000


class Source:
    """Stands in for a consumer. An event's time is its offset."""

    def __init__(self, partitions, lag):
        self.assignment, self.paused = Assignment(range(partitions)), set()
        self._lag, self._next = lag, [0] * partitions
        self.intake = Backlog(self, LEAD, partitions)

    def lag(self, partition):
        return self._lag

    def pause(self, partitions):
        self.paused = partitions

    def arrive(self, partition, count, value=b"{}"):
        offsets = list(range(self._next[partition], self._next[partition] + count))
        self._next[partition] += count
        nothing = [None] * count
        self.intake.add(
            [Messages(partition, offsets, offsets, nothing, [value] * count, nothing)], 0
        )

    def score(self):
        self.intake.measure()
        batch = self.intake.offer()
        for messages in batch:
            self.intake.scored(messages, np.array(messages.offsets))
        return {messages.partition: len(messages.offsets) for messages in batch}


def test_a_backlog_advances_only_as_far_as_the_learner_has():
    source = Source(2, lag=10**6)
    source.arrive(0, 30_000), source.arrive(1, 30_000)
    assert source.score() == {0: LEAD // 2, 1: LEAD // 2}
    assert source.score() == {}
    source.intake.follow(Progress(0, {0: LEAD // 2}, 999, 2, [], ""))
    assert source.score() == {0: 1000}


def test_fresh_events_go_on_without_a_learner():
    source = Source(1, lag=0)
    for _ in range(100):
        source.arrive(0, LEAD // 10)
        assert source.score() == {0: LEAD // 10}


def test_a_partition_that_piles_up_is_paused_until_it_has_drained():
    source = Source(2, lag=10**6)
    source.arrive(1, 40, b"x" * (BUFFER_BYTES // 64))
    assert source.paused == {1}
    while source.score():
        source.intake.add([], 0)
    assert source.paused == set()
