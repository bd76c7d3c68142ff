"""Real ``priorwatch run`` processes on a real broker, with simulated predictions to feed them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np

from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.simulate import simulate
from tests.support.kafka import Topics, until

PRIOR = 0.02
START_MS = 1_700_000_000_000


def scores_for(priors, seed=1, reference_prior=PRIOR):
    """Scores and labels of a miscalibrated model with an AUC near 0.95."""
    rng = np.random.default_rng(seed)
    return simulate(priors, reference_prior=reference_prior, separation=2.4, rng=rng)


def write_baseline(path, prior=PRIOR, rows=50_000, seed=0, *, labelled=True):
    """``prior`` is the positive class's share, or one share per class."""
    scores, labels = scores_for(np.repeat([prior], rows, axis=0), seed, prior)
    label = Coded.of(list(map(str, labels))) if labelled else None
    if scores.ndim == 1:
        events = Events(score=scores, label=label)
    else:
        names = list(map(str, range(len(prior))))
        events = Events(class_scores=scores, class_names=names, label=label)
        prior = dict(zip(names, prior, strict=True))
    baselines = fit_baselines(events, training_prior=None if labelled else prior)
    Path(path).write_bytes(dump_baselines(baselines))
    return path


def predictions(scores, first_id=0, *, ts=True):
    """JSON events of about 120 bytes, ten milliseconds apart."""
    for number, score in enumerate(scores.tolist(), first_id):
        event = {"id": number, "score": score, "customer": f"c{number % 99_991:07}"}
        event |= {"amount": number % 5000 / 8, "channel": "web-checkout"}
        yield msgspec.json.encode(event | {"ts": START_MS + 10 * number} if ts else event)


def _toml(table):
    values = (
        f"{json.dumps(key)} = " + (_toml(value) if isinstance(value, dict) else json.dumps(value))
        for key, value in table.items()
    )
    return "{" + ", ".join(values) + "}"


class Deployment:
    """An input topic and its workers. Leaving the ``with`` block kills those that are left."""

    def __init__(self, address, topic, folder, reference, partitions=1, extra="", **kafka):
        self.topics, self.topic, self.folder = Topics(address), topic, Path(folder)
        self.config = self.folder / f"{topic}.toml"
        # A busy machine must not pass for a stalled worker. Tests that kill one set their own.
        self.kafka = {"brokers": address, "topic": topic, "session_timeout": "30s"} | kafka
        self.environment = {}
        self.workers = []
        self.configure(reference, extra)
        if partitions:
            self.topics.create(topic, partitions, max_message_bytes=10_000_000)

    def configure(self, reference, extra=""):
        head = f"reference = {json.dumps(str(reference))}\nkafka = {_toml(self.kafka)}\n"
        self.config.write_text(head + extra)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()
            if failure:
                print(worker.log.read_text()[-3000:])

    def _command(self, *arguments):
        return [sys.executable, "-m", "priorwatch", *arguments, "--config", str(self.config)]

    def start(self, *flags):
        log = self.folder / f"{self.topic}-{len(self.workers)}.log"
        with log.open("w") as output:
            environment = os.environ | self.environment
            worker = subprocess.Popen(self._command("run", *flags), stderr=output, env=environment)
        worker.log = log
        self.workers.append(worker)
        return worker

    def run(self, *arguments):
        """Run a command that ends by itself."""
        environment = os.environ | self.environment
        return subprocess.run(
            self._command(*arguments), capture_output=True, text=True, timeout=120, env=environment
        )

    def stop(self, worker):
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(30) == 0, worker.log.read_text()

    def logged(self, worker, event):
        """The worker's log records of one kind. Every line must be JSON."""
        text = worker.log.read_text()
        assert worker.poll() in (None, 0, -signal.SIGKILL), text
        records = map(json.loads, text[: text.rfind("\n") + 1].splitlines())
        return [record for record in records if record["event"] == event]

    def ready(self, worker):
        until(lambda: self.logged(worker, "ready"))
        return worker

    def write(self, values, **options):
        self.topics.write(self.topic, values, **options)

    def records(self, name):
        return self.topics.records(f"{self.topic}.{name}")

    def learnt(self):
        """How many accepted rows the learner last said that it had taken in."""
        for worker in self.workers:
            assert worker.poll() in (None, 0, -signal.SIGKILL), worker.log.read_text()
        messages = self.topics.read(f"{self.topic}.control")
        reports = [message.value() for message in messages if message.key() == b"progress"]
        return wire.decode_from_learner(reports[-1]).rows if reports else 0

    def settle(self, rows, seconds=120):
        """Wait until the learner has taken in ``rows``, and return its count then."""
        return until(lambda: (count := self.learnt()) >= rows and count, seconds, pause=0.2)

    def incidents(self, kind="prior_shift"):
        """The record that opened each incident."""
        alerts = self.records("alerts")
        return [each for each in alerts if each["kind"] == kind and each["update"] == 0]
