"""What the daemon relies on, held against both clients on a real broker."""

import time
from contextlib import ExitStack, closing

import confluent_kafka
import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Connection, Interrupted, connect
from tests.support.kafka import Topics, until

LIMIT = 100_000


class Bench:
    """A two-partition input topic, an output topic, and clients that are closed afterwards."""

    def __init__(self, cluster, topics, topic, stack):
        self.cluster, self.topics, self._stack = cluster, topics, stack
        self.input, self.output = topic, f"{topic}.out"
        topics.create(self.input, 2)
        topics.create(self.output, 1)

    def consumer(self, topic=None, join=True):
        made = self.cluster.consumer(topic or self.input, f"{self.input}.group", join=join)
        return self._stack.enter_context(closing(made))

    def producer(self, name=None):
        made = self.cluster.producer(name and f"{self.input}.{name}", LIMIT)
        return self._stack.enter_context(closing(made))

    def written(self):
        return [message.value() for message in self.topics.read(self.output)]


@pytest.fixture
def bench(broker, client, topic):
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(connect(client, Connection(broker.address, 3))))
        yield Bench(cluster, Topics(broker.address), topic, stack)


def read_all(consumer):
    batches = []

    def at_end():
        batches.extend(consumer.poll(0.05))
        partitions = consumer.assignment.partitions
        return partitions and all(consumer.lag(each) == 0 for each in partitions)

    until(at_end, pause=0)
    return batches


def values(batches):
    return [value for batch in batches for value in batch.values]


def test_topics_are_created_once_and_described(bench):
    name = f"{bench.input}.new"
    for _ in range(2):
        bench.cluster.create(name, 3, {"cleanup.policy": "compact"})
    until(lambda: bench.cluster.partitions().get(name) == 3)
    settings = bench.cluster.settings(name)
    assert settings["cleanup.policy"] == "compact"
    assert int(settings["max.message.bytes"]) > 1_000_000


def test_keys_headers_and_tombstones_make_the_round_trip(bench):
    producer = bench.producer()
    headers = [[("a", b"1"), ("a", b"\xff")], None, None]
    producer.send(bench.input, 1, [b"x", None, b""], [None, b"gone", b"k"], headers)
    producer.flush()
    batches = read_all(bench.consumer())
    assert {batch.partition for batch in batches} == {1}
    assert values(batches) == [b"x", None, b""]
    assert [key for batch in batches for key in batch.keys] == [None, b"gone", b"k"]
    assert [each for batch in batches for each in batch.headers] == headers
    assert abs(batches[0].timestamps[0] / 1000 - time.time()) < 60


@pytest.mark.parametrize("transactional_id", ["tx", None])
def test_the_next_member_starts_where_the_last_committed(bench, transactional_id):
    bench.topics.write(bench.input, [b"a", b"b", b"c"], partition=0)
    first, producer = bench.consumer(), bench.producer(transactional_id)
    assert values(read_all(first)) == [b"a", b"b", b"c"]
    assert first.committed(0) is None
    producer.send(bench.output, 0, [b"A"])
    producer.commit(first, {0: 1})
    assert first.committed(0) == 1
    assert bench.written() == [b"A"]

    # A rebalance rewinds even a member that keeps its partition.
    second, before, seen = bench.consumer(), first.assignment, []

    def reread():
        seen.extend(values(first.poll(0.05)) + values(second.poll(0.05)))
        return len(seen) >= 2

    until(reread, pause=0)
    assert seen == [b"b", b"c"]
    assert first.assignment is not before


def test_an_open_transaction_is_lag_and_an_aborted_one_is_unseen(bench):
    member = bench.consumer()
    read_all(member)
    dead, live = bench.producer("one"), bench.producer("two")
    dead.send(bench.output, 0, [b"aborted"])
    dead.flush()
    live.send(bench.output, 0, [b"kept"])
    live.commit(member, {0: 0})
    reader = bench.consumer(bench.output, join=False)
    assert reader.poll(0.7) == []
    assert reader.lag(0) != 0

    bench.producer("one")
    assert values(read_all(reader)) == [b"kept"]
    with pytest.raises(Interrupted):
        dead.commit(member, {0: 0})


def test_a_member_that_left_the_group_cannot_commit(bench):
    bench.topics.write(bench.input, [b"a"], partition=0)
    stalled = bench.cluster.consumer(bench.input, f"{bench.input}.group")
    read_all(stalled)
    term = stalled.assignment
    stalled.close()
    stalled.assignment = term  # As a process that was stopped still believes.
    successor = bench.consumer()
    assert values(read_all(successor)) == [b"a"]

    producer = bench.producer("stalled")
    producer.send(bench.output, 0, [b"twice"])
    with pytest.raises(Interrupted):
        producer.commit(stalled, {0: 1})
    bench.producer("stalled")
    assert bench.written() == []
    assert successor.committed(0) is None


def test_a_paused_partition_waits_and_then_loses_nothing(bench):
    consumer = bench.consumer()
    bench.topics.write(bench.input, [b"%d" % n for n in range(100)], partition=0)
    early = values(until(lambda: consumer.poll(0.05, limit=10), pause=0))
    consumer.pause({0})
    bench.topics.write(bench.input, [b"other"], partition=1)
    assert values(until(lambda: consumer.poll(0.05), pause=0)) == [b"other"]
    assert consumer.lag(0) == 100 - len(early)
    consumer.pause(set())
    assert early + values(read_all(consumer)) == [b"%d" % n for n in range(100)]


def test_a_client_that_goes_back_by_itself_is_stopped(bench, client):
    bench.topics.write(bench.input, [b"a", b"b"], partition=0)
    consumer = bench.consumer()
    read_all(consumer)
    if client == "confluent":
        consumer.client.seek(confluent_kafka.TopicPartition(bench.input, 0, 0))
    else:
        consumer.client.seek_to_beginning()
    with pytest.raises(Interrupted, match="went back"):
        until(lambda: consumer.poll(0.05), pause=0)


def test_the_size_limit_is_reached_and_passing_it_is_a_refusal(bench):
    producer = bench.producer()
    producer.send(bench.output, 0, [b"x" * LIMIT])
    producer.flush()
    with pytest.raises(ConnectorError, match="large"):
        producer.send(bench.output, 0, [b"x" * 2 * LIMIT])
    assert bench.written() == [b"x" * LIMIT]
