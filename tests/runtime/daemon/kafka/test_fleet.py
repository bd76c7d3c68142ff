"""Many models on one topic."""

import time

import numpy as np

from priorwatch.engine.reference.baseline import dump_baselines, load_baselines
from tests.support.deployment import PRIOR, predictions, scores_for

MODELS = 30


def test_every_row_is_learnt_and_a_silent_model_is_told_while_the_others_flow(
    deploy, baseline, tmp_path
):
    (shared,) = load_baselines(baseline.read_bytes()).values()
    fleet = tmp_path / "fleet.json"
    fleet.write_bytes(dump_baselines({f"m{number}": shared for number in range(MODELS + 1)}))
    app = deploy(fleet, partitions=2, extra='[monitor]\nsilence = "8s"')
    events = predictions(scores_for(np.full(100_000, PRIOR))[0])
    producer, sent = app.topics.producer(), 0
    worker, deadline = app.ready(app.start()), time.monotonic() + 60

    def silent():
        return [each for each in app.logged(worker, "alert") if each["kind"] == "silence"]

    while not any(each["model"] == f"m{MODELS}" for each in silent()):
        assert time.monotonic() < deadline
        for number in range(MODELS):
            event = b'%b,"model":"m%d"}' % (next(events)[:-1], number)
            producer.produce(app.topic, event, partition=number % 2)
        sent += MODELS
        time.sleep(0.03)
    producer.flush(30)

    assert app.settle(sent) == sent
