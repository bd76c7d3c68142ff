"""Reads the code blocks of a page of the manual.

A comment on the line before a block says how to treat it:

    <!-- not run: REASON -->   its priorwatch commands are parsed, and its Python compiled
    <!-- file: NAME -->        it is saved under that name, for later blocks
    <!-- kafka -->             it runs against a real broker, in place of localhost:9092

`<!-- given: COMMAND -->` runs a shell command that the page does not show, and
`<!-- given python: CODE -->` defines the names that its snippets take for granted.
"""

import re
import shlex
import textwrap
from typing import NamedTuple

_PIECE = re.compile(
    r"^ *<!-- given(?: (?P<tongue>python))?: (?P<given>.*?) -->"
    r"|^(?: *<!-- (?P<mark>[^\n]*?) -->\s*\n)?(?P<indent> *)```(?P<language>\w*)[^\n]*\n"
    r"(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)
_SHELLS = {"sh": "sh", "bash": "sh", "shell": "sh"}


class Block(NamedTuple):
    line: int
    language: str
    code: str
    mark: str


def blocks(text):
    for match in _PIECE.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        if match["given"]:
            yield Block(line, match["tongue"] or "sh", match["given"], "")
        else:
            language = _SHELLS.get(match["language"], match["language"])
            yield Block(line, language, textwrap.dedent(match["code"]), match["mark"] or "")


def commands(script):
    """The arguments of each `priorwatch` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"\bpriorwatch ", line):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, words = True, []
        for word in [*lexer, ";"]:
            if word.strip("|&;<>()"):
                words += [word] if words or "=" not in word else []
                continue
            if words and words[0].rpartition("/")[2] == "priorwatch":
                yield words[1:]
            words = []
