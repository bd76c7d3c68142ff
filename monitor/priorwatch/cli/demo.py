"""``priorwatch demo``: a replay of a simulated fraud stream."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from priorwatch.cli import options
from priorwatch.cli.printing import say
from priorwatch.cli.replay import replay_into
from priorwatch.runtime.scenario import Scenario, write_log
from priorwatch.settings import flags
from priorwatch.words import percent
from priorwatch_connectors.files.staging import staged


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="priorwatch-demo", metavar="DIR", help="default: %(default)s"
    )
    options.add_options(parser, flags.COSTS, flags.LIMITS)


def run(args: Namespace) -> int:
    out, scenario = Path(args.out), Scenario()
    reference, stream = "reference.parquet", "stream.parquet"
    args.reference = str(out / reference)
    if not args.config and getattr(args, "costs.fn") is None:
        setattr(args, "costs.fn", "10")
    config = options.config_from(args)
    say(
        f"A simulated fraud model scores {scenario.rows:,} payments. At payment {scenario.at:,} "
        f"fraud rises from {percent(scenario.prior)} to {percent(scenario.shifted_prior)}.",
        "priorwatch sees only the scores. The labels just grade the result.",
        "",
    )
    with staged(out, [reference, stream]) as folder:
        write_log(scenario.reference(50_000), folder / reference)
        write_log(scenario.stream(), folder / stream)
    replay_into(args.out, [str(out / stream)], config, [])
    say("", "The same on a log of your own:")
    say("  priorwatch replay LOG --reference LABELLED_LOG --cost-fp 1 --cost-fn 10 --out results")
    return 0
