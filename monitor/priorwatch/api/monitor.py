"""The whole monitor, inside the caller's own process."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from priorwatch.api import frames
from priorwatch.api.batch import estimate_with
from priorwatch.api.keywords import keywords_in_errors, warn
from priorwatch.api.reader import Batch, Reader, named_rows
from priorwatch.api.results import Result
from priorwatch.api.serving import Serving, score_reader
from priorwatch.api.setup import Pathname, Setup, set_up, warn_of_segments
from priorwatch.api.singles import SingleRows
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.convertible import Records
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Alert, Command, Policy, Status, Timeline, Update
from priorwatch.engine.reference.baseline import Baseline, dump_baselines
from priorwatch.engine.scored import Scored
from priorwatch.errors import InputError
from priorwatch.runtime.daemon.history import History
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import decode_rows, fit_decoder
from priorwatch.runtime.reading.needs import label_decoder, needed_columns
from priorwatch.runtime.saved_monitor import SavedMonitor
from priorwatch.runtime.timelines import joined_timeline
from priorwatch_connectors.files.staging import replace_file

if TYPE_CHECKING:
    from priorwatch.api.notebook import ReportPage

MOST_ALERTS = 1000
_BLOCKS_AT_ONCE = 64
"""Adding one block to the report's charts costs nearly as much as adding this many."""


class Monitor(Serving):
    """Follows a stream of scores: corrects them, decides, and raises alerts.

    ``reference`` is an array of scores with their ``label``, a labelled data frame, or the path
    of a labelled log or a baseline. Without labels, give ``training_prior``. ``settings`` are
    ``config`` (a TOML file), any top-level key of such a file, ``classes`` (those of an array's
    columns, if they are not sorted), and any flag of ``replay``, such as ``score`` or ``cost_fn``.
    With ``late_labels``, events need an id, and :meth:`add_labels` takes labels.

    >>> import numpy as np
    >>> from priorwatch.simulate import simulate
    >>> model = {"reference_prior": 0.1, "rng": np.random.default_rng(0)}
    >>> monitor = Monitor(*simulate(np.full(5000, 0.1), **model), cost_fn=9)
    >>> scores, _ = simulate(np.full(5000, 0.3), **model)
    >>> monitor.update(scores).alerts[0].kind
    'prior_shift'
    >>> round(monitor.status().estimate["1"], 1), monitor.policy().threshold
    (0.3, 0.1)
    """

    def __init__(
        self,
        reference: Any = None,
        label: Any = None,
        *,
        late_labels: bool = False,
        **settings: Any,
    ) -> None:
        config, catalog, classes = set_up(reference, label, settings)
        if late_labels or config.labels.file or config.labels.topic:
            # Naming a source is what makes the engine join labels by id; nothing opens it.
            labels = config.labels.model_copy(update={"file": "add_labels", "topic": None})
            config = config.model_copy(update={"labels": labels})
            catalog = Catalog(list(catalog.models.values()), config.monitor, labels)
        self._start(Setup(config, catalog, classes), Engine(catalog))

    def _start(self, setup: Setup, engine: Engine) -> None:
        super().__init__(setup)
        config, catalog, classes = setup
        decoder = Decoder(
            config.input, catalog.fields, ids=config.labels.reads_ids, inputs=catalog.inputs
        )
        self._events = Reader(catalog, decoder, needed_columns(config), classes)
        self._engine, self._lock = engine, threading.Lock()
        self._alerts: deque[Alert] = deque(maxlen=MOST_ALERTS)
        self._history, self._singles = History(), SingleRows(config.input)
        self._uncharted: dict[str, list[Timeline]] = {}
        self._blocks = 0
        self._untold: list[Update] = []

    def update(self, scores: Any, /, **columns: Any) -> Result:
        """Score a batch and learn from it. Each row is corrected using earlier rows only.

        ``scores`` is ``(n,)`` or ``(n, K)`` scores, or has the columns of a log: a pandas, polars
        or Arrow frame, a dict of columns, or a list of dicts. ``columns`` add ``ts``, ``id``,
        ``label``, ``model``, ``version``, ``segment`` or a field that the costs need; a single
        value stands for every row.
        """
        with self._lock:
            singles = self._singles
            if (result := singles.answer(scores, columns, self._corrector)) is None:
                self._catch_up()
                batch = self._events.read(scores, columns)
                warn_of_segments(self._setup.catalog, batch.events)
                parts, rejects = self._feed(batch)
                lone = (
                    len(batch.events) == len(parts) == 1
                    and not self._setup.catalog.audits
                    and not parts[0].uncorrected
                )
                if lone and singles.expect_like(scores, columns, batch, parts[0].model.name):
                    singles.allow(self._engine.learner.room(singles.model))
                return Result.of(batch, parts, rejects, **self._news()._asdict())
            if not singles.full:
                return result
            self._catch_up()
            singles.allow(self._engine.learner.room(singles.model))
            return replace(result, **self._news()._asdict())

    def _feed(self, batch: Batch) -> tuple[list[Scored], dict[int, str]]:
        output = self._engine.feed(batch.events)
        parts, rejects, update = output.decided, output.rejects, output.update
        self._history.count(parts, rejects, self._setup.config.monitor.max_keys)
        self._untold.append(self._note(update))
        return parts, rejects

    def _catch_up(self) -> None:
        """Give the engine the single rows that were answered without it."""
        if waiting := self._singles.take(self._events):
            self._feed(waiting)

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        with self._lock:
            self._catch_up()
            yield

    def _news(self) -> Update:
        updates, self._untold = self._untold, []
        return Update.join(updates)

    @keywords_in_errors()
    def add_labels(self, ids: Any, labels: Any, ts: Any = None) -> dict[int, str]:
        """Take labels for earlier events. They count from the next update, or from their ``ts``.

        An event's latest label holds. Returns why any cannot be used, by its place.
        """
        config = self._setup.config
        if not config.labels.file:
            raise InputError("make the monitor with late_labels=True, so that it keeps events")
        given = {"id": frames.column(ids), "label": frames.column(labels), "ts": ts}
        decoder, rows = named_rows(label_decoder(config.input), {}, given)
        events = decode_rows(fit_decoder(decoder, rows, ()), rows)
        with self._caught_up():
            rejects = self._engine.add_labels(events, len(rows))
        warn([f"a label was not used: {why}" for why in list(rejects.values())[:1]], stacklevel=2)
        return rejects

    def finish(self) -> Update:
        """Learn from the rows that do not yet fill a block, as ``replay`` does at a log's end."""
        with self._caught_up():
            self._untold.append(self._note(self._engine.finish()))
            return self._news()

    def estimate(self, scores: Any, /, **columns: Any) -> Result:
        """Find one prior for a whole batch, and correct it by that. The monitor is unchanged."""
        reader = score_reader(self._setup, inputs=True)
        return estimate_with(self._setup.catalog, reader.read(scores, columns))

    @property
    def baselines(self) -> dict[str, Baseline]:
        """What was learnt from the reference, by model."""
        return {key: model.baseline for key, model in self._setup.catalog.models.items()}

    @property
    def fields(self) -> tuple[str, ...]:
        """The event fields that the costs depend on."""
        return self._setup.catalog.fields

    @property
    def alerts(self) -> Records[Alert]:
        """The last 1,000 alerts, oldest first."""
        with self._caught_up():
            return Records(self._alerts)

    def statuses(self) -> Records[Status]:
        """Where each model and segment stands."""
        with self._caught_up():
            return Records(self._engine.learner.status())

    def status(self, model: str | None = None, *, segment: str | None = None) -> Status:
        """Where one model or segment stands."""
        statuses = self.statuses()
        found = [s for s in statuses if model in (None, s.model) and s.segment == segment]
        if len(found) != 1:
            keys = [s.model + (f" in {s.segment}" if s.segment else "") for s in statuses[:20]]
            raise InputError(f"name one of those being followed: {', '.join(keys)}")
        return found[0]

    def report(self, path: Pathname | None = None) -> "ReportPage":
        """The page of the stream so far. It shows in a notebook, and is saved at ``path``."""
        from priorwatch.api.notebook import report_so_far

        with self._caught_up():
            self._chart()
            self._history.set_statuses(self._engine.learner.status())
        report = report_so_far(self._history.view(), self._setup.catalog, self.alerts)
        if path is not None:
            report.save(path)
        return report

    def __repr__(self) -> str:
        return f"<Monitor of {self.statuses()!r}>"

    def freeze(self, model: str | None = None, **order: Any) -> list[Policy]:
        """Keep the present policy until :meth:`release`. ``order``: ``segment`` and ``note``."""
        return self._obey("freeze", model, order)

    def pin(
        self, prior: float | Mapping[Any, float], model: str | None = None, **order: Any
    ) -> list[Policy]:
        """Apply this prior: the positive class's share, or shares by class."""
        if not hasattr(prior, "items"):  # A pandas series names its classes too.
            names = self._corrector.route(model, None, None).model.baseline.classes.names
            if len(names) > 2:
                raise InputError("with more than two classes, give the prior by class")
            prior = {names[1]: prior}
        shares = {str(frames.plain(name)): frames.plain(share) for name, share in prior.items()}
        return self._obey("pin", model, order | {"prior": shares})

    def rollback(
        self, to: int | None = None, model: str | None = None, **order: Any
    ) -> list[Policy]:
        """Go back to the policy of that version, or to the one before the present one."""
        return self._obey("rollback", model, order | {"version": frames.plain(to)})

    def release(self, model: str | None = None, **order: Any) -> list[Policy]:
        """Hand control back to the learner."""
        return self._obey("release", model, order)

    def accept(self, model: str | None = None, **order: Any) -> list[Policy]:
        """Make the present the normal for alerts. Drift incidents resolve; the correction stays."""
        return self._obey("accept", model, order)

    def _obey(
        self,
        action: Literal["freeze", "pin", "rollback", "release", "accept"],
        model: str | None,
        order: dict[str, Any],
    ) -> list[Policy]:
        try:
            command = msgspec.convert(order | {"action": action, "model": model}, Command)
        except msgspec.ValidationError as error:
            raise InputError(f"{action}: {error}") from None
        with self._caught_up():
            return self._note(self._engine.learner.command(command)).policies

    def _note(self, update: Update) -> Update:
        self._corrector = self._corrector.after(update.policies)
        self._alerts += update.alerts
        self._history.add(update._replace(timelines=[]))
        for timeline in update.timelines:
            self._uncharted.setdefault(timeline.model, []).append(timeline)
            self._blocks += len(timeline.columns["row"])
        if self._blocks >= _BLOCKS_AT_ONCE:
            self._chart()
        return update

    def _chart(self) -> None:
        self._history.add(Update([], [], list(map(joined_timeline, self._uncharted.values()))))
        self._uncharted, self._blocks = {}, 0

    @keywords_in_errors()
    def save(self, path: Pathname) -> None:
        """Write the settings, baselines and state as one file of versioned data, atomically."""
        replace_file(path, self.__getstate__())

    @keywords_in_errors()
    def save_baseline(self, path: Pathname) -> None:
        """Write the baselines as ``priorwatch fit`` does, for the daemon or a client."""
        replace_file(path, dump_baselines(self.baselines))

    @classmethod
    def load(cls, path: Pathname) -> Self:
        """Go on exactly where :meth:`save` left off. No code in the file can run."""
        monitor = cls.__new__(cls)
        try:
            monitor.__setstate__(Path(path).read_bytes())
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return monitor

    def __getstate__(self) -> bytes:
        with self._caught_up():
            config = self._setup.config.model_copy(update={"input": self._events.decoder.settings})
            saved = SavedMonitor(config, self._setup.classes, self._engine, list(self._alerts))
            return saved.encode()

    def __setstate__(self, data: bytes) -> None:
        config, classes, engine, alerts = SavedMonitor.decode(data)
        self._start(Setup(config, engine.catalog, classes), engine)
        followed = engine.learner.snapshot()
        policies = [each.policy for each in self.statuses() if each.model in followed]
        self._note(Update(policies, alerts, []))


def labels_by_decision(monitor: Monitor, labels: Any) -> dict[object, Any]:
    """A wrapped model's own label for each decision; empty if decisions are other actions."""
    model = monitor._corrector.route(None, None, None).model
    classes = model.baseline.classes
    values = [classes.values[classes.index(name)] for name in frames.spelt(labels)]
    return dict(zip(values, labels, strict=True)) if model.costs.predicts_classes else {}
