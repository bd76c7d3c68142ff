"""Settings of the daemon's HTTP server."""

import re
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from priorwatch.settings.base import Section


class Address(NamedTuple):
    """Where a server listens."""

    host: str
    port: int


def parse_address(value: object) -> Address | None:
    """Read ``PORT`` or ``HOST:PORT``. Without a host, only this machine can connect.

    >>> parse_address(9464), parse_address("[::]:80")
    (Address(host='127.0.0.1', port=9464), Address(host='::', port=80))
    """
    if value is None or isinstance(value, Address):
        return value
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", str(value))
    if not match or int(match[3]) > 65535:
        raise ValueError("expected PORT or HOST:PORT, such as 9464 or 0.0.0.0:9464")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


class HttpSettings(Section):
    """``[http]``: metrics, health and the current policy, read-only."""

    listen: Annotated[Address | None, BeforeValidator(parse_address)] = None
    """Unset: no server."""
