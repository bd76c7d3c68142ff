"""The policy client without Kafka."""

import socket
import threading
from contextlib import contextmanager

import pytest

from priorwatch import InputError, Monitor, PolicyClient
from priorwatch.api import client as module
from tests.support.cli import priorwatch
from tests.support.deployment import predictions
from tests.support.following import Following
from tests.support.kafka import until
from tests.support.library import log

REFERENCE = log(0.1, (0.1, 4000))


@pytest.fixture
def baseline(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(module, "_RETRY_SECONDS", 0.05)
    Monitor(REFERENCE).save_baseline(path := tmp_path / "baseline.json")
    return path


def test_it_follows_a_daemon_over_http_and_outlives_it(baseline, tmp_path):
    with Following(tmp_path / "run", baseline, settings="costs = {fn = 9}") as daemon:
        daemon.start()
        where = {"config": daemon.config, "cache": tmp_path / "cache"}
        with PolicyClient(url=daemon.url, **where) as follower:
            daemon.write(predictions(REFERENCE["score"][:100]))
            daemon.settle(100)
            priorwatch("policy", "pin", "--prior", "1=0.3", "--out", daemon.out)
            until(lambda: follower.policy().applied["1"] == 0.3)
            daemon.write([b'{"score": 0.25}'])
            daemon.settle(101)
            theirs, ours = daemon.records("corrected")[-1], follower.correct(0.25)
            assert ours[:4] == pytest.approx([theirs[key] for key in ours._fields[:4]])
            assert not follower.problems

            daemon.kill()
            assert f"cannot read {daemon.url}/policies" in until(lambda: follower.problems)[0]
        with PolicyClient(url=f"{daemon.url}/policy/", **where) as restarted:
            assert restarted.correct(0.25) == ours and restarted.problems


@contextmanager
def answering(start, drip=b""):
    """A server whose one answer begins with `start`, and then drips without end."""

    def serve():
        with server.accept()[0] as connection:
            heard.append(connection.recv(4096))
            connection.sendall(start)
            while drip and not done.wait(0.05):
                connection.sendall(drip)

    heard, done = [], threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", heard
        done.set()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("start", "drip", "cause"),
    [
        (b"HTTP/1.0 401 No\r\n\r\n", b"", "HTTP 401"),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>", b"", "not a list of policies"),
        (b"HTTP/1.0 200 OK\r\n\r\n[", b" ", "no full answer"),
    ],
)
def test_a_wrong_answer_is_a_problem_that_keeps_secrets(baseline, monkeypatch, start, drip, cause):
    monkeypatch.setattr(module, "_ANSWER_SECONDS", 1.0)
    with (
        answering(start, drip) as (host, heard),
        PolicyClient(baseline, url=f"http://me:hunter2@{host}/pw?key=hunter2") as follower,
    ):
        [problem] = follower.problems
        assert cause in problem and "hunter2" not in problem and follower.correct(0.5).policy == 0
    assert heard[0].startswith(b"GET /pw/policies?rule=no&key=hunter2") and b"Basic " in heard[0]


def test_a_misplaced_or_misspelt_address_is_named(baseline):
    with pytest.raises(InputError, match="as url="):
        PolicyClient("http://127.0.0.1:1")
    with pytest.raises(InputError, match="url must start with http"):
        PolicyClient(baseline, url="127.0.0.1:1")
