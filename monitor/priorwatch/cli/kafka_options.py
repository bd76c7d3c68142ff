"""The flags that say which Kafka deployment is meant."""

from priorwatch.cli.options import Flags

KAFKA: Flags = (
    ("--brokers", "kafka.brokers", "HOST:PORT", "the Kafka cluster"),
    ("--topic", "kafka.topic", "TOPIC", "the topic that holds the model's predictions"),
    ("--client", "kafka.client", "NAME", "confluent (default) or kafka-python"),
    ("--prefix", "kafka.prefix", "TEXT", "starts the output topics' names (default: the topic)"),
    ("--group", "kafka.group", "NAME", "the consumer group (default: priorwatch.PREFIX)"),
)
