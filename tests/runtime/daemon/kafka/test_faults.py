"""A short run of the fault benchmark."""

from contextlib import closing, suppress

import pytest

from benchmarks.faults import endure, flawless
from priorwatch_connectors.kafka import Connection, Interrupted, connect
from tests.support.broker import Broker

FAULTS = ("kill learner", "stall learner", "broker", "leave")
EVENTS = 80_000


@pytest.fixture(scope="module")
def own_broker(java):
    with Broker() as running:
        yield running


def test_faults_lose_and_repeat_nothing(own_broker, tmp_path, client):
    assert endure(own_broker, tmp_path, client, EVENTS, FAULTS) == flawless(EVENTS)


def test_a_missing_topic_is_not_made_with_the_brokers_defaults(own_broker, topic, client):
    """This broker would create it, and a deleted state topic would come back uncompacted."""
    with (
        closing(connect(client, Connection(own_broker.address))) as cluster,
        closing(cluster.consumer(topic, topic, join=False)) as consumer,
    ):
        with suppress(Interrupted):
            consumer.poll(1)
        assert topic not in cluster.partitions()


def test_without_transactions_faults_lose_nothing(own_broker, tmp_path):
    found = endure(own_broker, tmp_path, "kafka-python", EVENTS, FAULTS[:1], 1, "at-least-once")
    assert (found["lost"], found["incidents"]) == (0, 1)
    assert EVENTS <= found["learnt"] <= EVENTS + found["repeated"]
