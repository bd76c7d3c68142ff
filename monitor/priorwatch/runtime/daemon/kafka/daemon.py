"""Runs each role in a thread, and starts it again after a fault."""

import ctypes
import gc
import platform
import threading
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

import structlog

from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka.control import Bulletin
from priorwatch.runtime.daemon.kafka.labels import run_forwarder
from priorwatch.runtime.daemon.kafka.learner import HEARTBEAT_SECONDS, run_learner
from priorwatch.runtime.daemon.kafka.scorer import run_scorer
from priorwatch.runtime.daemon.kafka.sharing import run_mirror
from priorwatch.runtime.daemon.kafka.topics import Names, prepare, reach
from priorwatch.runtime.daemon.kafka.worker import Settings, Worker, fingerprint
from priorwatch.runtime.daemon.services import Services
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Interrupted
from priorwatch_connectors.kafka.interface import RecordRefused

log = structlog.get_logger()

STOP_SECONDS = 8.0
"""How long the roles get to finish. With the broker away they cannot, and need not."""
_STUCK_SECONDS = 60.0
_M_ARENA_MAX = -8
_NO_LEARNER = (
    "no learner is at work, so policies stand still: see the log of the worker that holds the "
    "learners' group, and whether another program has joined that group"
)


def run_kafka(config: Config, catalog: Catalog, services: Services, refit: bool = False) -> None:
    """Run one worker until ``services.stopping``.

    With ``refit``, a model whose stored state was learnt with another baseline starts afresh.
    """
    settings, names = config.kafka, Names(config.kafka)
    if config.labels.file is not None or config.labels.delay is not None:
        raise InputError("on Kafka, late labels come from a topic: set labels.topic")
    if config.labels.default_label is not None and not (
        config.labels.topic and isinstance(config.labels.default_after, timedelta)
    ):
        raise InputError("on Kafka, a default label needs labels.topic, and a duration to wait")
    if platform.libc_ver()[0] == "glibc":
        # Each outage makes new clients, whose threads would each fill another heap of their own.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    try:
        with closing(reach(settings)) as cluster:
            layout = prepare(cluster, settings, config.labels)
    except Interrupted as error:
        raise ConnectorError(str(error)) from None
    worker = Worker(cluster, settings, names, layout, services, Settings(config, catalog, refit))
    log.info("connected", topic=names.events, group=names.group, delivery=settings.delivery)

    bulletin = Bulletin(services.policies)
    roles = {
        "control": lambda: bulletin.follow(cluster, names, worker.running),
        "scorer": lambda: run_scorer(worker, bulletin),
        "learner": lambda: run_learner(worker),
    }
    if topic := config.labels.topic:
        roles["labels"] = lambda: run_forwarder(worker, bulletin, topic)
    if services.url is not None:
        roles["mirror"] = lambda: run_mirror(worker)
    # A batch is many short-lived objects in no cycles; looking for cycles among them is waste.
    gc.freeze()
    gc.set_threshold(100_000)
    failures: list[BaseException] = []
    threads = [
        threading.Thread(target=_persist, args=(worker, role, failures), name=name, daemon=True)
        for name, role in roles.items()
    ]
    threads[0].start()
    while not (bulletin.loaded.wait(0.1) or services.stopping.is_set()):
        services.beat()
    if not refit and (refusal := _other_baseline(bulletin, catalog)):
        failures.append(InputError(refusal))
        services.stopping.set()
    for thread in threads[1:]:
        thread.start()
    started = time.monotonic()
    while not services.stopping.wait(0.2):
        _supervise(worker, bulletin, started)
    deadline = time.monotonic() + STOP_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    if failures:
        raise failures[0]


def _other_baseline(bulletin: Bulletin, catalog: Catalog) -> str | None:
    """Refuse before any event is scored; the learner would, but only later and if elected."""
    for policy in bulletin.policies():
        ours = fingerprint(catalog, policy.model)
        if policy.segment is None and policy.version > 0 and ours not in ("", policy.baseline):
            return (
                f"the policy in force for model {policy.model!r} was made with another baseline; "
                "give the reference it was made with, or --refit to start the model afresh"
            )
    return None


def _persist(worker: Worker, role: Callable[[], None], failures: list[BaseException]) -> None:
    pause = 0.0
    while worker.running():
        started = time.monotonic()
        try:
            role()
        except Interrupted as error:
            if worker.running():
                log.warning("starting over", role=threading.current_thread().name, cause=str(error))
            pause = 0.1 if time.monotonic() - started > 30 else min(2 * pause + 0.1, 3.0)
            worker.services.stopping.wait(pause)
        except RecordRefused as error:
            # The topic was compacted after the start, or this user may not see its settings.
            if worker.names.corrected in worker.layout.keyed:
                failures.append(error)
                worker.services.stopping.set()
            worker.layout.keyed.add(worker.names.corrected)
        except BaseException as error:
            failures.append(error)
            worker.services.stopping.set()
        gc.collect()  # The clients that were just closed hold buffers in cycles.


def _supervise(worker: Worker, bulletin: Bulletin, started: float) -> None:
    services, now = worker.services, time.monotonic()
    if reloaded := services.reloaded():
        worker.setup = Settings(*reloaded, refit=True)
    if all(now - turned < _STUCK_SECONDS for turned in list(worker.turned.values())):
        services.beat()
    patience = worker.settings.session_timeout.total_seconds() + 2 * HEARTBEAT_SECONDS
    if now - (bulletin.heard or started) > patience:
        answers = (bulletin.answered or 0) > max(bulletin.heard or started, now - patience)
        services.unready(_NO_LEARNER if answers else "the broker does not answer")
    elif worker.stalled:
        services.unready("scoring failed and is being tried again; the log says why")
    elif worker.scoring and bulletin.heard is not None:
        services.ready()
    elif services.why_unready() is None:
        services.unready("rejoining the scorers' group")
