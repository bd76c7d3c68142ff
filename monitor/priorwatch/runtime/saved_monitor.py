"""The file that ``Monitor.save`` writes: settings, baselines and state, as versioned data."""

import json
from typing import NamedTuple

import msgspec

from priorwatch.config import Config, load_config
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Alert
from priorwatch.engine.reference.baseline import dump_baselines, load_baselines
from priorwatch.engine.stored.codec import pack, unpack
from priorwatch.errors import InputError
from priorwatch.runtime.loading import load_catalog

_SETTINGS = {"input", "costs", "monitor", "limits", "labels", "models"}
"""None of these holds a secret."""


class _Saved(msgspec.Struct):
    settings: str
    classes: list[str] | None
    baselines: bytes
    engine: bytes
    alerts: bytes


class SavedMonitor(NamedTuple):
    """All that a monitor needs to go on. The baselines are in the engine's catalog."""

    config: Config
    classes: list[str] | None
    engine: Engine
    alerts: list[Alert]

    def encode(self) -> bytes:
        """The file's bytes."""
        tree = self.config.model_dump(include=_SETTINGS, exclude_unset=True)
        for own in tree.get("models", {}).values():
            own.update(reference=None, training_prior=None)
        models = self.engine.catalog.models
        saved = _Saved(
            json.dumps(tree, default=lambda span: f"{span.total_seconds():f}s"),
            self.classes,
            dump_baselines({key: model.baseline for key, model in models.items()}),
            self.engine.snapshot(),
            msgspec.json.encode(self.alerts),
        )
        return pack("monitor", saved, compress=True)

    @classmethod
    def decode(cls, data: bytes) -> "SavedMonitor":
        """Read what :meth:`encode` wrote, in this release or an earlier one."""
        saved = unpack("monitor", data, _Saved)
        try:
            alerts = msgspec.json.decode(saved.alerts, type=list[Alert])
        except msgspec.DecodeError as error:
            raise InputError(f"the saved monitor is damaged: {error}") from None
        config = load_config(None, json.loads(saved.settings))
        catalog = load_catalog(config, fitted=load_baselines(saved.baselines))
        return cls(config, saved.classes, Engine.restore(catalog, saved.engine), alerts)
