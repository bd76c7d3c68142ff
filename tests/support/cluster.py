"""Three throwaway Kafka nodes on loopback, with every topic on all three."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.broker import READY_LINE, Broker, cluster_id
from tests.support.kafka import Topics, until

SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "auto.create.topics.enable": "false",
    # A dead node is noticed in seconds, so that many can be killed in one run.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
}
GROUPS, TRANSACTIONS = "__consumer_offsets", "__transaction_state"
"""Each has one partition here, whose leader coordinates every group, or every transaction."""


class _Node(Broker):
    def join(self, number, cluster, voters):
        self._cluster, self._heap = cluster, "320m"
        self._settings = SETTINGS | {"node.id": number, "controller.quorum.voters": voters}
        self._settings |= {"controller.quorum.bootstrap.servers": ""}

    def restart(self):
        self._launch(READY_LINE)

    def _quorum(self):
        return [f"--cluster-id={self._cluster}"]


class Trio:
    """Each node is both a broker and a controller."""

    def __init__(self):
        self._nodes, cluster = {number: _Node() for number in (1, 2, 3)}, cluster_id()
        voters = ",".join(
            f"{n}@{node.address_for('CONTROLLER')}" for n, node in self._nodes.items()
        )
        for number, node in self._nodes.items():
            node.join(number, cluster, voters)
        self.address = ",".join(node.address for node in self._nodes.values())

    def __enter__(self):
        try:
            with ThreadPoolExecutor(3) as pool:  # None is ready until a second has started.
                list(pool.map(_Node.__enter__, self._nodes.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self._nodes.values():
            if node._folder:
                node.close()

    def _partitions(self, address):
        topics = Topics(address).admin.list_topics(timeout=60).topics
        return {(name, n): p for name, each in topics.items() for n, p in each.partitions.items()}

    def leader(self, topic):
        """The node that leads a topic's first partition, once every replica has caught up."""

        def settled():
            found = self._partitions(self.address)
            return all(len(each.isrs) == 3 for each in found.values()) and found

        return until(settled, 180, pause=0.5)[topic, 0].leader

    def crash(self, number):
        """Kill a node, and start it again only after the others have taken over all that it led."""
        self._nodes[number].stop(kill=True)
        others = ",".join(node.address for n, node in self._nodes.items() if n != number)

        def replaced():
            return all(p.leader not in (number, -1) for p in self._partitions(others).values())

        until(replaced, 180, pause=0.5)
        self._nodes[number].restart()
