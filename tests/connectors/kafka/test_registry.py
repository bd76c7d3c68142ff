"""What Confluent's serialisers write is read back, and a registry's fault is never a message's."""

import json

import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Connection, Interrupted
from priorwatch_connectors.kafka.oauth import ClientCredentials
from priorwatch_connectors.kafka.registry.reader import FramedReader
from tests.support.registry import Registry

NOWHERE = Connection("")


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.mark.parametrize("header", [False, True], ids=["prefix", "header"])
@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
def test_each_format_is_read_in_each_framing(registry, kind, header):
    reader = FramedReader(kind, None if kind == "json-schema" else registry.url, NOWHERE)
    for number, score in ((2**40, 0.25), (0, 0.0)):
        value, headers = registry.frame(kind, number, score, header=header)
        event = json.loads(reader.to_json(value, headers))
        assert (bool(headers), event["id"], event["out"]) == (header, number, {"p": score})
    assert kind != "protobuf" or event["made_at"] == "2023-11-14T22:13:20Z"


@pytest.mark.parametrize("kind", ["avro", "protobuf"])
def test_only_a_damaged_message_or_an_unknown_id_is_the_messages_fault(registry, kind):
    reader, (value, _) = FramedReader(kind, registry.url, NOWHERE), registry.frame(kind, 1, 0.5)
    for path in ("/schemas", "/subjects"):
        for status, error in {503: Interrupted, 429: Interrupted, 403: ConnectorError}.items():
            registry.failing = {path: status}
            with pytest.raises(error, match=f"status {status} for {path}"):
                reader.to_json(value, None)
    registry.failing = {}
    assert json.loads(reader.to_json(value, None))["id"] == 1
    for bad in (value[:-3], value[:3], b"", b"{}", b"\0\0\0\1\0" + value[5:]):
        with pytest.raises(ValueError):
            reader.to_json(bad, None)


def test_a_token_is_shared_and_a_wrong_secret_is_named(registry):
    def tokens(secret):
        connection = Connection("", username="me", password=secret)
        return ClientCredentials(registry.bare_url + "/token", "kafka", connection)

    source = tokens("hush@1")
    assert source() == source()
    assert registry.grants == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}]
    with pytest.raises(ConnectorError, match="status 401: invalid_client"):
        tokens("wrong")()
