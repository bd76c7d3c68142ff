"""Evaluates numeric forecasts on their rare extremes."""

from collections.abc import Iterable, Iterator

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.config import Config
from priorwatch.metrics import Extremes, Figures, Relevance, UtilitySurface
from priorwatch.runtime.evaluate.result import Evaluation, Selection, requiring
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, Source, decode_rows, read_logs
from priorwatch.runtime.reading.span import reference_span
from priorwatch.settings.evaluate import EvaluateOptions, RegressionOptions

_ROWS_AT_ONCE = 2**17


def evaluate_forecasts(
    chunks: Iterable[Chunk], config: Config, options: EvaluateOptions, log: Source
) -> Evaluation:
    """The box plot is the reference's if there is one, so that logs can be compared."""
    wanted = options.regression or RegressionOptions()
    selection = Selection(options.model)
    y, forecast = _read(chunks, selection, (wanted.y_true, wanted.y_pred))
    facts = selection.facts(len(y))
    if wanted.control_points:
        relevance = Relevance(wanted.control_points)
    else:
        usual = y
        if config.reference or config.reference_until:
            decoder = Decoder(config.input, [wanted.y_true], reference=True)
            if config.reference:
                reference = read_logs([config.reference], decoder, needs=())
            else:
                reference = reference_span(config).select(log(decoder, ()))
            [usual] = _read(reference, Selection(None), (wanted.y_true,))
        relevance = Relevance.from_boxplot(usual, wanted.tails, wanted.whisker)

    surface = UtilitySurface(relevance, wanted.miss_weight, wanted.error_tolerance)
    extremes = Extremes(surface, wanted.event_relevance)
    for start in range(0, len(y), _ROWS_AT_ONCE):
        extremes.add(y[start : start + _ROWS_AT_ONCE], forecast[start : start + _ROWS_AT_ONCE])
    points = zip(relevance.values, relevance.levels, strict=True)
    facts["control_points"] = ",".join(f"{value:.10g}:{level:g}" for value, level in points)
    facts |= {"event_relevance": wanted.event_relevance, "beta": options.beta}
    warnings = selection.warnings()
    if not options.regression and np.isin(y, (0, 1)).all():
        warnings.append(
            "y_true is only 0 or 1; for a classifier, give --label y_true --score y_pred"
        )
    elif not relevance.levels.any():
        warnings.append("no value is relevant: the box plot has no outliers; give --control-points")
    curves = {name: curve.thinned() for name, curve in extremes.curves().items()}
    figures = extremes.figures(options.beta).include(_plain_record(extremes, y, forecast))
    return Evaluation("regression", facts, figures, curves, warnings)


def _plain_record(extremes: Extremes, y: Floats, forecast: Floats) -> Figures:
    """Recall by utility gives part marks, even to a constant. These show what it is worth."""
    relevance, median = extremes.surface.relevance, np.median(y)
    events = relevance(y) >= extremes.threshold
    y, forecast = y[events], forecast[events]
    caught = (relevance(forecast) >= extremes.threshold) & ((y > median) == (forecast > median))
    constant = Extremes(extremes.surface, extremes.threshold).add(y, np.full(len(y), median))
    recall = constant.figures()["recall"]
    return (
        Figures()
        .put("caught_events", int(caught.sum()), "")
        .put("no_skill_recall", np.nan if recall is None else recall, "no true value is extreme")
    )


def _read(chunks: Iterable[Chunk], selection: Selection, names: tuple[str, ...]) -> Floats:
    """``(columns, n)``: a box plot needs every value before the first can be judged."""
    parts = [np.empty((len(names), 0))]
    for events in requiring(_as_targets(chunks, names), (), names):
        rows = selection.finite(events, selection.rows(events), names)
        parts.append(np.array([events.fields[name][rows] for name in names]))
    return np.concatenate(parts, axis=1)


def _as_targets(chunks: Iterable[Chunk], names: tuple[str, ...]) -> Iterator[Chunk]:
    """Decode without the scores, and by the decimal mark under which more values can be read."""
    decoders: dict[str, Decoder] = {}
    for chunk in chunks:
        if chunk.source not in decoders:
            settings, unread = (
                chunk.decoder.settings,
                {"score": "", "class_prefix": "", "label": ""},
            )
            options = [
                Decoder(settings.model_copy(update={**unread, "decimal": mark}), names)
                for mark in settings.decimal or ".,"
            ]
            top = chunk.rows.slice(0, 1000)
            gaps = [np.isnan([*decode_rows(each, top).fields.values()]).sum() for each in options]
            decoders[chunk.source] = options[np.argmin(gaps)]
        yield chunk._replace(events=decode_rows(decoders[chunk.source], chunk.rows))
