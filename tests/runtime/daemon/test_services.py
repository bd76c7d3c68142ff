"""The daemon as its operator meets it: metrics, probes, reloads and orders."""

import json
import signal
import socket
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from priorwatch.config import Config
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Timeline, Update
from priorwatch.engine.rows.events import Coded
from priorwatch.errors import InputError
from priorwatch.runtime.daemon import services
from priorwatch.runtime.daemon.history import History
from priorwatch.runtime.daemon.routes import serving
from tests.support.cli import priorwatch
from tests.support.deployment import predictions, scores_for, write_baseline
from tests.support.following import Following, fetch
from tests.support.receiver import HANG, Receiver, alert, program
from tests.support.streams import catalog, events, simulated, steps

COSTS = "costs = {fp = 1, fn = 10}\n"
ODD = 'a"b\\c\n# TYPE <i>'


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return write_baseline(tmp_path_factory.mktemp("reference") / "baseline.json")


@pytest.fixture(scope="module")
def shifted(tmp_path_factory, baseline):
    """A daemon that has seen a shift, while its only hook hung."""
    with Receiver(HANG) as receiver:
        hook = f'[[hooks]]\ntype = "slack"\nurl = "{receiver.url}/hunter2"\ntimeout = "10m"\n'
        with Following(tmp_path_factory.mktemp("run"), baseline, settings=COSTS + hook) as daemon:
            daemon.write(predictions(scores_for(steps((0.02, 5000), (0.06, 15_000)))[0]))
            daemon.start().wait_for(lambda: receiver.requests)
            daemon.write([b"{", b'{"score":7}', b'{"score":"a"}', b'{"score":"b"}'])
            daemon.settle(20_004)
            daemon.wait_for(lambda: daemon.metric("learner_rows") == 20_000)
            yield daemon


def test_metrics_agree_with_the_outputs(shifted):
    policy, metric = shifted.records("policies")[-1], shifted.metric
    assert metric("prior_estimate", **{"class": "1"}) == pytest.approx(0.06, abs=0.01)
    assert metric("prior_applied", **{"class": "1"}) == policy["applied"]["1"]
    assert metric("threshold") == pytest.approx(1 / 11)
    assert metric("raw_threshold") == policy["raw_threshold"]
    assert metric("statistic") > 1 == metric("incidents_open", kind="prior_shift")
    assert metric("state", state="shifted") == metric("state") == 1
    assert 0.5 < metric("expected", measure="expected_recall") < 1
    assert (metric("events_total"), metric("rejected_total"), metric("lag")) == (20_000, 4, 0)
    assert metric("rejected_total", reason="score is not a number") == 2
    assert metric("hook_pending", hook="slack") == metric("ready") == 1


def test_the_policy_in_force_is_served(shifted):
    policy = shifted.records("policies")[-1]
    assert json.loads(shifted.get("/policies?rule=no")[1]) == [policy]
    policy["rule"] = json.loads(shifted.get("/policy")[1])["rule"]
    assert policy["rule"]["costs"]["constant"] == [[0, 10], [1, 0]]
    assert json.loads(shifted.get("/policy?model=default&segment=new")[1]) == policy
    assert json.loads(shifted.get("/policies")[1]) == [policy]
    assert shifted.get("/policy?model=other")[0] == 404


def test_the_server_is_local_and_read_only_and_shows_no_secret(shifted):
    assert shifted.url.startswith("http://127.0.0.1:")
    assert shifted.get("/policy", data=b"{}")[0] == 405
    assert shifted.get("/../config.toml")[0] == 404
    assert shifted.get("/policy", headers={"Host": "elsewhere.example:80"})[0] == 403
    for host in ("localhost", "localhost:80", "[::1]:80", "127.0.0.1"):
        assert shifted.get("/healthz", headers={"Host": host}) == (200, "ok\n")
    pages = [shifted.get(path)[1] for path in ("/", "/metrics", "/status", "/policies")]
    assert "hunter2" not in "".join(pages) + shifted.log.read_text()


def test_a_client_that_says_nothing_blocks_no_other(shifted):
    with socket.create_connection(("127.0.0.1", int(shifted.url.rpartition(":")[2]))):
        assert shifted.get("/readyz") == (200, "ok\n")


def test_a_reload_applies_a_good_file_and_a_bad_one_changes_nothing(tmp_path, baseline):
    def reload(settings, event, count):
        daemon.configure(baseline, settings)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for(lambda: len(daemon.logged(event)) == count)
        rows = len(daemon.records("corrected"))
        daemon.write(b'{"score":0.6}\n')
        daemon.settle(rows + 1)
        return daemon.metric("reload_success"), daemon.records("corrected")[-1]["decision"]

    with Following(tmp_path, baseline, settings="costs = {fp = 1000, fn = 1}") as daemon:
        daemon.start()
        misspelt = 'costs = {fp = 1, fn = 1000}\n[[hooks]]\ntype = "slack"\nulr = "hunter2"'
        assert reload(misspelt, "reload refused", 1) == (0, 0)
        assert reload('kafka = {topic = "t"}', "reload refused", 2) == (0, 0)
        assert reload("costs = {fp = 1, fn = 1000}", "reloaded", 1) == (1, 1)
        daemon.wait_for(lambda: daemon.metric("learner_rows") == 3)
        assert daemon.metric("threshold") == pytest.approx(1 / 1001)
    typo, fixed = (record["error"] for record in daemon.logged("reload refused"))
    assert "hooks.0.ulr" in typo and "hunter2" not in typo and "restart" in fixed


def test_orders_are_obeyed_and_outlast_a_kill(tmp_path, baseline):
    def order(*words, status=0):
        return priorwatch("policy", *words, "--out", daemon.out, "--json", status=status)

    def share_applied_after(lines):
        rows = len(daemon.records("corrected"))
        daemon.write(lines)
        daemon.settle(rows + len(lines))
        version = daemon.records("corrected")[-1]["policy"]
        return {p["version"]: p["applied"]["1"] for p in daemon.records("policies")}[version]

    lines = list(predictions(scores_for(steps((0.06, 20_000)))[0]))
    with Following(tmp_path, baseline) as daemon:
        assert "no daemon" in order("freeze", status=2).err
        daemon.start()
        order("freeze")
        assert share_applied_after(lines[:8000]) == pytest.approx(0.02, abs=0.003)
        assert "between 0 and 1" in order("pin", "--prior", "1=nan", status=2).err
        assert "cat" in order("pin", "--prior", "cat=0.3", status=2).err
        assert json.loads(order("pin", "--prior", "1=0.3").out)["applied"]["1"] == pytest.approx(
            0.3
        )
        daemon.kill()
        (daemon.out / "policies.jsonl").rename(aside := daemon.out / "rotated")
        assert json.loads(order("show").out)["reason"] == "pinned by an operator"
        (daemon.out / "policies.jsonl").write_bytes(aside.read_bytes())
        daemon.start().wait_for(lambda: daemon.metric("policy_frozen"))
        assert share_applied_after(lines[8000:9000]) == pytest.approx(0.3)
        order("rollback")
        assert share_applied_after(lines[9000:10_000]) == pytest.approx(0.02, abs=0.003)
        order("release")
        assert share_applied_after(lines[10_000:]) == pytest.approx(0.06, abs=0.015)


def test_silence_is_reported_and_a_broken_model_leaves_the_others_alone(tmp_path, baseline):
    settings = 'monitor = {silence = "500ms"}\n'
    settings += f"models.{json.dumps(ODD)}.reference = {json.dumps(str(baseline))}"
    with Following(tmp_path, baseline, settings=settings) as daemon:
        daemon.write(json.dumps({"model": m, "score": 0.1}).encode() for m in (ODD, "stranger"))
        daemon.start().wait_for(lambda: daemon.metric("incidents_open", kind="silence"))
        assert daemon.metric("events_total", model=ODD) == 1
        assert daemon.metric("uncorrected_total") == 1
        lint = [program("promtool"), "check", "metrics"]
        subprocess.run(lint, input=daemon.get("/metrics")[1], text=True, check=True)
        daemon.stop()
        assert daemon.start().metric("incidents_open", model="stranger") == 1
        assert "has no baseline, so" in daemon.get("/")[1]
    told = {(each["model"], each["kind"]) for each in daemon.records("alerts")}
    assert told == {(ODD, "silence"), ("stranger", "data_quality")}
    assert [each.get("uncorrected") for each in daemon.records("corrected")] == [None, True]


def test_health_and_readiness_differ_and_there_is_no_server_unless_asked_for(monkeypatch):
    def probes():
        return fetch(running.url + "/healthz")[0], fetch(running.url + "/readyz")[0]

    with services.Services(Config(), Config) as quiet, serving(quiet):
        assert quiet.url is None
    with services.Services(Config(http={"listen": 0}), Config) as running, serving(running):
        assert probes() == (200, 503)
        running.ready()
        assert probes() == (200, 200)
        monkeypatch.setattr(services, "STALLED_AFTER", 0)
        assert probes() == (503, 503)
        taken = Config(http={"listen": running.url.removeprefix("http://")})
        with pytest.raises(InputError, match="in use"), serving(services.Services(taken, Config)):
            pass


def test_a_reload_keeps_the_history_of_a_model_that_shares_a_baseline():
    fitted, scores, _ = simulated(0.3, steps((0.3, 1000)), reference_rows=2000)
    history, watched = History(), catalog(fitted)
    history.add(Engine(watched).feed(events(scores, model=Coded.of(["m"] * 1000))).update)
    history.keep_only(watched)
    assert (list(history.view().current), list(history.view().past.traces)) == (
        [("m", None)],
        ["m"],
    )


def test_history_stays_small_and_spans_the_whole_run():
    history, ended = History(), replace(alert(), status="resolved")
    for start in range(0, 200_000, 100):
        rows = np.arange(start, start + 100)
        history.add(Update([], [ended], [Timeline("m", {"row": rows, "x": rows / 2}, None)]))
        part = SimpleNamespace(model=SimpleNamespace(name=f"m{start}"), rows=[0], uncorrected=False)
        history.count([part], {0: f"reason {start}"}, 10)
    view = history.view()
    columns = view.past.traces["m"].stream()
    rows = columns.get("row")
    assert len(rows) <= 1000 and np.diff(rows, prepend=0).max() < 2000
    assert (rows[-200:] == np.arange(199_800, 200_000)).all()
    assert (columns.get("x") == rows / 2).all()
    assert len(view.past.ended) == 1000 and len(view.rejects) <= 51
    assert view.rejects.total() == view.events.total() == 2000 and len(view.events) == 11
