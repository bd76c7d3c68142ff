import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import termios
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from priorwatch_connectors.kafka import Connection, connect
from tests.support.cli import priorwatch, read
from tests.support.kafka import until

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "priorwatch", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "replay" in run.stdout
    assert not re.search("numpy|pydantic|pyarrow", run.stderr)


def test_the_demo_finds_the_shift_and_saves_money():
    run = priorwatch("demo")
    assert "incidents: 1 prior_shift" in run.out
    assert "cost -" in run.out


def test_fit_reports_calibration_and_what_can_be_detected():
    priorwatch("simulate", "--rows", 1, "--reference-rows", 20_000)
    run = priorwatch("fit", "simulated/reference.csv")
    before, after = map(float, re.search(r"log loss +(\S+) +(\S+)", run.out).groups())
    share, rise = map(float, re.search(r"\n  1 +(\S+)% +(\S+)%", run.out).groups())
    assert after < before
    assert 1.7 < share < 2.3 < rise < 4
    assert "from 20,000 reference rows" in priorwatch("check", "--reference", "baseline.json").out


@pytest.mark.parametrize(
    "rows, cause",
    [
        ("0.1,0\n0.9,0\n", "both classes"),
        ("0.1,1\n0.9,0\n", "backwards"),
        ("0.1,ok\n0.9,fraud\n", "--positive"),
        ("10,0\n90,1\n", "--scale"),
    ],
)
def test_an_unusable_reference_is_refused_with_the_likely_cause(rows, cause):
    Path("ref.csv").write_text("score,label\n" + rows * 50)
    run = priorwatch("fit", "ref.csv", status=2)
    assert "ref.csv" in run.err
    assert cause in run.err
    assert os.listdir() == ["ref.csv"]


def test_fit_does_not_overwrite_its_reference():
    Path("ref.csv").write_text("score,label\n")
    assert "is an input" in priorwatch("fit", "ref.csv", "--out", "ref.csv", status=2).err


def test_estimate_finds_the_shares_and_lifts_accuracy_from_a_pipe():
    shape = ("--classes", "a,b,c", "--prior", 0.1, "--shifted-prior", 0.8, "--at", 0)
    priorwatch("simulate", *shape, "--rows", 5000, "--reference-rows", 10_000, "--separation", 2)
    command = ["estimate", "-", "--reference", "simulated/reference.csv", "--out", "out"]
    log = Path("simulated/stream.csv").read_text()
    run = subprocess.run(
        [sys.executable, "-m", "priorwatch", *command], input=log, capture_output=True, text=True
    )
    model, scores = read("out/summary.json")["models"]["default"], read("out/scores.parquet")
    truth = {"a": 0.1, "b": 0.1, "c": 0.8}
    assert model["estimate"] == pytest.approx(truth, abs=0.03)
    assert model["cross_check"] == pytest.approx(truth, abs=0.05)
    assert "confusion matrix" in run.stdout
    labels = np.array(scores["label"])
    unadjusted = np.array(list(truth))[np.argmax([scores[f"calibrated_{c}"] for c in truth], 0)]
    assert (np.array(scores["decision"]) == labels).mean() > (unadjusted == labels).mean() + 0.1
    assert not list(Path("out").glob("*pipe*"))


@pytest.mark.parametrize(
    "shape, quarters",
    [
        (("--shape", "step"), [0.1, 0.1, 0.5, 0.5]),
        (("--shape", "ramp"), [0.1, 0.1, 0.3, 0.5]),
        (("--shape", "burst"), [0.1, 0.1, 0.5, 0.1]),
        (("--shape", "stable"), [0.1, 0.1, 0.1, 0.1]),
        (("--shape", "daily", "--rate", 40_000 / 86_400), [0.173, 0.427, 0.427, 0.173]),
    ],
)
def test_simulated_labels_follow_the_shape(shape, quarters):
    priors = ("--prior", 0.1, "--shifted-prior", 0.5)
    priorwatch("simulate", "--rows", 40_000, "--format", "parquet", *priors, *shape)
    labels = read("simulated/stream.parquet")["label"].to_numpy()
    assert labels.reshape(4, -1).mean(axis=1) == pytest.approx(quarters, abs=0.02)


def test_simulate_sends_events_to_kafka_at_the_given_rate(broker, topic):
    stream = ("--rows", 400, "--reference-rows", 100, "--rate", 400)
    priorwatch("simulate", *stream, "--brokers", broker.address, "--topic", topic)
    events = []
    with (
        closing(connect("confluent", Connection(broker.address))) as cluster,
        closing(cluster.consumer(topic, topic)) as consumer,
    ):

        def all_have_come():
            events.extend(json.loads(v) for batch in consumer.poll(0.2) for v in batch.values)
            return len(events) >= 400

        until(all_have_come)
    times = [event["ts"] for event in events]
    assert sorted(event["id"] for event in events) == list(range(400))
    assert max(times) - min(times) > 900


def test_a_terminal_gets_a_progress_bar():
    priorwatch("simulate", "--rows", 1, "--reference-rows", 2000)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "priorwatch", "fit", "simulated/reference.csv"]
    subprocess.run(command, stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"0%|" in shown.read(4096)


@pytest.mark.parametrize(
    "costs, status, words",
    [
        ("pass = {0 = 0, 1 = 9}\nstop = {0 = 1, 1 = 0}\nask = {0 = 2, 1 = 2}", 0, "'ask' is never"),
        ('pass = {0 = 0, 1 = 9}\nstop = {0 = 1, 1 = 0}\nask = {"*" = 2}', 0, "'ask' is never"),
        ("pass = {0 = 0, 1 = 0}\nstop = {0 = 1, 1 = 1}", 2, "cheapest for every class"),
    ],
)
@pytest.mark.parametrize("top", ["", "training_prior = 0.1\n"])
def test_check_reviews_the_costs(top, costs, status, words):
    Path("c.toml").write_text(f"{top}[costs.matrix]\n{costs}")
    assert words in priorwatch("check", "--config", "c.toml", status=status).err


def test_check_sends_a_test_alert_and_fails_if_a_hook_does():
    hook = '[[hooks]]\ntype = "command"\nname = "{}"\ncommand = {}\n'
    Path("c.toml").write_text(
        hook.format("good", '["tee", "got"]') + hook.format("bad", '["false"]')
    )
    priorwatch("check", "c.toml")
    assert not Path("got").exists()
    run = priorwatch("check", "c.toml", "--test-alert", status=2)
    assert "test alert" in read("got")["message"]
    assert "did not reach bad" in run.err


@pytest.mark.parametrize("example", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.name)
def test_each_example_runs_as_its_comments_say(example):
    shutil.copy(example, ".")
    for command in re.findall(r"^# +priorwatch (.*)", example.read_text(), re.MULTILINE):
        priorwatch(*shlex.split(command))
    summary = read("results/summary.json")
    assert summary["rejected"] == 0
    assert summary["incidents_by_kind"]["prior_shift"] >= 1
