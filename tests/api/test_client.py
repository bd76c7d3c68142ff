import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import Producer
from numpy.testing import assert_allclose

from priorwatch import InputError, Monitor, PolicyClient
from tests.support.broker import Broker, free_port
from tests.support.deployment import Deployment
from tests.support.kafka import Topics, until
from tests.support.library import THREE, cut, log

REFERENCE = log(0.1, (0.1, 4000))
NAMES = ["tech", "billing", "sales"]
MODELS = """
input = { segment = "country" }
[models.fraud]
reference = "fraud.json"
costs = { fn = 9 }
segments.de.costs = { fp = 20, fn = "amount" }
[models.desk]
reference = "desk.json"
"""


@pytest.fixture
def baseline(tmp_path):
    Monitor(REFERENCE).save_baseline(path := tmp_path / "baseline.json")
    return path


def pinned(share, reference=REFERENCE, **settings):
    return Monitor(reference, **settings).pin(share)[-1]


def publish(address, topic, *policies):
    topics = Topics(address)
    if not topics.partitions(name := f"{topic}.policies"):
        topics.create(name)
    topics.write(
        name, [p if isinstance(p, bytes | None) else msgspec.json.encode(p) for p in policies]
    )


def test_it_corrects_and_decides_as_the_daemon_does(broker, topic, client, tmp_path):
    logs = {
        "fraud": log(0.1, (0.1, 4000), (0.35, 3300)),
        "desk": log(THREE, (THREE, 4000), (THREE[::-1], 3300), names=NAMES),
    }
    for name, columns in logs.items():
        monitor = Monitor(cut(columns, 0, 4000), input={"segment": "country"})
        monitor.save_baseline(tmp_path / f"{name}.json")

    def events(start, stop):
        tables = {name: pa.table(cut(each, start, stop)).drop("ts") for name, each in logs.items()}
        return [
            row | {"model": name} for name, table in tables.items() for row in table.to_pylist()
        ]

    with Deployment(broker.address, topic, tmp_path, "", client=client) as daemon:
        daemon.config.write_text(daemon.config.read_text().partition("\n")[2] + MODELS)
        # It starts before the daemon has made the topic.
        with PolicyClient(config=daemon.config) as follower:
            assert "no topic" in follower.problems[0]
            daemon.write(events(4000, 7000))
            daemon.start()
            daemon.settle(6000)
            for name in logs:
                assert daemon.run("policy", "freeze", "--model", name).returncode == 0
            latest = {(p["model"], p["segment"]): p["version"] for p in daemon.records("policies")}
            until(
                lambda: all(
                    follower.policy(m, segment=s).version == v for (m, s), v in latest.items()
                )
            )
            assert not follower.problems
            rules = {(p["model"], p["segment"]): p["rule"] for p in daemon.records("policies")}
            assert list(rules["fraud", "de"]["costs"]["by_field"]) == ["amount"]
            assert rules["desk", None]["actions"] == sorted(NAMES)
        daemon.write(probes := events(7000, 7300))
        daemon.settle(6600)
        published = daemon.records("corrected")[6000:]

    many = follower.correct_many(probes).table().to_pylist()
    for event, theirs, ours in zip(probes, published, many, strict=True):
        keys = {"model": event["model"], "segment": event["country"], "amount": event["amount"]}
        if event["model"] == "fraud":
            one = follower.correct(event["score"], **keys)
            assert_allclose([one.corrected, ours["corrected_1"]], theirs["corrected"], rtol=1e-9)
        else:
            one = follower.correct({name: event[f"p_{name}"] for name in NAMES}, **keys)
            for name, share in one.corrected.items():
                key = f"corrected_{name}"
                assert_allclose([share, ours[key]], theirs[key], rtol=1e-9)
        assert one.decision == theirs["decision"] and str(one.decision) == ours["decision"]
        assert one.policy == ours["policy"] == theirs["policy"] > 2


def test_it_takes_only_committed_policies_of_its_own_baseline(
    broker, topic, client, baseline, caplog
):
    good, foreign = pinned(0.3), pinned(0.9, cut(REFERENCE, 100))
    publish(broker.address, topic, pinned(0.2), b"{broken", None, good)
    topics = Topics(broker.address)
    producer = Producer(topics.options | {"transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(f"{topic}.policies", msgspec.json.encode(pinned(0.8)))
    producer.flush()
    producer.abort_transaction()
    with PolicyClient(baseline, brokers=broker.address, topic=topic, client=client) as follower:
        assert follower.policy() == good and not follower.problems
        publish(broker.address, topic, foreign)
        assert "another baseline" in until(lambda: follower.problems)[0]
        assert follower.policy() == good and "another baseline" in caplog.text
        # A daemon that was started afresh counts from 0 again.
        publish(broker.address, topic, first := Monitor(REFERENCE).policy())
        until(lambda: follower.policy() == first and not follower.problems)


def test_it_refuses_to_start_without_the_daemons_costs(broker, topic, baseline):
    publish(broker.address, topic, pinned(0.3, cost_fn="amount"))
    with pytest.raises(InputError, match="other costs"):
        PolicyClient(baseline, brokers=broker.address, topic=topic)


def test_it_keeps_the_last_policy_through_an_outage_and_a_restart(java, baseline, tmp_path):
    def start(client, **more):
        where = {"brokers": own.address, "topic": "t", "client": client}
        return PolicyClient(baseline, cache=tmp_path / client, **where, **more)

    clients, before, after = ("confluent", "kafka-python"), pinned(0.3), pinned(0.4)
    with Broker() as own, ExitStack() as stack:
        publish(own.address, "t", before)
        followers = [stack.enter_context(start(client, wait=60)) for client in clients]
        own.stop(kill=True)
        followers += [stack.enter_context(start(client, wait=0)) for client in clients]
        began = time.monotonic()
        assert all(each.correct(0.5).policy == 1 and each.policy() == before for each in followers)
        assert time.monotonic() - began < 2 and followers[-1].problems
        own.restart()
        publish(own.address, "t", after)
        until(lambda: all(each.policy() == after and not each.problems for each in followers))


def test_threads_never_see_half_a_policy(broker, topic, baseline):
    monitor, expected, policies = Monitor(baseline), {}, []
    for share in np.linspace(0.2, 0.8, 12):
        policies += monitor.pin(share)[-1:]
        expected[policies[-1].version] = monitor.correct(0.5)
    publish(broker.address, topic, policies[0])

    def watch(_):
        seen, deadline = {None}, time.monotonic() + 30
        while expected[12] not in seen and time.monotonic() < deadline:
            seen.update(follower.correct(0.5) for _ in range(50))
            time.sleep(0.001)
        return seen - {None}

    with (
        PolicyClient(baseline, brokers=broker.address, topic=topic) as follower,
        ThreadPoolExecutor(3) as pool,
    ):
        watching = pool.map(watch, range(3))
        for policy in policies[1:]:
            publish(broker.address, topic, policy)
        for seen in watching:
            assert expected[12] in seen and seen <= set(expected.values())


FORKING = """
import os, sys, time
from priorwatch import PolicyClient
client = PolicyClient(sys.argv[1], brokers=sys.argv[2], topic=sys.argv[3], client=sys.argv[4])
client.correct(0.5), client.correct_many([0.5])
assert not {"numba", "scipy", "river"} & {*sys.modules}
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
print("forked", flush=True)
deadline = time.monotonic() + 30
while client.policy().applied["1"] != 0.4 and time.monotonic() < deadline:
    time.sleep(0.05)
print(client.policy().applied["1"])
"""


def test_a_forked_worker_goes_on_following_and_needs_no_compiler(broker, topic, client, baseline):
    publish(broker.address, topic, pinned(0.3))
    command = [sys.executable, "-c", FORKING, baseline, broker.address, topic, client]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        assert service.stdout.readline() == "forked\n"
        publish(broker.address, topic, pinned(0.4))
        assert service.communicate(timeout=60)[0] == "0.4\n" and service.returncode == 0


def test_mistakes_are_named_before_any_connection(baseline, tmp_path):
    with pytest.raises(InputError, match="brokers"):
        PolicyClient(baseline)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt: not a priorwatch policy cache"):
        PolicyClient(
            baseline, brokers=f"127.0.0.1:{free_port()}", topic="t", cache=tmp_path / "notes.txt"
        )
