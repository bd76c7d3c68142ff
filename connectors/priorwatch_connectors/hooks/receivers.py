"""An alert as each kind of HTTP receiver wants it."""

import base64
import hashlib
import hmac
import html
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.json import encode

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import Record
from priorwatch_connectors.hooks.endpoint import Endpoint

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
ALERTMANAGER_PATH = "/api/v2/alerts"
ALERTMANAGER_REPEAT = 60.0
"""Seconds between repeats of an open incident, which Alertmanager would otherwise expire."""


class Webhook:
    """The alert's own JSON, signed as Standard Webhooks (standardwebhooks.com) lays down."""

    def __init__(self, endpoint: Endpoint, secret: str | None) -> None:
        self._endpoint = endpoint
        self._key = secret.encode() if secret else None
        if secret and secret.startswith("whsec_"):
            try:
                self._key = base64.b64decode(secret.removeprefix("whsec_") + "==")
            except ValueError:
                self._key = b""
            if not self._key:
                raise ConnectorError("secret starts with whsec_ but is not base64")

    def __call__(self, alert: Record) -> None:
        body = encode(alert)
        message = _digest(f"{alert['id']}/{alert['update']}/{alert['status']}")
        now = str(int(time.time()))
        headers = {"webhook-id": message, "webhook-timestamp": now}
        if self._key is not None:
            signature = hmac.digest(self._key, f"{message}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = "v1," + base64.b64encode(signature).decode()
        self._endpoint.post(body, headers)


@dataclass(frozen=True)
class Slack:
    """A message to an incoming webhook, in which no name can act as markup or a mention."""

    endpoint: Endpoint

    def __call__(self, alert: Record) -> None:
        state = "updated" if alert["status"] == "firing" and alert["update"] else alert["status"]
        text = f"[{state.upper()}] {_headline(alert)[:3000]}\nIncident {alert['id'][:255]}"
        message = {
            "text": html.escape(text, quote=False),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        self.endpoint.post(encode(message))


@dataclass(frozen=True)
class Alertmanager:
    """API v2. Labels identify an alert there, so whatever changes goes in annotations."""

    endpoint: Endpoint
    severity: str
    labels: Mapping[str, str]

    def __call__(self, alert: Record) -> None:
        labels = {
            **self.labels,
            "alertname": "Priorwatch" + alert["kind"].title().replace("_", ""),
            "severity": self.severity,
            "incident": alert["id"],
            **{key: alert[key] for key in ("kind", "model", "segment") if alert.get(key)},
        }
        # Wall-clock time: an event time from a backlog would expire the alert on arrival.
        ends = datetime.now(UTC)
        if alert["status"] == "firing":
            ends += timedelta(seconds=10 * ALERTMANAGER_REPEAT)
        annotations = {"summary": _title(alert), "description": alert["message"]}
        self.endpoint.post(encode([{"labels": labels, "annotations": annotations, "endsAt": ends}]))


class PagerDuty:
    """Events API v2. The incident's id is the ``dedup_key``, so an update pages nobody again."""

    def __init__(self, endpoint: Endpoint, routing_key: str, severity: str) -> None:
        self._endpoint = endpoint
        self._routing_key = routing_key
        self._severity = severity

    def __call__(self, alert: Record) -> None:
        event: Record = {
            "routing_key": self._routing_key,
            "event_action": "trigger" if alert["status"] == "firing" else "resolve",
            "dedup_key": alert["id"] if len(alert["id"].encode()) <= 255 else _digest(alert["id"]),
        }
        if alert["status"] == "firing":
            event["payload"] = {
                "summary": _headline(alert).encode()[:1024].decode(errors="ignore"),
                "source": "priorwatch",
                "severity": self._severity,
                "component": alert["model"][:255],
                "class": alert["kind"],
                "custom_details": alert,
            }
        self._endpoint.post(encode(event))


def _title(alert: Record) -> str:
    segment = f", segment {alert['segment']}" if alert.get("segment") else ""
    return f"{alert['kind']} in model {alert['model']}{segment}"


def _headline(alert: Record) -> str:
    return f"{_title(alert)}: {alert['message']}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
