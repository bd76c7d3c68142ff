"""A new learner first reads all that the last one had seen."""

from types import SimpleNamespace

import pytest

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka.learner import has_reached


def ending_at(end):
    return SimpleNamespace(topic="scores.summaries", bounds=lambda partition: (0, end))


def test_an_old_watermark_is_waited_out():
    assert not has_reached(ending_at(120), (80, 80), 100)
    assert has_reached(ending_at(120), (100, 120), 100)


def test_a_topic_that_really_ends_too_soon_is_refused():
    with pytest.raises(InputError, match="ends before the place"):
        has_reached(ending_at(80), (80, 80), 100)
