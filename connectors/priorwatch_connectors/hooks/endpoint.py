"""Posting JSON to a URL that may itself be a secret."""

import ssl
from collections.abc import Mapping
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError
from urllib3.util import Url, parse_url

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import DeliveryError

_REFUSALS = {400, 413, 422}
_LONGEST_WAIT = 3600


class Endpoint:
    """One HTTP receiver. Redirects are not followed: they would hand credentials on."""

    def __init__(
        self, url: str, *, timeout: float, token: str | None = None, ca_file: str | None = None
    ) -> None:
        address = _parse(url, "url")
        self._url = address._replace(auth=None).url
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", "User-Agent": "priorwatch"}
        self._headers |= urllib3.make_headers(basic_auth=unquote(address.auth or "") or None)
        if token:
            if not (token.isascii() and token.isprintable()):
                raise ConnectorError("token must be one line of ASCII text")
            self._headers["authorization"] = f"Bearer {token}"
        try:
            tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ConnectorError(f"cannot load ca_file {ca_file}: {error.strerror}") from None
        self._pool = _pool(address, tls)

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Send ``body`` once; raise ``DeliveryError`` unless the answer is 2xx."""
        try:
            response = self._pool.request(
                "POST",
                self._url,
                body=body,
                headers={**self._headers, **(headers or {})},
                timeout=self._timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
        except HTTPError as error:
            # The library's own text can quote the URL.
            cause = getattr(error.__context__, "strerror", None)
            raise DeliveryError(type(error).__name__ + (f": {cause}" if cause else "")) from None
        # The body is never read: it may be endless, or echo a secret.
        response.close()
        response.release_conn()
        if not 200 <= response.status < 300:
            wait = response.headers.get("Retry-After", "")
            raise DeliveryError(
                f"HTTP {response.status}",
                final=response.status in _REFUSALS,
                wait=min(float(wait), _LONGEST_WAIT) if wait.isdecimal() else 0,
            )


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
    login = urllib3.make_headers(proxy_basic_auth=unquote(via.auth or "") or None)
    return urllib3.ProxyManager(via._replace(auth=None).url, proxy_headers=login, ssl_context=tls)
