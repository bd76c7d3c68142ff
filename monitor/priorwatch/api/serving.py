"""What a monitor and a client can both do: apply the policies that they hold."""

from collections.abc import Mapping
from typing import Any

from priorwatch.api.corrector import Corrector
from priorwatch.api.reader import Reader
from priorwatch.api.results import Correction, Result
from priorwatch.api.setup import Setup
from priorwatch.engine.policy.portable import portable
from priorwatch.engine.records import Policy
from priorwatch.errors import InputError
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import named_columns


def score_reader(setup: Setup, timed: bool = False, *, inputs: bool = False) -> Reader:
    """Reads only what correcting and deciding need."""
    config, catalog, classes = setup
    settings = config.input.model_copy(update={"time": config.input.time * timed, "label": ""})
    needs = ["score", *named_columns(settings, "model", "version", "segment")]
    needs += [] if config.models else ["fields"]
    return Reader(
        catalog,
        Decoder(settings, catalog.fields, ids=bool(catalog.audits), inputs=catalog.inputs * inputs),
        needs,
        classes,
    )


class Serving:
    """Its methods change nothing, never wait, and may be called from any thread."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._scores = setup, score_reader(setup)
        self._corrector = Corrector(setup.catalog, setup.classes)

    def _current(self) -> Corrector:
        return self._corrector

    def correct(
        self,
        score: Any,
        /,
        *,
        model: str | None = None,
        version: str | int | None = None,
        segment: str | int | None = None,
        **fields: float,
    ) -> Correction:
        """Correct and decide one event, or raise ``InputError`` if it is no valid one.

        ``score`` is the positive class's, or one for each class, in a sequence or by name.
        ``fields`` are those that the costs depend on.
        """
        if fields and (unknown := fields.keys() - self._setup.catalog.fields):
            raise InputError(f"no cost depends on a field {min(unknown)!r}")
        return self._current().route(model, version, segment, raw=True).correct(score, fields)

    def correct_many(self, scores: Any, /, **columns: Any) -> Result:
        """Correct and decide a batch, given as for :meth:`Monitor.update`."""
        return self._current().correct_many(self._scores.read(scores, columns))

    def audit(self, id: Any, score: Any, /, **where: Any) -> tuple[bool, float]:
        """Whether to send one event for labelling, and the chance of that, as the daemon has them.

        ``where`` is as for :meth:`correct`. It needs the daemon's ``audit_rate``.
        """
        if not self._setup.catalog.audits:
            raise InputError("there is no audit; give audit_rate=")
        scores = [score]
        if isinstance(score, Mapping):
            scores = [{f"{self._setup.config.input.class_prefix}{k}": v for k, v in score.items()}]
        result = self.correct_many(scores, id=[id], **where)
        if result.audit is None or result.audit_probability is None:
            raise InputError(result.rejects[0])
        return bool(result.audit[0]), float(result.audit_probability[0])

    def policy(
        self,
        model: str | None = None,
        *,
        version: str | int | None = None,
        segment: str | int | None = None,
    ) -> Policy:
        """The policy that such an event would be given now."""
        return self._current().route(model, version, segment).policy

    def portable_policy(self, model: str | None = None, **where: Any) -> dict[str, Any]:
        """The same as JSON holds it, with the ``rule`` by which any language can apply it."""
        return portable(self.policy(model, **where), self._setup.catalog)
