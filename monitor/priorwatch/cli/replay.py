"""``priorwatch replay``."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from priorwatch.cli import options
from priorwatch.cli.closing import close
from priorwatch.cli.printing import say
from priorwatch.config import Config
from priorwatch.errors import InputError
from priorwatch.report.markup import FILE
from priorwatch.runtime.offline.replay import FILES
from priorwatch.runtime.offline.reporting import replay_with_report
from priorwatch.settings import flags
from priorwatch_connectors.files.sources import expand
from priorwatch_connectors.files.staging import staged


def add_arguments(parser: ArgumentParser) -> None:
    options.add_logs(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where the results go")
    parser.add_argument("--hooks", action="store_true", help="send alerts to the configured hooks")
    options.add_options(parser, flags.PERIODS, *flags.EVERYTHING)


def run(args: Namespace) -> int:
    config = options.config_from(args)
    if args.hooks and not config.hooks:
        raise InputError("--hooks needs a --config file with [[hooks]] in it")
    inputs = options.input_files(config, args)
    replay_into(args.out, expand(args.logs), config, inputs, hooks=args.hooks)
    return 0


def replay_into(
    out: str, logs: list[str], config: Config, inputs: list[str], *, hooks: bool = False
) -> None:
    """Replay, put the results in place and print the closing lines."""
    with ExitStack() as stack:
        folder = stack.enter_context(staged(Path(out), FILES, [*logs, *inputs]))
        send = None
        if hooks:
            from priorwatch.runtime.daemon.alerting import replay_hooks

            send = stack.enter_context(replay_hooks(config.hooks))
        summary, lines = replay_with_report(logs, config, folder, send)
    close(summary, lines, out)
    say(f"report in {Path(out) / FILE}")
