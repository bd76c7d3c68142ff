"""One call for one whole batch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from priorwatch.api import frames
from priorwatch.api.keywords import TASKS, as_keywords, configure, keywords_in_errors, with_label
from priorwatch.api.reader import Batch
from priorwatch.api.results import Result
from priorwatch.api.serving import score_reader
from priorwatch.api.setup import HOLDS_LABELS, set_up, source_of, warn_of_segments
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.convertible import Records
from priorwatch.engine.scorer import score
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.errors import InputError
from priorwatch.runtime.reading.span import stream_span
from priorwatch.settings.evaluate import EvaluateOptions

if TYPE_CHECKING:
    from priorwatch.runtime.evaluate import Evaluation


def estimate(scores: Any, reference: Any = None, label: Any = None, **settings: Any) -> Result:
    """Estimate the class shares of a whole batch, and correct every row by them.

    The other arguments are those of :class:`Monitor`. The answer is the result's ``estimate``.
    With ``since``, ``until`` or ``reference_until``, the result has only the rows that they pick.
    """
    scores = frames.in_memory(scores, "")
    setup = set_up(reference, label, settings, log=scores)
    span = stream_span(setup.config)
    return estimate_with(
        setup.catalog, score_reader(setup, span.timed, inputs=True).read(scores, {}, span)
    )


def estimate_with(catalog: Catalog, batch: Batch) -> Result:
    """The same, for events that are already decoded."""
    warn_of_segments(catalog, batch.events, stacklevel=4)
    estimator = BatchEstimator(catalog)
    estimator.add(batch.events)
    estimates = estimator.finish()
    scoring = score(batch.events, catalog, estimator.book)
    return Result.of(batch, scoring.decided, scoring.rejects, estimates=Records(estimates))


def evaluate(
    log: Any, label: Any = None, *, options: Mapping[str, Any] | None = None, **settings: Any
) -> "Evaluation":
    """Measure a model as ``priorwatch evaluate`` does: on a file, a frame, or scores and labels.

    ``settings`` are those of :class:`Monitor`, and the command's own flags, such as ``beta``.
    ``options`` gives the latter as the fields of ``EvaluateOptions`` instead.
    """
    from priorwatch.runtime.evaluate import evaluate as measure

    chosen = _options(options or {}, settings)
    label, rest = with_label(label, settings)
    config, classes = configure(rest)
    with keywords_in_errors():
        if not isinstance(log, str | os.PathLike):
            result = measure(source_of(log, label, classes, config)[0], config, chosen)
        elif label is None:
            result = measure([os.fspath(log)], config, chosen)
        else:
            raise InputError(HOLDS_LABELS)
    return replace(result, warnings=list(map(as_keywords, result.warnings)))


def _options(given: Mapping[str, Any], settings: dict[str, Any]) -> EvaluateOptions:
    """Take the keywords of an evaluation out of ``settings``."""
    tree = {"regression": {}, **given} if settings.pop("regression", False) else dict(given)
    for name in [name for name in settings if name in TASKS or name in ("beta", "model")]:
        if (value := settings.pop(name)) is not None:
            task = TASKS.get(name)
            tree |= {task: {**(tree.get(task) or {}), name: value}} if task else {name: value}
    try:
        return EvaluateOptions.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{first['loc'][:2][-1]}: {reason}") from None
