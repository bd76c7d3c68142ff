"""The main job through a real broker: scores in; corrections, thresholds and alerts out."""

import json
import signal

import numpy as np
import pytest
import urllib3

from tests.support.deployment import PRIOR, START_MS, predictions, scores_for, write_baseline
from tests.support.kafka import until

ROWS = 200_000
COSTS = "[costs]\nfp = 1\nfn = 10\n"


def shifted(rows=ROWS):
    return scores_for(np.repeat([PRIOR, 0.06], rows // 2))[0]


@pytest.mark.parametrize(
    ("client", "partitions", "ts", "delivery"),
    [
        ("confluent", 4, True, "exactly-once"),
        ("confluent", 1, False, "at-least-once"),
        ("kafka-python", 3, False, "exactly-once"),
    ],
)
def test_a_shift_in_a_backlog_is_one_incident_and_is_corrected(
    deploy, client, partitions, ts, delivery
):
    app = deploy(client=client, partitions=partitions, delivery=delivery, extra=COSTS)
    app.write(predictions(shifted(), ts=ts))
    worker = app.start()
    app.settle(ROWS)
    app.stop(worker)

    (incident,) = app.incidents()
    assert ROWS // 2 < incident["row"] <= ROWS // 2 + 5000
    policies = {policy["version"]: policy for policy in app.records("policies")}
    assert 0.05 < policies[max(policies)]["applied"]["1"] < 0.07
    assert policies[0]["threshold"] == pytest.approx(1 / 11)
    events = sorted(app.records("corrected"), key=lambda event: event["id"])
    assert [event["id"] for event in events] == list(range(ROWS))
    for event in events:
        policy = policies[event["policy"]]
        assert event["decision"] == (event["corrected"] >= policy["threshold"])
        assert event["decision"] == (event["score"] >= policy["raw_threshold"])
    assert all(policies[event["policy"]]["applied"]["1"] > 0.035 for event in events[130_000:])
    assert 0.05 < np.mean([event["corrected"] for event in events[150_000:]]) < 0.07
    assert app.learnt() == ROWS
    assert app.records("rejected") == []


def test_partitions_that_catch_up_unevenly_raise_no_incident(deploy):
    """One partition has ten times the other's base rate, and messages forty times as long."""
    app = deploy(partitions=2)
    for partition, prior, padding in ((0, 0.004, ""), (1, 0.036, "x" * 2000)):
        scores = scores_for(np.full(40_000, prior), seed=partition)[0].tolist()
        events = (
            {"score": score, "ts": START_MS // 1000 + row // 500, "padding": padding}
            for row, score in enumerate(scores)
        )
        app.write(events, partition=partition)
    app.start(), app.start()
    app.settle(80_000)
    assert app.records("alerts") == []


def test_a_thousand_classes_pass_through(deploy, tmp_path):
    prior = np.full(1000, 0.001)
    app = deploy(write_baseline(tmp_path / "wide.json", prior, rows=2000, labelled=False))
    scores = scores_for(np.repeat([prior], 1500, axis=0), reference_prior=prior)[0]
    names = [f"p_{index}" for index in range(1000)]
    app.write(
        {"id": n, **dict(zip(names, row, strict=True))} for n, row in enumerate(scores.tolist())
    )
    app.stop(app.ready(app.start()))
    app.start()
    app.settle(1500)

    events = app.records("corrected")
    assert [event["id"] for event in events] == list(range(1500))
    corrected = np.array([[event[f"corrected_{n}"] for n in range(1000)] for event in events])
    np.testing.assert_allclose(corrected.sum(axis=1), 1)
    assert [event["decision"] for event in events] == corrected.argmax(axis=1).tolist()
    assert app.learnt() == 1500


def test_a_successor_resumes_and_sends_the_alert_that_no_hook_took(deploy, baseline, tmp_path):
    inbox = tmp_path / "later" / "alerts"
    hook = f'[[hooks]]\ntype = "command"\ncommand = ["tee", "-a", {json.dumps(str(inbox))}]\n'
    app, scores = deploy(partitions=2, extra=hook, session_timeout="4s"), shifted(80_000)
    app.write(predictions(scores[:60_000]))
    first = app.start()
    until(lambda: app.logged(first, "hook failed"))
    first.kill()

    inbox.parent.mkdir()
    app.write(predictions(scores[60_000:], 60_000))
    app.start()
    assert app.settle(80_000) == 80_000
    (incident,) = app.incidents()
    until(lambda: inbox.exists() and incident["id"] in inbox.read_text())
    versions = [policy["version"] for policy in app.records("policies")]
    assert versions == list(range(len(versions)))


def test_a_new_baseline_is_taken_on_sighup_but_never_silently_on_restart(
    deploy, baseline, tmp_path
):
    app = deploy()
    app.write(predictions(shifted(2000)))
    worker = app.start()
    app.settle(2000)
    other = write_baseline(tmp_path / "other.json", 0.1, rows=10_000)
    app.configure(other)
    terms = len(app.logged(worker, "learning"))
    worker.send_signal(signal.SIGHUP)
    until(lambda: len(app.logged(worker, "learning")) > terms)
    app.write([{"id": "new", "score": 0.5}])
    until(lambda: app.records("corrected")[-1]["id"] == "new")
    until(lambda: app.records("policies")[-1]["applied"]["1"] > 0.08)
    app.stop(worker)

    app.configure(baseline)
    refused = app.run("run")
    assert refused.returncode == 2
    assert "another baseline" in refused.stderr
    assert "Traceback" not in refused.stderr
    app.ready(app.start("--refit"))


def test_a_group_that_lost_its_offsets_is_refused_until_it_is_given_some(deploy, topic):
    app, group = deploy(partitions=2), f"priorwatch.{topic}"
    app.write([{"id": number, "score": 0.5} for number in range(4)])
    worker = app.start()
    app.settle(4)
    app.stop(worker)
    until(lambda: app.topics.members(group) == 0)
    app.topics.admin.delete_consumer_groups([group])[group].result()

    app.write([{"id": number, "score": 0.5} for number in (4, 5)])
    refused = app.run("run")
    assert refused.returncode == 2
    assert f"{group} has no offsets" in refused.stderr
    assert "Traceback" not in refused.stderr
    until(lambda: app.topics.members(group) == 0)
    app.topics.set_offsets(group, topic, {0: 2, 1: 2})
    app.start()
    app.settle(6)
    assert sorted(event["id"] for event in app.records("corrected")) == list(range(6))


def test_operators_are_told_whether_they_were_obeyed(deploy):
    app = deploy()
    app.stop(app.ready(app.start()))
    unanswered = app.run("policy", "pin", "--prior", "1=0.4", "--wait", "0")
    assert (unanswered.returncode, "lapsed" in unanswered.stderr) == (2, True)

    app.ready(app.start())
    pinned = app.run("policy", "pin", "--prior", "1=0.2", "--note", "sale week", "--json")
    policy = json.loads(pinned.stdout)
    assert policy["applied"]["1"] == pytest.approx(0.2)
    assert "sale week" in policy["reason"]
    assert all(each["applied"]["1"] < 0.3 for each in app.records("policies"))
    app.write([{"score": 0.5}])
    (event,) = until(lambda: app.records("corrected"))
    assert event["policy"] == policy["version"]
    assert event["corrected"] > event["calibrated"]

    refused = app.run("policy", "pin", "--prior", "cats=0.2")
    assert (refused.returncode, "cats" in refused.stderr) == (2, True)
    assert "rollback: obeyed" in app.run("policy", "rollback").stdout
    shown = json.loads(app.run("policy", "show", "--json").stdout)
    assert shown["version"] > policy["version"]
    assert shown["applied"]["1"] == pytest.approx(PRIOR, abs=0.005)


def test_every_worker_serves_the_policy_and_its_lag(deploy):
    app = deploy(partitions=2)
    app.write(predictions(shifted(40_000)))
    workers = [app.start("--http", "0"), app.start("--http", "0")]
    app.settle(40_000)
    latest = app.records("policies")[-1]
    assert latest["version"] > 0
    for worker in workers:
        url = app.logged(app.ready(worker), "serving")[0]["url"].rstrip("/")

        def get(path, url=url):
            return urllib3.request("GET", url + path).data.decode()

        until(lambda: json.dumps(latest["raw_threshold"]) in get("/policy"))
        until(lambda: 'priorwatch_lag{source="events"} 0.0' in get("/metrics"))


def test_missing_topics_are_named_when_they_may_not_be_created(deploy, topic):
    app = deploy(create_topics=False)
    app.topics.create(f"{topic}.alerts")
    refused = app.run("run")
    assert refused.returncode == 2
    assert f"{topic}.state (partitions=1, cleanup.policy=compact)" in refused.stderr
    assert f"{topic}.corrected" in refused.stderr
    assert f"{topic}.alerts" not in refused.stderr


def test_a_state_topic_that_would_expire_is_refused(deploy, topic, client):
    app = deploy(client=client)
    app.topics.create(f"{topic}.state")
    refused = app.run("run")
    assert (refused.returncode, "cleanup.policy=compact" in refused.stderr) == (2, True)
