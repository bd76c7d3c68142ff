"""A local HTTP server that stands where a hook's receiver would, and alerts to send it."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from priorwatch.engine.records import Alert

HANG = "hang"


def alert(id="incident-1", **changes):
    fields = {"model": "fraud", "kind": "prior_shift", "status": "firing", "row": 900}
    fields |= {"onset_row": 500, "ts": None, "message": "class 1: 2.0% -> 6.1%"}
    return Alert(id=id, **fields | changes)


def program(name):
    """Skip without a program, except in CI, where that would hide untested code."""
    if (path := shutil.which(name)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path


class Receiver(ThreadingHTTPServer):
    """Answers with `status`: a number, `HANG`, or a function of the request's JSON."""

    def __init__(self, status=200, headers=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.reply_headers, self.requests = status, headers or {}, []
        self.released = threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def accepted(self):
        return [request.json for request in self.requests if request.status in (200, 202)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status
        status = status(json.loads(body)) if callable(status) else status
        request = {"path": self.path, "headers": self.headers, "body": body, "status": status}
        self.server.requests.append(SimpleNamespace(**request, json=json.loads(body)))
        if status == HANG:
            self.server.released.wait(60)
            return
        self.send_response(status)
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
