"""What the daemon relies on, held against both clients on a real broker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Connection, Interrupted, connect
from tests.support.kafka import Topics, until

LIMIT = 100_000
SESSION_SECONDS = 120
"""So that no session or transaction ends unless a test ends it."""


class Bench:
    """A two-partition input topic, an output topic, and clients that are closed afterwards."""

    def __init__(self, cluster, topics, topic, stack):
        self.cluster, self.topics, self._stack = cluster, topics, stack
        self.input, self.output = topic, f"{topic}.out"
        self.group = f"{topic}.group"
        topics.create(self.input, 2)
        topics.create(self.output, 1)

    def consumer(self, topic=None, join=True):
        made = self.cluster.consumer(topic or self.input, self.group, join=join)
        return self._stack.enter_context(closing(made))

    def producer(self, name=None):
        made = self.cluster.producer(name and f"{self.input}.{name}", LIMIT)
        return self._stack.enter_context(closing(made))

    def written(self):
        return [message.value() for message in self.topics.read(self.output)]


@pytest.fixture
def bench(broker, client, topic):
    with ExitStack() as stack:
        connection = Connection(broker.address, SESSION_SECONDS)
        cluster = stack.enter_context(closing(connect(client, connection)))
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
    assert until(bench.written) == [b"A"]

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
    stalled = bench.cluster.consumer(bench.input, bench.group)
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
        consumer.client.seek(TopicPartition(bench.input, 0, 0))
    else:
        consumer.client.seek_to_beginning()
    with pytest.raises(Interrupted, match="went back"):
        until(lambda: consumer.poll(0.05), pause=0)


def test_a_rebalance_while_a_dead_members_transaction_is_open_repeats_nothing(bench):
    """Left to itself, librdkafka reads both partitions from the earliest offset here."""
    bench.topics.write(bench.input, [b"done", b"done", b"new", b"new"])
    bench.topics.set_offsets(bench.group, bench.input, {0: 1, 1: 1})
    options = {"transactional.id": bench.input, "transaction.timeout.ms": SESSION_SECONDS * 1000}
    dead = confluent_kafka.Producer(bench.topics.options | options)
    dead.init_transactions(60)
    dead.begin_transaction()
    with bench.topics.outsider(bench.group) as outsider:
        held = [TopicPartition(bench.input, number, 2) for number in (0, 1)]
        dead.send_offsets_to_transaction(held, outsider.consumer_group_metadata(), 60)
    seen, faults = {}, []

    def serve():
        with closing(bench.cluster.consumer(bench.input, bench.group)) as member:

            def finished():
                for batch in member.poll(0.05):
                    seen.setdefault(batch.partition, []).extend(batch.values)
                return len(seen) == 2

            try:
                until(finished, pause=0)
            except Interrupted as error:
                faults.append(str(error))

    def persist():
        while len(seen) < 2:
            serve()

    with ThreadPoolExecutor() as pool:
        members = []
        for _ in range(2):
            members.append(pool.submit(persist))
            time.sleep(1.5)  # Time to go wrong in; the outcome must not depend on it.
        early = dict(seen)
        dead.abort_transaction(60)
    assert [member.result() for member in members] == [None, None]
    assert early == {}
    assert {value for each in seen.values() for value in each} == {b"new"}
    assert all("a transaction may hold them" in fault for fault in faults), faults


@pytest.mark.parametrize("left", [0, 2])
def test_a_log_that_ends_before_the_groups_offset_is_refused(bench, left):
    bench.topics.write(bench.input, [b"again"] * left, partition=0)
    bench.topics.set_offsets(bench.group, bench.input, {0: 5})
    with pytest.raises(ConnectorError, match=f"up to offset 5 but now ends at {left}"):
        read_all(bench.consumer())


def test_messages_that_expired_unread_are_reported_and_the_rest_are_read(bench, caplog):
    bench.topics.write(bench.input, [b"%d" % n for n in range(6)], partition=0)
    bench.topics.set_offsets(bench.group, bench.input, {0: 1})
    for deletion in bench.topics.admin.delete_records([TopicPartition(bench.input, 0, 4)]).values():
        deletion.result()
    assert values(read_all(bench.consumer())) == [b"4", b"5"]
    assert f"deleted offsets 1 to 3 of {bench.input}, partition 0" in caplog.text


def test_a_producer_closed_during_an_outage_leaves_no_thread_behind(bench, broker):
    before = set(threading.enumerate())
    producer = bench.cluster.producer(bench.input, LIMIT)
    producer.send(bench.output, 0, [b"never committed"])
    producer.flush()
    with broker.frozen():
        producer.close()
    until(lambda: set(threading.enumerate()) <= before)


def test_the_size_limit_is_reached_and_passing_it_is_a_refusal(bench):
    producer = bench.producer()
    producer.send(bench.output, 0, [b"x" * LIMIT])
    producer.flush()
    with pytest.raises(ConnectorError, match="large"):
        producer.send(bench.output, 0, [b"x" * 2 * LIMIT])
    assert bench.written() == [b"x" * LIMIT]


def test_a_transaction_that_times_out_while_it_is_written_is_only_interrupted(
    broker, client, topic
):
    Topics(broker.address).create(topic)
    with (
        closing(connect(client, Connection(broker.address, 1))) as cluster,
        closing(cluster.producer(topic, LIMIT)) as producer,
    ):
        producer.send(topic, 0, [b"x"])
        producer.flush()
        time.sleep(2.5)
        with pytest.raises(Interrupted):
            producer.send(topic, 0, [b"x" * 100] * 5000)
            producer.flush()


def test_a_property_that_the_client_lacks_is_named(broker, client):
    with pytest.raises(ConnectorError, match=r"lingr.ms"):
        connect(client, Connection(broker.address, properties={"lingr.ms": 5}))
