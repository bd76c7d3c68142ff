"""``priorwatch simulate``."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from priorwatch.cli import options
from priorwatch.cli.printing import say
from priorwatch.errors import InputError
from priorwatch.runtime.scenario import SHAPES, Scenario, produce, write_log
from priorwatch.settings.flags import KAFKA
from priorwatch.words import count
from priorwatch_connectors.files.staging import staged


def _between(low: float, high: float, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise ArgumentTypeError(f"expected a number from {low:,} to {high:,}")
        return value

    return number


def _classes(text: str) -> tuple[str, ...]:
    names = range(min(int(text), 1001)) if text.isdecimal() else map(str.strip, text.split(","))
    classes = tuple(dict.fromkeys(filter(None, map(str, names))))
    if not 2 <= len(classes) <= 1000:
        raise ArgumentTypeError("expected a count from 2 to 1,000, or names with commas between")
    return classes


def add_arguments(parser: ArgumentParser) -> None:
    add, rows, share = parser.add_argument, _between(1, 10**12), _between(0.00001, 0.99999, float)
    add("--out", default="simulated", metavar="DIR", help="default: %(default)s")
    add("--format", default="csv", choices=("csv", "jsonl", "parquet"), help="default: csv")
    add("--rows", default=200_000, type=rows, help="of the stream (default: %(default)s)")
    add("--reference-rows", default=50_000, type=rows, metavar="ROWS", help="default: %(default)s")
    add("--shape", default="step", choices=SHAPES, help="of the shift (default: step)")
    add("--at", type=_between(0, 10**12), metavar="ROW", help="where it starts (default: halfway)")
    add("--classes", default="2", type=_classes, help="a count, or names: billing,sales,tech")
    add("--prior", type=share, help="the last class's share (default: 0.02 of two, else equal)")
    add("--shifted-prior", type=share, metavar="SHARE", help="its new share (default: tripled)")
    add("--separation", type=_between(0, 50, float), help="of the classes, in standard deviations")
    add("--models", default=1, type=_between(1, 10_000), help="of which the first shifts")
    add("--segments", default=1, type=_between(1, 10_000), help="of which the first shifts")
    add(
        "--rate",
        type=_between(0.001, 10**7, float),
        help="events a second (default: 1; Kafka: 1000)",
    )
    add("--repeat", action="store_true", help="on Kafka, start again at the end until stopped")
    add("--seed", default=0, type=_between(0, 2**63), help="default: 0")
    options.add_options(parser, KAFKA[:3])


def _scenario(args: Namespace, rate: float) -> Scenario:
    classes = len(args.classes)
    prior = args.prior or (0.02 if classes == 2 else 1 / classes)
    return Scenario(
        rows=args.rows,
        classes=args.classes,
        prior=prior,
        shifted_prior=args.shifted_prior or min(3 * prior, (1 + prior) / 2),
        shape=args.shape,
        at=args.rows // 2 if args.at is None else args.at,
        # More classes must lie further apart for the model to be as accurate.
        separation=2.5 + 0.6 * math.log(classes / 2)
        if args.separation is None
        else args.separation,
        rate=args.rate or rate,
        models=args.models,
        segments=args.segments,
        seed=args.seed,
    )


def run(args: Namespace) -> int:
    kafka, out = options.config_from(args).kafka, Path(args.out)
    live = bool(kafka.brokers or kafka.topic)
    if args.repeat and not live:
        raise InputError("--repeat needs --brokers and --topic")
    scenario = _scenario(args, 1000 if live else 0.1 if args.shape == "daily" else 1)
    logs = {f"reference.{args.format}": scenario.reference(args.reference_rows)}
    if not live:
        logs[f"stream.{args.format}"] = scenario.stream()
    with staged(out, logs) as folder:
        for name, batches in logs.items():
            write_log(batches, folder / name)
    say(*(f"wrote {out / name}" for name in logs))
    if live:
        sent = produce(scenario.stream(repeat=args.repeat), kafka, scenario.rate)
        say(f"sent {count(sent, 'event')} to {kafka.topic}")
    return 0
