"""What a caller gets back, row for row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from priorwatch.api.keywords import as_keywords
from priorwatch.api.reader import Batch
from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.convertible import Tabular
from priorwatch.engine.records import Alert, Policy, Timeline
from priorwatch.engine.scored import AUDIT_COLUMNS, NO_POLICY, Scored
from priorwatch.errors import InputError
from priorwatch.runtime.timelines import timeline_columns
from priorwatch.words import count
from priorwatch_connectors.files.records import to_array

if TYPE_CHECKING:
    from priorwatch.engine.whole_file import Estimate


class Correction(NamedTuple):
    """One event. The scores are numbers, an array or a dict, as the score was given."""

    calibrated: Any
    corrected: Any
    decision: int | str | bool
    policy: int

    @property
    def uncorrected(self) -> bool:
        """Whether the model has no baseline, so that its raw score was decided on."""
        return self.policy == NO_POLICY


def decisions_of(actions: list[object]) -> NDArray[Any]:
    """An array in which each action keeps its type."""
    return np.array(actions, None if len(set(map(type, actions))) == 1 else object)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Tabular):
    """One entry for each row of a batch, in its order.

    A rejected row has NaN scores, the decision None, the policy -1, and its reason in ``rejects``.
    """

    calibrated: Floats
    corrected: Floats
    """``(n,)`` probabilities of the positive class, or ``(n, K)`` in the order of ``classes``."""
    classes: Sequence[str] | None
    decision: NDArray[Any]
    policy: Ints
    rejects: Mapping[int, str]
    alerts: Sequence[Alert] = ()
    policies: Sequence[Policy] = ()
    """Those issued during this batch."""
    estimates: Sequence["Estimate"] = ()
    """From a whole-batch estimate: one for each model."""
    timelines: Sequence[Timeline] = ()
    audit: Bools | None = None
    audit_probability: Floats | None = None
    """With an ``audit_rate``: which rows to send for labelling, and each one's chance of that."""

    @classmethod
    def of(
        cls, batch: Batch, parts: Sequence[Scored], rejects: Mapping[int, str], **news: Any
    ) -> "Result":
        """Put each model's rows back in their places."""
        rows, classes = len(batch.events), batch.classes
        place = {name: index for index, name in enumerate(classes or ())}
        scores = np.full((2, rows, len(place)) if classes else (2, rows), np.nan)
        choice, policy = np.full((2, rows), -1)
        actions: list[object] = []
        for part in parts:
            for out, values in zip(scores, (part.calibrated, part.corrected), strict=True):
                if classes:
                    own = [place[name] for name in part.model.baseline.classes.names]
                    out[part.rows[:, None], own] = values
                else:
                    out[part.rows] = values[:, 1]
            choice[part.rows], policy[part.rows] = part.decision + len(actions), part.policy
            actions += part.actions
            if (audit := part.audit) is not None:
                for name, marks in zip(AUDIT_COLUMNS, (audit, part.audit_probability), strict=True):
                    news.setdefault(name, np.zeros(rows, np.asarray(marks).dtype))[part.rows] = (
                        marks
                    )
        actions += [None] * bool(rejects)
        decision = decisions_of(actions)[choice]
        reasons = {row: as_keywords(why) for row, why in rejects.items()}
        return cls(scores[0], scores[1], classes, decision, policy, reasons, **news)

    def __len__(self) -> int:
        return len(self.policy)

    def __repr__(self) -> str:
        counts = {"row": len(self), "reject": len(self.rejects), "alert": len(self.alerts)}
        head = ", ".join(count(each, name) for name, each in counts.items())
        return "\n  ".join([f"<Result: {head}>", *map(repr, [*self.estimates, *self.alerts][:3])])

    @property
    def accepted(self) -> Bools:
        """True for each row that was scored."""
        accepted = np.ones(len(self), bool)
        accepted[list(self.rejects)] = False
        return accepted

    @property
    def uncorrected(self) -> Bools:
        """True for each row that was decided on its raw score, as its model has no baseline."""
        uncorrected: Bools = self.accepted & (self.policy == NO_POLICY)
        return uncorrected

    @property
    def estimate(self) -> "Estimate":
        """The whole-batch estimate of the only model."""
        if len(self.estimates) != 1:
            cause = next((f" (row {row}: {why})" for row, why in self.rejects.items()), "")
            raise InputError(f"this result has {len(self.estimates)} estimates, not one{cause}")
        return self.estimates[0]

    def table(self) -> pa.Table:
        """The columns that ``replay`` adds, and ``rejected``: a row's reason, or null."""
        columns = {}
        for stage, values in (("calibrated", self.calibrated), ("corrected", self.corrected)):
            names = [f"{stage}_{name}" for name in self.classes] if self.classes else [stage]
            for name, each in zip(names, np.atleast_2d(values.T), strict=True):
                columns[name] = pa.array(each, mask=np.isnan(each))
        columns["decision"] = to_array(self.decision.tolist())
        columns["policy"] = pa.array(self.policy, mask=~self.accepted)
        if (uncorrected := self.uncorrected).any():
            columns["uncorrected"] = pa.array(uncorrected, mask=~uncorrected)
        if self.audit is not None:
            columns |= {name: pa.array(getattr(self, name)) for name in AUDIT_COLUMNS}
        columns["rejected"] = pa.array(map(self.rejects.get, range(len(self))), pa.string())
        return pa.table(columns)

    def to_dict(self) -> dict[str, Any]:
        """What JSON holds: a record for each row of :meth:`table`, and what the batch led to."""
        news = {"alerts": self.alerts, "policies": self.policies, "estimates": self.estimates}
        rows = self.table().to_pylist()
        return {"rows": rows} | {key: [each.to_dict() for each in own] for key, own in news.items()}

    def to_json(self) -> str:
        """:meth:`to_dict` as text."""
        return msgspec.json.encode(self.to_dict()).decode()

    def timeline(self) -> pa.Table:
        """The blocks that this batch closed, as in ``timeline.parquet``."""
        tables = [pa.table(timeline_columns([each])) for each in self.timelines]
        return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
