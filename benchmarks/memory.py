"""The Kafka daemon's memory over a long run: ``python -m benchmarks.memory``. Linux only.

The base rate keeps swinging between 2% and 6%, the only hook always fails, and the broker is
killed at even intervals while there is a backlog: by default once, halfway, for a minute.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.broker import Broker
from tests.support.deployment import PRIOR, Deployment, predictions, scores_for, write_baseline

ROUND = 500_000
DEAD_HOOK = '[[hooks]]\ntype = "command"\ncommand = ["false"]\n'
SMALL_DISK = {
    "log.retention.bytes": 200_000_000,
    "log.segment.bytes": 50_000_000,
    "log.retention.check.interval.ms": 5000,
    "log.segment.delete.delay.ms": 1000,
}


def megabytes(worker, field="VmRSS"):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--round", type=int, default=ROUND, help="events in each backlog")
    parser.add_argument("--outages", type=int, default=1, help="fewer than the rounds")
    parser.add_argument("--outage", type=int, default=60, metavar="SECONDS")
    parser.add_argument("--client", default="confluent", choices=["confluent", "kafka-python"])
    args = parser.parse_args()
    rounds, size = args.events // args.round, args.round // 2 * 2
    events = list(predictions(scores_for(np.repeat([PRIOR, 0.06], size // 2))[0], ts=False))
    struck = {rounds * n // (args.outages + 1) + 1 for n in range(1, args.outages + 1)}
    print("| events | resident MB | peak MB |\n| --- | --- | --- |")
    with Broker(settings=SMALL_DISK) as broker, tempfile.TemporaryDirectory() as folder:
        baseline = write_baseline(Path(folder, "baseline.json"))
        options = {"client": args.client, "session_timeout": "10s", "extra": DEAD_HOOK}
        with Deployment(broker.address, "long", folder, baseline, 4, **options) as app:
            worker = app.ready(app.start())

            def show(when):
                print(
                    f"| {when} | {megabytes(worker)} | {megabytes(worker, 'VmHWM')} |", flush=True
                )

            for done in range(1, rounds + 1):
                app.write(events)
                if done in struck:
                    broker.stop(kill=True)
                    time.sleep(args.outage)
                    show(f"after {args.outage} s without a broker")
                    broker.restart()
                app.settle(done * size, 300)
                if done % max(1, rounds // 10) == 0:
                    show(f"{done * size:,}")
            app.stop(worker)


if __name__ == "__main__":
    main()
