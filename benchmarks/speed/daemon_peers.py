"""What the daemon is timed against: ``daemon_peers.py NAME BROKERS TOPIC GROUP``.

Each reads ``TOPIC``, writes to the topic named ``GROUP``, and commits every 100 ms until killed.
"""

import json
import sys
import time

INTERVAL = 0.1


def bare(brokers, topic, group, transactional=True):
    """Decodes, encodes and produces, and nothing else."""
    import msgspec
    from confluent_kafka import Consumer, Producer

    common = {"bootstrap.servers": brokers}
    reading = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(common | reading | {"fetch.queue.backoff.ms": 10})
    consumer.subscribe([topic])
    writing = {"delivery.report.only.error": True, "retry.backoff.ms": 10}
    producer = Producer(common | writing | ({"transactional.id": group} if transactional else {}))
    if transactional:
        producer.init_transactions()
    decode, encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
    while True:
        due, count = time.monotonic() + INTERVAL, 0
        while (left := due - time.monotonic()) > 0 and count < 50_000:
            if (first := consumer.poll(left)) is None:
                break
            if transactional and not count:
                producer.begin_transaction()
            for message in (first, *consumer.consume(10_000, 0)):
                producer.produce(group, encode(decode(message.value())), message.key())
                count += 1
        if count and transactional:
            positions = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
            producer.commit_transaction()
        elif count:
            producer.flush()
            consumer.commit(asynchronous=False)


def bare_at_least_once(brokers, topic, group):
    bare(brokers, topic, group, transactional=False)


def plain_kafka_python(brokers, topic, group):
    """kafka-python at its defaults, with json, pydantic and ADWIN on each event."""
    from kafka import KafkaConsumer, KafkaProducer
    from pydantic import BaseModel
    from river.drift import ADWIN

    class Event(BaseModel, extra="allow"):
        id: int
        score: float

    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=brokers,
        group_id=group,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=INTERVAL * 1000,
    )
    producer, detector = KafkaProducer(bootstrap_servers=brokers), ADWIN()
    for message in consumer:
        event = Event(**json.loads(message.value))
        detector.update(event.score)
        output = event.model_dump() | {"drift": detector.drift_detected}
        producer.send(group, json.dumps(output).encode())


def quix(brokers, topic, group):
    """Quix Streams with ADWIN, exactly once."""
    from quixstreams import Application
    from river.drift import ADWIN

    app = Application(
        broker_address=brokers,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=INTERVAL,
        loglevel="ERROR",
    )
    detector = ADWIN()

    def watch(event):
        detector.update(event["score"])
        event["drift"] = detector.drift_detected

    app.dataframe(app.topic(topic)).update(watch).to_topic(app.topic(group))
    app.run()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
