"""What an evaluation returns, and its account of the rows that it left out."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.convertible import Plain
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.keys import rows_by_model
from priorwatch.errors import InputError
from priorwatch.metrics import Curve, Figures
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, fit_decoder
from priorwatch.words import count, number

_MOST_NAMED = 10
_LEADING = ("precision", "recall", "roc_auc", "mean_cost", "rmse", "sera")


@dataclass(frozen=True, repr=False)
class Evaluation(Plain):
    """``facts`` say what was measured, and ``figures`` how it did. ``curves`` are thinned."""

    task: Literal["classification", "regression"]
    facts: dict[str, int | float | str]
    figures: Figures
    curves: dict[str, Curve]
    warnings: list[str] = field(default_factory=list)

    def flat(self) -> dict[str, int | float | str | None]:
        """One flat record, with ``<name>_reason`` beside each figure that is undefined."""
        record: dict[str, int | float | str | None] = {"task": self.task, **self.facts}
        for name, value in self.figures.items():
            record[name] = value
            if value is None:
                record[f"{name}_reason"] = self.figures.reasons[name]
        return record

    def to_dict(self) -> dict[str, Any]:
        """As ``evaluate --json`` prints it."""
        return self.flat()

    def __repr__(self) -> str:
        shown = [name for name in _LEADING if self.figures.get(name) is not None]
        figures = ", ".join(f"{name} {number(self.figures[name], 3)}" for name in shown)
        return (
            f"<Evaluation of {count(int(self.facts['rows']), 'row')}: {figures or 'see figures'}>"
        )


class Selection:
    """Picks the rows of the wanted model, and counts those that cannot be used."""

    def __init__(self, model: str | None) -> None:
        self._model = model
        self.models: dict[str, None] = {}
        """The first few models that were picked, in order."""
        self._reasons: Counter[str] = Counter()
        self._example = ""

    def rows(self, events: Events) -> Ints:
        """The readable rows of the wanted model."""
        picked = np.zeros(len(events), bool)
        readable = ~picked
        readable[list(events.faults)] = False
        for key, rows in rows_by_model(events).items():
            if self._model in (None, key, key.rpartition("@")[0]):
                picked[rows] = True
                if len(self.models) < _MOST_NAMED and readable[rows].any():
                    self.models[key] = None
        self.reject({row: why for row, why in events.faults.items() if picked[row]})
        return np.flatnonzero(picked & readable)

    def finite(self, events: Events, rows: Ints, names: Iterable[str]) -> Ints:
        """Those of ``rows`` in which every named field is a number."""
        for name in names:
            known = np.isfinite(events.fields[name][rows])
            self.reject(dict.fromkeys(rows[~known].tolist(), f"{name} is not a finite number"))
            rows = rows[known]
        return rows

    def reject(self, reasons: Mapping[int, str]) -> None:
        """Count rows as left out. What follows a reason's colon is the row's own value."""
        self._example = self._example or next(iter(reasons.values()), "")
        for reason in reasons.values():
            kind = reason.partition(":")[0]
            self._reasons[
                kind if kind in self._reasons or len(self._reasons) < 100 else "other"
            ] += 1

    def facts(self, accepted: int) -> dict[str, int | float | str]:
        """The counts. A log without a usable row is an error."""
        if not accepted:
            raise self.nothing()
        return {"rows": accepted, "rejected": self._reasons.total()}

    def nothing(self) -> InputError:
        """Why no row could be used."""
        if self._example:
            return InputError(f"every row was rejected; for one, {self._example}")
        return InputError(
            "the log has no rows" + f" of the model {self._model!r}" * bool(self._model)
        )

    def warnings(self) -> list[str]:
        """What was left out, or put together."""
        found = [f"left out {n:,} of the rows: {why}" for why, n in self._reasons.most_common(5)]
        if len(self.models) > 1:
            found.append(f"models are pooled ({', '.join(self.models)}); --model picks one")
        return found


def requiring(
    chunks: Iterable[Chunk], needs: Collection[str], fields: Iterable[str]
) -> Iterator[Events]:
    """The events, refusing a file that lacks a column which ``needs`` or ``fields`` name."""
    source = None
    for chunk in chunks:
        if source != (source := chunk.source):
            try:
                fit_decoder(Decoder(chunk.decoder.settings, fields), chunk.rows, [*needs, "fields"])
            except InputError as error:
                raise InputError(f"{source}: {error}") from None
        yield chunk.events
