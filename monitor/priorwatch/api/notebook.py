"""A replay in one call, and reports that show themselves in a notebook."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from priorwatch.api import frames
from priorwatch.api.keywords import as_keywords, configure, keywords_in_errors, warn, with_label
from priorwatch.api.setup import HOLDS_LABELS, Pathname, source_of
from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.convertible import Records, Tabular, records_table
from priorwatch.engine.records import Alert, Policy
from priorwatch.errors import InputError
from priorwatch.report.markup import FILE
from priorwatch.report.monitoring import run_page
from priorwatch.report.verdict.brief import brief
from priorwatch.runtime.daemon.history import View
from priorwatch.runtime.daemon.live import run_so_far
from priorwatch.runtime.loading import named_files
from priorwatch.runtime.offline.replay import FILES
from priorwatch.runtime.offline.reporting import replay_with_report
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.words import count
from priorwatch_connectors.files.sources import expand
from priorwatch_connectors.files.staging import replace_file, staged

_IN_MEMORY = {"log": "the data", "reference": "the reference", "labels": "the labels"}


class ReportPage:
    """One self-contained page. As the last line of a notebook's cell, it shows there."""

    def __init__(self, page: bytes, lines: list[str]) -> None:
        self.html, self._lines = page.decode(), list(map(as_keywords, lines))

    @keywords_in_errors()
    def save(self, path: Pathname) -> None:
        """Write the page to a file."""
        replace_file(path, self.html.encode())

    def __repr__(self) -> str:
        return "\n".join(self._lines)

    def _repr_html_(self) -> str:
        # In a frame of its own, neither the page's style nor its script can touch the notebook.
        return (
            '<iframe title="priorwatch report" sandbox="allow-scripts" '
            f'style="width:100%;height:56em;border:0" srcdoc="{escape(self.html)}"></iframe>'
        )


def report_so_far(view: View, catalog: Catalog, alerts: Sequence[Alert]) -> ReportPage:
    """The page of a monitor, which is the daemon's own but stands still."""
    followed = {status.model for status in view.statuses}
    last = {alert.id: alert for alert in alerts if alert.model not in followed}
    strays = [alert.to_dict() for alert in last.values() if alert.status == "firing"]
    run = run_so_far(view, catalog, strays)._replace(rejects=view.rejects)
    return ReportPage(run_page(run, "", kind="Monitor"), [*brief(run.models)])


class Replay(Tabular):
    """What ``priorwatch replay`` prints and writes. In a notebook, it shows its report."""

    def __init__(self, folder: Path, lines: list[str]) -> None:
        self._folder = folder
        self.summary: dict[str, Any] = msgspec.json.decode((folder / "summary.json").read_bytes())
        scored = (
            f"{count(self.summary['rows'], 'row')} scored, {self.summary['rejected']:,} rejected"
        )
        self.report = ReportPage((folder / FILE).read_bytes(), [scored, *lines])
        self.alerts, self.policies = (
            Records(msgspec.json.Decoder(kind).decode_lines((folder / name).read_bytes()))
            for kind, name in ((Alert, "alerts.jsonl"), (Policy, "policies.jsonl"))
        )

    def table(self, name: str = "scores") -> pa.Table:
        """One of the output files, such as ``"timeline"`` or ``"rejected"``, read now."""
        files = {
            path.stem: path for path in map(Path, FILES) if path.suffix in (".parquet", ".jsonl")
        }
        found = {stem: self._folder / path for stem, path in files.items()}
        found = {stem: path for stem, path in found.items() if path.exists()}
        if name not in found:
            raise InputError(f"name one of the tables: {', '.join(found)}")
        if found[name].suffix == ".parquet":
            return pq.read_table(found[name], partitioning=None)
        return records_table(msgspec.json.Decoder().decode_lines(found[name].read_bytes()))

    def to_pandas(self, name: str = "scores") -> Any:
        """The same as a pandas frame."""
        return self.table(name).to_pandas()

    def to_json(self) -> str:
        """The summary as text."""
        return msgspec.json.encode(self.summary).decode()

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def replay(
    log: Any,
    reference: Any = None,
    label: Any = None,
    *,
    out: Pathname | None = None,
    **settings: Any,
) -> Replay:
    """Run the monitor over a finished log, as ``priorwatch replay`` does.

    ``log`` is a frame, scores, a path or a list of paths; the other arguments are those of
    :class:`Monitor`. ``labels`` may be a frame or a path of late labels. The files go in the
    folder ``out``, or in a temporary one that lasts as long as the result.
    """
    label, options = with_label(label, settings)
    folder = Path(out or tempfile.mkdtemp(prefix="priorwatch-")).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix="priorwatch-") as spool, keywords_in_errors():
            lines = _replay(log, reference, label, options, Path(spool), folder)
        result = Replay(folder, lines)
        summary = result.summary
        if summary["rejected"] and not summary["rows"]:
            why = summary["rejected_examples"][next(iter(summary["rejected_by_reason"]))]
            raise InputError(f"every row was rejected: {as_keywords(why)}")
    except BaseException:
        if not out:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    if not out:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    doubts = [text for model in summary["models"].values() for text in model["warnings"]]
    warn(doubts + summary["warnings"], stacklevel=2)
    return result


def _replay(
    log: Any, reference: Any, label: Any, settings: Mapping[str, Any], spool: Path, out: Path
) -> list[str]:
    """Rows in memory pass through a Parquet file, so that they fare exactly as a file's would."""
    late = settings.get("labels")
    if isinstance(late, Mapping) and not {"id", "label"} & late.keys():
        late = None  # The [labels] settings.
    if _is_path(reference):
        settings, reference = {**settings, "reference": reference}, None
    config, classes = configure(settings if late is None else {**settings, "labels": None})
    if reference is not None and settings.get("reference_until") is not None:
        raise InputError("give a reference or reference_until, not both")
    if label is not None and reference is None:
        raise InputError(HOLDS_LABELS)

    def file(role: str, data: Any, label: Any = None) -> str:
        nonlocal classes
        if _is_path(data):
            return os.fsdecode(data)
        table, classes = _as_table(data, label, classes, config)
        try:
            pq.write_table(table, path := spool / _IN_MEMORY[role], compression="none")
        except pa.ArrowException as error:
            raise InputError(f"{_IN_MEMORY[role]}: {error}") from None
        return str(path)

    if reference is not None:
        given = {"reference": file("reference", reference, label), "reference_until": None}
        config = config.model_copy(update=given)
    if late is not None:
        if not (_is_path(late) or frames.is_table(late)):
            raise InputError(
                "labels= takes late labels with their ids; give true classes as label="
            )
        labels = config.labels.model_copy(update={"file": file("labels", late)})
        config = config.model_copy(update={"labels": labels})
    paths = isinstance(log, list | tuple) and len(log) > 0 and all(map(_is_path, log))
    logs = expand([file("log", each) for each in (log if paths else [log])])
    try:
        with staged(out, FILES, [*logs, *named_files(config)]) as stage:
            return replay_with_report(logs, config, stage)[1]
    except InputError as error:
        raise InputError(str(error).replace(f"{spool}{os.sep}", "")) from None


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_table(
    data: Any, label: Any, classes: list[str] | None, config: Config
) -> tuple[pa.Table, list[str] | None]:
    data = frames.in_memory(data, config.input.score)
    if frames.is_table(data):
        extra = {} if label is None else {config.input.label: label}
        return pa.table(frames.table_rows(data, None, extra).columns), classes
    source, classes = source_of(data, label, classes, config)
    chunk = next(source(Decoder(config.input), ()), None)
    return pa.table(chunk.rows.columns if chunk else {config.input.score: pa.nulls(0)}), classes
