"""Follows a daemon's policies, to correct scores inside the service that makes them."""

import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from priorwatch.api.corrector import Corrector
from priorwatch.api.keywords import as_keywords, keywords_in_errors
from priorwatch.api.serving import Serving
from priorwatch.api.setup import Pathname, set_up
from priorwatch.engine.records import Policy
from priorwatch.engine.stored.codec import pack, unpack
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka.control import read_to_end
from priorwatch.runtime.daemon.kafka.topics import Names, reach
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.staging import replace_file
from priorwatch_connectors.hooks.base import DeliveryError
from priorwatch_connectors.hooks.endpoint import Endpoint
from priorwatch_connectors.kafka import Interrupted, Messages

_RETRY_SECONDS = 1.0
_ASK_SECONDS = 30.0
_ANSWER_SECONDS = 10.0
_MOST_BYTES = 256 << 20
_CLOSE_SECONDS = 2.0
_OTHER_BASELINE = "the daemon has another baseline; give this client the same reference"
_OTHER_COSTS = "the daemon decides by other costs; give this client the same configuration"

_log = logging.getLogger("priorwatch")
_decode = msgspec.json.Decoder(Policy).decode
_decode_all = msgspec.json.Decoder(list[Policy]).decode
_clients: "weakref.WeakSet[PolicyClient]" = weakref.WeakSet()


class PolicyClient(Serving):
    """Corrects and decides as the daemon would, under the last policy that it published.

    Give it the daemon's ``config`` file, or its ``reference``, costs, ``brokers`` and ``topic``.
    A thread reads the policy topic or, with ``url``, asks the daemon's HTTP server every second;
    correcting never touches the network. While the source is away the last policies stay in force,
    and with a ``cache`` file they also outlive a restart. It waits at most ``wait`` seconds for
    the present policies, then starts with what it has.
    """

    def __init__(
        self,
        reference: Pathname | None = None,
        *,
        url: str | None = None,
        cache: Pathname | None = None,
        wait: float = 10.0,
        **settings: Any,
    ) -> None:
        if str(reference).startswith(("http://", "https://")):
            raise InputError("give the daemon's baseline as the reference, and its address as url=")
        super().__init__(set_up(reference, None, settings))
        with keywords_in_errors():
            self._url = url
            self._source = _endpoint(url).url if url else Names(self._setup.config.kafka).policies
            self._source = self._source.partition("?")[0]
        self._cache = None if cache is None else Path(cache).resolve()
        self._problems: dict[object, str] = {"start": f"still reading {self._source}"}
        self._refusal: Exception | None = None
        self._stopping = threading.Event()
        self._restore()
        self._start()
        _clients.add(self)
        if not self._heard.wait(wait) and wait:
            _log.warning("starting before %s has been read", self._source)
        if self._refusal:
            self.close()
            raise InputError(as_keywords(str(self._refusal)))

    @property
    def problems(self) -> list[str]:
        """Why the policies may be out of date; empty while all is well. Each is also logged."""
        return list(self._problems.copy().values())

    def close(self) -> None:
        """Stop following. The last policies stay usable."""
        self._stopping.set()
        if self._thread:
            self._thread.join(_CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current(self) -> Corrector:
        # A forked worker has no reader until its first event; popping lets one thread start it.
        if self._unstarted and self._unstarted.pop("thread", False):
            self._start()
        return self._corrector

    def _start(self) -> None:
        self._unstarted: dict[str, bool] = {}
        self._heard = threading.Event()
        self._thread: threading.Thread | None = threading.Thread(
            target=self._run, name="priorwatch-policies", daemon=True
        )
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._url:
                    self._ask(self._url)
                else:
                    self._follow()
            except (InputError, ConnectorError) as error:
                self._refusal = error
                self._report("source", str(error))
            except DeliveryError as error:
                self._report("source", f"cannot read {self._source}: {error}")
            except Interrupted as error:
                if not self._stopping.is_set():
                    self._report("source", str(error))
            except Exception as error:  # The service outlives any one failure of this thread.
                self._report("source", f"cannot follow the policies: {error!r}")
            self._end_start()
            self._stopping.wait(_RETRY_SECONDS)

    def _end_start(self) -> None:
        self._problems.pop("start", None)
        self._heard.set()

    def _ask(self, url: str) -> None:
        endpoint, last = _endpoint(url), None
        while not self._stopping.is_set():
            if (body := endpoint.get(_MOST_BYTES)) != last:
                try:
                    self._take(_decode_all(last := body))
                except (ValueError, msgspec.DecodeError, RecursionError):
                    raise DeliveryError("the answer is not a list of policies") from None
            self._problems.pop("source", None)
            self._end_start()
            self._stopping.wait(_RETRY_SECONDS)

    def _follow(self) -> None:
        names = Names(self._setup.config.kafka)
        with closing(reach(self._setup.config.kafka)) as cluster:
            if names.policies not in cluster.partitions():
                raise Interrupted(f"no topic {names.policies} exists that this user may see")
            with closing(cluster.consumer(names.policies, names.group, join=False)) as consumer:
                # The history is taken in one step, so that no old policy is ever in force.
                self._take(_read(read_to_end(consumer, lambda: not self._stopping.is_set())))
                self._problems.pop("source", None)
                self._end_start()
                asked = time.monotonic()
                while not self._stopping.is_set():
                    self._take(_read(consumer.poll(0.2)))
                    if time.monotonic() > asked + _ASK_SECONDS:
                        cluster.partitions()  # A poll cannot tell a quiet topic from no broker.
                        asked = time.monotonic()

    def _take(self, policies: Iterable[Policy]) -> None:
        latest: dict[tuple[str, str | None, str], Policy] = {}
        for policy in policies:
            latest.pop(key := (policy.model, policy.segment, policy.baseline), None)
            latest[key] = policy
        if self._adopt(latest.values()) and self._cache:
            try:
                replace_file(self._cache, pack("policy cache", self._kept(), text=True))
                self._problems.pop("cache", None)
            except (OSError, ConnectorError) as error:
                self._report("cache", f"cannot write {self._cache}: {error}")

    def _kept(self) -> dict[str, list[Policy]]:
        return {self._source: self._corrector.issued}

    def _restore(self) -> None:
        if self._cache and self._cache.exists():
            try:
                data, shape = self._cache.read_bytes(), dict[str, list[Policy]]
                kept = unpack("policy cache", data, shape, text=True)
            except (OSError, InputError) as error:
                raise InputError(f"{self._cache}: {error}") from None
            self._adopt(kept.get(self._source, ()))
            # Only what the daemon says now can show that this service is set up wrongly.
            self._refusal = None

    def _adopt(self, policies: Iterable[Policy]) -> bool:
        """Put in force those that were made for our baselines and costs. Say if there were any."""
        usable, faults = [], {}
        for policy in policies:
            if (model := self._setup.catalog.find(policy.model)) is None:
                continue
            baseline, fault = model.baseline, None
            if policy.baseline != baseline.fingerprint:
                fault = _OTHER_BASELINE
            elif policy.segment not in baseline.segment_index or not _sound(
                policy, baseline.classes.names
            ):
                continue
            elif (
                policy.threshold is None
                and model.costs_of(baseline.segment_index[policy.segment]).threshold
            ):
                fault = _OTHER_COSTS
            else:
                usable.append(policy)
            faults[policy.model] = fault
        self._corrector = self._corrector.after(usable)
        for name, fault in faults.items():
            if fault is None:
                self._problems.pop(("model", name), None)
                continue
            self._report(("model", name), message := f"model {name!r}: {fault}")
            if fault is _OTHER_COSTS:
                self._refusal = InputError(message)
        return bool(usable)

    def _report(self, key: object, problem: str) -> None:
        if key not in self._problems:
            _log.warning("%s; the last known policies stay in force", problem)
        self._problems[key] = problem


def _read(batches: Iterable[Messages]) -> Iterator[Policy]:
    for value in (value for messages in batches for value in messages.values):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            yield _decode(value or b"")


def _endpoint(url: str) -> Endpoint:
    """``url`` is the server's own, or that of its policies."""
    address, _, query = url.partition("?")
    root = re.sub(r"/*(/policy|/policies)?/*$", "", address)
    return Endpoint(f"{root}/policies?rule=no{query and '&'}{query}", timeout=_ANSWER_SECONDS)


def _sound(policy: Policy, classes: Iterable[str]) -> bool:
    return all(policy.weights.get(name, 0) > 0 for name in classes)


def _after_fork() -> None:
    for client in _clients:
        if not client._stopping.is_set():
            client._stopping, client._thread = threading.Event(), None
            client._unstarted = {"thread": True}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
