"""Both daemons watch inputs."""

import pytest

from priorwatch import Monitor
from tests.support.deployment import Deployment
from tests.support.following import Following
from tests.support.inputs import draw
from tests.support.kafka import until


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("inputs") / "baseline.json"
    Monitor(draw(10_000)).save_baseline(path)
    return path


def messages():
    """`age` is no longer sent, from the 1,000th event on."""
    parts = draw(1000).drop(columns="label"), draw(2000).drop(columns=["label", "age"])
    return [
        line.encode()
        for part in parts
        for line in part.to_json(orient="records", lines=True).splitlines()
    ]


def test_a_followed_file_names_a_broken_input_in_alerts_metrics_and_the_page(baseline, tmp_path):
    with Following(tmp_path, baseline) as daemon:
        daemon.write(messages())
        daemon.start().settle(3000)

        (alert,) = daemon.wait_for(lambda: daemon.records("alerts"))
        daemon.wait_for(lambda: (daemon.metric("input_missing", input="age") or 0) > 0.8)
        assert alert["message"].startswith("input age is missing in 100.0% of recent rows")
        assert daemon.metric("input_drifted") == 1
        assert daemon.metric("input_distance", input="amount") < 0.1
        assert "Went missing" in daemon.get("/")[1]


def test_kafka_scorers_tell_the_learner_of_a_broken_input(baseline, broker, topic, tmp_path):
    with Deployment(broker.address, topic, tmp_path, baseline) as app:
        app.write(messages())
        app.start()
        app.settle(3000)

        (alert,) = until(lambda: app.incidents("data_quality"))
        assert alert["details"]["inputs"][0]["name"] == "age" and 1000 < alert["row"] < 2100
        assert not app.records("rejected")
