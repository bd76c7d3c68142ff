"""Measures a model on a log: the work behind ``priorwatch evaluate``."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from priorwatch.config import Config
from priorwatch.errors import InputError
from priorwatch.runtime.evaluate.classification import evaluate_classifier
from priorwatch.runtime.evaluate.regression import evaluate_forecasts
from priorwatch.runtime.evaluate.result import Evaluation
from priorwatch.runtime.loading import cost_fields, own_baselines
from priorwatch.runtime.reading.columns import Decoder, find
from priorwatch.runtime.reading.label_book import labelled_source
from priorwatch.runtime.reading.logfile import Source, read_logs
from priorwatch.runtime.reading.span import stream_span
from priorwatch.settings.evaluate import EvaluateOptions, RegressionOptions
from priorwatch_connectors.files.sources import copy_pipes

__all__ = ["Evaluation", "evaluate"]


def evaluate(
    logs: Sequence[str] | Source,
    config: Config | None = None,
    options: EvaluateOptions | None = None,
) -> Evaluation:
    """Evaluate files, folders or patterns. The figures are exact for the rows read.

    A log is taken for regression if it has the true and forecast columns and no scores.
    """
    config, options = config or Config(), options or EvaluateOptions()
    if callable(logs):
        return _evaluate(logs, config, options)
    if config.reference_until is None and config.labels.default_label is None:
        return _evaluate(partial(read_logs, logs), config, options)
    with TemporaryDirectory() as folder:  # The log is read twice.
        copies = copy_pipes(logs, Path(folder))
        return _evaluate(partial(read_logs, logs, copies=copies), config, options)


def _evaluate(log: Source, config: Config, options: EvaluateOptions) -> Evaluation:
    if options.classification and options.regression:
        raise InputError("the options of classification and of regression cannot be mixed")
    regression = options.regression or RegressionOptions()
    targets = (regression.y_true, regression.y_pred)
    fields, span = [*cost_fields(config), *targets], stream_span(config)
    decoder = Decoder(config.input, fields, ids=bool(config.labels.file), audits=True)
    # No figure depends on time, so a bad time is no reason to leave a row out.
    timed = span.timed or isinstance(config.labels.default_after, timedelta)
    labelled = labelled_source(config, log)
    chunks = span.select(labelled(decoder if timed else decoder.changed(time=""), ()))
    if (first := next(chunks, None)) is None:
        raise InputError("the log is empty")
    columns = {**first.rows.nested, **first.rows.columns}
    forecasts = all(find(name, columns) for name in targets)
    scored = find(config.input.score, columns) or len(first.events.class_names) > 1
    if options.regression or (forecasts and not scored and not options.classification):
        return evaluate_forecasts(chain([first], chunks), config, options, log)
    result = evaluate_classifier(
        chain([first], chunks), config, options, own_baselines(config, log)
    )
    if forecasts and config.input.score not in targets:
        result.warnings.append("y_true and y_pred were not evaluated; --regression does that")
    return result
