"""Exactly once under faults: ``python -m benchmarks.faults``.

Workers on a real broker are killed, stalled, added and stopped, and the broker is restarted, each
while events are flowing. The base rate goes from 2% to 6% halfway. Then the topics are read back.
With ``--cluster`` there are three brokers, and those that lead or coordinate are killed.
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from tests.support.broker import Broker
from tests.support.cluster import GROUPS, TRANSACTIONS, Trio
from tests.support.deployment import PRIOR, Deployment, predictions, scores_for, write_baseline
from tests.support.kafka import until

FAULTS = ("kill learner", "kill scorer", "stall learner", "stall scorer", "leave", "join", "broker")
LEADERS = {
    "kill the outputs' leader": "{}.corrected",
    "kill the summaries' leader": "{}.summaries",
    "kill the group coordinator": GROUPS,
    "kill the transaction coordinator": TRANSACTIONS,
}
"""The topic whose leader each fault kills."""
CLUSTER_FAULTS = (*LEADERS, "kill learner", *LEADERS, "kill scorer")
PARTITIONS = 6
SESSION_SECONDS = 3
FEED_SECONDS = 1.5


class Saboteur:
    def __init__(self, broker, app, rng):
        self._broker, self._app, self._rng = broker, app, rng

    def living(self):
        return [worker for worker in self._app.workers if worker.poll() is None]

    def _elected(self, worker):
        terms = self._app.logged(worker, "learning")
        return terms[-1]["timestamp"] if terms else ""

    def strike(self, fault):
        *scorers, learner = sorted(self.living(), key=self._elected)
        victim = learner if fault.endswith("learner") else self._rng.choice(scorers)
        if fault.startswith("kill"):
            victim.kill()
            victim.wait()
        elif fault.startswith("stall"):
            victim.send_signal(signal.SIGSTOP)
            time.sleep(SESSION_SECONDS + self._rng.uniform(0.5, 3))
            victim.send_signal(signal.SIGCONT)
        elif fault == "leave":
            self._app.stop(self._rng.choice(self.living()))
        elif fault == "join":
            self._app.start()
        else:
            self._broker.stop(kill=self._rng.random() < 0.5)
            self._broker.restart()

    def recover(self):
        while len(self.living()) < 2:
            self._app.start()
        while len(self.living()) > 3:
            self._app.stop(self.living()[0])
        for worker in self.living():
            self._app.ready(worker)


def _feed(producer, topics, events, first):
    start = time.monotonic()
    for index, event in enumerate(events):
        for topic in topics:
            producer.produce(topic, event, partition=(first + index) % PARTITIONS)
        if index % 100 == 0:
            time.sleep(max(0, start + FEED_SECONDS * index / len(events) - time.monotonic()))


def endure(broker, folder, client, events, faults, seed=0, delivery="exactly-once"):
    """Run one deployment through ``faults``, and count what a reader of its topics finds."""
    return endure_together(broker, folder, [client], events, faults, seed, delivery)[client]


def endure_together(broker, folder, clients, events, faults, seed=0, delivery="exactly-once"):
    """The same for a deployment of each client, side by side. Each fault strikes them all."""
    rng = random.Random(seed)
    scores = scores_for(np.where(np.arange(events) < events // 2, PRIOR, 0.06), seed + 1)[0]
    baseline = write_baseline(Path(folder, "baseline.json"))
    options = {"delivery": delivery, "session_timeout": f"{SESSION_SECONDS}s"}
    with ExitStack() as stack:
        apps = {}
        for client in clients:
            place = broker.address, f"faults-{client}-{seed}", folder, baseline, PARTITIONS
            apps[client] = stack.enter_context(Deployment(*place, client=client, **options))
        feeder = stack.enter_context(ThreadPoolExecutor(1))
        saboteurs = [Saboteur(broker, app, rng) for app in apps.values()]
        producer, topics = apps[clients[0]].topics.producer(), [a.topic for a in apps.values()]
        for saboteur in saboteurs:
            saboteur.recover()
        edges = np.linspace(0, events, len(faults) + 1).astype(int).tolist()
        for fault, (first, end) in zip(faults, itertools.pairwise(edges), strict=True):
            print(f"{fault}, at event {first:,}", file=sys.stderr, flush=True)
            node = LEADERS.get(fault) and broker.leader(LEADERS[fault].format(rng.choice(topics)))
            piece = list(predictions(scores[first:end], first))
            feeding = feeder.submit(_feed, producer, topics, piece, first)
            time.sleep(rng.uniform(0.1, 0.8) * FEED_SECONDS)
            if node:
                broker.crash(node)
            for saboteur in () if node else saboteurs:
                saboteur.strike(fault)
            feeding.result()
            assert producer.flush(120) == 0
            for saboteur, app in zip(saboteurs, apps.values(), strict=True):
                saboteur.recover()
                # The next fault should hit a deployment that is working again.
                app.settle((first + end) // 2, 180)
        return {client: _count(app, events) for client, app in apps.items()}


def _count(app, events):
    topic = app.topic
    # Events that were counted twice could stand in for some that are yet to be read.
    until(lambda: app.topics.consumed(f"priorwatch.{topic}", topic) >= events, 180)
    app.settle(events, 180)
    for worker in app.workers:
        if worker.poll() is None:
            app.stop(worker)
    # A new process has only what is in Kafka, so its count is not one that was in memory.
    last = app.ready(app.start())
    stored = app.settle(events, 180)
    app.stop(last)

    decode = msgspec.json.Decoder(msgspec.defstruct("Event", [("id", int)])).decode
    ids = [decode(message.value()).id for message in app.topics.stream(f"{topic}.corrected")]
    seen = np.bincount(ids, minlength=events)
    versions = Counter(policy["version"] for policy in app.records("policies"))
    return {
        "events": sum(1 for _ in app.topics.stream(topic)),
        "lost": int((seen == 0).sum()),
        "repeated": int(seen.sum() - (seen > 0).sum()),
        "learnt": stored,
        "incidents": len({a["id"] for a in app.records("alerts") if a["kind"] != "silence"}),
        "policies repeated": versions.total() - len(versions),
    }


def flawless(events):
    """What ``endure`` must return."""
    counts = {"events": events, "lost": 0, "repeated": 0, "learnt": events}
    return counts | {"incidents": 1, "policies repeated": 0}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=56)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--client", action="append", choices=["confluent", "kafka-python"])
    parser.add_argument("--cluster", action="store_true")
    args = parser.parse_args()
    faults = list(
        itertools.islice(itertools.cycle(CLUSTER_FAULTS if args.cluster else FAULTS), args.faults)
    )
    random.Random(args.seed).shuffle(faults)
    print(", ".join(f"{count} {name}" for name, count in Counter(faults).items()))
    columns = ["client", *flawless(0), "seconds"]
    print("|", " | ".join(columns), "|\n" + "| --- " * len(columns) + "|", flush=True)
    failed = False
    clients = args.client or ["confluent", "kafka-python"]
    for together in [clients] if args.cluster else [[client] for client in clients]:
        start = time.monotonic()
        with (
            Trio() if args.cluster else Broker() as broker,
            tempfile.TemporaryDirectory() as folder,
        ):
            results = endure_together(broker, folder, together, args.events, faults, args.seed)
        for client, found in results.items():
            cells = [f"{value:,}" for value in (*found.values(), round(time.monotonic() - start))]
            print("|", " | ".join([client, *cells]), "|", flush=True)
            failed |= found != flawless(args.events)
    sys.exit(failed)


if __name__ == "__main__":
    main()
