"""What is said of rejects and silence is still true when it is read."""

from datetime import timedelta

import numpy as np
import pytest

from priorwatch.engine.pipeline import Engine
from tests.support.streams import SECOND, START, catalog, events, run, simulated, steps


@pytest.fixture(scope="module")
def stream():
    return simulated(0.1, steps((0.1, 8000)), reference_rows=5000)


@pytest.mark.parametrize(("every", "told"), [(1, [5, 50, 95]), (4, [5])])
def test_a_surge_is_told_as_it_grows_and_a_status_has_its_present_share(stream, every, told):
    scores = stream[1].copy()
    scores[2000::every] = np.nan
    whole, pieces = (run(catalog(stream[0]), events(scores), batch) for batch in (8000, 77))

    assert [a.message.partition(" of ")[0] for a in whole.alerts] == [f"over {n}%" for n in told]
    assert len({alert.id for alert in whole.alerts}) == 1 and pieces.alerts == whole.alerts
    [now] = whole.status[0].incidents
    assert now.message.startswith(f"{100 // every}% of the last few hundred rows were rejected")
    assert now.details["share"] == pytest.approx(1 / every, abs=0.01)


def test_a_silence_is_dated_while_it_lasts_and_measured_when_it_ends(stream):
    engine = Engine(catalog(stream[0], silence=timedelta(seconds=20)))
    engine.feed(events(stream[1][:100]))
    ticks = [engine.learner.tick(START + seconds * SECOND) for seconds in (0, 21, 359)]
    engine.feed(events(stream[1][100:200]))
    [fired], [ended] = ticks[1].alerts, engine.learner.tick(START + 360 * SECOND).alerts

    assert fired.message.startswith("no events since 2023-11-14 22:13:20 UTC;")
    assert ended.message.startswith("events are arriving again after 0:06:00;")
    assert ended.details["seconds"] == 360 and not ticks[2].alerts
