"""The incident for rows of a followed file that may never have been read."""

import uuid
from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from priorwatch.engine.records import Alert
from priorwatch.engine.rows.summary import NO_MODEL
from priorwatch.runtime.daemon.alerting import LOST_ROWS
from priorwatch_connectors.hooks.base import Record

QUIET = timedelta(hours=1)
"""How long after the last gap its incident is resolved."""


class GapIncidents:
    """At most one for each source. The outbox stores them, as it does all that are open."""

    def __init__(self, incidents: Iterable[Record]) -> None:
        ours = (each for each in incidents if each["details"].get("cause") == LOST_ROWS)
        self.open = {each["details"]["source"]: msgspec.convert(each, Alert) for each in ours}

    def fire(self, source: str, file: str, row: int, why: str, now: datetime) -> Alert:
        """Open or update the incident, for a gap after so many rows."""
        last = self.open.get(source)
        self.open[source] = alert = Alert(
            id=last.id if last else f"data_quality-{uuid.uuid4().hex[:12]}",
            model=NO_MODEL,
            kind="data_quality",
            status="firing",
            update=last.update + 1 if last else 0,
            row=row,
            onset_row=last.onset_row if last else row,
            ts=now,
            onset_ts=last.onset_ts if last else now,
            message=f"rows of {file} may have been lost after row {row:,}: {why}",
            details={"cause": LOST_ROWS, "source": source, "file": file},
        )
        return alert

    def resolve(self, now: datetime) -> list[Alert]:
        """End those that have been quiet for long enough."""
        over = [key for key, last in self.open.items() if now - (last.ts or now) >= QUIET]
        ending = {"status": "resolved", "ts": now, "message": "no rows lost for an hour"}
        lasts = map(self.open.pop, over)
        return [msgspec.structs.replace(last, update=last.update + 1, **ending) for last in lasts]
