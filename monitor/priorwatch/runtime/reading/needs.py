"""Which columns a configuration needs of events, and of late labels."""

from datetime import timedelta

from priorwatch.config import Config
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import named_columns
from priorwatch.settings.input import InputSettings


def needed_columns(config: Config) -> list[str]:
    """The ``[input]`` settings whose columns the configuration relies on."""
    needs = ["score", *named_columns(config.input, "time", "model", "version", "segment")]
    needs += named_columns(config.input, "predicted")
    if config.labels.file:
        needs.append("id")
    elif config.labels.delay is not None or config.labels.default_label is not None:
        needs.append("label")
    if any(isinstance(w, timedelta) for w in (config.labels.delay, config.labels.default_after)):
        needs.append("time")
    return needs if config.models else [*needs, "fields"]


def label_decoder(settings: InputSettings) -> Decoder:
    """Reads late labels: only their ids, classes and times."""
    unread = dict.fromkeys(("score", "class_prefix", "model", "version", "segment"), "")
    return Decoder(settings, ids=True).changed(**unread, predicted="", classes=None)
