"""``priorwatch check``: everything that the daemon does at start-up, without starting."""

from argparse import ArgumentParser, Namespace

from priorwatch.cli import options
from priorwatch.cli.printing import say, warn
from priorwatch.config import Config
from priorwatch.costs import findings
from priorwatch.engine.pipeline import Engine
from priorwatch.errors import InputError
from priorwatch.report.reference import MOST_MODELS, describe
from priorwatch.runtime.daemon.alerting import build_hooks, send_test_alert, unheard
from priorwatch.runtime.loading import cost_tables, load_catalog, mismatches
from priorwatch.runtime.reading.span import stream_span
from priorwatch.settings import flags
from priorwatch.settings.costs import CostSettings
from priorwatch.words import count
from priorwatch_connectors.files.sources import expand


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the same as --config FILE")
    parser.add_argument(
        "--test-alert", action="store_true", help="open and resolve a test incident on every hook"
    )
    options.add_options(parser, *flags.EVERYTHING)


def run(args: Namespace) -> int:
    args.config = args.file or args.config
    config = options.config_from(args)
    if config == Config() and not args.config:
        raise InputError("nothing to check: give --config FILE")
    hooks = build_hooks(config.hooks)
    if config.labels.file:
        expand([config.labels.file])
    stream_span(config)
    if config.reference_until:
        _check_costs("costs", config.costs, _classes_in(config.costs))
        warn(["the reference is the first part of the log, so it has not been checked"])
    elif config.reference or config.training_prior or config.models:
        _check_models(config)
    else:
        _check_costs("costs", config.costs, _classes_in(config.costs))
        warn(["no reference is set, so it must be given with --reference or --training-prior"])
    if hooks:
        say(f"hooks: {', '.join(hooks)}")
    if args.test_alert:
        _test_hooks(config)
    say("the configuration is valid")
    return 0


def _check_models(config: Config) -> None:
    catalog = load_catalog(config)
    Engine(catalog)
    warn(mismatches(config, catalog) + unheard(config.hooks, catalog))
    tables = {}
    for index, (name, model) in enumerate(catalog.models.items()):
        if index < MOST_MODELS:
            threshold = model.costs.threshold
            rule = "" if threshold is None else f"; threshold {threshold:.4g}"
            say(describe(name, model.baseline) + rule)
        warn(f"{name}: {message}" for message in model.baseline.warnings)
        for place, settings in cost_tables(config, name).values():
            tables[place, model.baseline.classes.names] = settings
    if len(catalog.models) > MOST_MODELS:
        say(f"and {count(len(catalog.models) - MOST_MODELS, 'more model')}")
    for (place, classes), settings in tables.items():
        _check_costs(place, settings, classes)


def _classes_in(costs: CostSettings) -> tuple[str, ...]:
    """With no reference to name the classes, take them from the matrix."""
    table = costs.matrix or costs.benefits or {}
    names = tuple(dict.fromkeys(name for row in table.values() for name in row if name != "*"))
    if not table or not all("*" in row for row in table.values()):
        return names or ("0", "1")
    return names if set(names) == set(table) else (*names, "(others)")


def _check_costs(place: str, settings: CostSettings, classes: tuple[str, ...]) -> None:
    for level, message in findings(settings, classes):
        if level == "error":
            raise InputError(f"{place}: {message}")
        warn([f"{place}: {message}"])


def _test_hooks(config: Config) -> None:
    if not config.hooks:
        raise InputError("--test-alert needs [[hooks]] in the configuration")
    errors = send_test_alert(config.hooks)
    say(*(f"test alert to {name}: {error or 'delivered'}" for name, error in errors.items()))
    if failed := [name for name, error in errors.items() if error]:
        raise InputError(f"the test alert did not reach {', '.join(failed)}")
