"""Settings of the Kafka daemon."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from priorwatch.settings.base import Duration, Section

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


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

    format: Literal["json", "avro"] = "json"
    predictions: str | None = None
    """The dotted path of the list, where one message holds many predictions."""
    registry_url: SecretStr | None = None
    """The schema registry, for Avro. It may hold ``user:password@``."""

    tls: bool = False
    ca_file: str | None = None
    """Unset: the system's certificate authorities."""
    cert_file: str | None = None
    key_file: str | None = None
    key_password: SecretStr | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "AWS_MSK_IAM"] | None = None
    username: str | None = None
    password: SecretStr | None = None

    @property
    def uses_tls(self) -> bool:
        """Naming a certificate turns TLS on, so that it is never silently ignored."""
        return self.tls or bool(self.ca_file or self.cert_file)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.format == "avro" and self.registry_url is None:
            raise ValueError('format = "avro" needs registry_url')
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together")
        if self.sasl in ("GSSAPI", "AWS_MSK_IAM"):
            if self.client != "kafka-python":
                raise ValueError(f'sasl = "{self.sasl}" needs client = "kafka-python"')
        elif self.sasl and not (self.username and self.password):
            raise ValueError("sasl needs username, and a password in PRIORWATCH_KAFKA_PASSWORD")
        elif not self.sasl and self.username:
            raise ValueError('username needs sasl, such as "SCRAM-SHA-512"')
        return self
