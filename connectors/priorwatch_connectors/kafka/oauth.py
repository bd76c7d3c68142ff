"""Access tokens for SASL OAUTHBEARER: from a file, or by the client credentials grant."""

import threading
import time
from pathlib import Path
from urllib.parse import quote_plus

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Connection, Interrupted, Token
from priorwatch_connectors.kafka.web import Service

_UNSTATED_SECONDS = 30
"""How long a token counts as good if nothing says."""


def read_token(path: str) -> Token:
    """The token in a file that something else keeps fresh, as Kubernetes does."""
    try:
        text = Path(path).read_text("utf-8").strip()
    except (OSError, ValueError) as error:
        raise ConnectorError(f"cannot read a token from {path}: {type(error).__name__}") from None
    if not text:
        raise Interrupted(f"there is no token in {path}")
    return Token(text, time.time() + _UNSTATED_SECONDS)


class ClientCredentials:
    """RFC 6749, section 4.4. All of a process's clients share a token for half of its life."""

    def __init__(self, url: str, scope: str | None, connection: Connection) -> None:
        self._service = Service("the token endpoint", url, connection)
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._login = ":".join(
            quote_plus(each or "") for each in (connection.username, connection.password)
        )
        self._lock = threading.Lock()
        self._token, self._renew_at = Token("", 0.0), 0.0

    def __call__(self) -> Token:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token = self._fetch(now)
                except Interrupted:
                    if time.time() >= self._token.expires:
                        raise
                self._renew_at = (now + self._token.expires) / 2
            return self._token

    def _fetch(self, now: float) -> Token:
        status, answer = self._service.ask(form=self._form, login=self._login)
        if status != 200 or not isinstance(text := answer.get("access_token"), str):
            raise self._service.failure(status, f": {str(answer.get('error', 'no token'))[:80]}")
        seconds = str(answer.get("expires_in")).partition(".")[0]
        return Token(text, now + (int(seconds) if seconds.isdecimal() else _UNSTATED_SECONDS))
