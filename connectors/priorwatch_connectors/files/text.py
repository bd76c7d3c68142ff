"""Cuts a text stream into blocks of whole lines, and marks the lines that cannot be read."""

import re
from typing import TextIO

from priorwatch_connectors.files.rows import Fault

BLOCK_CHARS = 4 << 20
MAX_LINE_CHARS = 4 << 20

# Bytes that the encoding does not allow arrive as low surrogates. This high one marks a cut.
_CUT = "\ud800"
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_line(text: TextIO) -> str:
    """The rest of the current line. Of one that is too long, only a marked stub is kept."""
    line = text.readline(MAX_LINE_CHARS)
    if len(line) < MAX_LINE_CHARS or line.endswith("\n"):
        return line
    while (rest := text.readline(MAX_LINE_CHARS)) and not rest.endswith("\n"):
        pass
    return f"{line[:200]}{_CUT}\n"


def read_block(text: TextIO) -> str:
    """The next few megabytes of whole lines; empty at the end."""
    block = text.read(BLOCK_CHARS)
    return block if block.endswith("\n") or not block else block + read_line(text)


def unreadable(line: str) -> str | None:
    """Why a line is not text, if it is not."""
    if _CUT in line or len(line) > MAX_LINE_CHARS:
        return f"the line is longer than {MAX_LINE_CHARS:,} characters"
    if not line.isascii() and _SURROGATE.search(line):
        return "the line is not in the expected encoding; set --encoding, such as cp1252"
    return None


def fault(line: str, reason: str) -> Fault:
    """Refuse a line, keeping enough of it to recognise it by."""
    return Fault(unreadable(line) or reason, _SURROGATE.sub("\ufffd", line[:1000].rstrip("\n")))
