"""Follows each page of the manual, top to bottom, in an empty folder.

tests/support/manual.py describes the comments that mark a block.
"""

import doctest
import os
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from priorwatch.cli.main import _parse
from priorwatch.config import load_config
from tests.support.kafka import Topics, until
from tests.support.manual import blocks, commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BROKERS = "localhost:9092"
OUTWARD = re.compile(rf"--test-alert|--hooks|{BROKERS}|\bbrokers\b(?!\W+127\.0\.0\.1:)")
"""What would reach beyond the test's own folder and broker."""

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Reader:
    """Does what a page says, and stops its daemons at the end."""

    def __init__(self, stack, address=None):
        self.stack, self.address, self.names = stack, address, {"__name__": "__main__"}

    def follow(self, block):
        code = block.code.replace(BROKERS, self.address) if self.address else block.code
        if block.mark.startswith("file:"):
            (path := Path(block.mark[5:].strip())).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
        elif block.language in ("python", "sh"):
            assert not OUTWARD.search(code), "mark this block as kafka or as not run"
            (self.python if block.language == "python" else self.shell)(code)

    def python(self, code):
        if ">>>" not in code:
            exec(compile(code, "the manual", "exec"), self.names)
            return
        test = doctest.DocTestParser().get_doctest(code, {}, "the manual", None, 0)
        test.globs, runner = self.names, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert not runner.run(test, clear_globs=False).failed

    def shell(self, code):
        """Run a script. A last line that is `priorwatch run` goes on in the background."""
        script, daemon, *_ = [*re.split(r"(?m)^(?=priorwatch run )", code, maxsplit=1), ""]
        run = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=120,
        )
        assert run.returncode == 0, run.stdout[-1000:] + run.stderr[-3000:]
        if daemon:
            self.start(daemon)

    def start(self, command):
        words = next(commands(command))
        if "--topic" in words:
            topics, name = Topics(self.address), words[words.index("--topic") + 1]
            if not topics.partitions(name):
                topics.create(name)
        log = Path("daemon.log").resolve()
        with log.open("w") as output:
            daemon = subprocess.Popen(["bash", "-c", f"exec {command}"], stderr=output)
        self.stack.callback(self.stop, daemon, log)
        until(lambda: '"ready"' in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()

    @staticmethod
    def stop(daemon, log):
        daemon.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(30)
        daemon.kill()
        assert daemon.wait() == 0, log.read_text()


def read(page):
    return list(blocks(page.read_text()))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text().lower())
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def runnable():
    for page in PAGES:
        found = [block for block in read(page) if not block.mark.startswith("not run")]
        if any(block.language in ("sh", "python") for block in found):
            marks = [pytest.mark.kafka] * any(block.mark == "kafka" for block in found)
            yield pytest.param(page, found, marks=marks, id=page.name)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith("PRIORWATCH_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(("page", "found"), list(runnable()))
def test_a_page_works_as_written(page, found, request):
    on_kafka = request.node.get_closest_marker("kafka")
    with ExitStack() as stack:
        reader = Reader(stack, request.getfixturevalue("broker").address if on_kafka else None)
        for block in found:
            print(f"{page.name}, line {block.line}")
            reader.follow(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_snippet_and_configuration_is_valid(page, monkeypatch):
    for block in read(page):
        print(f"{page.name}, line {block.line}")
        assert re.fullmatch(r"|kafka|file: \S+|not run: .+", block.mark)
        if block.language == "sh":
            for words in commands(block.code):
                try:
                    _parse(words)
                except SystemExit as stop:
                    assert stop.code == 0, words
        elif block.language == "python" and ">>>" not in block.code:
            compile(block.code, page.name, "exec")
        elif block.language == "toml":
            if "sasl" in tomllib.loads(block.code).get("kafka", {}):
                monkeypatch.setenv("PRIORWATCH_KAFKA_PASSWORD", "secret")
            Path("block.toml").write_text(block.code)
            load_config("block.toml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_files_lead_somewhere(page):
    broken = []
    for name, heading in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (heading and heading not in anchors(target)):
            broken.append((name, heading))
    assert broken == []


def test_a_broken_command_or_example_would_be_noticed():
    page = "<!-- given: true -->\n\n```sh\nA=1 priorwatch fit 'a b' \\\n --nope | cat\n```\n"
    given, shell, example = blocks(page + "<!-- kafka -->\n```python\n>>> 1\n2\n```\n")
    assert (given.code, shell.line, example.mark) == ("true", 3, "kafka")
    assert list(commands(shell.code)) == [["fit", "a b", "--nope"]]
    for block in (shell, example):
        with pytest.raises(AssertionError):
            Reader(None).follow(block)
