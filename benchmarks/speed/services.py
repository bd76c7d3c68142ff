"""The daemons and the policy client. Linux only."""

import re
import sys
import time

import numpy as np

import priorwatch
from benchmarks.speed import daemon
from benchmarks.speed.commands import fitted, wide
from benchmarks.speed.library import cost, logistic_call
from benchmarks.speed.measuring import PEERS, Row
from tests.support.broker import Broker
from tests.support.deployment import PRIOR, predictions, scores_for, write_baseline
from tests.support.following import Following
from tests.support.kafka import Topics

EVENTS = 1_000_000
IDLE_SECONDS = 10


def follow(bench):
    """The followed-file daemon on a backlog, without its start-up, and then at rest."""
    lines = list(predictions(scores_for(np.repeat([PRIOR, 0.06], EVENTS // 2), bench.seed + 1)[0]))
    with Following(bench.folder / "follow", write_baseline(bench.folder / "follow.json")) as app:
        process, spent, sent = app.start().process, [], 0
        for events in (lines[:10_000], lines[10_000:]):
            app.write(events)
            sent += len(events)
            while (app.metric("events_total") or 0) < sent:
                assert process.poll() is None, app.log.read_text()
                time.sleep(0.5)
            spent.append(daemon.cpu_seconds(process))
        time.sleep(3)
        before = daemon.cpu_seconds(process)
        time.sleep(IDLE_SECONDS)
        idle = 100 * (daemon.cpu_seconds(process) - before) / IDLE_SECONDS
    theirs = float(bench.run(sys.executable, PEERS, "json_adwin", app.path).printed) / EVENTS
    ours = (spent[1] - spent[0]) / len(events)
    yield Row("`run --follow`, an event", 1e6 * ours, "µs", "json and ADWIN", 1e6 * theirs)
    yield Row("`run --follow`, idle", idle, "% of a core", most=2)


def client(bench):
    """The policy client, with a real broker."""
    scores = scores_for(np.full(20_000, PRIOR))[0]
    baseline, beside = write_baseline(bench.folder / "client.json"), logistic_call()
    with Broker() as broker:
        Topics(broker.address).create("scores.policies")
        with priorwatch.PolicyClient(baseline, brokers=broker.address, topic="scores") as ours:
            one = cost(ours.correct, scores.tolist())
            many = cost(ours.correct_many, np.split(scores, 20), 1000)
    yield Row("`PolicyClient.correct`", one, "µs", *beside, 0.1)
    yield Row("`PolicyClient.correct_many`, a row of 1,000", many, "µs")


def throughput(bench):
    """The Kafka daemon at a steady rate with many models and with one, and then on a backlog."""
    with Broker() as broker:
        runs = daemon.Bench(broker.address, bench.folder)
        many, one = (runs.steady_cpu_per_event(count) for count in (200, 1))
        ours, theirs = daemon.backlog_costs(runs)
        watched, bare = daemon.wide_costs(runs, *fitted(bench, wide(bench, 600_000, 20)))
    work = f"Kafka: CPU per event at {daemon.STEADY_RATE:,}/s, 200 models"
    yield Row(work, many, "µs", "one model", one, 2)
    yield Row("Kafka: CPU per event in a backlog", ours, "µs", "bare loop", theirs, 1.5)
    yield Row("Kafka: the same with 20 inputs watched", watched, "µs", "bare loop", bare, 1.75)


def kafka(bench):
    """The Kafka daemon, with a real broker."""
    with Broker() as broker:
        rows = daemon.measure(daemon.Bench(broker.address, bench.folder), bench.peers)
        for work, ours, beside, theirs, target in rows:
            most = re.search(r"[\d.]+", target)
            yield Row(f"Kafka: {work}", ours, "", beside, theirs or None, most and float(most[0]))
