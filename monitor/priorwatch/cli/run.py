"""``priorwatch run``: the daemon, on a Kafka topic or a growing file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from priorwatch.cli import options
from priorwatch.config import Config
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.logs import configure_logs
from priorwatch.runtime.daemon.routes import serving
from priorwatch.runtime.daemon.services import Services, load_and_warn
from priorwatch.settings import flags
from priorwatch.settings.flags import KAFKA

_DAEMON: flags.Flags = (
    *KAFKA,
    ("--delivery", "kafka.delivery", "MODE", "exactly-once (default) or at-least-once"),
    ("--labels-topic", "labels.topic", "TOPIC", "late labels to join by id"),
    ("--olddir", "input.olddir", "DIR", "with --follow: another folder that holds rotations"),
    ("--http", "http.listen", "[HOST:]PORT", "serve a live page and metrics (default: 127.0.0.1)"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--follow", type=Path, metavar="FILE", help="a growing CSV or JSON Lines file")
    add("--out", type=Path, metavar="DIR", help="with --follow: where results and state go")
    add("--refit", action="store_true", help="start a model afresh if its baseline has changed")
    add("--log-level", default="info", choices=("debug", "info", "warning", "error"))
    options.add_options(parser, _DAEMON, *flags.EVERYTHING)


def run(args: Namespace) -> int:
    config = options.config_from(args)
    if (args.follow is None) != (args.out is None):
        raise InputError("--follow FILE and --out DIR go together")
    if args.follow and (vars(args)["kafka.brokers"] or vars(args)["kafka.topic"]):
        raise InputError("give either --follow, or --brokers and --topic")
    if not (args.follow or (config.kafka.brokers and config.kafka.topic)):
        raise InputError("give --brokers and --topic, or --follow FILE and --out DIR")
    config, load = _completed(config, args), lambda: _completed(options.config_from(args), args)
    configure_logs(args.log_level)
    with Services(config, load) as services, serving(services):
        catalog = services.catalog = load_and_warn(config)
        if args.follow:
            from priorwatch.runtime.daemon.follow.daemon import run_follow

            run_follow(config, catalog, services, args.follow, args.out, args.refit)
        else:
            from priorwatch.runtime.daemon.kafka.daemon import run_kafka

            run_kafka(config, catalog, services, args.refit)
    return 0


def _completed(config: Config, args: Namespace) -> Config:
    if args.follow:
        from priorwatch.runtime.daemon.follow.reference import with_own_reference

        return with_own_reference(config, args.follow, args.out)
    if config.reference_until or config.since or config.until:
        raise InputError("--reference-until, --since and --until pick rows of a file, not a topic")
    return config
