"""``priorwatch evaluate``: measure a classifier, or a forecast of rare extremes, on a log."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from priorwatch.cli.options import add_logs, add_options, config_from, input_files
from priorwatch.cli.printing import say, table, warn
from priorwatch.errors import InputError
from priorwatch.report.evaluation import evaluation_page, figure_rows
from priorwatch.report.markup import FILE
from priorwatch.runtime.evaluate import Evaluation, evaluate
from priorwatch.settings.evaluate import EvaluateOptions
from priorwatch.settings.flags import COSTS, GRADING_LABELS, INPUT, REFERENCE, SPAN
from priorwatch.words import sources
from priorwatch_connectors.files.staging import staged

_OPTIONS = {
    "classification": {
        "threshold": ("P", "flag from this probability (default: 0.5, or as the costs say)"),
        "negatives_kept": ("SHARE", "repair a model trained with this share of its negatives"),
        "relevance": ("HOW", "weigh classes: prevalence, a=1,b=0.5,*=0.1, c<b<a or c<a,c<b"),
    },
    "regression": {
        "y_true": ("COLUMN", "the true value (default: y_true)"),
        "y_pred": ("COLUMN", "its forecast (default: y_pred)"),
        "control_points": (
            "POINTS",
            "value:relevance[:slope], as in --control-points=-5:1,0:0,4:1",
        ),
        "tails": ("TAILS", "without points, the box plot's relevant tails: both, high or low"),
        "whisker": ("IQRS", "the box plot's whisker length (default: 1.5)"),
        "event_relevance": ("LEVEL", "the relevance from which a value is extreme (default: 0.8)"),
        "miss_weight": ("SHARE", "the weight of misses against false alarms (default: 0.5)"),
        "error_tolerance": (
            "ERROR",
            "the error that makes a forecast worthless (default: derived)",
        ),
    },
}
_OWN_SCORES = ("calibrated", "corrected")


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_logs(parser)
    parser.add_argument("--json", action="store_true", help="print one flat JSON object")
    parser.add_argument("--curves", action="store_true", help="JSON, with the curves' points added")
    parser.add_argument("--out", metavar="DIR", help=f"also write {FILE} there")
    parser.add_argument("--beta", default=1.0, help="recall's weight in F-beta (default: 1)")
    parser.add_argument("--model", metavar="NAME", help="only the rows of this model")
    parser.add_argument(
        "--regression", action="store_true", help="evaluate y_true and y_pred, even beside scores"
    )
    for task, options in _OPTIONS.items():
        group = parser.add_argument_group(task)
        for name, (placeholder, text) in options.items():
            group.add_argument(_flag(name), metavar=placeholder, help=text)
    add_options(parser, REFERENCE, SPAN, GRADING_LABELS, COSTS, INPUT)


def run(args: Namespace) -> int:
    """Evaluate the logs, and print a table or JSON."""
    options, flags = _options(args), vars(args)
    stage = flags["input.score"] in _OWN_SCORES and not (args.reference or args.reference_until)
    if stage:
        # These columns come from replay: always probabilities, one for each of many classes.
        flags["input.class_prefix"] = flags["input.class_prefix"] or f"{flags['input.score']}_"
        flags["input.scale"] = flags["input.scale"] or "probability"
    config = config_from(args)
    if stage:
        # The configured reference describes the raw scores, not these.
        unset = {"reference": None, "training_prior": None}
        models = {name: own.model_copy(update=unset) for name, own in config.models.items()}
        rows = {"reference_until": None, "since": config.since or config.reference_until}
        config = config.model_copy(update={**unset, **rows, "models": models})
    elif flags["input.score"] == "corrected":
        raise InputError("--reference describes raw scores; leave it out with --score corrected")
    result = evaluate(args.logs, config, options)
    warn(result.warnings)
    if args.out:
        page = evaluation_page(
            result.facts, result.figures, result.curves, result.warnings, sources(args.logs)
        )
        with staged(Path(args.out), [FILE], [*args.logs, *input_files(config, args)]) as folder:
            (folder / FILE).write_bytes(page)
    if args.json or args.curves:
        curves = {name: curve.plain() for name, curve in result.curves.items()}
        print(json.dumps({**result.flat(), **({"curves": curves} if args.curves else {})}))
    else:
        say(*_lines(result), *[f"report in {Path(args.out, FILE)}"] if args.out else ())
    return 0


def _flag(name: object) -> str:
    return f"--{name}".replace("_", "-")


def _options(args: Namespace) -> EvaluateOptions:
    given: dict[str, Any] = {"regression": {}} if args.regression else {}
    for task, names in _OPTIONS.items():
        if chosen := {name: value for name in names if (value := getattr(args, name)) is not None}:
            given[task] = chosen
    try:
        return EvaluateOptions(beta=args.beta, model=args.model, **given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{_flag(first['loc'][:2][-1])}: {reason}") from None


def _lines(result: Evaluation) -> Iterator[str]:
    rows = figure_rows(result.facts, result.figures)
    for line, row in zip(table([row[:2] for row in rows]), rows, strict=True):
        yield f"{line}  {row[2]}".rstrip()
