"""Each input period by period, for ``inputs.parquet``, and over the whole log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from priorwatch.arrays import Ints
from priorwatch.engine.causes.comparison import compare
from priorwatch.engine.causes.ranking import Standing, loss_slices, rank_inputs, some_of
from priorwatch.engine.causes.tallies import Tallies, add_moments, as_bytes, loss_of, tally
from priorwatch.engine.records import Timeline
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import MISSING, Bytes
from priorwatch.engine.scored import Scored
from priorwatch.runtime.timelines import TimelineTable
from priorwatch_connectors.files.tables import TableWriter

_AT_ONCE = 256
"""Periods."""


class InputPeriods:
    """Holds each model's rows, as bytes, until it is told where their periods end."""

    def __init__(self, writer: TableWriter) -> None:
        self._writer, self._table = writer, TimelineTable(writer, segments=False)
        self._models: dict[str, _Account] = {}

    def add(self, parts: Sequence[Scored]) -> None:
        """Take a batch's rows."""
        for part in parts:
            if (profile := part.model.baseline.inputs) and part.inputs is not None:
                if part.model.name not in self._models:
                    self._models[part.model.name] = _Account(profile)
                self._models[part.model.name].add(part, part.inputs)

    def describe(self, periods: Timeline) -> None:
        """Write the lines of a model's next periods."""
        if (own := self._models.get(periods.model)) is None or periods.segment is None:
            return
        whole, names = np.flatnonzero(periods.segment.codes < 0), own.profile.names
        for chosen in np.split(whole, range(_AT_ONCE, len(whole), _AT_ONCE)):
            place = {key: periods.columns[key][chosen] for key in ("first_row", "rows", "ts")}
            figures = own.close(place["rows"].astype(np.int64))
            lines = {key: values.repeat(len(names)) for key, values in place.items()}
            lines["input"] = np.tile(np.array(names, object), len(chosen))
            self._table.add([Timeline(periods.model, lines | figures, None)])

    def finish(self) -> None:
        """With no inputs there is still a table, with no rows."""
        self._table.finish()
        if not self._models:
            kinds = {"model": pa.string(), "first_row": pa.int64(), "input": pa.string()}
            kinds |= {"distance": pa.float64(), "drifted": pa.bool_(), "missing": pa.float64()}
            self._writer.write({name: pa.nulls(0, kind) for name, kind in kinds.items()})

    def account(self, model: str) -> dict[str, Any]:
        """What a model's record in the summary gains."""
        if (own := self._models.get(model)) is None:
            return {}
        worst = sorted(own.worst.values(), key=lambda pair: -pair[0])
        index = {name: i for i, name in enumerate(own.profile.names)}
        inputs = [
            record | {"periods_drifted": int(own.drifted[index[record["name"]]])}
            for _, record in worst
        ]
        if not own.losses.any():
            return {"inputs_at_worst": inputs}
        lost = loss_slices(own.profile, own.profile.moments[-1], own.losses)
        return {"inputs_at_worst": inputs, "slices_that_lost": lost}

    def warnings(self) -> list[str]:
        """Of inputs that the reference has and the log never does."""
        absent = {
            name: None
            for own in self._models.values()
            for name, present in zip(own.profile.names, own.present, strict=True)
            if not present
        }
        opening = "the log lacks these inputs, so they are not watched: "
        return [opening + some_of(list(absent), 10)] if absent else []


class _Account:
    def __init__(self, profile: InputProfile) -> None:
        self.profile, self._done = profile, 0
        self._held: list[Bytes] = []
        self.losses = np.zeros((3, *profile.usual.shape))
        self.present = np.zeros(len(profile.names), bool)
        self.drifted = np.zeros(len(profile.names), np.int64)
        self.worst: dict[int, tuple[float, dict[str, Any]]] = {}
        """Each input's record in the period in which it was furthest beyond its limit."""

    def add(self, part: Scored, codes: Bytes) -> None:
        self._held.append(rows := as_bytes(codes, part.pooled, self.profile.groups))
        if (known := part.labels >= 0).any():
            chosen = slice(None) if known.all() else known
            add_moments(
                rows[chosen], loss_of(part.pooled[chosen], part.labels[chosen]), self.losses
            )

    def close(self, lengths: Ints) -> dict[str, Any]:
        """The columns of the next periods, by period and then input."""
        profile, ends = self.profile, lengths.cumsum()
        held = np.concatenate(self._held) if len(self._held) > 1 else self._held[0]
        *periods, rest = np.split(held, ends)
        tallies = (tally(rows, *profile.usual.shape) for rows in periods)
        found = compare(profile, Tallies(*map(np.concatenate, zip(*tallies, strict=True))))
        missing = (found.observed[..., MISSING] ** 2).round(12)
        present = np.logical_or.accumulate(missing < 1, axis=0) | self.present
        drifted, ratio = (
            found.drifted & present,
            np.where(present, found.divergence / found.limit, -1),
        )
        for period in np.unique(best := ratio.argmax(axis=0)).tolist():
            least = np.array([self.worst.get(i, (-1.0,))[0] for i in range(len(best))])
            if (new := (best == period) & (ratio[period] > least)).any():
                start = self._done + int(ends[period] - lengths[period])
                for record in rank_inputs(profile, periods[period], Standing(new * 0 - 1, new), []):
                    i = profile.names.index(record["name"])
                    record |= {"first_row": start, "rows": int(lengths[period])}
                    self.worst[i] = float(ratio[period, i]), record
        self._held, self._done = [rest], self._done + int(ends[-1])
        self.present, self.drifted = present[-1], self.drifted + drifted.sum(axis=0)
        distance = np.where(present, found.distance.round(5), np.nan)
        return {
            "distance": distance.ravel(),
            "drifted": drifted.ravel(),
            "missing": missing.ravel(),
        }
