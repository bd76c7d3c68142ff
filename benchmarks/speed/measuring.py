"""Timing whole processes, and the rows of the table."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

PRIORWATCH = (sys.executable, "-m", "priorwatch")
PEERS = Path(__file__).with_name("peers.py")
ENOUGH_SECONDS = 6
HEADER = "| Work | priorwatch | Beside | Its figure | Ratio | Target | |\n" + "| --- " * 7 + "|"


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


class Row(NamedTuple):
    """``most`` bounds the ratio, or the figure itself if nothing stands beside it."""

    work: str
    ours: float
    unit: str
    beside: str = ""
    theirs: float | None = None
    most: float | None = None
    megabytes: tuple[float, ...] = ()

    @property
    def missed(self):
        return self.most is not None and self.ours / (self.theirs or 1) > self.most

    def __str__(self):
        both = (each for each in (self.ours, self.theirs) if each is not None)
        figures = [f"{_short(each)} {self.unit}".strip() for each in both]
        for index, peak in enumerate(self.megabytes):
            figures[index] += f", {peak:,.0f} MB"
        ours, theirs, *_ = *figures, "", ""
        ratio = _short(self.ours / self.theirs) if self.theirs else ""
        target = verdict = ""
        if self.most is not None:
            target = f"≤ {_short(self.most)}" + ("" if self.theirs else f" {self.unit}")
            verdict = "MISSED" if self.missed else "met"
        return f"| {' | '.join([self.work, ours, self.beside, theirs, ratio, target, verdict])} |"


def _short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def row(work, ours, beside="", theirs=None, most=None):
    """A row that compares the CPU time of whole processes."""
    peaks = tuple(each.megabytes for each in (ours, theirs) if each)
    return Row(work, ours.seconds, "s", beside, theirs and theirs.seconds, most, peaks)


class Bench:
    """Runs commands in a scratch folder.

    A child's peak memory is at least its parent's, so import nothing large before using this.
    """

    def __init__(self, folder, peers, repeats, seed):
        self.folder, self.peers, self.repeats, self.seed = Path(folder), peers, repeats, seed
        self.simulated = cache(self._simulate)

    def run(self, *command, **environment):
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=os.environ | environment,
                stdout=output,
                stderr=output,
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            printed = output.read()
        if process.returncode:
            raise SystemExit(f"{process.args} failed:\n{printed[-3000:]}")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Usage(usage.ru_utime + usage.ru_stime, peak, printed)

    def race(self, *commands):
        """Each command's median usage. They take turns, and a slow one stops repeating early."""
        runs = [[] for _ in commands]
        for _ in range(self.repeats):
            for command, done in zip(commands, runs, strict=True):
                if sum(each.seconds for each in done) < ENOUGH_SECONDS:
                    done.append(self.run(*command))
        columns = (zip(*done, strict=True) for done in runs)
        return [Usage(median(cpu), median(peak), text[-1]) for cpu, peak, text in columns]

    def _simulate(self, rows, flags="", kind="parquet"):
        """The paths of a stream and of its labelled reference."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        options = f"--rows {rows} --format {kind} --seed {self.seed} {flags}".split()
        self.run(*PRIORWATCH, "simulate", "--out", out, *options)
        return out / f"stream.{kind}", out / f"reference.{kind}"
