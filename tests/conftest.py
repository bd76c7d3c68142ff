"""Fixtures for the tests that need a real Kafka broker."""

import os
import uuid

import pytest

from tests.support.broker import Broker, missing_tools


@pytest.fixture(scope="session")
def java():
    """Skip without the broker's tools, except in CI, where that would hide untested code."""
    if missing := missing_tools():
        reason = f"the Kafka broker needs {' and '.join(missing)} on the PATH"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def broker(java):
    with Broker(settings={"auto.create.topics.enable": "false"}) as running:
        yield running


@pytest.fixture
def topic():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["confluent", "kafka-python"])
def client(request):
    return request.param


def pytest_collection_modifyitems(items):
    for item in items:
        if "java" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.kafka)
