"""A short run of the fault benchmark."""

import pytest

from benchmarks.faults import endure, flawless
from tests.support.broker import Broker

FAULTS = ("kill learner", "stall learner", "broker", "leave")
EVENTS = 80_000


@pytest.fixture(scope="module")
def own_broker(java):
    with Broker() as running:
        yield running


def test_faults_lose_and_repeat_nothing(own_broker, tmp_path, client):
    assert endure(own_broker, tmp_path, client, EVENTS, FAULTS) == flawless(EVENTS)


def test_without_transactions_faults_lose_nothing(own_broker, tmp_path):
    found = endure(own_broker, tmp_path, "kafka-python", EVENTS, FAULTS[:1], 1, "at-least-once")
    assert (found["lost"], found["incidents"]) == (0, 1)
    assert EVENTS <= found["learnt"] <= EVENTS + found["repeated"]
