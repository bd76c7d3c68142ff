"""The internal topics of 0.1.0 are taken over, and those of a newer release are refused."""

import zlib
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from confluent_kafka import KafkaException

from priorwatch.engine.reference.baseline import load_baselines
from priorwatch.engine.rows.summary import Summary
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.state import MANIFEST, StateStore
from tests.engine.stored.make_v1 import (
    END,
    GROUPS,
    LATE,
    SAMPLES,
    SCORED,
    daemon_settings,
    events,
    labels,
)
from tests.support.following import fetch
from tests.support.kafka import until

BASELINE = SAMPLES / "baseline.json"


def lay_out(app):
    """Put the topics and groups as 0.1.0 left them, its learner some way behind its scorer."""
    sample = msgspec.msgpack.decode((SAMPLES / "topics.msgpack").read_bytes())
    app.topics.create(f"{app.topic}.labels")
    app.write(events(0, SCORED))
    app.topics.write(f"{app.topic}.labels", labels(0, SCORED - LATE))
    for name, messages in sample["topics"].items():
        topic, at = f"{app.topic}.{name}", {offset: rest for offset, *rest in messages}
        app.topics.create(
            topic, cleanup_policy="compact" if name in ("state", "control") else "delete"
        )
        producer = app.topics.producer()
        # The state names offsets of the summaries, so empty messages stand in for commit markers.
        for offset in range(max(at) + 1) if name == "summaries" else at:
            key, value = at.get(offset, (None, None))
            producer.produce(topic, value, key)
        assert producer.flush(60) == 0

    def set_offsets():
        with suppress(KafkaException):  # A new broker has no coordinator at first.
            for group, topic in GROUPS.items():
                offsets = {0: sample["offsets"][group]}
                app.topics.set_offsets(f"priorwatch.{app.topic}{group}", app.topic + topic, offsets)
            return True

    until(set_offsets)


def test_a_deployment_of_version_1_loses_and_repeats_nothing(deploy, topic, tmp_path):
    inbox = tmp_path / "inbox"
    app = deploy(BASELINE, extra=daemon_settings(inbox, f'topic = "{topic}.labels"'))
    lay_out(app)
    (incident,) = (alert for alert in app.incidents() if alert["segment"] is None)
    pin = [policy for policy in app.records("policies") if policy["segment"] == "de"][-1]
    assert app.learnt() < SCORED and "pinned" in pin["reason"]

    app.topics.write(f"{topic}.labels", labels(SCORED - LATE, SCORED))
    worker = app.start("--http", "0")
    assert app.settle(SCORED) == SCORED
    until(lambda: inbox.exists() and incident["id"] in inbox.read_text())
    until(lambda: app.topics.consumed(f"priorwatch.{topic}.labels", f"{topic}.labels") == SCORED)
    app.write(events(SCORED, END))
    assert app.settle(END) == END
    status = app.logged(worker, "serving")[0]["url"] + "/status"
    until(lambda: f'"labelled":{SCORED},' in fetch(status)[1], 30)
    app.stop(worker)

    corrected, policies = app.records("corrected"), app.records("policies")
    assert [event["id"] for event in corrected] == list(range(SCORED, END))
    assert {event["policy"] for event in corrected if event["country"] == "de"} == {pin["version"]}
    assert [policy["version"] for policy in policies] == list(range(len(policies)))
    assert policies[-1]["version"] > pin["version"]
    shifts = [a for a in app.records("alerts") if a["kind"] == "prior_shift" and not a["segment"]]
    assert [(a["id"], a["update"]) for a in shifts] == [
        (incident["id"], n) for n in range(len(shifts))
    ]
    assert shifts[-1]["status"] == "resolved"


def test_a_damaged_summary_is_skipped_and_a_newer_message_stops_the_learner(deploy, topic):
    app = deploy(BASELINE)
    worker = app.ready(app.start())
    blank = Summary.blank("default", np.arange(40), classes=2)
    harm = {"cell": blank.cell + 200, "rejected": ~blank.rejected}
    fingerprint = load_baselines(BASELINE.read_bytes())["default"].fingerprint
    summary = Summary(**vars(blank) | harm | {"baseline": fingerprint})

    app.topics.write(
        f"{topic}.summaries", [wire.encode(wire.Report([], 0, [summary.encode(10**5)]))]
    )
    (skipped,) = until(lambda: app.logged(worker, "skipped a damaged summary"))
    assert "cell" in skipped["cause"]

    app.topics.write(
        f"{topic}.summaries", [msgspec.msgpack.encode({"priorwatch": 3, "type": "New"})]
    )
    assert worker.wait(30) != 0
    assert "message has format version 3" in worker.log.read_text()


@pytest.mark.parametrize(
    "data", [b"", b"{}", b"\x80", b"\x81\xa4type\xa6Report", b"\x81\xaapriorwatch\xa1x"]
)
def test_a_foreign_message_is_not_taken_for_a_newer_one(data):
    with pytest.raises(msgspec.DecodeError):
        wire.decode_to_learner(data)


def state_of_version(version, parts):
    store = StateStore("scores.state", 1000)
    manifest = {"format": version, "parts": {name: [name.encode()] for name in parts}}
    for key, value in {MANIFEST.decode(): manifest, **parts}.items():
        store.note(key.encode(), zlib.compress(msgspec.msgpack.encode(value)))
    return store.load()


def test_records_that_version_1_had_not_yet_sent_are_kept():
    parts = state_of_version(1, {"unsent": [["scores.alerts", b"id", b"{}"]]})

    unsent = msgspec.msgpack.decode(parts["unsent"])
    assert unsent == [{"topic": "scores.alerts", "key": b"id", "value": b"{}"}]


def test_a_newer_state_is_refused_by_name():
    with pytest.raises(InputError, match=r"scores\.state: .* format version 3.*upgrade"):
        state_of_version(3, {})
