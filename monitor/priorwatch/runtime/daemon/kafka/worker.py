"""What the roles of one process share."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.rows.summary import NO_MODEL
from priorwatch.runtime.daemon.kafka.topics import Layout, Names
from priorwatch.runtime.daemon.services import Services
from priorwatch.settings.kafka import KafkaSettings
from priorwatch_connectors.kafka import Cluster, Producer


class Settings(NamedTuple):
    """What a reload replaces."""

    config: Config
    catalog: Catalog
    refit: bool
    """Whether state learnt with another baseline may be given up."""


def fingerprint(catalog: Catalog, model: str) -> str:
    """Names the baseline that a model is scored with; empty if the model is unknown."""
    found = catalog.find(model) if model != NO_MODEL else None
    return found.baseline.fingerprint if found else ""


@dataclass
class Worker:
    """One process of a deployment. Each of its roles has a thread."""

    cluster: Cluster
    settings: KafkaSettings
    names: Names
    layout: Layout
    services: Services
    setup: Settings
    scoring: bool = False
    """Whether it is a member of the scorers' group."""
    stalled: bool = False
    """Whether scoring failed, and has not got past the failure yet."""
    slack: float | None = None
    """Seconds for the scorer's transactions, while a batch needs more than the session timeout."""
    turned: dict[int, float] = field(default_factory=dict)
    """When each role last asked ``running``."""
    _unsettled: dict[str, str | None] = field(default_factory=dict)
    """Each role's transactional id, unless it ended in good order."""

    @property
    def exactly_once(self) -> bool:
        return self.settings.delivery == "exactly-once"

    def running(self) -> bool:
        """Whether to go on. Asking also shows that the calling role is not stuck."""
        self.turned[threading.get_ident()] = time.monotonic()
        return not self.services.stopping.is_set()

    @contextmanager
    def producer(self, role: str, patience: float | None = None) -> Iterator[Producer]:
        """A producer with a transactional id of its own, once the role's last one is fenced.

        Fencing aborts what a failure left open. The id is not used again: if the broker has lost
        the marker of that abort, the id's next commit would publish the aborted messages too.
        """
        name, max_bytes = None, self.layout.max_bytes
        if self.exactly_once:
            if role in self._unsettled:
                self.cluster.producer(self._unsettled[role], max_bytes).close()
            name = f"{self.names.group}.{role}.{uuid.uuid4().hex}"
        with closing(self.cluster.producer(name, max_bytes, patience)) as producer:
            self._unsettled[role] = name
            yield producer
            del self._unsettled[role]
