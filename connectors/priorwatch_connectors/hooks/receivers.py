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
        self._keys = _signing_keys(secret) if secret else []

    def __call__(self, alert: Record) -> None:
        body = encode(alert)
        message = _digest(f"{alert['id']}/{alert['update']}/{alert['status']}")
        now = str(int(time.time()))
        headers = {"webhook-id": message, "webhook-timestamp": now}
        if self._keys:
            signed = f"{message}.{now}.".encode() + body
            signatures = (base64.b64encode(hmac.digest(k, signed, "sha256")) for k in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{each.decode()}" for each in signatures)
        self._endpoint.post(body, headers)


def _signing_keys(secret: str) -> list[bytes]:
    """The standard's libraries read any text as base64, so a plain secret signs both ways."""
    try:
        decoded = base64.b64decode(secret.removeprefix("whsec_") + "==")
    except ValueError:
        decoded = b""
    if not secret.startswith("whsec_"):
        return [key for key in (secret.encode(), decoded) if key]
    if not decoded:
        raise ConnectorError("secret starts with whsec_ but is not base64")
    return [decoded]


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
        starts = ends = datetime.now(UTC)
        if alert["status"] == "firing":
            ends += timedelta(seconds=10 * ALERTMANAGER_REPEAT)
        if onset := alert.get("onset_ts"):
            starts = min(starts, datetime.fromisoformat(onset))
        annotations = {"summary": _title(alert), "description": alert["message"]}
        entry = {"labels": labels, "annotations": annotations, "startsAt": starts, "endsAt": ends}
        self.endpoint.post(encode([entry]))


class PagerDuty:
    """Events API v2. The incident's id is the ``dedup_key``, so an update pages nobody again."""

    def __init__(self, endpoint: Endpoint, routing_key: str, severity: str) -> None:
        # Other services speak this API too, with keys of their own.
        if endpoint.host.endswith(".pagerduty.com") and len(routing_key) != 32:
            raise ConnectorError(
                f"routing_key has {len(routing_key)} characters; an Events API v2 integration "
                "key has 32, and a REST API key will not do"
            )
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
    model = f" in model {alert['model']}" if alert["model"] else ""
    return f"{alert['kind']}{model}{segment}"


def _headline(alert: Record) -> str:
    return f"{_title(alert)}: {alert['message']}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
