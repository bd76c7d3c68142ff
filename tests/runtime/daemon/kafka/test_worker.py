"""A role's producers, one after another."""

from contextlib import suppress
from unittest.mock import Mock

import pytest

from priorwatch.runtime.daemon.kafka.topics import Layout, Names
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch.settings.kafka import KafkaSettings
from priorwatch_connectors.kafka import Interrupted


def test_a_producer_that_failed_is_fenced_and_its_id_never_writes_again():
    settings, cluster = KafkaSettings(brokers="broker:9092", topic="scores"), Mock()
    worker = Worker(cluster, settings, Names(settings), Layout({}, 1000), None, None)

    with suppress(Interrupted), worker.producer("scorer"):
        raise Interrupted
    cluster.producer.side_effect = Interrupted
    with pytest.raises(Interrupted), worker.producer("scorer"):
        pass
    cluster.producer.side_effect = None
    for _ in range(2):
        with worker.producer("scorer"):
            pass

    failed, *fenced, second, third = (call.args[0] for call in cluster.producer.call_args_list)
    assert fenced == [failed, failed]
    assert len({failed, second, third}) == 3
    assert failed.startswith("priorwatch.scores.scorer.")
