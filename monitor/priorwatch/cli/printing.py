"""Plain lines and tables for a terminal."""

import sys
from collections.abc import Iterable, Sequence


def _safe(text: str) -> str:
    """Names come from the user's data, and must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(*lines: str) -> None:
    """Print lines on standard output."""
    for line in lines:
        print(_safe(line))


def warn(messages: Iterable[str]) -> None:
    """Print warnings on standard error."""
    sys.stdout.flush()
    for message in messages:
        print(f"warning: {_safe(message)}", file=sys.stderr)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align columns: the first to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]
