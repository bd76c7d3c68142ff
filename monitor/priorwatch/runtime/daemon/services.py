"""What both daemons need beside their loop: signals, reloads, hooks and health."""

from __future__ import annotations

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from operator import attrgetter
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self

import structlog

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.alerting import build_hooks, unheard
from priorwatch.runtime.daemon.history import History
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.outbox import Outbox, Route

if TYPE_CHECKING:
    from priorwatch.config import Config
    from priorwatch.engine.catalog import Catalog
    from priorwatch.engine.records import Policy, Status, Update
    from priorwatch.engine.scored import Scored
    from priorwatch_connectors.hooks.base import DeliveryError, Record

log = structlog.get_logger()

STALLED_AFTER = 300.0
"""Seconds without a ``beat`` after which the daemon is unhealthy."""
_NEED_RESTART = ("kafka", "http", "labels.file", "labels.topic", "input.olddir")


def load_and_warn(config: Config) -> Catalog:
    """Load the catalog, and log the doubts about it."""
    from priorwatch.runtime.loading import load_catalog, mismatches

    catalog = load_catalog(config)
    for name, model in catalog.models.items():
        for message in model.baseline.warnings:
            log.warning(message, model=name)
    for message in mismatches(config, catalog) + unheard(config.hooks, catalog):
        log.warning(message)
    return catalog


class Services:
    """A context manager around a daemon's loop. No method blocks.

    Alerts are stored before they are sent: put ``outbox.snapshot(adding=update.alerts)`` in the
    commit that holds the learner's state, and call ``publish(update)`` once it has succeeded.
    """

    def __init__(self, config: Config, reload: Callable[[], Config]) -> None:
        self.config = config
        self.catalog: Catalog | None = None
        """The models, once they are loaded."""
        self.stopping = threading.Event()
        self.history = History()
        self.outbox = Outbox(build_hooks(config.hooks), _log_hook_failure)
        self.reload_ok = True
        self.learning = False
        """Whether this process holds the learner."""
        self.url: str | None = None
        """Where the HTTP server listens, if there is one."""
        self._load_config = reload
        self._loading = threading.Lock()
        self._loaded: deque[tuple[Config, Catalog, dict[str, Route]]] = deque(maxlen=1)
        self._unready: str | None = "starting"
        self._beat = time.monotonic()
        self._signals: SimpleQueue[int] = SimpleQueue()
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self.outbox.close)
            if threading.current_thread() is threading.main_thread():
                threading.Thread(target=self._obey_signals, daemon=True).start()
                stack.callback(self._signals.put, 0)
                for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                    old = signal.signal(number, self._on_signal)
                    stack.callback(signal.signal, number, old)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def beat(self) -> None:
        """Show that the loop is turning."""
        self._beat = time.monotonic()

    def ready(self) -> None:
        """Input is being worked on."""
        if self._unready is not None:
            log.info("ready")
        self._unready = None

    def unready(self, why: str) -> None:
        """Input is not being worked on. ``why`` is shown to anyone who can reach ``/readyz``."""
        if why != self._unready:
            log.warning("not ready", reason=why)
        self._unready = why

    def why_unready(self) -> str | None:
        """None while ready."""
        return "stopping" if self.stopping.is_set() else self._unready or self.why_unhealthy()

    def why_unhealthy(self) -> str | None:
        """None unless the loop has stalled, which only a restart can mend."""
        idle = time.monotonic() - self._beat
        return f"the main loop has not turned for {idle:.0f} s" if idle > STALLED_AFTER else None

    def scored(self, parts: Iterable[Scored], rejects: Mapping[int, str]) -> None:
        """Count a committed batch."""
        self.history.count(parts, rejects, self.config.monitor.max_keys)

    def lag(self, source: str, amount: float) -> None:
        """Report how much of a source is still unread."""
        self.history.set_lag(source, amount)

    def gaps(self, source: str, number: int) -> None:
        """Count places in a followed file where rows may have been lost."""
        self.history.count_gaps(source, number)

    def policies(self, policies: Iterable[Policy]) -> None:
        """Note policies that were issued elsewhere or earlier."""
        self.history.add_policies(policies)

    def publish(self, update: Update) -> None:
        """Send, log and remember what the learner has committed."""
        self.outbox.add(update.alerts)
        if self.url is not None:
            self.history.add_policies(update.policies)
        for alert in update.alerts:
            emit = log.warning if alert.status == "firing" else log.info
            emit("alert", **_fields(alert, "id model segment kind status update message"))
        for policy in update.policies:
            log.debug("policy", **_fields(policy, "model segment version raw_threshold reason"))

    def strays(self, statuses: Sequence[Status]) -> list[Record]:
        """The open incidents that no status lists, such as that of a model without a baseline."""
        followed = {status.model for status in statuses}
        return [alert for alert in self.outbox.incidents() if alert["model"] not in followed]

    def resign(self) -> None:
        """This process no longer holds the learner, so another one sends the alerts."""
        self.outbox.restore(None)
        self.learning = False

    def reload(self) -> None:
        """Read the configuration again in the background, as SIGHUP does."""
        threading.Thread(target=self._reload, daemon=True).start()

    def reloaded(self) -> tuple[Config, Catalog] | None:
        """A configuration that was read since the last call, which the caller must now apply."""
        if not self._loaded:
            return None
        self.config, catalog, hooks = self._loaded.pop()
        self.catalog = catalog
        self.outbox.reroute(hooks)
        self.history.keep_only(catalog)
        self.reload_ok = True
        log.info("reloaded", models=len(catalog.models), hooks=list(hooks))
        return self.config, catalog

    def _reload(self) -> None:
        with self._loading:
            try:
                config = self._load_config()
                for key in _NEED_RESTART:
                    if attrgetter(key)(config) != attrgetter(key)(self.config):
                        raise InputError(f"a change to {key} needs a restart")
                self._loaded.append((config, load_and_warn(config), build_hooks(config.hooks)))
            except Exception as error:
                self.reload_ok = False
                expected = isinstance(error, InputError | ConnectorError)
                log.error("reload refused", error=str(error), exc_info=not expected)

    def _on_signal(self, number: int, _: object) -> None:
        # A handler may interrupt the holder of any lock; only SimpleQueue.put is safe here.
        self._signals.put(number)
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)

    def _obey_signals(self) -> None:
        while number := self._signals.get():
            if number == signal.SIGHUP:
                self.reload()
            else:
                log.info("stopping", signal=signal.Signals(number).name)
                self.stopping.set()


def _fields(record: object, names: str) -> dict[str, object]:
    return {name: value for name in names.split() if (value := getattr(record, name)) is not None}


def _log_hook_failure(hook: str, alert: Record, error: DeliveryError) -> None:
    log.warning("hook failed", hook=hook, id=alert["id"], error=str(error))
