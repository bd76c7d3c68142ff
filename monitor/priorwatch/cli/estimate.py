"""``priorwatch estimate``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from priorwatch.cli import options
from priorwatch.cli.closing import close, estimate_lines
from priorwatch.runtime.offline.estimate import estimate
from priorwatch.runtime.offline.results import FILES
from priorwatch.settings import flags
from priorwatch_connectors.files.sources import expand
from priorwatch_connectors.files.staging import staged


def add_arguments(parser: ArgumentParser) -> None:
    options.add_logs(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where the results go")
    options.add_options(parser, flags.REFERENCE, flags.SPAN, flags.COSTS, flags.LIMITS, flags.INPUT)


def run(args: Namespace) -> int:
    config, logs = options.config_from(args), expand(args.logs)
    with staged(Path(args.out), FILES, [*logs, *options.input_files(config, args)]) as folder:
        summary = estimate(logs, config, folder)
    close(summary, estimate_lines(summary), args.out)
    return 0
