"""One call for one whole batch."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from priorwatch.api import frames
from priorwatch.api.reader import Batch
from priorwatch.api.results import Result
from priorwatch.api.serving import score_reader
from priorwatch.api.setup import HOLDS_LABELS, configure, set_up, source_of, warn_of_segments
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.scorer import score
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.errors import InputError
from priorwatch.runtime.reading.span import stream_span
from priorwatch.settings.evaluate import EvaluateOptions
from priorwatch_connectors.errors import ConnectorError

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
    return estimate_with(setup.catalog, score_reader(setup, span.timed).read(scores, {}, span))


def estimate_with(catalog: Catalog, batch: Batch) -> Result:
    """The same, for events that are already decoded."""
    warn_of_segments(catalog, batch.events, stacklevel=4)
    estimator = BatchEstimator(catalog)
    estimator.add(batch.events)
    estimates = estimator.finish()
    parts, rejects, _ = score(batch.events, catalog, estimator.book)
    return Result.of(batch, parts, rejects, estimates=estimates)


def evaluate(
    log: Any, label: Any = None, *, options: Mapping[str, Any] | None = None, **settings: Any
) -> "Evaluation":
    """Measure a model as ``priorwatch evaluate`` does: on a file, a frame, or scores and labels.

    ``settings`` are those of :class:`Monitor`, and ``options`` the fields of ``EvaluateOptions``.
    """
    from priorwatch.runtime.evaluate import evaluate as measure

    config, classes = configure(settings)
    try:
        chosen = EvaluateOptions.model_validate(options or {})
        if isinstance(log, str | os.PathLike):
            if label is not None:
                raise InputError(HOLDS_LABELS)
            return measure([os.fspath(log)], config, chosen)
        return measure(source_of(log, label, classes, config)[0], config, chosen)
    except (ValidationError, ConnectorError) as error:
        raise InputError(str(error)) from None
