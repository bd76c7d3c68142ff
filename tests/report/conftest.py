"""Headless Chromium, and simulated logs that several tests replay."""

import os
import shutil
from functools import cache

import pytest

from tests.support.cli import priorwatch
from tests.support.pages import Tab

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(chromium):
    """Opens a file or an address. No page may log an error or reach beyond its own address."""
    tabs = []

    def open_tab(address, width=1280, scheme="light", **device):
        page = chromium.new_page(
            viewport={"width": width, "height": 900}, color_scheme=scheme, **device
        )
        tabs.append(Tab(page, address if isinstance(address, str) else address.as_uri()))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
        assert tab.errors == []
        assert {url.partition("?")[0] for url in tab.requests} == {tab.address}


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """The folder of a simulation, by its flags."""

    @cache
    def simulate(*flags):
        out = tmp_path_factory.mktemp("logs")
        sizes = ("--rows", 40_000, "--reference-rows", 20_000)
        priorwatch("simulate", "--out", out, "--format", "parquet", *sizes, *flags)
        return out

    return simulate
