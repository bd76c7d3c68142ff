"""Measures a model on a log: the work behind ``priorwatch evaluate``."""

from collections.abc import Sequence
from itertools import chain

from priorwatch.config import Config
from priorwatch.errors import InputError
from priorwatch.runtime.evaluate.classification import evaluate_classifier
from priorwatch.runtime.evaluate.regression import evaluate_forecasts
from priorwatch.runtime.evaluate.result import Evaluation
from priorwatch.runtime.loading import cost_fields
from priorwatch.runtime.reading.columns import Decoder, find
from priorwatch.runtime.reading.logfile import Source, read_logs
from priorwatch.settings.evaluate import EvaluateOptions, RegressionOptions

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
    if options.classification and options.regression:
        raise InputError("the options of classification and of regression cannot be mixed")
    regression = options.regression or RegressionOptions()
    targets = (regression.y_true, regression.y_pred)
    # No figure depends on time, so a bad time is no reason to leave a row out.
    decoder = Decoder(
        config.input.model_copy(update={"time": ""}), [*cost_fields(config), *targets]
    )
    chunks = logs(decoder, ()) if callable(logs) else read_logs(logs, decoder, needs=())
    if (first := next(chunks, None)) is None:
        raise InputError("the log is empty")
    columns = {**first.rows.nested, **first.rows.columns}
    forecasts = all(find(name, columns) for name in targets)
    scored = find(config.input.score, columns) or len(first.events.class_names) > 1
    if options.regression or (forecasts and not scored and not options.classification):
        return evaluate_forecasts(chain([first], chunks), config, options)
    result = evaluate_classifier(chain([first], chunks), config, options)
    if forecasts and config.input.score not in targets:
        result.warnings.append("y_true and y_pred were not evaluated; --regression does that")
    return result
