"""Joins the ``[[hooks]]`` settings to the hooks themselves."""

import hashlib
import math
import os
import re
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from priorwatch.engine.records import Alert
from priorwatch.errors import InputError
from priorwatch.settings.hooks import HookSettings
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks import receivers
from priorwatch_connectors.hooks.base import Hook, Record
from priorwatch_connectors.hooks.command import Program
from priorwatch_connectors.hooks.endpoint import Endpoint
from priorwatch_connectors.hooks.outbox import Outbox, Route, attempt

if TYPE_CHECKING:
    from priorwatch.engine.catalog import Catalog

LOST_ROWS = "lost_rows"
"""The cause of an incident about rows that were never read, and so may be any model's."""


def build_hooks(hooks: Sequence[HookSettings]) -> dict[str, Route]:
    """Check each hook's address and secrets, and send nothing. Keyed by the hook's name."""
    routes: dict[str, Route] = {}
    unnamed: Counter[str] = Counter()
    for settings in hooks:
        name = settings.name
        if name is None:
            unnamed[settings.type] += 1
            name = f"{settings.type}-{unnamed[settings.type]}".removesuffix("-1")
        if name in routes:
            raise InputError(f"two hooks are named {name!r}")
        try:
            hook, address = _build(name, settings)
        except ConnectorError as error:
            raise InputError(f"hook {name!r}: {error}") from None
        repeat = receivers.ALERTMANAGER_REPEAT if settings.type == "alertmanager" else math.inf
        # This is stored, so it is too short to give a secret away.
        target = hashlib.sha256(repr((address, settings.kinds, settings.models)).encode())
        routes[name] = Route(hook, partial(_wants, settings), repeat, target.hexdigest()[:8])
    return routes


def unheard(hooks: Sequence[HookSettings], catalog: "Catalog") -> list[str]:
    """Warnings of hooks that listen for a model which is not there, and so might page nobody."""
    names = {key.rpartition("@")[0] for key in catalog.models}
    return [
        f"a {hook.type} hook is for the model {name!r}, which has no baseline"
        for hook in hooks
        for name in hook.models or ()
        if name not in names and catalog.find(name) is None
    ]


def send_test_alert(hooks: Sequence[HookSettings]) -> dict[str, str | None]:
    """Open and resolve a made-up incident on every hook. Gives each one's error, or None."""
    firing = Alert(
        id=f"test-{uuid.uuid4().hex[:12]}",
        model="test",
        kind="data_quality",
        status="firing",
        row=0,
        onset_row=0,
        ts=datetime.now(UTC),
        message="This is a test alert from priorwatch check. Nothing is wrong.",
    )
    resolved = msgspec.structs.replace(firing, status="resolved", update=1)
    results: dict[str, str | None] = {}
    for name, route in build_hooks(hooks).items():
        failure = attempt(route.hook, msgspec.to_builtins(firing))
        failure = failure or attempt(route.hook, msgspec.to_builtins(resolved))
        results[name] = str(failure) if failure else None
    return results


@contextmanager
def replay_hooks(
    hooks: Sequence[HookSettings], patience: float = 30.0
) -> Iterator[Callable[[Sequence[Alert]], None]]:
    """Send a replay's alerts in the background, and say at the end which did not arrive."""
    errors: dict[str, str] = {}
    outbox = Outbox(build_hooks(hooks), lambda name, _, error: errors.update({name: str(error)}))
    try:
        yield outbox.add
        outbox.drain(patience)
        for name, tally in outbox.tallies().items():
            if lost := tally.pending + tally.dropped:
                why = errors.get(name, "no answer")
                print(f"warning: hook {name!r} missed {lost} alert(s): {why}", file=sys.stderr)
    finally:
        outbox.close()


def _wants(settings: HookSettings, alert: Record) -> bool:
    names = {alert["model"], alert["model"].rpartition("@")[0]}
    of_any_model = alert.get("details", {}).get("cause") == LOST_ROWS
    return (settings.kinds is None or alert["kind"] in settings.kinds) and (
        settings.models is None or of_any_model or not names.isdisjoint(settings.models)
    )


def _build(name: str, settings: HookSettings) -> tuple[Hook, str]:
    """The hook, and all that says where it sends."""

    def variable(key: str) -> str:
        return f"PRIORWATCH_HOOK_{name}_{key}".upper().replace("-", "_")

    def secret(key: str) -> str | None:
        written = getattr(settings, key)
        text = os.environ.get(variable(key)) or (written.get_secret_value() if written else "")
        if re.search(r"\$\{\w+\}", text):
            raise InputError(f"hook {name!r}: ${{...}} is not expanded; set {variable(key)}")
        return text.strip() or None

    def required(key: str) -> str:
        if value := secret(key):
            return value
        raise InputError(f"hook {name!r} needs {key}: set it in the file or in {variable(key)}")

    def endpoint(url: str) -> Endpoint:
        return Endpoint(url, timeout=timeout, token=secret("token"), ca_file=settings.ca_file)

    timeout = settings.timeout.total_seconds()
    match settings.type:
        case "webhook":
            to = endpoint(required("url"))
            return receivers.Webhook(to, secret("secret")), to.url
        case "slack":
            return receivers.Slack(to := endpoint(required("url"))), to.url
        case "alertmanager":
            path = receivers.ALERTMANAGER_PATH
            to = endpoint(required("url").rstrip("/").removesuffix(path) + path)
            return receivers.Alertmanager(to, settings.severity, settings.labels), to.url
        case "pagerduty":
            to, key = endpoint(secret("url") or receivers.PAGERDUTY_URL), required("routing_key")
            return receivers.PagerDuty(to, key, settings.severity), to.url + key
        case "command":
            env = {k: v for k, v in os.environ.items() if not k.startswith("PRIORWATCH_")}
            return Program(settings.command, timeout, env), settings.command[0]
