"""The Kafka daemon's speed on a real broker: ``python -m benchmarks.speed.daemon``. Linux only.

CPU is the whole process's, between two commits in a backlog, so start-up is left out for all.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from confluent_kafka import Consumer, TopicPartition

from benchmarks.speed import fleet
from priorwatch.config import load_config
from priorwatch.engine.learner import Learner
from priorwatch.engine.rows.events import Events
from priorwatch.engine.scorer import PolicyBook, score
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.ordering import Sequencer
from priorwatch.runtime.loading import load_catalog
from tests.support.broker import Broker
from tests.support.deployment import PRIOR, Deployment, predictions, scores_for, write_baseline
from tests.support.kafka import Topics

PARTITIONS = 4
BACKLOG = 1_500_000
RATE, STEADY_RATE = 5000, 10_000
PEERS = Path(__file__).with_name("daemon_peers.py")


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Bench:
    def __init__(self, address, folder):
        self.topics, self.folder = Topics(address), folder
        self.baseline = write_baseline(Path(folder, "baseline.json"))
        self._runs = 0

    def _name(self):
        self._runs += 1
        return f"run{self._runs}"

    @contextmanager
    def priorwatch(self, topic, baseline=None, **kafka):
        """Yields the process, its group and its output topic, as ``peer`` does."""
        name = self._name()
        options = {"prefix": name, "group": name, "session_timeout": "10s"} | kafka
        with Deployment(
            self.topics.address, topic, self.folder, baseline or self.baseline, 0, **options
        ) as app:
            yield app.ready(app.start()), name, f"{name}.corrected"

    @contextmanager
    def peer(self, topic, kind, python=sys.executable):
        name = self._name()
        self.topics.create(name, PARTITIONS)
        command = [python, PEERS, kind, self.topics.address, topic, name]
        environment = os.environ | {"DO_NOT_TRACK": "1", "PYTHONWARNINGS": "ignore"}
        with subprocess.Popen(command, cwd=self.folder, env=environment) as process:
            try:
                yield process, name, name
            finally:
                process.kill()

    def fresh_topic(self):
        self.topics.create(topic := self._name(), PARTITIONS)
        return topic

    def cpu_per_event(self, running, events, topic="backlog"):
        """Microseconds, from a fifth of the way into the backlog."""
        places = [TopicPartition(topic, each) for each in range(PARTITIONS)]
        with running as (process, group, _):
            options = {"group.id": group, "isolation.level": "read_uncommitted"}
            with Consumer(self.topics.options | options) as watcher:
                samples, last, deadline = [], None, time.monotonic() + 90
                while not samples or samples[-1][0] < events:
                    assert process.poll() is None and time.monotonic() < deadline
                    done = sum(max(0, each.offset) for each in watcher.committed(places, 30))
                    if last not in (None, done) and done >= events // 5:
                        samples.append((done, cpu_seconds(process)))
                    last = done
                    time.sleep(0.01)
        done, spent = np.subtract(samples[-1], samples[0])
        return 1e6 * spent / done

    def steady_cpu_per_event(self, models, warm=5, seconds=10):
        """Microseconds, while events of so many models arrive evenly."""
        baseline = fleet.write_fleet(Path(self.folder, f"{models}.json"), models)
        topic, size = self.fresh_topic(), (warm + seconds) * STEADY_RATE
        scores = scores_for(np.full(size, fleet.PRIOR), 1, fleet.PRIOR)[0]
        owners = np.random.default_rng(0).integers(models, size=size).tolist()
        pairs = zip(predictions(scores), owners, strict=True)
        events = [b'%b,"model":"m%d"}' % (event[:-1], owner) for event, owner in pairs]
        producer, count, first = self.topics.producer(), 0, None
        with self.priorwatch(topic, baseline) as (process, group, _):
            time.sleep(warm)
            start = time.monotonic()
            while count < size:
                while count < min(size, (time.monotonic() - start) * STEADY_RATE):
                    producer.produce(topic, events[count], partition=count % PARTITIONS)
                    count += 1
                if first is None and count >= warm * STEADY_RATE:
                    first = self.topics.consumed(group, topic), cpu_seconds(process)
                producer.poll(0)
                time.sleep(0.005)
            done, spent = self.topics.consumed(group, topic), cpu_seconds(process)
        # A worker that falls behind takes larger batches, which would flatter it.
        assert min(first[0] - warm * STEADY_RATE, done - size) > -STEADY_RATE, "it did not keep up"
        return 1e6 * (spent - first[1]) / (done - first[0])

    def p99(self, contender, seconds=8, **options):
        """Milliseconds from an event being handed to a producer to its correction being read."""
        topic, warm = self.fresh_topic(), 2 * RATE
        events = list(predictions(scores_for(np.full(warm + seconds * RATE, PRIOR))[0], ts=False))
        sent, received = np.zeros(len(events)), np.zeros(len(events))
        decode = msgspec.json.Decoder(msgspec.defstruct("Event", [("id", int)])).decode
        producer = self.topics.producer()
        with (
            contender(topic, **options) as (_, group, output),
            Consumer(self.topics.options | {"group.id": "reader"}) as reader,
        ):
            reader.assign([TopicPartition(output, each, 0) for each in range(PARTITIONS)])
            producer.produce(topic, events[0])
            while self.topics.consumed(group, topic) == 0:
                time.sleep(0.2)
            start, count = time.monotonic(), 1
            while not received.all():
                now = time.monotonic()
                assert now < start + 10 * seconds
                while count < min(len(events), (now - start) * RATE):
                    producer.produce(topic, events[count], partition=count % PARTITIONS)
                    sent[count], count = now, count + 1
                producer.poll(0)
                messages = reader.consume(10_000, 0.001)
                now = time.monotonic()
                received[[decode(each.value()).id for each in messages]] = now
        return 1000 * np.percentile((received - sent)[warm:], 99)

    def idle_percent(self, seconds=6, **kafka):
        topic = self.fresh_topic()
        self.topics.write(topic, predictions(scores_for(np.full(2000, PRIOR))[0]))
        with self.priorwatch(topic, **kafka) as (process, _, _):
            time.sleep(5)
            before = cpu_seconds(process)
            time.sleep(seconds)
            assert process.poll() is None
            return 100 * (cpu_seconds(process) - before) / seconds

    def learner_rate(self, rows, reports):
        """Reports a second of CPU, each decoded, ordered and learnt on its own."""
        catalog = load_catalog(load_config(None, {"reference": str(self.baseline)}))
        book, messages = PolicyBook(catalog), []
        scores = scores_for(np.full(rows * reports, PRIOR))[0].reshape(reports, rows)
        for number, batch in enumerate(scores):
            times = np.arange(number * rows, (number + 1) * rows)
            summary = score(Events(score=batch, ts=times), catalog, book).summaries[0]
            mark = wire.Mark(0, (number + 1) * rows, int(times[-1]), "current")
            messages.append(wire.encode(wire.Report([mark], mark.time, [summary.encode(10**6)])))
        learner, sequencer = Learner(catalog), Sequencer(1, 60, lambda _: True)
        for offset, message in enumerate(messages):
            if offset == reports // 5:
                start = time.process_time()
            sequencer.add(offset, wire.decode_to_learner(message), 0)
            for summary in sequencer.release(0):
                learner.update(summary)
        return (reports - reports // 5) / (time.process_time() - start)


def backlog_costs(bench):
    """Write a backlog, and return priorwatch's CPU per event on it and the bare loop's."""
    bench.topics.create("backlog", PARTITIONS)
    priors = np.repeat([PRIOR, 0.06], BACKLOG // 2)
    bench.topics.write("backlog", predictions(scores_for(priors)[0]))
    ours = bench.cpu_per_event(bench.priorwatch("backlog"), BACKLOG)
    return ours, bench.cpu_per_event(bench.peer("backlog", "bare"), BACKLOG)


def wide_costs(bench, stream, baseline):
    """The same for the rows of a Parquet log, sent without their labels."""
    table, topic = pq.read_table(stream).drop_columns("label"), bench.fresh_topic()
    table = table.set_column(1, "ts", pc.divide(table["ts"].cast("int64"), 1000))
    rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
    bench.topics.write(topic, map(msgspec.json.encode, rows))
    ours = bench.cpu_per_event(bench.priorwatch(topic, baseline), len(table), topic)
    return ours, bench.cpu_per_event(bench.peer(topic, "bare"), len(table), topic)


def measure(bench, peers):
    """Yields rows of work, our figure, what is beside it, its figure, and the target."""
    work, (ours, theirs) = "CPU per event, exactly once (µs)", backlog_costs(bench)
    yield work, ours, "bare confluent-kafka loop", theirs, "1.5 or less"
    if peers:
        theirs = bench.cpu_per_event(bench.peer("backlog", "quix", peers), 250_000)
        yield work, ours, "Quix Streams with ADWIN", theirs, "0.125 or less"
    ours = bench.cpu_per_event(bench.priorwatch("backlog", client="kafka-python"), 400_000)
    theirs = bench.cpu_per_event(bench.peer("backlog", "plain_kafka_python"), 100_000)
    yield "The same with kafka-python", ours, "json, pydantic and ADWIN", theirs, "0.25 or less"
    for delivery, kind in (("exactly-once", "bare"), ("at-least-once", "bare_at_least_once")):
        ours = bench.p99(bench.priorwatch, delivery=delivery)
        theirs = bench.p99(bench.peer, kind=kind)
        yield f"p99 at {RATE:,}/s, {delivery} (ms)", ours, "bare loop", theirs, "1.5 or less"
    for client in ("confluent", "kafka-python"):
        yield f"Idle, {client} (% of a core)", bench.idle_percent(client=client), "", 0, "under 2"
    for rows, reports in ((500, 1000), (10_000, 200)):
        yield (
            f"Learner, {rows:,}-row summaries a second",
            bench.learner_rate(rows, reports),
            "",
            0,
            "",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has Quix Streams")
    args = parser.parse_args()
    print("| Work | priorwatch | Beside | Its figure | Ratio | Target |\n" + "| --- " * 6 + "|")
    with Broker() as broker, tempfile.TemporaryDirectory() as folder:
        bench = Bench(broker.address, folder)
        for work, ours, beside, theirs, target in measure(bench, args.peers):
            figures = f"{theirs:.1f} | {ours / theirs:.2f}" if theirs else " | "
            print(f"| {work} | {ours:,.1f} | {beside} | {figures} | {target} |", flush=True)


if __name__ == "__main__":
    main()
