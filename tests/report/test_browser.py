"""The pages in a real browser. The ``visit`` fixture also refuses errors and foreign requests."""

import json

import numpy as np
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
    "Recent scores",
    "Calibration",
    "ROC curve",
    "Precision and recall",
    "Cost curve",
}
BY_PERIOD = {f"{each} by period" for each in ("Class 1", "Precision", "Recall", "ROC AUC", "Cost")}


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
@pytest.mark.parametrize("flags", [(), ("--shape", "stable")])
def test_every_chart_is_drawn_and_fits(logs, tmp_path, visit, flags, width, scheme):
    replay(logs(*flags), tmp_path, "--cost-fn", 10)
    tab = visit(tmp_path / "report.html", width, scheme)
    unmoved = {"Threshold"} if "stable" in flags else set()
    assert set(tab.drawn()) == (CHARTS | BY_PERIOD | {"amount"}) - unmoved and tab.fits()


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


def scales(page, title="Share of class 1"):
    """The ends of a chart's horizontal axis, then those of its vertical one."""
    return page.get_by_role("group", name=title, exact=True).evaluate(
        "box => (({x, y}) => [x.min, x.max, y.min, y.max])(plots.get(box).scales)"
    )


def test_the_keys_read_and_zoom_a_chart_and_its_vertical_axis_follows(logs, tmp_path, visit):
    report, _ = replay(logs(), tmp_path)
    page, line = visit(tmp_path / "report.html").page, report.series("Share of class 1", "Estimate")
    whole, tip = scales(page), page.locator(".tip").first
    expect(page.get_by_text("Drag to zoom").first).to_be_visible()

    for key in ("Tab", "End"):
        page.keyboard.press(key)
    expect(tip).to_contain_text(f"Estimate: {100 * line['y'][-1]:.3g}%")
    expect(page.get_by_text("zoom", exact=False).locator("visible=true").first).to_contain_text("+")
    for key in "+++":
        page.keyboard.press(key)
    start, end, low, _ = scales(page)
    assert (end - start, end) == pytest.approx(((whole[1] - whole[0]) / 8, whole[1]))
    assert whole[2] == 0 < low
    page.keyboard.press("0")
    assert scales(page) == whole


def test_a_finger_reads_and_zooms_a_chart(logs, tmp_path, visit):
    replay(logs(), tmp_path)
    page = visit(tmp_path / "report.html", 390, has_touch=True).page
    whole, chart = scales(page), page.locator(".u-over").first
    chart.tap()
    expect(page.locator(".tip").first).to_contain_text("Estimate: ")

    box, screen = chart.bounding_box(), page.context.new_cdp_session(page)
    for kind, left in (("Start", 40), ("Move", 80), ("Move", 140), ("End", None)):
        points = [{"x": box["x"] + left, "y": box["y"] + 50}] if left else []
        page.wait_for_timeout(150)  # A flick would go on scrolling, and swallow the next tap.
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(back := page.get_by_role("button", name="Zoom out")).to_be_visible()
    start, end, *_ = scales(page)
    assert (end - start) / (whole[1] - whole[0]) == pytest.approx(100 / box["width"], rel=0.05)
    back.tap()
    expect(back).to_be_hidden()
    assert scales(page) == whole


def test_beyond_the_end_of_a_line_there_is_no_value(logs, tmp_path, visit):
    table = read(logs() / "stream.parquet")
    early = pa.array(table["label"].to_numpy(), mask=np.arange(len(table)) >= 20_000)
    pq.write_table(table.drop_columns("label").append_column("label", early), tmp_path / "log")
    replay(logs(), tmp_path, "--shadow", stream=tmp_path / "log")
    page = visit(tmp_path / "report.html").page

    def values(title, place):
        chart = page.get_by_role("group", name=title, exact=True).locator(".u-over")
        chart.hover(position={"x": place * chart.bounding_box()["width"], "y": 40})
        expect(chart.locator(".tip")).to_be_visible()
        return chart.locator(".tip").inner_text()

    assert "By the labels" in values("Share of class 1", 0.25)
    assert "By the labels" not in values("Share of class 1", 0.75)
    assert "Proposed" in values("Threshold", 0.99) and "Proposed" not in values("Threshold", 0.5)


def test_every_model_is_printed_and_folded_again(logs, tmp_path, visit):
    replay(logs("--models", 2, "--shape", "stable"), tmp_path)
    page = visit(tmp_path / "report.html").page
    page.evaluate(
        """addEventListener("beforeprint", () => window.printed =
            [...document.querySelectorAll(".chart")]
                .map(box => !!box.querySelector("canvas")?.checkVisibility()))"""
    )
    assert page.locator("details .chart").first.is_hidden()
    page.pdf()
    assert set(page.evaluate("printed")) == {True} and page.locator("details[open]").count() == 0


def test_on_a_phone_no_figure_is_cut_off_and_long_names_differ(logs, tmp_path, visit):
    folder, stem = logs("--segments", 2, "--shape", "stable"), "europe_retail_cards_" * 4
    for name in ("reference.parquet", "stream.parquet"):
        columns = read(folder / name).to_pydict()
        columns["segment"] = [f"{stem}{each}{stem}" for each in columns["segment"]]
        pq.write_table(pa.table(columns), tmp_path / name)
    replay(tmp_path, tmp_path / "out", "--segment", "segment")
    tab = visit(tmp_path / "out" / "report.html", 390)
    assert tab.all_drawn() and tab.fits()
    hidden = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert set(tab.page.locator(".scroll, .tiles > div").evaluate_all(hidden)) == {0}
    assert len(set(tab.page.locator("td .name").all_inner_texts())) == 2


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
        assert set(tab.drawn()) == CHARTS | {"amount"}
        assert topic[:50] in tab.page.inner_text("header")
        tab.page.close()
