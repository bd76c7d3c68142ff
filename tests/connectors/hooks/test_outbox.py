import json
import socket
import threading
import time
from contextlib import closing, suppress
from email.utils import formatdate

import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import DeliveryError
from priorwatch_connectors.hooks.endpoint import Endpoint
from priorwatch_connectors.hooks.outbox import CAPACITY, Outbox, Route
from priorwatch_connectors.hooks.receivers import Webhook
from tests.support.kafka import until
from tests.support.receiver import HANG, Receiver, alert


def route(receiver, timeout=30, **options):
    return Route(Webhook(Endpoint(receiver.url, timeout=timeout), None), **options)


def outbox(backoff=(0.005, 0.02), **routes):
    return closing(Outbox(routes, lambda *_: None, backoff))


def got(receiver):
    return [(each["id"], each["status"], each["update"]) for each in receiver.accepted()]


def soon(condition):
    return until(condition, 20, 0.005)


@pytest.mark.parametrize("status", [400, 401, 404, 422, 429, 500, 503])
def test_an_outage_delays_an_incident_but_keeps_its_latest_news_in_order(status):
    with Receiver(status) as receiver, outbox(hook=route(receiver)) as box:
        box.add([alert(), alert(update=1), alert(update=2), alert(status="resolved", update=3)])
        soon(lambda: box.tallies()["hook"].failures >= 7)
        receiver.status = 200
        soon(lambda: box.drain(0))
    assert got(receiver) == [("incident-1", "firing", 2), ("incident-1", "resolved", 3)]


def test_pauses_between_tries_grow():
    times = []
    with (
        Receiver(lambda _: times.append(time.monotonic()) or 500) as receiver,
        outbox((0.04, 10), hook=route(receiver)) as box,
    ):
        box.add([alert()])
        soon(lambda: len(times) >= 5)
    for step in range(4):
        assert times[step + 1] - times[step] >= 0.03 * 2**step


@pytest.mark.parametrize("dated", [False, True])
def test_a_request_to_wait_is_honoured(dated):
    wait = formatdate(time.time() + 600, usegmt=True) if dated else "600"
    with Receiver(429, {"Retry-After": wait}) as receiver, outbox(hook=route(receiver)) as box:
        box.add([alert()])
        assert not box.drain(0.4)
    assert len(receiver.requests) == 1


def test_unsent_alerts_survive_a_restart_and_sent_ones_are_not_repeated():
    with Receiver(503) as down, Receiver() as up:
        with outbox(down=route(down), up=route(up)) as box:
            box.add([alert()])
            soon(lambda: box.changed)
            stored = box.snapshot()
            assert not box.changed
        down.status = 200
        with Receiver() as mended, outbox(down=route(mended), up=route(up)) as box:
            box.restore(stored)
            assert box.drain(20)
    assert got(mended) == got(up) == [("incident-1", "firing", 0)]


def test_nothing_is_sent_for_a_commit_that_has_only_been_prepared():
    with Receiver() as receiver, outbox(hook=route(receiver)) as box:
        stored = box.snapshot(adding=[alert()])
        assert box.drain(0) and not receiver.requests
        box.restore(stored)
        assert box.drain(20)
    assert got(receiver) == [("incident-1", "firing", 0)]


def test_a_hanging_hook_holds_up_no_other_and_its_queue_is_bounded():
    with Receiver(HANG) as stuck, Receiver() as live:
        last = route(live, wants=lambda record: record["id"] == "last")
        with outbox(stuck=route(stuck), live=last) as box:
            box.add([alert("first")])
            soon(lambda: stuck.requests)
            for number in range(CAPACITY + 49):
                box.add([alert(str(number), status="resolved")])
            box.add([alert("last")])
            soon(lambda: got(live))
            assert box.tallies()["stuck"] == (CAPACITY, 0, 0, 51)
            assert json.loads(box.snapshot())["pending"]["stuck"][-1]["id"] == "last"


def test_a_receiver_that_never_answers_is_given_up_on_and_tried_again():
    with Receiver(HANG) as receiver, outbox(hook=route(receiver, timeout=0.1)) as box:
        box.add([alert()])
        soon(lambda: box.tallies()["hook"].failures)
        receiver.status = 200
        assert box.drain(20)


@pytest.mark.parametrize(("status", "pending", "dropped"), [(400, 0, 1), (500, 1, 0)])
def test_one_alert_that_always_fails_blocks_no_other(status, pending, dropped):
    with (
        Receiver(lambda record: status if record["id"] == "bad" else 200) as receiver,
        outbox(hook=route(receiver)) as box,
    ):
        box.add([alert("bad"), alert("good")])
        soon(lambda: box.tallies()["hook"].delivered and box.tallies()["hook"].pending == pending)
        tally = box.tallies()["hook"]
    assert got(receiver) == [("good", "firing", 0)]
    assert (tally.pending, tally.dropped) == (pending, dropped)


def test_an_update_made_during_a_delivery_is_still_sent():
    def update_meanwhile(record):
        box.add([alert(update=1)] if record["update"] == 0 else [])
        return 200

    with Receiver(update_meanwhile) as receiver, outbox(hook=route(receiver)) as box:
        box.add([alert()])
        assert box.drain(20)
    assert [update for *_, update in got(receiver)] == [0, 1]


def test_open_incidents_are_repeated_until_resolved_even_after_a_restart():
    with outbox() as box:
        stored = box.snapshot(adding=[alert()])
    with Receiver() as receiver, outbox(hook=route(receiver, repeat=0.02)) as box:
        box.restore(stored)
        soon(lambda: len(got(receiver)) >= 3)
        box.add([alert(status="resolved", update=1)])
        assert box.drain(20)
        time.sleep(0.1)
    assert [status for _, status, _ in got(receiver)][-2:] == ["firing", "resolved"]


@pytest.mark.parametrize("status", [400, 404, 410])
def test_a_mended_hook_gets_what_waited_under_its_name(status):
    with Receiver(status) as wrong, Receiver() as right, outbox((60, 60), hook=route(wrong)) as box:
        box.add([alert()])
        soon(lambda: box.tallies()["hook"].failures)
        box.reroute({"hook": route(right)})
        assert box.drain(20)
    assert got(right) == [("incident-1", "firing", 0)]


def test_a_refused_alert_delays_no_new_one_and_survives_a_restart():
    with Receiver(400) as receiver:
        with outbox((600, 600), hook=route(receiver)) as box:
            box.add([alert("first"), alert("second")])
            assert not box.drain(20) and len(receiver.requests) == 2
            stored = box.snapshot()
        receiver.status = 200
        with outbox(hook=route(receiver)) as box:
            box.restore(stored)
            assert box.drain(20)
    assert got(receiver) == [("first", "firing", 0), ("second", "firing", 0)]


def test_a_receiver_that_is_gone_is_sent_nothing_more():
    with Receiver(410) as receiver, outbox(hook=route(receiver)) as box:
        box.add([alert("first"), alert("second")])
        soon(lambda: receiver.requests)
        time.sleep(0.2)
        assert (len(receiver.requests), box.tallies()["hook"].pending) == (1, 2)


@pytest.mark.parametrize("wait", ["soon", "-5", "Mon, 01 Jan 99999 00:00:00 GMT"])
def test_a_senseless_request_to_wait_is_ignored(wait):
    with Receiver(503, {"Retry-After": wait}) as receiver, pytest.raises(DeliveryError) as caught:
        Endpoint(receiver.url, timeout=30).post(b"{}")
    assert (str(caught.value), caught.value.wait) == ("HTTP 503", 0)


def test_a_receiver_that_drips_its_answer_is_hung_up_on():
    sent = []

    def drip():
        with suppress(OSError), server.accept()[0] as client:
            for byte in b"HTTP/1.1 200 OK\r\nX: " + b"x" * 300:
                sent.append(client.send(bytes([byte])))
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (dripping := threading.Thread(target=drip)).start()
        with pytest.raises(DeliveryError, match=r"within 0\.5 s"):
            Endpoint(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=0.5).post(b"{}")
        dripping.join()
    assert len(sent) < 200


def test_a_damaged_snapshot_is_refused():
    with outbox() as box, pytest.raises(ConnectorError, match="outbox"):
        box.restore(box.snapshot(adding=[alert()])[:-5])


def test_a_newer_snapshot_is_refused_by_name():
    with outbox() as box, pytest.raises(ConnectorError, match="format version 99, from a newer"):
        box.restore(b'{"format": 99}')
