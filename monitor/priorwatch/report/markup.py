"""The parts that pages are made of. Whatever is not ``Html`` is escaped, and so stays text."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import TypeAlias

from priorwatch.report.verdict import Tone, Verdict
from priorwatch.words import clip

FILE = "report.html"
_MARK = '<!doctype html><html lang="en"><meta name="generator" content="priorwatch">'
_LONGEST_TEXT, _LONGEST_HEAD = 600, 2**16
_NARROW_COLUMNS = 4

Part: TypeAlias = "str | Iterable[Part] | None"


class Html(str):
    """Finished markup."""


def _join(part: Part) -> str:
    if isinstance(part, str):
        return part if isinstance(part, Html) else escape(clip(part, _LONGEST_TEXT), quote=False)
    return "".join(map(_join, part or ()))


def el(tag: str, *parts: Part, **attributes: str | None) -> Html:
    """An element, such as ``div.card``. An underscore in an attribute's name is a hyphen.

    >>> el("p.note", "a < b", [el("b", "c"), None], data_name='"')
    '<p class="note" data-name="&quot;">a &lt; b<b>c</b></p>'
    """
    name, *classes = tag.split(".")
    given = {"class": " ".join(classes) or None, **attributes}.items()
    pairs = "".join(f' {k.replace("_", "-")}="{escape(v)}"' for k, v in given if v is not None)
    return Html(f"<{name}{pairs}>{_join(parts)}</{name}>")


def pill(text: str, tone: Tone) -> Html:
    """A state, in its colour."""
    return el(f"span.pill.{tone}", text)


def opening(verdict: Verdict, *more: Part, heading: str = "h1") -> Html:
    """The verdict, at the top of a page."""
    answers = (el("div", el("dt", key), el("dd", text)) for key, text in verdict.answers.items())
    top = pill(verdict.badge, verdict.tone), el(f"{heading}.headline", verdict.headline)
    return el(f"section.verdict.{verdict.tone}", top, el("dl", answers), more)


def notices(messages: Sequence[str]) -> Part:
    """Warnings, if there are any."""
    shown = [*messages[:10], *[f"and {len(messages) - 10:,} more"] * (len(messages) > 10)]
    return el("ul.notices", (el("li", text) for text in shown)) if messages else None


def tiles(figures: Iterable[tuple[str, str, str]]) -> Html:
    """Leading figures: each a name, a value and a note."""
    return el(
        "div.tiles",
        (
            el("div", el("span", name), el("b", big), el("small", note))
            for name, big, note in figures
        ),
    )


def section(title: str, *cards: Part, columns: int = 1) -> Part:
    """Cards under a heading, or nothing if there is no card."""
    content = grid(*cards, columns=columns)
    return content and el("section", el("h2", title), content)


def grid(*cards: Part, columns: int) -> Part:
    """Cards side by side, where the window is wide enough."""
    content = Html(_join(cards))
    return el(f"div.grid.of{columns}", content) if content else None


def card(title: str, note: str, *parts: Part) -> Html:
    """A titled box."""
    return el("figure", el("figcaption", el("h3", title), note and el("p", note)), parts)


def table(head: Sequence[str], rows: Iterable[Sequence[Part]], left_out: str = "") -> Html:
    """A heading that starts with ``>`` is of figures, which are aligned to the right."""
    styles = [".figure" * name.startswith(">") for name in head]
    top = (el(f"th{style}", name.lstrip(">")) for name, style in zip(head, styles, strict=True))
    # On a narrow screen a wide table's rows become lists, so each cell carries its heading.
    wide = sum(map(bool, head)) > _NARROW_COLUMNS
    labels = [name.lstrip(">") if wide else None for name in head]

    def line(row: Sequence[Part]) -> Html:
        cells = zip(row, styles, labels, strict=True)
        return el("tr", (el(f"td{style}", cell, data_label=label) for cell, style, label in cells))

    content = el("table" + ".wide" * wide, el("thead", el("tr", top)), el("tbody", map(line, rows)))
    return el("div", el("div.scroll", content, tabindex="0"), left_out and el("p.rest", left_out))


def bar(share: float) -> Html:
    """A share as a length, for a table's cell."""
    return el("progress", value=f"{share:.3f}")


def fold(key: str, summary: Part, *parts: Part) -> Html:
    """Content that opens on a click. By ``key``, it stays open when the live page refreshes."""
    return el("details", el("summary", summary), parts, data_key=clip(key, 200))


def document(
    kind: str, facts: Sequence[str], headline: str, *parts: Part, live: bool = False
) -> bytes:
    """A whole page. Its policy lets nothing load, and only its own script and style run."""
    style, script = _assets()
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * live
    )
    head = (
        f'{_MARK}<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,">{el("title", f"{headline} · priorwatch")}'
    )
    top = el(
        "header",
        el("b", "priorwatch"),
        el("span.kind", kind),
        el("span.facts", " · ".join(map(clip, filter(None, facts)))),
    )
    lost = el("p", role="status", id="lost", hidden="") if live else ""
    main = el("main", top, el("noscript", "The charts need JavaScript."), parts)
    page = (
        f"{head}<style>{style}</style><body>{lost}{main}<script>{script}</script></body></html>\n"
    )
    return page.encode(errors="replace")


def is_foreign(path: Path, kind: str) -> bool:
    """Whether something other than a report of that ``kind`` is at ``path``."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEAD)
    return not (start.startswith(_MARK.encode()) and el("span.kind", kind).encode() in start)


@cache
def _assets() -> tuple[str, str]:
    def read(*names: str) -> str:
        return "\n".join((Path(__file__).parent / "assets" / n).read_text("utf-8") for n in names)

    script = read("uplot/uPlot.iife.min.js", "charts.js", "controls.js", "page.js", "live.js")
    style = read("uplot/uPlot.min.css", "page.css", "live.css")
    return style, f"/* uPlot\n{read('uplot/LICENSE')}*/\n{script}"


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
