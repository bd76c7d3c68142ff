"""Real ``priorwatch run --follow`` processes, and logs to feed them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.kafka import until

OUTPUTS = ("corrected.jsonl", "rejected.jsonl", "policies.jsonl", "alerts.jsonl")


def fetch(url, **options):
    """The status and body of a request, made without any proxy."""
    try:
        with build_opener(ProxyHandler({})).open(Request(url, **options), timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Following:
    """A log, its output folder and its daemon. Leaving the ``with`` block kills the daemon."""

    def __init__(self, folder, reference, name="events.jsonl", settings=""):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.path, self.out = self.folder / name, self.folder / "out"
        self.config, self.log = self.folder / "config.toml", self.folder / "daemon.log"
        self.arguments = ["run", "--config", self.config, "--follow", self.path, "--out", self.out]
        self.process = None
        self.path.touch()
        self.configure(reference, settings)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process:
            self.kill()
            if failure:
                print(self.log.read_text()[-3000:])

    def configure(self, reference, settings=""):
        self.config.write_text(f"reference = {json.dumps(str(reference))}\n{settings}")

    def start(self, *flags):
        command = [sys.executable, "-m", "priorwatch", *self.arguments, "--http", "0", *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | {"no_proxy": "*"})
        self.wait_for(lambda: self.logged("ready"))
        self.url = self.logged("serving")[0]["url"]
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_for(self, condition, seconds=120):
        def check():
            assert self.process.poll() is None, self.log.read_text()
            return condition()

        return until(check, seconds, 0.02)

    def logged(self, event):
        """The log records of one kind. Every line must be JSON."""
        *lines, _ = self.log.read_text().split("\n")
        return [record for record in map(json.loads, lines) if record["event"] == event]

    def write(self, data):
        with self.path.open("ab") as file:
            file.write(data if isinstance(data, bytes) else b"\n".join([*data, b""]))

    def outputs(self):
        return {name: (self.out / name).read_bytes() for name in OUTPUTS}

    def records(self, name):
        *lines, _ = (self.out / f"{name}.jsonl").read_bytes().split(b"\n")
        return list(map(json.loads, lines))

    def settle(self, rows):
        """Wait until this many rows have been corrected or rejected."""
        paths = [self.out / name for name in OUTPUTS[:2]]
        self.wait_for(lambda: sum(path.read_bytes().count(b"\n") for path in paths) >= rows)

    def get(self, path, **options):
        return fetch(self.url + path, **options)

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels; None if there are none."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.get("/metrics")[1])
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"priorwatch_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
