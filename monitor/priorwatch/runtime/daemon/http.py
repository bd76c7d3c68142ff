"""A small read-only HTTP server over a table of routes."""

import ipaddress
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl

import msgspec
import structlog

from priorwatch.errors import InputError
from priorwatch.settings.http import Address

log = structlog.get_logger()

_CONNECTIONS = 64


class Response(NamedTuple):
    """What a route answers."""

    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200

    @classmethod
    def text(cls, line: str, status: int = 200) -> "Response":
        """One line of plain text."""
        return cls(f"{line}\n".encode(), status=status)

    @classmethod
    def json(cls, value: object, status: int = 200) -> "Response":
        """Anything that msgspec encodes."""
        return cls(msgspec.json.encode(value) + b"\n", "application/json", status)


Routes: TypeAlias = Mapping[str, Callable[[Mapping[str, str]], Response]]
"""By path, a function of the query's parameters. It runs on a thread of the server's."""


class Server(socketserver.ThreadingTCPServer):
    """Serves ``routes`` in the background from when it is made until ``close``."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = _CONNECTIONS

    def __init__(self, address: Address, routes: Routes) -> None:
        self.routes = routes
        self._slots = threading.BoundedSemaphore(_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            where = f"{address.host}:{address.port}"
            raise InputError(f"http.listen: cannot listen on {where}: {error.strerror}") from None
        host, port = self.socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._local_name = address.host.lower() if _is_loopback(host) else None
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def close(self) -> None:
        """Stop serving and free the port."""
        self.shutdown()
        self.server_close()

    def answers_to(self, host_header: str) -> bool:
        """On loopback, refuse other names: a web page could point its own at this machine."""
        name = host_header.lower().rstrip("0123456789").removesuffix(":")
        local = name in ("localhost", self._local_name) or _is_loopback(name.strip("[]"))
        return self._local_name is None or local or _is_loopback(host_header)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("http request failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self.server.answers_to(self.headers.get("Host", "localhost")):
            self._send(Response.text("this server answers to localhost only", 403))
        elif route := self.server.routes.get(path):
            self._send(route(dict(parse_qsl(query))))
        else:
            self._send(Response.text("not found; try " + ", ".join(self.server.routes), 404))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._send(Response.text("this server is read-only", 405))

    do_PUT = do_PATCH = do_DELETE = do_POST

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.send_header("Allow", "GET, HEAD")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def version_string(self) -> str:
        return "priorwatch"

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes would drown the log."""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
