"""Writing and reading topics as a user would, without the product's own connectors."""

import json
import time
import uuid
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec


def until(condition, seconds=90, pause=0.1):
    """Wait for a true value and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return value


class Topics:
    def __init__(self, address):
        self.address = address
        self.options = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.options)

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return len(found.partitions) if found else 0

    def create(self, topic, partitions=1, **settings):
        config = {key.replace("_", "."): str(value) for key, value in settings.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        until(lambda: self.partitions(topic), pause=0.02)
        # A topic is listed before its logs exist, and a first batch that is refused can be
        # overtaken by the second.
        ends = {TopicPartition(topic, each): OffsetSpec.latest() for each in range(partitions)}

        def served():
            return not any(each.exception() for each in self.admin.list_offsets(ends).values())

        until(served, pause=0.02)

    def producer(self):
        options = {"enable.idempotence": True, "message.max.bytes": 10_000_000}
        return Producer(self.options | options | {"queue.buffering.max.messages": 2_000_000})

    def write(self, topic, values, partition=None, **fields):
        """Write bytes as they are and other things as JSON, round the partitions by default."""
        producer, count = self.producer(), self.partitions(topic)
        for index, value in enumerate(values):
            if not isinstance(value, bytes | None):
                value = json.dumps(value).encode()
            target = index % count if partition is None else partition
            producer.produce(topic, value, partition=target, **fields)
        assert producer.flush(120) == 0

    def stream(self, topic, seconds=120):
        """Yield each committed message up to the present end of every partition."""
        waiting = set(range(self.partitions(topic)))
        options = {"group.id": uuid.uuid4().hex, "enable.partition.eof": True}
        options |= {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        consumer = Consumer(self.options | options | {"enable.auto.commit": False})
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in waiting])
        deadline = time.monotonic() + seconds
        try:
            while waiting:
                assert time.monotonic() < deadline, f"could not read {topic} to its end"
                for message in consumer.consume(10_000, 0.02):
                    if not message.error():
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        waiting.discard(message.partition())
        finally:
            consumer.close()

    def read(self, topic):
        return list(self.stream(topic))

    def records(self, topic):
        return [json.loads(message.value()) for message in self.stream(topic)]

    def outsider(self, group):
        """A consumer that acts for a group without joining it."""
        return closing(Consumer(self.options | {"group.id": group, "enable.auto.commit": False}))

    def consumed(self, group, topic):
        """The sum of a group's committed offsets."""
        with self.outsider(group) as consumer:
            places = [TopicPartition(topic, each) for each in range(self.partitions(topic))]
            return sum(max(0, each.offset) for each in consumer.committed(places, 60))

    def members(self, group):
        return len(self.admin.describe_consumer_groups([group])[group].result().members)

    def set_offsets(self, group, topic, offsets):
        """The group must have no members."""
        with self.outsider(group) as consumer:
            consumer.committed([TopicPartition(topic, 0)], 60)  # Waits for the coordinator.
            places = [TopicPartition(topic, *each) for each in offsets.items()]
            consumer.commit(offsets=places, asynchronous=False)
