"""The live page of real daemons in a real browser, at the moments when it could mislead."""

import json
import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from tests.support.cli import priorwatch
from tests.support.deployment import Deployment, predictions, scores_for, write_baseline
from tests.support.following import Following, fetch
from tests.support.kafka import until
from tests.support.streams import events, steps

pytestmark = pytest.mark.browser

COSTS = "costs = {fp = 1, fn = 10}\n"
THERE_AND_BACK = steps((0.02, 10_000), (0.06, 20_000), (0.02, 30_000))
MODELS = [f"m{number:02}" for number in range(40)]
SHARE = "Share of class 1"


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return write_baseline(tmp_path_factory.mktemp("reference") / "baseline.json")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A daemon of 40 models with two segments each."""
    folder, (scores, labels) = tmp_path_factory.mktemp("fleet"), scores_for(steps((0.1, 20_000)), 0)
    fitted = fit_baselines(events(scores, labels, segment=Coded.of(["de", "fr"] * 10_000)))
    (folder / "baseline.json").write_bytes(dump_baselines(dict.fromkeys(MODELS, fitted["default"])))
    settings = COSTS + 'input = {segment = "country"}\n'
    with Following(folder, folder / "baseline.json", settings=settings) as daemon:
        for number, model in enumerate(MODELS):
            daemon.write(rows_of(model, 400, seed=number))
        learnt(daemon.start().url, 16_000)
        yield daemon


def rows_of(model, rows, seed=1):
    scores = scores_for(steps((0.1, rows)), seed)[0].tolist()
    records = (
        {"model": model, "country": ("de", "fr")[n % 2], "score": s} for n, s in enumerate(scores)
    )
    return [json.dumps(record).encode() for record in records]


def statuses(url):
    return json.loads(fetch(url + "/status")[1])


def learnt(url, rows):
    until(lambda: sum(s["rows"] for s in statuses(url) if not s["segment"]) == rows, pause=0.05)


def reads(url, text):
    """Wait until a page has some text."""
    until(lambda: text in fetch(url)[1], 60, pause=0.05)
    return url


def refresh(page):
    """Do at once what the page does every three seconds."""
    page.evaluate("async () => show(await (await fetch(location.href)).text())")


def chart(page, title=SHARE):
    return json.loads(
        page.locator(f'.chart[aria-label^="{title}"]').first.get_attribute("data-chart")
    )


def card(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


def tile(page, name):
    return page.locator(".tiles > div", has_text=name)


def remembers_the_shift(tab):
    drawn = chart(tab.page)
    [estimate] = (line for line in drawn["series"] if line["label"] == "Estimate")
    assert "came back" in tab.page.inner_text("h1") and SHARE in tab.drawn()
    assert [span["label"] for span in drawn["spans"]] == ["Prior shift"]
    assert np.ptp(estimate["x"]) > 590 and np.quantile(estimate["y"], 0.85) > 0.05
    expect(card(tab.page, "Incidents").locator("tbody tr")).to_have_count(1)
    expect(card(tab.page, "Rejected rows")).to_contain_text("score is not a number")


def test_incidents_charts_and_rejects_outlast_a_kill(tmp_path, baseline, visit):
    with Following(tmp_path, baseline, settings=COSTS) as daemon:
        daemon.write([b'{"score": "a"}', *predictions(scores_for(THERE_AND_BACK)[0])])
        learnt(daemon.start().url, 60_000)
        before = fetch(reads(daemon.url + "/", "came back"))
        daemon.kill()
        learnt(daemon.start().url, 60_000)
        tab = visit(reads(daemon.url + "/", "came back"))
        remembers_the_shift(tab)
        assert daemon.get("/") == before
        tab.page.close()

        daemon.kill()
        [history] = (daemon.out / "state").glob("history.*")
        history.unlink()
        tab = visit(reads(daemon.start().url + "/", "No alert of drift"))
        expect(tab.page.locator("dl")).to_contain_text("since row 60,000")
        tab.page.close()


def test_on_a_backlog_it_says_how_far_behind_it_is(tmp_path, baseline, visit):
    lines = b"\n".join([*predictions(scores_for(steps((0.02, 20_000)))[0], ts=False), b""])
    with Following(tmp_path, baseline) as daemon:
        daemon.write(lines * 15)
        daemon.start()
        text = daemon.wait_for(lambda: "rows behind" in (page := daemon.get("/")[1]) and page)
        (tmp_path / "behind.html").write_text(text.replace(' id="lost"', ""))
        page = visit(tmp_path / "behind.html").page
        behind, done = (
            int(re.search(r"([\d,]+) rows", page.inner_text(part))[1].replace(",", ""))
            for part in ("h1", "header")
        )
        assert behind + done == pytest.approx(300_000, rel=0.05)
        expect(page.locator(".verdict .pill")).to_have_text("Catching up")
        expect(page.locator(".tiles")).not_to_contain_text(" now")
        learnt(daemon.url, 300_000)
        assert "Catching up" not in fetch(reads(daemon.url, "300,000 rows"))[1]


def test_labels_that_come_while_no_events_do_are_counted_dated_and_drawn(tmp_path, baseline, visit):
    scores, labels = scores_for(steps((0.02, 10_000), (0.06, 15_000)))
    (late := tmp_path / "labels.csv").write_text("id,label\n")
    settings = 'labels = {file = "labels.csv"}\nmonitor = {silence = "1s"}\n'
    with Following(tmp_path, baseline, settings=settings) as daemon:
        daemon.write(predictions(scores))
        learnt(daemon.start().url, 25_000)
        with late.open("a") as file:
            file.writelines(f"{n},{label}\n" for n, label in enumerate(labels[:20_000]))
        reads(daemon.url, "20,000 labels")
        page = visit(reads(daemon.url + "/", "No events since")).page

        rate = tile(page, "labelled rows")
        expect(rate).to_contain_text("for events up to 2023-11-14 22:16 UTC; the last came at")
        expect(rate).to_contain_text(time.strftime("at %Y-", time.gmtime()))
        assert float(rate.locator("b").inner_text()[:-1]) == pytest.approx(6, abs=1)
        [dots] = (line for line in chart(page)["series"] if line["shape"] == "dots")
        seconds, shares = np.array(dots["x"]) - 1.7e9, np.array(dots["y"])
        assert 180 < seconds.max() < 200
        assert shares[seconds < 90].mean() == pytest.approx(labels[:9000].mean(), abs=0.003)
        expect(tile(page, "Class 1")).to_contain_text("as of 2023-11-14 22:17 UTC")

        daemon.write(predictions(scores[-3000:], 25_000))
        learnt(daemon.url, 28_000)
        assert statuses(daemon.url)[0]["labels"]["sample"] == "random"
        reads(daemon.url, "28,000 rows")
        refresh(page)
        expect(tile(page, "True rate")).to_contain_text(["events up to 2023-11-14 22:16 UTC"])
        expect(tile(page, "True rate")).to_have_count(1)
        page.close()


def test_every_model_is_listed_by_name_and_can_be_searched(fleet, visit):
    page = visit(fleet.url + "/").page
    links = card(page, "Models").locator("tbody tr:visible a")
    expect(links).to_have_text(MODELS)
    page.get_by_role("searchbox").fill("M3")
    fleet.write(rows_of("m39", 600))
    reads(fleet.url, ">1,000<")
    refresh(page)
    expect(links).to_have_text(MODELS[30:])
    expect(page.get_by_role("searchbox")).to_be_focused()
    links.nth(7).click()
    expect(page.locator("h1")).to_contain_text("model m37")
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("No model matches")).to_be_visible()


def test_a_model_that_does_not_exist_is_not_found(fleet, visit):
    assert fleet.get("/?model=m7")[0] == 404
    tab = visit(fleet.url + "/")
    tab.page.goto(fleet.url + "/?model=<u>m7")
    assert "404" in tab.errors.pop()
    expect(tab.page.locator("h1")).to_have_text("There is no model named <u>m7")
    assert tab.page.locator(".chart, u").count() == 0
    expect(card(tab.page, "Models").locator("a")).to_have_text(MODELS)


def test_a_refresh_keeps_scrolling_focus_and_the_pointer(fleet, visit):
    tab = visit(fleet.url + "/", width=700)
    page, box = tab.page, card(tab.page, "Models").locator(".scroll")
    page.get_by_role("link", name="m20").focus()
    box.evaluate("box => box.scrollTo(40, 500)")
    page.locator(".u-over").first.hover(position={"x": 200, "y": 50})
    tip, drawn = page.locator(".tip").first, chart(page)
    place = "box => [box.scrollLeft, box.scrollTop, box.getBoundingClientRect().height]"
    before = box.evaluate(place), page.locator(".u-over").first.bounding_box()["y"]

    leader = page.inner_text("h2.model").removeprefix("Model ")
    fleet.write(rows_of(leader, 200))
    until(lambda: refresh(page) or chart(page) != drawn, 30, pause=0.2)

    expect(tip).to_contain_text("Estimate: ")
    expect(tip).to_be_visible()
    expect(page.get_by_role("link", name="m20")).to_be_focused()
    assert before[0][:2] == [40, 500] and box.evaluate(place) == before[0]
    assert page.locator(".u-over").first.bounding_box()["y"] == pytest.approx(before[1], abs=1)
    assert tab.all_drawn()


def test_every_hold_shows_with_its_note_and_threshold(fleet, visit):
    def order(*words):
        return json.loads(
            priorwatch("policy", *words, "--out", fleet.out, "--json").out.split("\n")[0]
        )

    pinned = order(
        "pin", "--model", "m31", "--segment", "fr", "--prior", "1=0.4", "--note", "<u>sale"
    )
    order("freeze", "--model", "m05", "--note", "audit week")
    page = visit(reads(fleet.url + "/", "audit week")).page
    rows = card(page, "On hold").locator("tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["m05", "m05 / de", "m05 / fr", "m31 / fr"])
    expect(rows.last).to_contain_text(
        f"pinned by an operator: <u>sale{pinned['raw_threshold']:.3g}"
    )
    for model in ("m05", "m31"):
        order("release", "--model", model)
    expect(card(page, "On hold")).to_have_count(0, timeout=30_000)


def test_an_unknown_model_or_garbage_leads_though_every_model_is_stable(fleet, visit):
    fleet.write(rows_of("stranger", 10))
    page = visit(reads(fleet.url + "/", "has no baseline")).page
    expect(page.locator("h1")).to_contain_text("Model 'stranger' has no baseline")
    fleet.write([b"garbage"] * 3000)
    for address in ("/", "/?model=m01"):
        page.goto(reads(fleet.url + address, "100% of the last"))
        expect(page.locator("h1")).to_contain_text(
            "100% of the last few hundred rows were rejected"
        )
        expect(page.locator(".verdict.bad > .pill")).to_have_text("Data quality")
        expect(card(page, "Models").get_by_text("now", exact=True)).to_have_count(0)


@pytest.mark.kafka
def test_every_worker_shows_the_same_through_a_hand_over(tmp_path, baseline, visit, broker, topic):
    def start():
        worker = app.ready(app.start("--http", "0"))
        return worker, app.logged(worker, "serving")[0]["url"]

    def agree(*urls):
        def seen(url):
            return fetch(url)[1], fetch(url + "/status")[1]

        until(lambda: len(set(map(seen, urls))) == 1, 60, pause=0.2)

    def estimating(url):
        return "priorwatch_prior_estimate{" in fetch(url + "/metrics")[1]

    lines = list(predictions(scores_for(THERE_AND_BACK)[0]))
    with Deployment(
        broker.address, topic, tmp_path, baseline, extra=COSTS, session_timeout="10s"
    ) as app:
        (first, old), (second, new) = start(), start()
        app.write([b'{"score": "a"}', *lines[:50_000]])
        learnt(new, 50_000)
        agree(reads(old, "came back"), new)
        if estimating(new):
            (first, old), (second, new) = (second, new), (first, old)
        assert (estimating(old), estimating(new)) == (True, False)
        tab = visit(new + "/")
        expect(tab.page.locator("h1")).to_contain_text("came back")

        first.kill()
        assert statuses(new)[0]["rows"] == 50_000
        app.write(lines[50_000:])
        expect(tab.page.locator("header")).to_contain_text("60,000 rows", timeout=90_000)
        expect(tab.page.locator("h1")).to_contain_text("came back", timeout=30_000)
        remembers_the_shift(tab)
        assert estimating(new)
        agree(new, start()[1])
        tab.page.close()
