"""Kafka behind one small interface, over confluent-kafka or kafka-python."""

from priorwatch_connectors.kafka.interface import (
    Assignment,
    Cluster,
    Connection,
    Consumer,
    Headers,
    Interrupted,
    Messages,
    Producer,
)

__all__ = [
    "Assignment",
    "Cluster",
    "Connection",
    "Consumer",
    "Headers",
    "Interrupted",
    "Messages",
    "Producer",
    "connect",
]


def connect(client: str, connection: Connection) -> Cluster:
    """Reach a cluster through the named client, which is imported only now."""
    if client == "confluent":
        from priorwatch_connectors.kafka.confluent.cluster import ConfluentCluster

        return ConfluentCluster(connection)
    from priorwatch_connectors.kafka.pure.cluster import PureCluster

    return PureCluster(connection)
