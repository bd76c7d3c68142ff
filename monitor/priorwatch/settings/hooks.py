"""Settings of the alert hooks."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from priorwatch.settings.base import Duration, Section

AlertKind = Literal["prior_shift", "other_drift", "data_quality", "silence", "performance"]

_COMMON = {"type", "name", "kinds", "models", "timeout"}
_HTTP = {"url", "token", "ca_file"}
_KEYS = {
    "webhook": {*_HTTP, "secret"},
    "slack": _HTTP,
    "alertmanager": {*_HTTP, "severity", "labels"},
    "pagerduty": {*_HTTP, "severity", "routing_key"},
    "command": {"command"},
}


class HookSettings(Section):
    """``[[hooks]]``: one place where alerts are sent.

    Each secret may come from ``PRIORWATCH_HOOK_<NAME>_<KEY>`` instead. Those are read when the
    hook is used, so commands that send nothing do not need them.
    """

    type: Literal["webhook", "slack", "alertmanager", "pagerduty", "command"]
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    """Names the hook in logs, metrics and stored retries. Unset: its type."""
    kinds: Annotated[list[AlertKind], Field(min_length=1)] | None = None
    models: Annotated[list[str], Field(min_length=1)] | None = None
    timeout: Annotated[Duration, Field(le=timedelta(hours=1))] = timedelta(seconds=10)
    url: SecretStr | None = None
    token: SecretStr | None = None
    """Sent as a bearer token."""
    ca_file: str | None = None
    secret: SecretStr | None = None
    """The key that signs a webhook."""
    routing_key: SecretStr | None = None
    severity: Literal["critical", "error", "warning", "info"] = "warning"
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = Field(
        default_factory=dict
    )
    command: list[str] = Field(default_factory=list, repr=False)
    """The program and its arguments."""

    @model_validator(mode="after")
    def _keys_suit_type(self) -> Self:
        if stray := self.model_fields_set - _COMMON - _KEYS[self.type]:
            raise ValueError(f"a {self.type} hook has no {', '.join(sorted(stray))}")
        if self.type == "command" and not self.command:
            raise ValueError('a command hook needs command = ["program", "argument", ...]')
        return self
