"""A report inside a notebook's page."""

import pytest

import priorwatch
from tests.support.library import log

pytestmark = pytest.mark.browser


def test_it_draws_in_a_frame_and_leaves_the_notebook_alone(visit, tmp_path):
    name = '"></iframe><h1>&amp;'
    rows = log(0.1, (0.1, 8000), (0.35, 4000)) | {"model": [name] * 12_000}
    rows["release"] = rows["id"] % 2
    result = priorwatch.replay(rows, reference_until=4000, version_column="release")
    (path := tmp_path / "notebook.html").write_text(
        f'<meta charset="utf-8"><body style="margin:7px">{result._repr_html_()}', "utf-8"
    )

    page = visit(path).page

    inside = page.frame_locator("iframe")
    inside.locator(".chart canvas").first.wait_for()
    assert inside.locator("h1").count() == 1 and page.locator("h1").count() == 0
    assert inside.get_by_role("heading", name=f"Model {name}", exact=True).count() == 1
    assert page.evaluate("getComputedStyle(document.body).margin") == "7px"
