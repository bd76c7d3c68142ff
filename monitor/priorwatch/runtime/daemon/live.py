"""The daemon's page: the report of a replay, made from what the daemon remembers."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from threading import Lock

from msgspec import to_builtins

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.kernel import BLOCK
from priorwatch.engine.records import Alert
from priorwatch.report.live.page import Present, live_page
from priorwatch.report.monitoring import Run
from priorwatch.report.population import Record, gather
from priorwatch.report.trace import Trace
from priorwatch.runtime.daemon.history import View
from priorwatch.runtime.daemon.http import Response
from priorwatch.runtime.daemon.services import Services

_REST = 20
"""A page is served again until this many times its making has passed, however many look at it."""


class LivePage:
    """Answers ``/``. With ``?model=``, that model leads."""

    def __init__(self, services: Services) -> None:
        self._services, self._lock = services, Lock()
        self._last: tuple[str | None, float, Response] = None, 0.0, Response(b"")

    def __call__(self, query: Mapping[str, str]) -> Response:
        with self._lock:
            model, fresh_until, page = self._last
            if model != query.get("model") or time.monotonic() >= fresh_until:
                start = time.thread_time()
                page = self._make(query.get("model"))
                rest = _REST * (time.thread_time() - start)
                self._last = query.get("model"), time.monotonic() + rest, page
        return page

    def _make(self, chosen: str | None) -> Response:
        services = self._services
        view = services.history.view()
        present = Present(
            now=datetime.now(UTC),
            source=services.config.kafka.topic or "",
            behind=view.behind,
            trouble=services.why_unready(),
            updated=view.past.updated,
            labels=view.past.labels,
        )
        run = run_so_far(view, services.catalog, to_builtins(view.strays))
        page, found = live_page(run, present, chosen)
        return Response(page, "text/html; charset=utf-8", 200 if found else 404)


def run_so_far(view: View, catalog: Catalog | None, strays: Sequence[Record]) -> Run:
    """``strays`` are the incidents that no status lists."""
    incidents = [*to_builtins(_incidents(view)), *strays]
    statuses = to_builtins(view.statuses)
    models = gather(catalog, statuses, incidents, _traces(view, catalog)) if catalog else []
    for model in models:
        trace = view.past.traces.get(model.model.name)
        first = trace.first if trace else model.status["rows"]
        for population in (model, *model.segments) if first > BLOCK else ():
            population.known_from = first
    return Run(
        models,
        incidents,
        accepted=sum(status.rows for status in view.statuses if status.segment is None),
        rejects=view.past.rejects,
        policies=to_builtins([view.current[key] for key in view.current if key[1] is None]),
    )


def _incidents(view: View) -> list[Alert]:
    """The last record of each. The past may know of an end a moment before the statuses do."""
    opened = [alert for status in view.statuses for alert in status.incidents]
    ended = view.past.ended if view.statuses else []
    return list({alert.id: alert for alert in ended + opened}.values())


def _traces(view: View, catalog: Catalog) -> dict[str, Trace]:
    """Without those of a model that now has other classes or segments."""
    return {
        name: trace
        for name, trace in view.past.traces.items()
        if (model := catalog.find(name))
        and trace.segments == tuple(model.baseline.segments)
        and all(f"estimate_{each}" in trace.names for each in model.baseline.classes.names)
    }
