"""``priorwatch fit``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from priorwatch.cli import options
from priorwatch.cli.printing import count, percent, say, table, warn
from priorwatch.engine.baseline import Baseline, dump_baselines
from priorwatch.engine.power import detectability
from priorwatch.runtime.reference import read_baselines
from priorwatch.settings.monitor import MonitorSettings
from priorwatch_connectors.files.sources import expand
from priorwatch_connectors.files.staging import staged

MOST_MODELS = 10
MOST_CLASSES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "logs", nargs="*", metavar="REFERENCE", help="labelled logs (default: as in --config)"
    )
    parser.add_argument(
        "--out", default="baseline.json", metavar="FILE", help="default: %(default)s"
    )
    options.add_options(
        parser, options.REFERENCE[1:], options.COSTS, options.MONITOR[:3], options.INPUT
    )


def run(args: Namespace) -> int:
    config, logs, out = options.config_from(args), expand(args.logs), Path(args.out)
    # A configuration may well name, as its reference, the baseline that is being refitted.
    inputs = [*logs, args.config or ""] if logs else options.input_files(config, args)
    inputs += [model.reference or "" for model in config.models.values()]
    with staged(out.parent, [out.name], inputs) as folder:
        baselines = read_baselines(config, files=logs)
        (folder / out.name).write_bytes(dump_baselines(baselines))
    for index, (name, baseline) in enumerate(baselines.items()):
        if index < MOST_MODELS:
            say(describe(name, baseline), *_calibration(baseline))
            say(*_detection(baseline, config.monitor), "")
        warn(f"{name}: {message}" for message in baseline.warnings)
    if len(baselines) > MOST_MODELS:
        say(f"and {count(len(baselines) - MOST_MODELS, 'more model')}")
    say(f"baseline in {out}")
    return 0


def describe(name: str, baseline: Baseline) -> str:
    """One line on what a baseline was made from."""
    source = count(baseline.rows, "reference row") if baseline.rows else "a training prior"
    segments = f", {count(len(baseline.segments), 'segment')}" if baseline.segments else ""
    return f"model {name}: {len(baseline.classes.names):,} classes{segments}, from {source}"


def _calibration(baseline: Baseline) -> list[str]:
    quality: dict[str, Any] = baseline.quality
    if "before" not in quality:
        return []
    rows = [["", "before", "after"]]
    for key in ("log_loss", "brier", "calibration_error"):
        figures = (f"{quality[stage][key]:.4f}" for stage in ("before", "after"))
        rows.append([key.replace("_", " ").replace("brier", "Brier score"), *figures])
    title = (
        f"calibration: {quality['method']}; the scores explain {quality['r2']:.0%} of the variance"
    )
    return ["", title, *table(rows)]


def _detection(baseline: Baseline, settings: MonitorSettings) -> list[str]:
    def reach(share: float | None, rows: float | None) -> list[str]:
        return ["cannot show", "-"] if share is None else [percent(share), about(rows)]

    def about(rows: float | None) -> str:
        return "cannot show" if rows is None else f"{float(f'{rows:.2g}'):,.0f}"

    if not baseline.rows:
        return ["with no reference rows, the shifts that can be detected cannot be predicted"]
    found = detectability(baseline, settings)
    rows = [["class", "share", "rise to", "rows", "fall to", "rows", "rows for doubled odds"]]
    if len(found) > MOST_CLASSES:
        found = sorted(found, key=lambda each: each.prior)
    for each in found[:MOST_CLASSES]:
        rows.append(
            [
                each.name,
                percent(each.prior),
                *reach(each.smallest_rise, each.rows_for_smallest_rise),
                *reach(each.smallest_fall, each.rows_for_smallest_fall),
                about(each.rows_to_double),
            ]
        )
    title = f"smallest shifts that alert, at one false alarm per {settings.false_alarms:,} rows:"
    more = [f"  and {len(found) - MOST_CLASSES:,} commoner classes"] * (len(found) > MOST_CLASSES)
    return ["", title, *table(rows), *more]
