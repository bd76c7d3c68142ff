"""A new learner first reads all that the last one had seen."""

from contextlib import closing

import pytest

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka.learner import has_reached
from priorwatch_connectors.kafka import Connection, connect
from tests.support.kafka import Topics, until


def test_an_old_watermark_is_waited_out_and_a_topic_that_ends_too_soon_is_refused(
    broker, client, topic
):
    topics = Topics(broker.address)
    topics.create(topic)
    topics.write(topic, [b"summary"] * 8)
    with (
        closing(connect(client, Connection(broker.address))) as cluster,
        closing(cluster.consumer(topic, f"{topic}.group", join=False)) as consumer,
    ):

        def read_to(end):
            def there():
                consumer.poll(0.05)
                return consumer.extent(0) == (end, end)

            until(there, pause=0)
            return consumer.extent(0)

        old = read_to(8)
        with pytest.raises(InputError, match="ends before the place"):
            has_reached(consumer, old, 10)

        topics.write(topic, [b"summary"] * 4)

        assert not has_reached(consumer, old, 10)
        assert has_reached(consumer, read_to(12), 10)
