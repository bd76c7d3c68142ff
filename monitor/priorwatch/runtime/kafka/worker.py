"""What the roles of one process share."""

import threading
import time
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.summary import NO_MODEL
from priorwatch.runtime.kafka.topics import Layout, Names
from priorwatch.runtime.services import Services
from priorwatch.settings.kafka import KafkaSettings
from priorwatch_connectors.kafka import Cluster, Producer


class Setup(NamedTuple):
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
    setup: Setup
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    scoring: bool = False
    """Whether it is a member of the scorers' group."""
    turned: dict[int, float] = field(default_factory=dict)
    """When each role last asked ``running``."""

    @property
    def exactly_once(self) -> bool:
        return self.settings.delivery == "exactly-once"

    def running(self) -> bool:
        """Whether to go on. Asking also shows that the calling role is not stuck."""
        self.turned[threading.get_ident()] = time.monotonic()
        return not self.services.stopping.is_set()

    def producer(self, role: str) -> closing[Producer]:
        """A role keeps its transactional id, so a new producer aborts what the last left open."""
        name = f"{self.names.group}.{role}.{self.id}" if self.exactly_once else None
        return closing(self.cluster.producer(name, self.layout.max_bytes))
