"""Settings of the Kafka daemon."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from priorwatch.settings.base import Duration, Section

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]

_DELIVERY = """
    acks request.required.acks enable.idempotence transactional.id retries message.send.max.retries
    max.in.flight max.in.flight.requests.per.connection delivery.report.only.error batch.size
    isolation.level enable.auto.commit auto.commit.enable auto.offset.reset enable.partition.eof
    group.instance.id group.protocol group.remote.assignor partition.assignment.strategy
    allow.auto.create.topics key.serializer value.serializer key.deserializer value.deserializer
"""
_OWN_KEYS = {
    "brokers": "bootstrap.servers metadata.broker.list",
    "group": "group.id",
    "tls": "security.protocol",
    "sasl": "sasl.mechanism sasl.mechanisms",
    "max_message_bytes": "message.max.bytes max.request.size",
    "session_timeout": "session.timeout.ms transaction.timeout.ms message.timeout.ms "
    "delivery.timeout.ms",
}


def _check_properties(table: Any, prefix: str = "") -> Any:
    """Undo the nesting that TOML makes of dots, and refuse what delivery depends on.

    >>> _check_properties({"client": {"rack": "a"}})
    {'client.rack': 'a'}
    """
    if not isinstance(table, dict):
        return table
    flat: dict[str, object] = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= _check_properties(value, f"{name}.") if isinstance(value, dict) else {name: value}
        # librdkafka also takes a topic's properties with a prefix.
        plain = name.replace("_", ".").removeprefix("default.topic.config.").removeprefix("topic.")
        if plain in _DELIVERY.split():
            raise ValueError(f"{name} cannot be changed: events could be lost, repeated or held up")
        for own, names in _OWN_KEYS.items():
            if plain in names.split():
                raise ValueError(f"set kafka.{own} in place of {name}")
    return flat


Properties = Annotated[dict[str, bool | int | float | str], BeforeValidator(_check_properties)]


class KafkaSettings(Section):
    """``[kafka]``: the cluster, the topic and how it is read."""

    brokers: str | None = None
    """``HOST:PORT``, or several with commas between."""
    topic: TopicName | None = None
    client: Literal["confluent", "kafka-python"] = "confluent"
    prefix: TopicName | None = None
    """What the names of the output topics start with. Unset: the topic's name."""
    group: TopicName | None = None
    """The scorers' consumer group. Unset: ``priorwatch.`` and the prefix."""
    delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    commit_interval: Annotated[Duration, Field(le=timedelta(seconds=2))] = timedelta(
        milliseconds=100
    )
    session_timeout: Annotated[Duration, Field(le=timedelta(minutes=5))] = timedelta(seconds=10)
    """How long a dead or stalled worker keeps its partitions and its open transaction."""
    idle_timeout: Duration = timedelta(seconds=60)
    """How long the learner waits for a partition that no scorer reports on."""
    max_lead: Annotated[int, Field(ge=100)] = 20_000
    """The most messages that scorers may run ahead of the learner."""
    max_message_bytes: Annotated[int, Field(ge=10_000, le=50_000_000)] = 1_000_000
    """The largest message taken in or sent out."""
    create_topics: bool = True
    properties: Properties = Field(default_factory=dict, repr=False)
    """More settings of the client library, under its own names."""

    format: Literal["json", "json-schema", "avro", "protobuf"] = "json"
    predictions: str | None = None
    """The dotted path of the list, where one message holds many predictions."""
    registry_url: SecretStr | None = None
    """The schema registry. It may hold ``user:password@``."""

    tls: bool = False
    ca_file: str | None = None
    """Unset: the system's certificate authorities."""
    cert_file: str | None = None
    key_file: str | None = None
    key_password: SecretStr | None = None
    sasl: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"]
        | None
    ) = None
    username: str | None = None
    password: SecretStr | None = None
    token_url: str | None = None
    """For OAUTHBEARER: where ``username`` and ``password`` are exchanged for a token."""
    token_scope: str | None = None
    token_file: str | None = None
    """For OAUTHBEARER: a token that something else keeps fresh."""
    sasl_extensions: dict[str, str] = Field(default_factory=dict)

    @property
    def uses_tls(self) -> bool:
        """Naming a certificate turns TLS on, so that it is never silently ignored."""
        return self.tls or bool(self.ca_file or self.cert_file)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.format in ("avro", "protobuf") and self.registry_url is None:
            raise ValueError(f'format = "{self.format}" needs registry_url')
        if self.sasl == "OAUTHBEARER" and bool(self.token_url) == bool(self.token_file):
            raise ValueError('sasl = "OAUTHBEARER" needs either token_url or token_file')
        oauth = self.token_url or self.token_scope or self.token_file or self.sasl_extensions
        if oauth and self.sasl != "OAUTHBEARER":
            raise ValueError('a token and its extensions need sasl = "OAUTHBEARER"')
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together")
        if self.sasl in ("GSSAPI", "AWS_MSK_IAM"):
            if self.client != "kafka-python":
                raise ValueError(f'sasl = "{self.sasl}" needs client = "kafka-python"')
        elif self.sasl and not (self.token_file or (self.username and self.password)):
            raise ValueError("sasl needs username, and a password in PRIORWATCH_KAFKA_PASSWORD")
        elif not self.sasl and self.username:
            raise ValueError('username needs sasl, such as "SCRAM-SHA-512"')
        return self
