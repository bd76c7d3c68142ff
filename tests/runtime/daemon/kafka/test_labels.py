"""Late labels on a real broker: an audit, a default label, and what Kafka may lose of them."""

import re
import socket
from urllib.request import urlopen

import numpy as np
import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from priorwatch import Monitor
from tests.support.deployment import PRIOR, predictions, scores_for
from tests.support.kafka import until


def labels_table(topic, more):
    return f'[labels]\ntopic = "{topic}.labels"\n{more}\n'


def test_a_topic_that_would_forget_events_before_the_horizon_is_refused(deploy, topic):
    app = deploy(extra=labels_table(topic, 'horizon = "30d"'))
    app.topics.create(f"{topic}.labels")
    app.topics.create(f"{topic}.summaries", retention_ms=86_400_000)

    result = app.run("run")

    assert result.returncode and "retention.ms to at least 2592000000" in result.stderr


def test_positives_alone_and_an_audit_outlast_a_restart(deploy, topic, baseline):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = 'audit_rate = 0.02\ndefault_label = 0\ndefault_after = "200s"\nhorizon = "210s"'
    app = deploy(extra=labels_table(topic, settings) + f"[http]\nlisten = {port}\n")
    app.topics.create(f"{topic}.labels")
    scores, labels = scores_for(np.full(80_000, PRIOR))

    def metric(name):
        with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            found = re.search(rf"^priorwatch_{name}.* (\S+)$", response.read().decode(), re.M)
        return found and float(found[1])

    worker = app.ready(app.start())
    for start in range(0, 80_000, 10_000):
        if start == 60_000:
            app.stop(worker)
            worker = app.ready(app.start())
        app.write(predictions(scores[start : start + 10_000], start))
        app.settle(start + 10_000)
        positives = (start + np.flatnonzero(labels[start : start + 10_000])).tolist()
        app.topics.write(f"{topic}.labels", [{"id": row, "label": 1} for row in positives])
        sent = labels[: start + 10_000].sum()
        until(lambda sent=sent: metric('labels{fate="joined"') == sent)

    assert metric("labelled_rows") == pytest.approx(60_000, abs=64)
    assert metric('measured{class="1",end="value"') == pytest.approx(PRIOR, abs=0.003)
    events = app.records("corrected")
    ours = Monitor(baseline, audit_rate=0.02).correct_many(scores, id=np.arange(len(scores)))
    assert [event["audit"] for event in events] == ours.audit.tolist()
    assert app.records("alerts") == []


def test_lost_summaries_and_lost_label_offsets_are_told(deploy, topic):
    app, group = deploy(extra=labels_table(topic, "")), f"priorwatch.{topic}.labels"
    app.topics.create(f"{topic}.labels")
    app.write(predictions(scores_for(np.full(2000, PRIOR))[0]))
    app.topics.write(f"{topic}.labels", [{"id": row, "label": 0} for row in range(100)])
    first = app.start()
    app.settle(2000)
    until(lambda: app.topics.consumed(group, f"{topic}.labels") == 100)
    app.write(predictions(np.full(1, 0.5), 2000))
    app.settle(2001)
    app.stop(first)

    admin, summaries = app.topics.admin, TopicPartition(f"{topic}.summaries", 0, OFFSET_END)
    admin.delete_records([summaries])[summaries].result()
    admin.delete_consumer_groups([group])[group].result()
    second = app.start()

    causes = until(lambda: (found := app.logged(second, "labels may be lost"))[1:] and found)
    assert "retention.ms" in causes[0]["cause"] and "lost its offsets" in causes[1]["cause"]
    (incident,) = until(lambda: app.incidents("data_quality"))
    assert incident["details"]["cause"] == "labels_lost"
