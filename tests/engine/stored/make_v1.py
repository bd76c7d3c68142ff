"""Makes the samples of version 1 of every stored format. It runs on priorwatch 0.1.0 only.

From a checkout of that release: `PYTHONPATH=.:monitor:connectors python path/to/make_v1.py`.
Beside each sample it notes what 0.1.0 said of it, and how 0.1.0's unbroken run ended.

The tests import the simulated logs from here, so these must never change. They are drawn with
`RandomState`, whose numbers NumPy has frozen.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import msgspec
import numpy as np

from priorwatch import Monitor
from priorwatch.cli.main import main
from tests.support.broker import Broker
from tests.support.deployment import Deployment
from tests.support.following import Following
from tests.support.kafka import until

SAMPLES = Path(__file__).parent / "v1"
SHIFT, STOP, SCORED, RETURN, END = 600, 2011, 2311, 3500, 11_000
"""Rows. A sample is stored at STOP; on Kafka, the scorers have by then come as far as SCORED."""
LATE = 200
EARLY = slice(STOP + 50, STOP + 80)
"""Rows whose labels come before they do."""
PRIORS = {2: ([0.85, 0.15], [0.45, 0.55]), 4: ([0.4, 0.3, 0.2, 0.1], [0.1, 0.15, 0.2, 0.55])}
PIN = 0.3
CASES = {
    "two_classes": {
        "late_labels": True,
        "label_delay": 300,
        "cost_fn": "2 + 0.01 * amount",
        "limits": {"review_capacity": 0.5},
        "input": {"segment": "country"},
    },
    "many_classes": {"label_delay": 300, "input": {"segment": "country"}},
    "no_rows": {"training_prior": 0.15, "cost_fn": 4},
}
TOPICS = ("policies", "alerts", "control", "state", "summaries")
GROUPS = {"": "", ".labels": ".labels", ".learner": ".summaries"}
"""The endings of each group's name, and of its topic's."""


def log(classes=2, *, reference=False):
    """Columns of a calibrated model's log, whose prior is shifted from SHIFT until RETURN."""
    rng, rows = (
        np.random.RandomState(classes + 10 * reference),
        np.arange(900 if reference else END),
    )
    usual, shifted = np.array(PRIORS[classes])
    priors = np.where(
        ((rows >= SHIFT) & (rows < RETURN) & (not reference))[:, None], shifted, usual
    )
    labels = (rng.rand(len(rows), 1) > priors.cumsum(axis=1)[:, :-1]).sum(axis=1)
    scores = usual * np.exp(2.2 * (rng.randn(len(rows), classes) + 2.2 * np.eye(classes)[labels]))
    scores = (scores / scores.sum(axis=1, keepdims=True)).round(6)
    columns = {f"p_{k}": scores[:, k] for k in range(classes)}
    return (columns if classes > 2 else {"score": scores[:, 1]}) | {
        "label": labels,
        "id": rows,
        "ts": 1_700_000_000 + rows,
        "amount": rows % 400 + 1.0,
        "country": np.array(["fr", "de"])[rows % 2],
    }


def records(names, start, stop):
    columns = log()
    values = zip(*(columns[name][start:stop].tolist() for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in values]


def events(start, stop):
    return records(("id", "score", "ts", "country"), start, stop)


def labels(start, stop):
    return records(("id", "label"), start, stop)


def lines(rows, header=False):
    texts = [",".join(rows[0])] * header + [",".join(map(str, row.values())) for row in rows]
    return [text.encode() for text in texts]


def daemon_settings(inbox, label_source):
    """Alerts are delivered to `inbox` once its folder exists."""
    hook = f'[[hooks]]\ntype = "command"\ncommand = ["tee", "-a", {json.dumps(str(inbox))}]\n'
    return f'costs = {{fn = 4}}\ninput = {{segment = "country"}}\n[labels]\n{label_source}\n{hook}'


def feed(monitor, case, start, stop):
    """Give a monitor some rows, of which one in 500 has no score, and the labels due by then."""
    columns, results = log(4 if case == "many_classes" else 2), []
    next(iter(columns.values()))[250::500] = np.nan
    for first in range(start, stop, 500):
        last = min(first + 500, stop)
        results.append(monitor.update({name: each[first:last] for name, each in columns.items()}))
        if CASES[case].get("late_labels"):
            rows = np.arange(max(first - LATE, 0), last - LATE)
            rows = rows[(rows < EARLY.start) | (rows >= EARLY.stop)]
            rows = np.r_[rows, EARLY] if last == STOP else rows
            monitor.add_labels(rows, columns["label"][rows])
    return results


def standing(monitor):
    """What a monitor shows that does not depend on its statistics' details, as plain data."""
    names = ("segment", "rows", "rejected", "policy", "frozen", "incidents")
    shown = [
        {name: getattr(status, name) for name in names}
        | {"labelled": status.labels.get("labelled")}
        for status in monitor.statuses()
    ]
    return json.loads(msgspec.json.encode(shown))


def _note(name, **facts):
    (SAMPLES / f"{name}.json").write_bytes(msgspec.json.encode(facts) + b"\n")


def _make_monitor(case):
    reference = log(4 if case == "many_classes" else 2, reference=True)
    monitor = Monitor(None if case == "no_rows" else reference, **CASES[case])
    feed(monitor, case, 0, STOP)
    if case == "two_classes":
        monitor.pin(PIN, segment="de", note="a campaign")
    assert "prior_shift" in [alert.kind for alert in monitor.status().incidents]
    monitor.save(path := SAMPLES / f"{case}.priorwatch")
    assert msgspec.msgpack.decode(path.read_bytes())["version"] == 1, "this is not 0.1.0"
    stored, alerts = standing(monitor), monitor.alerts
    earlier = Monitor.load(path).rollback()[0]
    feed(monitor, case, STOP, END)
    counts = [{n: each[n] for n in ("rows", "rejected", "labelled")} for each in standing(monitor)]
    _note(case, stored=stored, alerts=alerts, rolled_back=earlier, unbroken=counts)


def _make_baseline():
    monitor = Monitor(log(reference=True), input={"segment": "country"})
    monitor.save_baseline(SAMPLES / "baseline.json")


def _make_checkpoint(folder):
    late = folder / "labels.csv"
    settings = daemon_settings(folder / "absent" / "inbox", f"file = {json.dumps(str(late))}")
    late.write_bytes(b"\n".join([*lines(labels(0, STOP - LATE), header=True), b""]))
    with Following(folder, SAMPLES / "baseline.json", "events.csv", settings) as daemon:
        daemon.write(lines(events(0, STOP), header=True))
        daemon.start().settle(STOP)
        daemon.wait_for(lambda: daemon.logged("hook failed"))
        main(["policy", "pin", "--prior", f"1={PIN}", "--segment", "de", "--out", str(daemon.out)])
        daemon.stop()
    shutil.copy(daemon.out / "state" / "checkpoint", SAMPLES / "checkpoint")
    _note("checkpoint", policies=daemon.records("policies"), alerts=daemon.records("alerts"))


def _make_topics(folder, address):
    settings = daemon_settings(folder / "absent" / "inbox", 'topic = "scores.labels"')
    with Deployment(address, "scores", folder, SAMPLES / "baseline.json", extra=settings) as app:
        app.topics.create("scores.labels")

        def work(start, stop):
            app.write(events(start, stop))
            app.topics.write("scores.labels", labels(max(start - LATE, 0), stop - LATE))
            worker = app.start()
            app.settle(stop)
            until(lambda: offsets()[".labels"] == stop - LATE)
            return worker

        def offsets():
            return {
                group: app.topics.consumed(f"priorwatch.scores{group}", f"scores{topic}")
                for group, topic in GROUPS.items()
            }

        def dump(topic):
            return [(m.offset(), m.key(), m.value()) for m in app.topics.read(f"scores.{topic}")]

        worker = work(0, STOP)
        until(lambda: app.logged(worker, "hook failed"))
        assert not app.run("policy", "pin", "--prior", f"1={PIN}", "--segment", "de").returncode
        app.stop(worker)
        topics, learner = {topic: dump(topic) for topic in TOPICS}, offsets()[".learner"]
        # A learner that is behind its scorers: what it wrote is taken from before they go on.
        app.stop(work(STOP, SCORED))
        topics["summaries"] = dump("summaries")
        sample = {"topics": topics, "offsets": offsets() | {".learner": learner}}
        (SAMPLES / "topics.msgpack").write_bytes(msgspec.msgpack.encode(sample))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    SAMPLES.mkdir(exist_ok=True)
    for name in CASES:
        _make_monitor(name)
    _make_baseline()
    with tempfile.TemporaryDirectory() as scratch, Broker() as broker:
        _make_checkpoint(Path(scratch))
        _make_topics(Path(scratch), broker.address)
