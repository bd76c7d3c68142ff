"""Posting and fetching JSON at a URL that may itself be a secret."""

import base64
import math
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError
from urllib3.util import Retry, Url, parse_url

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import DeliveryError

_REFUSALS = {400, 413, 422}
_LONGEST_WAIT = 3600


class Endpoint:
    """One HTTP receiver, for one thread. Redirects are not followed: they hand credentials on."""

    def __init__(
        self, url: str, *, timeout: float, token: str | None = None, ca_file: str | None = None
    ) -> None:
        address = _parse(url, "url")
        self.host = str(address.host)
        self.url = address._replace(auth=None).url
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", "User-Agent": "priorwatch"}
        self._headers |= _login("authorization", address)
        if token:
            if not (token.isascii() and token.isprintable()):
                raise ConnectorError("token must be one line of ASCII text")
            self._headers["authorization"] = f"Bearer {token}"
        try:
            tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ConnectorError(f"cannot load ca_file {ca_file}: {error.strerror}") from None
        self._pool = _pool(address, tls)
        self._connection: Any = None
        own: Any = self._pool.connection_from_url(self.url)
        self._new_connection, own.ConnectionCls = own.ConnectionCls, self._connect

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Send ``body`` once; raise ``DeliveryError`` unless the answer is 2xx and in time."""
        # The answer's body is never read: it may be endless, or echo a secret.
        with self._request("POST", body, headers or {}) as (response, _):
            pass
        if response.status == HTTPStatus.GONE:
            raise DeliveryError("HTTP 410; no more is sent until a reload", wait=math.inf)
        if not 200 <= response.status < 300:
            raise DeliveryError(
                f"HTTP {response.status}",
                refused=response.status in _REFUSALS,
                wait=_wait(response.headers.get("Retry-After", "0")),
            )

    def get(self, most: int) -> bytes:
        """Fetch at most ``most`` bytes; raise ``DeliveryError`` unless all come, and in time."""
        body = bytearray()
        with self._request("GET", None, {}) as (response, late):
            if response.status != HTTPStatus.OK:
                raise DeliveryError(f"HTTP {response.status}")
            # By now the socket may be the response's alone, which the deadline cannot shut.
            while not late.is_set() and (piece := response.read1(1 << 16)):
                body += piece
                if len(body) > most:
                    raise DeliveryError(f"the answer has more than {most:,} bytes")
        return bytes(body)

    @contextmanager
    def _request(
        self, method: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[tuple[urllib3.BaseHTTPResponse, threading.Event]]:
        with self._deadline() as late:
            try:
                response = self._pool.request(
                    method,
                    self.url,
                    body=body,
                    headers={**self._headers, **headers},
                    timeout=self._timeout,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                try:
                    yield response, late
                finally:
                    response.close()
                    response.release_conn()
            except HTTPError as error:
                # The library's own text can quote the URL.
                cause = getattr(error.__context__, "strerror", None)
                name = type(error).__name__
                raise DeliveryError(f"{name}: {cause}" if cause else name) from None

    def _connect(self, **options: Any) -> Any:
        self._connection = self._new_connection(**options)
        return self._connection

    @contextmanager
    def _deadline(self) -> Iterator[threading.Event]:
        """Hang up at the timeout. A socket's own starts again with every byte that arrives."""
        done, late = threading.Event(), threading.Event()

        def watch() -> None:
            pause = self._timeout
            while not done.wait(pause):
                late.set()
                pause = 0.05  # While it connects, there is no socket to shut yet.
                with suppress(AttributeError, OSError):
                    layered = self._connection.sock
                    socket.socket.shutdown(getattr(layered, "socket", layered), socket.SHUT_RDWR)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield late
        finally:
            done.set()
            watcher.join()
            if late.is_set():
                raise DeliveryError(f"no full answer within {self._timeout:g} s") from None


def _wait(retry_after: str) -> float:
    """Seconds, from a number of them or a date (RFC 9110, section 10.2.3)."""
    try:
        return min(Retry().parse_retry_after(retry_after), _LONGEST_WAIT)
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def _login(header: str, address: Url) -> dict[str, str]:
    """Basic authentication with the URL's own bytes, which for plain text are UTF-8."""
    if not address.auth:
        return {}
    user, _, password = address.auth.partition(":")
    return {header: "Basic " + base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()}


def _parse(url: str, what: str) -> Url:
    try:
        address = parse_url(url)
    except LocationParseError:
        address = Url()
    if address.scheme not in ("http", "https") or not address.host:
        raise ConnectorError(f"{what} must start with http:// or https:// and name a host")
    return address


def _pool(address: Url, tls: ssl.SSLContext) -> urllib3.PoolManager:
    proxy = getproxies().get(str(address.scheme))
    if not proxy or proxy_bypass(str(address.netloc)):
        return urllib3.PoolManager(ssl_context=tls)
    via = _parse(proxy if "://" in proxy else f"http://{proxy}", "the proxy variable")
    login = _login("proxy-authorization", via)
    return urllib3.ProxyManager(via._replace(auth=None).url, proxy_headers=login, ssl_context=tls)
