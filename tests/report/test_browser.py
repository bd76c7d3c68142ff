"""The pages in a real browser. The ``visit`` fixture also refuses errors and foreign requests."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from tests.support.cli import priorwatch, read
from tests.support.deployment import Deployment, predictions
from tests.support.following import Following
from tests.support.pages import replay

pytestmark = pytest.mark.browser

PATIENCE = 60_000
CHARTS = {
    "Share of class 1",
    "Threshold",
    "Flagged share",
    "Cumulative cost",
    "Saved against doing nothing",
    "Scores against the fitted mixture",
    "Calibration",
    "ROC curve",
    "Precision and recall",
    "Cost curve",
}


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
@pytest.mark.parametrize("flags", [(), ("--shape", "stable")])
def test_every_chart_is_drawn_and_fits(logs, tmp_path, visit, flags, width, scheme):
    replay(logs(*flags), tmp_path, "--cost-fn", 10)
    tab = visit(tmp_path / "report.html", width, scheme)
    assert set(tab.drawn()) == CHARTS and tab.fits()


def test_a_hundred_classes_are_drawn_and_follow_the_window(logs, tmp_path, visit):
    flags = ("--classes", 100, "--separation", 5, "--rows", 10_000, "--shifted-prior", 0.1)
    replay(logs(*flags), tmp_path)
    tab = visit(tmp_path / "report.html")
    assert tab.all_drawn()
    tab.page.set_viewport_size({"width": 360, "height": 800})
    tab.page.emulate_media(color_scheme="dark")
    assert tab.all_drawn() and tab.fits()


def test_the_pages_of_fit_and_evaluate_are_drawn(logs, tmp_path, visit):
    priorwatch("fit", logs() / "reference.parquet", "--out", tmp_path / "fit" / "baseline.json")
    priorwatch("evaluate", logs() / "stream.parquet", "--out", tmp_path / "evaluate")
    for command in ("fit", "evaluate"):
        tab = visit(tmp_path / command / "report.html", 360)
        assert tab.all_drawn() and "ROC curve" in tab.drawn() and tab.fits()


def test_pointing_at_a_chart_shows_its_values(logs, tmp_path, visit):
    replay(logs(), tmp_path)
    page = visit(tmp_path / "report.html").page
    page.locator(".u-over").first.hover(position={"x": 900, "y": 50})
    expect(page.locator(".tip").first).to_contain_text("UTCEstimate: ")


def test_names_that_hold_markup_stay_text(logs, tmp_path, visit):
    marks = "</script><img src=x onerror=alert(1)>", "\"'><u>&amp;<!--", "</title><u>"
    folder = logs("--classes", "a,b,c", "--models", 2, "--segments", 2, "--shifted-prior", 0.9)
    names = {"c": marks[0], "model_1": marks[1], "segment_1": marks[2]}
    for name in ("reference.parquet", "stream.parquet"):
        columns = read(folder / name).to_pydict()
        columns[f"p_{marks[0]}"] = columns.pop("p_c")
        for key in ("label", "model", "segment"):
            columns[key] = [names.get(value, value) for value in columns[key]]
        pq.write_table(pa.table(columns), tmp_path / name)
    replay(tmp_path, tmp_path / "replay", "--segment", "segment")
    priorwatch("fit", tmp_path / "reference.parquet", "--out", tmp_path / "fit" / "baseline.json")
    priorwatch("evaluate", tmp_path / "stream.parquet", "--out", tmp_path / "evaluate")
    for command, shown in (("replay", 3), ("fit", 2), ("evaluate", 1)):
        tab = visit(tmp_path / command / "report.html")
        tab.unfold()
        assert tab.all_drawn()
        for chart in tab.page.locator(".u-over").all():
            chart.hover()
        text = tab.page.inner_text("main")
        assert all(mark in text for mark in marks[:shown])
        assert tab.page.locator("img, u").count() == 0 and tab.page.locator("script").count() == 1


def test_the_pages_policy_refuses_a_script_that_is_not_its_own(logs, tmp_path, visit):
    replay(logs(), tmp_path)
    with (tmp_path / "report.html").open("a") as file:
        file.write("<script>document.title = 'ran'</script>")
    tab = visit(tmp_path / "report.html")
    assert tab.page.title() != "ran" and "Content Security Policy" in tab.errors.pop()


def test_the_live_page_follows_a_running_daemon(logs, tmp_path, visit):
    scores = read(logs() / "stream.parquet")["score"].to_pylist()
    lines = [json.dumps({"score": score}).encode() for score in scores]
    with Following(tmp_path, logs() / "reference.parquet") as daemon:
        tab = visit(daemon.start().url + "/")
        headline = tab.page.locator("h1")
        expect(headline).to_have_text("No rows yet", timeout=PATIENCE)
        daemon.write([*lines, b'{"score": "<u>high</u>"}'])
        expect(headline).to_contain_text("Class 1 rose", timeout=PATIENCE)
        expect(tab.page.locator("main")).to_contain_text("1 rejected row", timeout=PATIENCE)
        assert set(tab.drawn()) == CHARTS and tab.page.locator("u").count() == 0
        zoomed = tab.page.locator(".u-over").first
        zoomed.drag_to(
            zoomed, source_position={"x": 99, "y": 9}, target_position={"x": 400, "y": 9}
        )
        expect(tab.page.get_by_text("Paused")).to_be_visible(timeout=PATIENCE)
        zoomed.dblclick()
        priorwatch("policy", "freeze", "--out", daemon.out)
        expect(tab.page.locator("dl")).to_contain_text("frozen by an operator", timeout=PATIENCE)
        assert tab.errors == []
        daemon.stop()
        expect(tab.page.get_by_text("is not answering")).to_be_visible(timeout=PATIENCE)
        assert set(tab.drawn()) == CHARTS
        tab.page.close()
        tab.errors = [error for error in tab.errors if "net::ERR_" not in error]


@pytest.mark.kafka
def test_the_live_page_follows_a_kafka_worker(logs, tmp_path, visit, broker, topic):
    with Deployment(broker.address, topic, tmp_path, logs() / "reference.parquet") as app:
        worker = app.ready(app.start("--http", "0"))
        tab = visit(app.logged(worker, "serving")[0]["url"] + "/")
        app.write(predictions(read(logs() / "stream.parquet")["score"].to_numpy()))
        expect(tab.page.locator("h1")).to_contain_text("Class 1 rose", timeout=PATIENCE)
        assert set(tab.drawn()) == CHARTS and topic[:50] in tab.page.inner_text("header")
        tab.page.close()
