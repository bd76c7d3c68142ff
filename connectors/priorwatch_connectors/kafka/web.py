"""Requests to the services beside a cluster: its schema registry and its token endpoint."""

import ssl
from typing import Any
from urllib.parse import unquote

import msgspec
import urllib3

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import REQUEST_SECONDS, Connection, Interrupted


class Service:
    """One JSON service. It is trusted by the system's authorities and by the cluster's own.

    ``user:password@`` in its URL is sent as basic authentication, and appears in no message.
    """

    def __init__(self, name: str, url: str, connection: Connection) -> None:
        self._name = name
        try:
            parts = urllib3.util.parse_url(url)
            if parts.scheme not in ("http", "https") or not parts.host:
                raise ValueError
        except ValueError:
            raise ConnectorError(f"the URL of {name} must be http:// or https://") from None
        self._url = parts._replace(auth=None).url
        self._login = unquote(parts.auth or "")
        context = ssl.create_default_context()
        try:
            if connection.ca_file:
                context.load_verify_locations(connection.ca_file)
            if connection.cert_file:
                password = connection.key_password or ""  # None would ask at the terminal.
                context.load_cert_chain(connection.cert_file, connection.key_file, password)
        except OSError as error:
            raise ConnectorError(f"cannot load the certificates for {name}: {error}") from None
        self._pool = urllib3.PoolManager(
            ssl_context=context, timeout=REQUEST_SECONDS, retries=False
        )

    def ask(
        self, path: str = "", form: dict[str, str] | None = None, login: str = ""
    ) -> tuple[int, dict[str, Any]]:
        """GET, or POST a form. Gives the status, and the answer if it is a JSON object."""
        headers = urllib3.make_headers(basic_auth=login or self._login, basic_auth_encoding="utf-8")
        url = self._url.rstrip("/") + path if path else self._url
        try:
            if form is None:
                response = self._pool.request("GET", url, headers=headers)
            else:
                response = self._pool.request_encode_body("POST", url, form, headers, False)
        except urllib3.exceptions.HTTPError as error:
            raise Interrupted(f"cannot reach {self._name}: {error}") from None
        try:
            return response.status, msgspec.json.decode(response.data, type=dict)
        except (msgspec.DecodeError, ValueError):
            return response.status, {}

    def failure(self, status: int, detail: str = "") -> Exception:
        """What to raise for an answer that is of no use. Only a server's trouble passes."""
        kind = ConnectorError if 300 <= status < 500 and status not in (408, 429) else Interrupted
        return kind(f"{self._name} answered with status {status}{detail}")
