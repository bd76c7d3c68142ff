"""No message, topic setting or change to the cluster stops the stream, or does so unexplained."""

import json
import time
from contextlib import closing

import kafka
import urllib3
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from tests.support.kafka import until

CODECS = ("gzip", "snappy", "lz4", "zstd")


class NotText(str):
    def encode(self, *_):
        return b"\xff\xfe"


def test_odd_headers_codecs_compacted_outputs_and_new_partitions(deploy, broker, topic, client):
    app = deploy(client=client)
    for name in ("corrected", "rejected"):
        app.topics.create(f"{topic}.{name}", cleanup_policy="compact")
    with closing(kafka.KafkaProducer(bootstrap_servers=broker.address, linger_ms=100)) as producer:
        for number in range(400):
            headers = [("a", b"1"), *[(NotText("zz"), b"")] * (number == 300), ("b", b"2")]
            producer.send(topic, b'{"id": %d, "score": 0.5}' % number, headers=headers)
        producer.flush()
    for number, codec in enumerate(CODECS, 400):
        producer = Producer(app.topics.options | {"compression.type": codec})
        producer.produce(topic, json.dumps({"id": number, "score": 0.5, "pad": "x" * 2000}))
        assert producer.flush(60) == 0
    app.write([[{"id": 404, "score": 0.5}, 7, {"id": 405, "score": 0.5}], b"\0\0\0\0\1{}"])
    app.write([None], key=b"gone")
    app.start()
    app.settle(406)

    *messages, tombstone = app.topics.read(f"{topic}.corrected")
    assert [json.loads(each.value())["id"] for each in messages] == list(range(406))
    assert len({each.key() for each in messages}) == 406 and tombstone.key() == b"gone"
    assert all(each.headers() == [("a", b"1"), ("b", b"2")] for each in messages[:400])
    assert ["kafka.format" in each["reason"] for each in app.records("rejected")] == [False, True]

    app.topics.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    until(lambda: app.topics.partitions(topic) == 2)
    app.write([{"id": 406, "score": 0.5}], partition=1)
    until(lambda: len(app.topics.read(f"{topic}.corrected")) == 408, seconds=18, pause=0.3)


def test_long_lists_and_an_output_that_is_compacted_later(deploy, topic, client):
    """The list that is within the limits takes longer to write than a transaction may."""
    app = deploy(client=client, session_timeout="1s", max_message_bytes=2_000_000)
    long = 100_000 if client == "confluent" else 40_000
    worker = app.ready(app.start())
    change = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", f"{topic}.corrected", incremental_configs=[change])
    app.topics.admin.incremental_alter_configs([resource])[resource].result()
    app.write([[{}] * 110_000, [{"score": 0.5}] * 20_000], headers=[("trace", b"x" * 2000)])
    app.write([[{"score": 0.01}] * long, {"id": "last", "score": 0.5}])
    assert app.settle(long + 1) == long + 1

    assert app.logged(worker, "ready")
    assert sum(1 for _ in app.topics.stream(f"{topic}.corrected")) == long + 1
    counted, copied = (each["reason"] for each in app.records("rejected"))
    assert "110,000 predictions" in counted and "key and headers" in copied


def test_without_a_learner_that_is_named_and_only_a_backlog_waits(deploy, topic, client):
    app = deploy(client=client, session_timeout="3s", max_lead=2000)
    app.topics.create(f"{topic}.summaries")
    options = {"group.id": f"priorwatch.{topic}.learner", "client.id": "a-stranger"}
    options |= {"heartbeat.interval.ms": 200, "enable.auto.commit": False}
    with closing(Consumer(app.topics.options | options)) as other:
        other.subscribe([f"{topic}.summaries"])

        def meanwhile(condition):
            return until(lambda: [other.poll(0.1), condition()][1])

        meanwhile(other.assignment)
        worker = app.start("--http", "0")
        meanwhile(lambda: app.logged(worker, "scoring"))
        for count in range(150, 2500, 150):
            app.write([{"score": 0.5}] * 150)
            meanwhile(lambda n=count: app.topics.consumed(f"priorwatch.{topic}", topic) == n)
        app.write([{"score": 0.5}] * 5000)
        (said,) = meanwhile(lambda: app.logged(worker, "not ready"))
        assert said["reason"].startswith("no learner is at work")
        time.sleep(0.5)
        assert 2400 <= (scored := len(app.records("corrected"))) < 7400
        url = app.logged(worker, "serving")[0]["url"].rstrip("/")
        metrics = urllib3.request("GET", url + "/metrics").data.decode()
        assert f'priorwatch_lag{{source="learner"}} {scored}.0' in metrics
    app.settle(7400)


def test_a_new_version_is_passed_on_with_an_alert(deploy, baseline, client):
    settings = (
        f'input.version = "v"\ncosts = {{fp = 1, fn = 9}}\nmodels."m@1".reference = "{baseline}"\n'
    )
    app = deploy(client=client, extra=settings)
    app.config.write_text(app.config.read_text().partition("\n")[2])  # No other reference.
    app.write({"model": "m", "v": v, "score": p} for v, p in [(1, 0.5), (2, 0.09), (2, 0.11)])
    app.start()
    (alert,) = until(lambda: app.incidents("data_quality"))
    assert (alert["model"], alert["details"]["cause"]) == ("m@2", "unknown_model")
    known, *new = app.records("corrected")
    assert "uncorrected" not in known and app.records("rejected") == []
    marks = [
        [each[key] for key in ("corrected", "decision", "policy", "uncorrected")] for each in new
    ]
    assert marks == [[0.09, 0, -1, True], [0.11, 1, -1, True]]
