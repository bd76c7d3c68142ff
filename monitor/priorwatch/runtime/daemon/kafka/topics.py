"""The topics and groups of one deployment, and getting them ready."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import combinations
from pathlib import Path

import structlog
from pydantic import SecretStr

from priorwatch.errors import InputError
from priorwatch.settings.kafka import KafkaSettings
from priorwatch.settings.monitor import LabelSettings
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka import Cluster, Connection, connect
from priorwatch_connectors.kafka.interface import BATCH_OVERHEAD, SettingRefused, Token

log = structlog.get_logger()

APPEAR_SECONDS = 10.0
"""How long a topic that was just created, by us or by a producer, may take to be listed."""
_WEEK_MS = 7 * 86_400_000
_USUAL_BYTES = "1048588"
"""What Kafka takes in a message unless it is told otherwise."""


class Names:
    """What the topics and groups are called."""

    def __init__(self, settings: KafkaSettings) -> None:
        if not settings.brokers or not settings.topic:
            raise InputError("Kafka needs --brokers and --topic (kafka.brokers, kafka.topic)")
        prefix = settings.prefix or settings.topic
        self.events = settings.topic
        self.corrected = f"{prefix}.corrected"
        self.rejected = f"{prefix}.rejected"
        self.policies = f"{prefix}.policies"
        self.alerts = f"{prefix}.alerts"
        self.summaries = f"{prefix}.summaries"
        self.control = f"{prefix}.control"
        self.state = f"{prefix}.state"
        self.group = settings.group or f"priorwatch.{prefix}"


@dataclass(frozen=True)
class Layout:
    """What the cluster turned out to have."""

    partitions: dict[str, int]
    max_bytes: int
    """The largest message that every output topic takes."""
    keyed: set[str] = field(default_factory=set)
    """The topics that refuse a message without a key."""


def connection_of(settings: KafkaSettings) -> Connection:
    """How to reach the cluster and the services beside it."""
    for key in ("ca_file", "cert_file", "key_file", "token_file"):
        if (path := getattr(settings, key)) and not Path(path).is_file():
            raise InputError(f"kafka.{key}: there is no file {path}")
    return Connection(
        brokers=settings.brokers or "",
        session_seconds=settings.session_timeout.total_seconds(),
        tls=settings.uses_tls,
        ca_file=settings.ca_file,
        cert_file=settings.cert_file,
        key_file=settings.key_file,
        key_password=_revealed(settings.key_password),
        sasl=settings.sasl,
        username=settings.username,
        password=_revealed(settings.password),
        extensions=settings.sasl_extensions,
        properties=settings.properties,
    )


def reach(settings: KafkaSettings) -> Cluster:
    """Connect with the chosen client."""
    connection = connection_of(settings)
    if settings.sasl == "OAUTHBEARER":
        from priorwatch_connectors.kafka.oauth import ClientCredentials, read_token

        token: Callable[[], Token] = partial(read_token, settings.token_file or "")
        if settings.token_url:
            token = ClientCredentials(settings.token_url, settings.token_scope, connection)
        token()  # The clients would only time out, and not say why.
        connection = replace(connection, token=token, username=None, password=None)
    return connect(settings.client, connection)


def _revealed(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def prepare(cluster: Cluster, settings: KafkaSettings, labels: LabelSettings) -> Layout:
    """Create the missing output topics if that is allowed, and check those that exist."""
    names = Names(settings)
    inputs = [names.events, *filter(None, [labels.topic])]
    found = await_topics(cluster, inputs)
    wanted = _outputs(names, found[names.events], settings.max_message_bytes + BATCH_OVERHEAD)
    if waiting := _retention(labels):
        # A week is Kafka's default. The margin is for a learner that is restarted late.
        kept = {"retention.ms": str(max(waiting * 5 // 4, _WEEK_MS))}
        wanted[names.summaries] = (1, wanted[names.summaries][1] | kept)
    made: dict[str, dict[str, str]] = {}
    if missing := [topic for topic in wanted if topic not in found]:
        needs = "; ".join(_described(topic, *wanted[topic]) for topic in missing)
        if not settings.create_topics:
            raise ConnectorError(f"kafka.create_topics is off, and topics are missing: {needs}")
        try:
            for topic in missing:
                made[topic] = _create(cluster, topic, *wanted[topic])
        except ConnectorError as error:
            raise ConnectorError(f"{error}. These topics are missing: {needs}") from None
        found = await_topics(cluster, missing)

    max_bytes, keyed = settings.max_message_bytes, set()
    for topic, (_, needed) in wanted.items():
        actual = made.get(topic) or cluster.settings(topic)
        if topic in made and "max.message.bytes" not in actual:
            actual = {"max.message.bytes": _USUAL_BYTES} | actual | cluster.settings(topic)
        if "compact" in actual.get("cleanup.policy", ""):
            keyed.add(topic)
        if "max.message.bytes" in actual:
            max_bytes = min(max_bytes, int(actual["max.message.bytes"]) - BATCH_OVERHEAD)
        if topic == names.summaries and 0 <= int(actual.get("retention.ms", -1)) < waiting:
            raise ConnectorError(
                f"events wait for their labels in topic {topic}, which keeps them for less than "
                f"labels.horizon; set its retention.ms to at least {waiting}"
            )
        policy = needed["cleanup.policy"]
        if topic in (names.state, names.control, names.summaries):
            if actual.get("cleanup.policy", policy) != policy:
                raise ConnectorError(f"topic {topic} must have cleanup.policy={policy}")
            if found[topic] != 1:
                raise ConnectorError(f"topic {topic} must have 1 partition, not {found[topic]}")
    return Layout({topic: found[topic] for topic in (*inputs, *wanted)}, max_bytes, keyed)


def _retention(labels: LabelSettings) -> int:
    """For how many milliseconds events must wait for labels; 0 if that is not a time."""
    timed = labels.topic and isinstance(labels.reach, timedelta)
    return labels.reach // timedelta(milliseconds=1) if timed else 0  # type: ignore[operator]


def _create(
    cluster: Cluster, topic: str, partitions: int, settings: dict[str, str]
) -> dict[str, str]:
    """Create a topic with as many of its settings as the cluster allows, and return those.

    Only the cleanup policy is needed. Services say what they refuse in words of their own, so
    the rest are left out by trial.
    """
    tuning = [name for name in settings if name != "cleanup.policy"]
    for count in range(len(tuning) + 1):
        for without in combinations(tuning, count):
            chosen = {name: value for name, value in settings.items() if name not in without}
            try:
                cluster.create(topic, partitions, chosen)
            except SettingRefused as error:
                refusal = error
                continue
            if without:
                log.info(
                    "created without the settings that were refused", topic=topic, settings=without
                )
            return chosen
    raise refusal


def _outputs(names: Names, width: int, max_bytes: int) -> dict[str, tuple[int, dict[str, str]]]:
    plain = {"cleanup.policy": "delete", "max.message.bytes": str(max_bytes)}
    # Whoever starts reads these from the beginning, so they are kept short.
    compacted = plain | {
        "cleanup.policy": "compact",
        "segment.bytes": str(max(4 << 20, 4 * max_bytes)),
        "min.cleanable.dirty.ratio": "0.2",
        "delete.retention.ms": "3600000",
        # Where segments must stay large, this closes them for compaction.
        "max.compaction.lag.ms": str(6 * 3_600_000),
    }
    return {
        names.corrected: (width, plain),
        names.rejected: (1, plain),
        names.policies: (1, plain | {"retention.ms": "-1"}),
        names.alerts: (1, plain),
        names.summaries: (1, plain),
        names.control: (1, compacted),
        names.state: (1, compacted),
    }


def _described(topic: str, partitions: int, settings: dict[str, str]) -> str:
    return f"{topic} (partitions={partitions}, cleanup.policy={settings['cleanup.policy']})"


def await_topics(cluster: Cluster, topics: list[str]) -> dict[str, int]:
    """Wait a little for ``topics`` to be listed, and return every topic's number of partitions."""
    deadline = time.monotonic() + APPEAR_SECONDS
    while True:
        found = cluster.partitions()
        if not (absent := [topic for topic in topics if topic not in found]):
            return found
        if time.monotonic() > deadline:
            raise ConnectorError(f"no topic {', '.join(absent)} exists that this user may see")
        time.sleep(0.1)
