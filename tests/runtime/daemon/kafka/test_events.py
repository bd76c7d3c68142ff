"""Events as teams send them, and messages that no one should."""

import json

import numpy as np

from priorwatch.engine.rows.summary import Summary
from priorwatch.runtime.daemon.kafka import wire
from tests.support.deployment import PRIOR, predictions, scores_for
from tests.support.kafka import until


def test_bad_messages_are_rejected_and_the_stream_goes_on(deploy, topic, client):
    app = deploy(client=client)
    app.topics.create(f"{topic}.corrected", max_message_bytes=200_000)

    def padded(size):
        return json.dumps({"score": 0.5, "pad": "x" * size}).encode()

    bad = {
        b"": "JSON",
        b"{not json": "JSON",
        b'{"score": 0.5, "name": "\xff"}': "JSON",
        b"\x01" * 150_000: "JSON",
        b'{"score": 7}': "range",
        b'{"score": NaN}': "missing",
        b'{"score": 0.5, "deep": %b}' % (b"[" * 300 + b"]" * 300): "nested",
        b"[" * 100_000: "list of predictions",
        padded(3_000_000): "too large",
        padded(198_900): "too large",
    }
    for number, message in enumerate(bad):
        app.write([message, {"id": number, "score": 0.5}])
    app.write([{"score": 0.5}], key=b"k" * 400_000)
    app.write([padded(190_000)])
    app.start()
    app.settle(len(bad) + 1)

    assert [event.get("id") for event in app.records("corrected")] == [*range(len(bad)), None]
    rejects = app.records("rejected")
    assert [reject["offset"] for reject in rejects] == list(range(0, 2 * len(bad) + 1, 2))
    for reject, reason in zip(rejects, [*bad.values(), "too large"], strict=True):
        assert reason in reject["reason"]
    assert (rejects[1]["input"], rejects[1]["truncated"]) == ("{not json", False)
    assert rejects[3]["truncated"]


def test_keys_headers_tombstones_and_lists_keep_their_partition_and_order(deploy, topic, client):
    mapping = '[input]\nscore = "out.p"\n'
    app = deploy(client=client, partitions=2, predictions="body.items", extra=mapping)
    items = [{"id": 1, "out": {"p": 0.1}}, {"id": 2, "out": {}}, {"id": 3, "out": {"p": 0.9}}]
    request = {"request": "r1", "body": {"items": items}}
    app.write([request, None, request], partition=1, key=b"k", headers=[("trace", b"t1")])
    app.start()
    app.settle(4)

    messages = app.topics.read(f"{topic}.corrected")
    events = [message.value() and json.loads(message.value()) for message in messages]
    assert [event and event["id"] for event in events] == [1, 3, None, 1, 3]
    assert (events[1]["request"], events[1]["out"]) == ("r1", {"p": 0.9})
    assert events[1]["corrected"] > events[0]["corrected"]
    for message in messages:
        assert (message.partition(), message.key()) == (1, b"k")
        assert message.headers() == [("trace", b"t1")]
    assert [json.loads(each["input"])["id"] for each in app.records("rejected")] == [2, 2]


def test_a_servers_responses_give_what_plain_events_give(deploy, topic):
    app = deploy(extra='[input]\nlayout = "kserve"\n')
    proba = {"name": "proba", "shape": [2, 2], "datatype": "FP32", "data": [0.9, 0.1, 0.2, 0.8]}
    plain = [{"id": "a", "score": 0.1}, {"id": "b", "score": 0.8}]
    app.write([{"id": "r", "outputs": [proba]}, {"error": "timeout"}, *plain])
    app.start()
    app.settle(4)

    events = app.records("corrected")
    assert [event["id"] for event in events] == ["r:0", "r:1", "a", "b"]
    assert [event["corrected"] for event in events[:2]] == [e["corrected"] for e in events[2:]]
    assert "not a response of kserve" in app.records("rejected")[0]["reason"]


def test_long_lists_are_worked_off_a_few_messages_at_a_time(deploy, topic):
    app = deploy()
    app.write([None], key=b"only a tombstone")
    app.ready(app.start())
    scores = scores_for(np.full(120_000, PRIOR))[0].tolist()
    events = [{"id": number, "score": score} for number, score in enumerate(scores)]
    until(lambda: app.topics.read(f"{topic}.corrected"))
    app.write(events[start : start + 4000] for start in range(0, len(events), 4000))
    app.settle(len(events))

    _, *messages = app.topics.read(f"{topic}.corrected")
    assert [json.loads(message.value())["id"] for message in messages] == list(range(len(events)))
    reports = [wire.decode_to_learner(m.value()) for m in app.topics.read(f"{topic}.summaries")]
    assert max(Summary.decode(data).rows for each in reports for data in each.summaries) < 40_000


def test_late_labels_find_events_that_a_dead_learner_had_seen(deploy, topic):
    """The model has stopped working, which its scores alone cannot show."""
    app = deploy(partitions=2, extra=f'[labels]\ntopic = "{topic}.labels"\n')
    app.topics.create(f"{topic}.labels", 2)
    scores, labels = scores_for(np.full(40_000, PRIOR))
    np.random.default_rng(0).shuffle(labels[20_000:])
    app.write(predictions(scores))
    first = app.start()
    app.settle(40_000)
    app.stop(first)
    assert app.records("alerts") == []

    late = [{"id": number, "label": label} for number, label in enumerate(labels.tolist())]
    bad = [{"id": 5}, {"id": 5, "label": "cat"}]
    app.topics.write(f"{topic}.labels", [*bad, *late], partition=0)
    app.start()
    until(lambda: app.topics.consumed(f"priorwatch.{topic}.labels", f"{topic}.labels") > 40_001)
    app.write(predictions(scores[:2000], 40_000))  # Labels count when a block of events closes.
    until(lambda: app.incidents("performance"))
    bare, foreign = app.records("rejected")
    assert (bare["topic"], bare["offset"]) == (f"{topic}.labels", 0)
    assert (foreign["offset"], foreign["reason"]) == (1, "no model has the class 'cat'")
