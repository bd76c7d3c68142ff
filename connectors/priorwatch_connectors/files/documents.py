"""Telling a JSON document from a log, where either may be given."""

import gzip
import json
import re
import zlib
from contextlib import suppress


def read_document(path: str, marker: str) -> bytes | None:
    """A file as UTF-8, if ``marker`` is near its start, or follows a first key ``content``.

    It may be gzipped. None for any other, and for one that cannot be read: a log's reader says why.
    """
    with suppress(OSError, EOFError, UnicodeError, zlib.error), open(path, "rb") as raw:
        file = gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
        start = file.read(1024)
        head = start.decode(encoding := json.detect_encoding(start), "replace")
        # Tools that sort keys put the content before the format's name.
        if marker in head or re.match(r'\s*\{\s*"content"\s*:\s*\{\s*"', head):
            text = (start + file.read()).decode(encoding)
            return text.encode() if marker in text else None
    return None
