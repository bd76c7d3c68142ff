"""Each kind of hook, built from its settings, against a receiver on this machine."""

import base64
import json
import ssl
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.request import urlopen

import msgspec
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.alerting import build_hooks, replay_hooks, send_test_alert
from priorwatch.settings.hooks import HookSettings
from priorwatch_connectors.hooks.base import DeliveryError
from priorwatch_connectors.hooks.outbox import Outbox
from tests.support.broker import free_port
from tests.support.kafka import until
from tests.support.receiver import Receiver, alert, program

SECRET = "whsec_" + base64.b64encode(b"a key of twenty-four b..").decode()
ODD = '<!channel> *bold* <http://x|y> & "q"\r\nX-Added: 1 $(touch pwned) 猫'
LIFE = (alert(), alert(update=1, message="now 9%"), alert(status="resolved", update=2))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def send(alerts, **settings):
    (route,) = build_hooks([HookSettings(**settings)]).values()
    for each in alerts:
        route.hook(msgspec.to_builtins(each))


@pytest.mark.parametrize(
    ("secret", "key"),
    [(SECRET, SECRET), ("plain words", "plain words"), ("plain words", b"plain words")],
)
def test_the_standard_webhooks_library_accepts_the_signature(receiver, secret, key):
    send([*LIFE, alert(ODD, model=ODD)], type="webhook", url=receiver.url, secret=secret)
    verified = [Webhook(key).verify(r.body, dict(r.headers)) for r in receiver.requests]
    assert verified[:3] == msgspec.to_builtins(list(LIFE))
    assert verified[3]["model"] == ODD
    last = receiver.requests[3]
    assert "X-Added" not in last.headers
    with pytest.raises(WebhookVerificationError):
        Webhook(key).verify(last.body.replace(b"firing", b"fixing"), dict(last.headers))


def test_a_message_keeps_its_id_when_it_is_sent_again(receiver):
    send([*LIFE, LIFE[0]], type="webhook", url=receiver.url)
    ids = [request.headers["webhook-id"] for request in receiver.requests]
    assert len(set(ids)) == 3 and ids[0] == ids[3]


def test_slack_gets_names_as_text(receiver):
    send([*LIFE, alert(segment=ODD)], type="slack", url=receiver.url)
    *life, odd = receiver.accepted()
    assert [each["text"].split()[0] for each in life] == ["[FIRING]", "[UPDATED]", "[RESOLVED]"]
    assert odd["mrkdwn"] is False
    assert "&lt;!channel&gt; *bold* &lt;http://x|y&gt; &amp;" in odd["text"]
    assert not {"<", ">"} & set(odd["text"])


def test_pagerduty_gets_one_dedup_key_and_fields_within_its_limits(receiver):
    long = alert("é" * 200, message="é" * 2000)
    send([*LIFE, long], type="pagerduty", url=receiver.url, routing_key="k" * 32, severity="error")
    *life, cut = receiver.accepted()
    assert [(e["event_action"], e["dedup_key"], e["routing_key"]) for e in life] == [
        (action, "incident-1", "k" * 32) for action in ("trigger", "trigger", "resolve")
    ]
    payload = life[1]["payload"]
    assert payload["summary"] == "prior_shift in model fraud: now 9%"
    assert (payload["source"], payload["severity"]) == ("priorwatch", "error")
    assert len(cut["dedup_key"].encode()) <= 255
    assert 1000 < len(cut["payload"]["summary"].encode()) <= 1024


def test_a_real_alertmanager_opens_updates_and_resolves_one_alert(tmp_path, receiver):
    hook = {"url": receiver.url, "send_resolved": True}
    route = {"receiver": "r", "group_wait": "0s", "group_interval": "200ms"}
    settings = {"route": route, "receivers": [{"name": "r", "webhook_configs": [hook]}]}
    (tmp_path / "am.yml").write_text(json.dumps(settings))
    address, began = f"127.0.0.1:{free_port()}", datetime.now(UTC)
    flags = [f"--web.listen-address={address}", "--cluster.listen-address="]
    flags += [f"--config.file={tmp_path}/am.yml", f"--storage.path={tmp_path}"]

    def active():
        try:
            with urlopen(f"http://{address}/api/v2/alerts", timeout=10) as response:
                return json.load(response)
        except OSError:
            return None

    def tell(**changes):
        record = alert(segment=ODD, **changes)
        send([record], type="alertmanager", url=f"http://{address}/", labels={"team": "risk"})

    with subprocess.Popen([program("prometheus-alertmanager"), *flags]) as process:
        try:
            until(lambda: active() == [], 30)
            tell()
            until(receiver.accepted, 30)
            tell(update=1, message="now 9%")
            (shown,) = active()
            tell(status="resolved", update=2)
            until(lambda: receiver.accepted()[-1]["status"] == "resolved", 30)
            assert active() == []
        finally:
            process.kill()
    assert began <= datetime.fromisoformat(shown["startsAt"]) <= datetime.now(UTC)
    assert shown["annotations"]["description"] == "now 9%"
    assert shown["labels"] == {
        "alertname": "PriorwatchPriorShift",
        "incident": "incident-1",
        "kind": "prior_shift",
        "model": "fraud",
        "segment": ODD,
        "severity": "warning",
        "team": "risk",
    }
    assert len({a["fingerprint"] for sent in receiver.accepted() for a in sent["alerts"]}) == 1


def test_alertmanager_is_told_the_onset_unless_that_lies_ahead(receiver):
    now = datetime.now(UTC)
    onsets = [now - timedelta(hours=1), now + timedelta(days=1)]
    send([alert(onset_ts=onset) for onset in onsets], type="alertmanager", url=receiver.url)
    past, ahead = (datetime.fromisoformat(each["startsAt"]) for (each,) in receiver.accepted())
    assert past == onsets[0] and now <= ahead <= datetime.now(UTC)


@pytest.mark.parametrize("restart", [False, True])
def test_open_incidents_are_sent_again_to_a_hook_with_a_new_key_and_to_no_other(receiver, restart):
    def hooks(key):
        paging = HookSettings(type="pagerduty", url=receiver.url, routing_key=key * 32)
        return build_hooks([paging, HookSettings(type="slack", url=receiver.url)])

    with closing(Outbox(hooks("a"), print)) as box, closing(Outbox(hooks("b"), print)) as after:
        box.add([alert("open"), alert("over"), alert("over", status="resolved")])
        assert box.drain(20)
        receiver.requests.clear()
        after.restore(box.snapshot()) if restart else box.reroute(hooks("b"))
        assert box.drain(20) and after.drain(20)
    assert [(e["routing_key"], e["dedup_key"]) for e in receiver.accepted()] == [("b" * 32, "open")]


@pytest.mark.parametrize("password", ["pä€猫", "p%C3%A4%E2%82%AC%E7%8C%AB"])
def test_a_password_in_any_script_is_sent_as_utf_8(receiver, monkeypatch, password):
    address = receiver.url.replace("//", f"//me:{password}@")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", address)
    send([alert()], type="webhook", url=address)
    headers, login = receiver.requests[0].headers, base64.b64encode("me:pä€猫".encode()).decode()
    assert headers["Authorization"] == headers["Proxy-Authorization"] == f"Basic {login}"


def test_a_command_gets_the_alert_on_its_input_with_no_shell_and_no_secrets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIORWATCH_KAFKA_PASSWORD", "hunter2")
    script = "import json, os, sys\n"
    script += "json.dump([sys.argv[1], input(), dict(os.environ)], open('got', 'w'))"
    send([alert(model=ODD)], type="command", command=[sys.executable, "-c", script, ODD])
    argument, line, environment = json.loads(Path("got").read_text())
    assert argument == json.loads(line)["model"] == ODD
    assert "hunter2" not in environment.values()
    assert [path.name for path in tmp_path.iterdir()] == ["got"]


def test_a_command_that_fails_or_hangs_is_a_failure_and_leaves_no_child(tmp_path):
    with pytest.raises(DeliveryError, match="exit status 3"):
        send([alert()], type="command", command=["sh", "-c", "exit 3"])
    lingering = ["sh", "-c", f"(sleep 0.5; touch {tmp_path}/late) & wait"]
    with pytest.raises(DeliveryError, match="killed"):
        send([alert(message="x" * 10**6)], type="command", command=lingering, timeout="100ms")
    time.sleep(0.7)
    assert not (tmp_path / "late").exists()


def test_secrets_come_from_the_environment_and_credentials_become_headers(receiver, monkeypatch):
    monkeypatch.setenv("PRIORWATCH_HOOK_ON_CALL_URL", receiver.url + "/a/b?c=d\n")
    monkeypatch.setenv("PRIORWATCH_HOOK_ON_CALL_TOKEN", "t0ken")
    send([alert()], type="webhook", name="on-call")
    send([alert()], type="webhook", url=receiver.url.replace("//", "//me:p%40ss@"))
    first, second = receiver.requests
    assert (first.path, first.headers["Authorization"]) == ("/a/b?c=d", "Bearer t0ken")
    assert second.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


def test_a_redirect_is_not_followed(receiver):
    with (
        Receiver(307, {"Location": receiver.url}) as moved,
        pytest.raises(DeliveryError, match="HTTP 307"),
    ):
        send([alert()], type="webhook", url=moved.url)
    assert not receiver.requests


def test_the_usual_proxy_variables_are_used(receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        send([alert()], type="webhook", url=receiver.url + "/x")
    assert [request.path for request in proxy.requests] == [receiver.url + "/x"]


def test_a_private_certificate_is_trusted_only_with_ca_file(tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with Receiver(tls=tls) as secure:
        with pytest.raises(DeliveryError, match="SSLError"):
            send([alert()], type="webhook", url=secure.url)
        send([alert()], type="webhook", url=secure.url, ca_file=str(cert))
    assert len(secure.requests) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "slack"}, "PRIORWATCH_HOOK_SLACK_URL"),
        ({"type": "slack", "url": "file:///hunter2"}, "must start with http"),
        ({"type": "slack", "url": "http://u:hunter2@[oops"}, "must start with http"),
        ({"type": "slack", "url": "http://127.0.0.1", "token": "hunter2\nX: 1"}, "one line"),
        ({"type": "slack", "url": "http://127.0.0.1", "ca_file": "absent.pem"}, "absent.pem"),
        ({"type": "pagerduty", "url": "http://127.0.0.1"}, "needs routing_key"),
        ({"type": "pagerduty", "routing_key": "hunter2"}, "has 7 characters.* has 32"),
        ({"type": "command", "command": ["notify --key hunter2"]}, "not a program"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_without_showing_its_secret(settings, message):
    with pytest.raises(InputError, match=message) as caught:
        build_hooks([HookSettings(**settings)])
    assert "hunter2" not in str(caught.value)


def test_a_test_alert_is_opened_and_resolved_and_each_failure_is_named(receiver):
    with Receiver() as gone:
        pass
    hooks = [HookSettings(type="webhook", url=url) for url in (receiver.url, gone.url + "/hunter2")]
    results = send_test_alert(hooks)
    assert results == {"webhook": None, "webhook-2": "NewConnectionError: Connection refused"}
    firing, resolved = receiver.accepted()
    assert (firing["status"], resolved["status"]) == ("firing", "resolved")
    assert firing["id"] == resolved["id"]


def test_a_replay_sends_what_each_hook_wants_and_reports_what_did_not_arrive(receiver, capsys):
    picky = HookSettings(type="webhook", url=receiver.url, kinds=["silence"], models=["fraud"])
    with Receiver(400) as refusing:
        hooks = [picky, HookSettings(type="slack", url=refusing.url)]
        with replay_hooks(hooks) as deliver:
            deliver([alert("a"), alert("b", kind="silence", model="fraud@2")])
            deliver([alert("c", kind="silence", model="churn")])
    assert [each["id"] for each in receiver.accepted()] == ["b"]
    assert "hook 'slack' missed 3 alert(s): HTTP 400" in capsys.readouterr().err
