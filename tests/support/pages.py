"""Reading a report, as markup and in a browser."""

import json
import re
from html.parser import HTMLParser

from tests.support.cli import priorwatch


class Report(HTMLParser):
    """A page's headline, answers, text and charts, without running it."""

    def __init__(self, path):
        super().__init__()
        self.size, self.charts, self.texts, self._tag = path.stat().st_size, {}, [], None
        self.feed(path.read_text("utf-8"))
        [self.headline] = self.all("h1")
        self.answers = dict(reversed(list(zip(self.all("dt"), self.all("dd"), strict=True))))
        self.text = "\n".join(text for tag, text in self.texts if tag not in ("script", "style"))
        tiles = re.search('<div class="tiles">(.*?</div>)</div>', path.read_text("utf-8"))
        figure = "<span>(.*?)</span><b>(.*?)</b><small>(.*?)</small>"
        self.tiles = re.findall(figure, tiles[1]) if tiles else []

    def all(self, wanted):
        return [text for tag, text in self.texts if tag == wanted]

    def series(self, chart, label):
        [found] = (line for line in self.charts[chart]["series"] if line["label"] == label)
        return found

    def handle_starttag(self, tag, attributes):
        self._tag, attributes = tag, dict(attributes)
        if "data-chart" in attributes:
            self.charts.setdefault(attributes["aria-label"], json.loads(attributes["data-chart"]))

    def handle_data(self, data):
        self.texts.append((self._tag, data))


def replay(logs, out, *flags, stream=None):
    """Replay a simulation's folder. Returns the report, and what was printed."""
    stream, reference = stream or logs / "stream.parquet", logs / "reference.parquet"
    run = priorwatch("replay", stream, "--reference", reference, "--out", out, *flags)
    return Report(out / "report.html"), run.out


# Axes and labels are grey, so only a series that was drawn leaves pixels of a strong blue.
_BLUE = """box => {
    const canvas = box.querySelector("canvas");
    if (!canvas) return 0;
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    let blue = 0;
    for (let at = 0; at < data.length; at += 4) blue += data[at + 2] > data[at] + 90;
    return blue;
}"""


class Tab:
    """A page in the browser, with all that it logged and requested."""

    def __init__(self, page, address):
        self.page, self.address, self.errors, self.requests = page, address, [], []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._log)
        page.on("request", lambda request: self.requests.append(request.url))
        page.goto(address)

    def _log(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def drawn(self):
        """The titles of the charts in view whose leading series has been painted."""
        return self.page.evaluate(
            f"""async () => {{
                for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
                return [...document.querySelectorAll(".chart")]
                    .filter(box => ({_BLUE})(box) > 30).map(box => box.ariaLabel);
            }}"""
        )

    def all_drawn(self):
        return 0 < len(self.drawn()) == self.page.locator(".chart").count()

    def fits(self):
        """Whether the page needs no scrolling sideways."""
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def unfold(self):
        for summary in self.page.locator("summary").all():
            summary.click()
