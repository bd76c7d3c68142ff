"""``priorwatch fit``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from priorwatch.cli import options
from priorwatch.cli.printing import say, table, warn
from priorwatch.engine.reference.audit import audit_yield
from priorwatch.engine.reference.baseline import Baseline, dump_baselines
from priorwatch.engine.shift.detectability import detectability
from priorwatch.errors import InputError
from priorwatch.report.inputs import input_lines
from priorwatch.report.markup import FILE, is_foreign
from priorwatch.report.reference import (
    KIND,
    LOSSES,
    MOST_CLASSES,
    MOST_MODELS,
    describe,
    detection_rows,
    reference_page,
    share_note,
)
from priorwatch.report.variation import normal_variation
from priorwatch.runtime.loading import read_baselines
from priorwatch.settings import flags
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.words import count, sources
from priorwatch_connectors.files.sources import expand
from priorwatch_connectors.files.staging import staged

_AUDITED_EVENTS = 100_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "logs", nargs="*", metavar="REFERENCE", help="labelled logs (default: as in --config)"
    )
    parser.add_argument(
        "--out", default="baseline.json", metavar="FILE", help="default: %(default)s"
    )
    options.add_options(
        parser,
        flags.REFERENCE[1:],
        flags.SPAN,
        flags.GRADING_LABELS,
        flags.COSTS,
        flags.MONITOR[:3],
        flags.INPUT,
    )


def run(args: Namespace) -> int:
    config, logs, out = options.config_from(args), expand(args.logs), Path(args.out)
    if not logs and (args.since or args.until or args.reference_until):
        raise InputError("name the log whose rows are to be picked, as in: fit LOG --until TIME")
    # A configuration may well name, as its reference, the baseline that is being refitted.
    inputs = (
        [*logs, args.config or "", config.labels.file or ""]
        if logs
        else options.input_files(config, args)
    )
    inputs += [model.reference or "" for model in config.models.values()]
    # The report's place is not one that the user chose, so nothing of theirs is replaced there.
    places = (out.parent / name for name in (FILE, f"{out.stem}-{FILE}"))
    report = next((path for path in places if path != out and not is_foreign(path, KIND)), None)
    with staged(out.parent, [out.name, *([report.name] if report else [])], inputs) as folder:
        baselines = read_baselines(config, files=logs)
        (folder / out.name).write_bytes(dump_baselines(baselines))
        if report:
            (folder / report.name).write_bytes(
                reference_page(baselines, config.monitor, sources(logs))
            )
    for index, (name, baseline) in enumerate(baselines.items()):
        if index < MOST_MODELS:
            say(describe(name, baseline), *_calibration(baseline))
            say("", *normal_variation(baseline) if baseline.rows else ())
            say(*input_lines(baseline))
            say(*_detection(baseline, config.monitor))
            say(*_audits(baseline, config.labels.audit_rate), "")
        warn(f"{name}: {message}" for message in baseline.warnings)
    if len(baselines) > MOST_MODELS:
        say(f"and {count(len(baselines) - MOST_MODELS, 'more model')}")
    say(f"baseline in {out}")
    if report:
        say(f"report in {report}")
    else:
        warn([f"no report was written: {out.parent / FILE} is another file"])
    return 0


def _calibration(baseline: Baseline) -> list[str]:
    quality: dict[str, Any] = baseline.quality
    if "before" not in quality:
        return []
    rows = [["", "before", "after"]]
    for key in LOSSES:
        figures = (f"{quality[stage][key]:.4f}" for stage in ("before", "after"))
        rows.append([key.replace("_", " ").replace("brier", "Brier score"), *figures])
    title = (
        f"calibration: {quality['method']}; the scores explain {quality['r2']:.0%} of the variance"
    )
    return ["", title, *table(rows)]


def _audits(baseline: Baseline, own_rate: float | None) -> list[str]:
    if not baseline.rows:
        return []
    name = baseline.classes.names[baseline.prior.argmin()]
    rows = [["--audit-rate", "labels", f"share of {name!r}", "its recall"]]
    for rate in sorted({0.001, 0.01, 0.05, own_rate or 0.01}):
        found = audit_yield(baseline, rate, _AUDITED_EVENTS)
        errors = f"+-{found.share_error:.2%}", f"+-{min(found.recall_error, 1):.1%}"
        rows.append([f"{rate:g}", f"{found.labels:,.0f}", *errors])
    return ["", f"what an audit would measure, for each {_AUDITED_EVENTS:,} events:", *table(rows)]


def _detection(baseline: Baseline, settings: MonitorSettings) -> list[str]:
    if not baseline.rows:
        return ["with no reference rows, the shifts that can be detected cannot be predicted"]
    found = detectability(baseline, settings)
    rows = [["class", "share", "rise to", "rows", "fall to", "rows", "rows for doubled odds"]]
    rows += detection_rows(found)
    title = f"smallest shifts that alert, at one false alarm per {settings.false_alarms:,} rows:"
    more = [f"  and {len(found) - MOST_CLASSES:,} commoner classes"] * (len(found) > MOST_CLASSES)
    return ["", title, *table(rows), *more, *filter(None, [share_note(baseline)])]
