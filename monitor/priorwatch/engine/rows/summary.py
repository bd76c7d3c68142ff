"""What scorers and joiners tell the learner: rows in order, each standing for one or more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.rows.bins import UNREAD, Bytes
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.stored.codec import pack, unpack
from priorwatch.stats.correction import normalise

UNKNOWN_DECISION, UNDECIDED = -1, -2
"""In place of a decision that was not kept, and of one that is about to be made."""
NO_MODEL = ""
"""The key under which rows are counted when their model cannot be told."""


@dataclass(frozen=True)
class _Rows:
    """Arrays of equal length that belong to one model and baseline."""

    model: str
    baseline: str
    calibrated: Floats
    ts: Ints

    _KIND: ClassVar[str]
    _PRECISION: ClassVar[type]

    def __len__(self) -> int:
        return len(self.ts)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _with(self, arrays: dict[str, Any]) -> Self:
        return type(self)(**vars(self) | arrays)

    @property
    def row_bytes(self) -> int:
        """What each row takes in a message."""
        small = self.take(slice(1))._rounded()
        return sum(array.nbytes for array in small._arrays().values())

    def _rounded(self) -> Self:
        return self._with({"calibrated": self.calibrated.astype(self._PRECISION)})

    def take(self, index: slice | Ints | Bools) -> Self:
        """Some of the rows."""
        return self._with({name: array[index] for name, array in self._arrays().items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The rows of ``parts``, one after another."""
        names = parts[0]._arrays()
        return parts[0]._with({n: np.concatenate([getattr(p, n) for p in parts]) for n in names})

    def encode(self, max_bytes: int) -> bytes:
        """Bytes for a message, thinned uniformly at random if all the rows would not fit."""
        small, size = self._rounded(), len(self) * self.row_bytes
        if size > (room := max_bytes - 2048):
            kept = max(1, len(self) * room // size - 2)
            rng = np.random.default_rng([len(self), abs(int(self.ts[-1]))])
            small = small._thinned(np.sort(rng.choice(len(self), kept, replace=False)))
        return pack(self._KIND, small)

    def _thinned(self, kept: Ints) -> Self:
        return self.take(kept)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Read what :meth:`encode` wrote."""
        rows = unpack(cls._KIND, data, cls)
        scores = np.asfortranarray(rows.calibrated, np.float64) + 1e-300
        return rows._with({"calibrated": normalise(scores) if scores.size else scores})


@dataclass(frozen=True)
class Summary(_Rows):
    """One model's rows from one batch, rejected ones included."""

    cell: NDArray[np.uint8]
    segment: NDArray[np.int32]
    """0 for no segment, and -1 for one that the reference lacks."""
    counts: NDArray[np.int32]
    """How many stream rows each stands for. The tests count each as one."""
    rejected: Bools
    costs: Floats
    """``(m, fields)``: the cost fields, sent only when a review capacity needs them."""
    unknown_segments: tuple[str, ...] = ()
    """Segments that the reference lacks: the first, and each that comes after a long gap."""
    inputs: Bytes | None = None
    binning: str = ""
    """``(m, inputs)``: the inputs' bins, and the digest of what they mean."""

    _KIND = "summary"
    _PRECISION = np.float16

    @classmethod
    def blank(cls, model: str, ts: Ints, classes: int = 0, cost_fields: int = 0) -> "Summary":
        """Rejected rows at these times."""
        size = len(ts)
        return cls(
            model=model,
            baseline="",
            calibrated=np.zeros((classes, size)).T,
            ts=ts,
            cell=np.zeros(size, np.uint8),
            segment=np.zeros(size, np.int32),
            counts=np.ones(size, np.int32),
            rejected=np.ones(size, bool),
            costs=np.zeros((size, cost_fields)),
        )

    @property
    def rows(self) -> int:
        """How many stream rows it stands for, accepted or not."""
        return int(self.counts.sum())

    def accepted(self) -> "Summary":
        """The rows that were not rejected."""
        return self.take(~self.rejected) if self.rejected.any() else self

    def binned_as(self, other: "Summary") -> "Summary":
        """These rows, fit to be joined to another's. Inputs binned otherwise become unread."""
        if other.inputs is None:
            return self if self.inputs is None else replace(self, inputs=None, binning="")
        shape = len(self), other.inputs.shape[1]
        if self.inputs is not None and (self.binning, self.inputs.shape) == (other.binning, shape):
            return self
        return replace(self, inputs=np.full(shape, UNREAD, np.uint8), binning=other.binning)

    @classmethod
    def merge(cls, parts: Sequence["Summary"]) -> "Summary":
        """One model's summaries as one, ordered by event time.

        While workers disagree on the baseline, those made with the last one's are kept.
        """
        last = parts[-1]
        parts = [
            p.binned_as(last)
            for p in parts
            if (p.baseline, p.costs.shape[1]) == (last.baseline, last.costs.shape[1])
        ]
        joined = replace(
            cls.join(parts),
            unknown_segments=tuple(name for part in parts for name in part.unknown_segments),
        )
        return joined.take(np.argsort(joined.ts, kind="stable"))

    def _thinned(self, kept: Ints) -> Self:
        # Each kept row takes over the count of the dropped rows of its kind before it.
        counts = np.zeros(len(self), np.int32)
        for kind in (self.rejected, ~self.rejected):
            if (rows := np.flatnonzero(kind)).size:
                heirs = np.union1d(kept[kind[kept]], rows[-1:])
                counts[heirs] = np.diff((self.counts * kind).cumsum()[heirs], prepend=0)
        return replace(self, counts=counts).take(counts > 0)


@dataclass(frozen=True)
class Labelled(_Rows):
    """Scored events whose labels have arrived. ``ts`` is the event's time, not the label's."""

    raw: Floats
    """The model's own probability of the second of two classes, or of the likeliest of more."""
    fields: Floats
    """``(n, fields)``: those that the costs depend on."""
    key: Ints
    """A hash of the event's id."""
    row: Ints
    """The event's place among its model's rows, or -1 where only its time is known."""
    decision: Ints
    audit: Floats
    """The probability with which it was marked for the audit; 0 if it was not."""
    weight: Floats
    """How many events it stands for, since not all could be kept."""
    labels: Ints
    previous: Ints
    """The label that this one corrects, or -1."""
    due_row: Ints
    due_ts: Ints
    """The label is not used until the model's rows and clock have reached these."""
    inputs: Bytes | None = None
    """``(n, inputs)``: the inputs' bins."""

    _KIND = "labels"
    _PRECISION = np.float32

    @classmethod
    def unlabelled(
        cls, model: str, baseline: str, calibrated: Floats, ts: Ints, key: Ints
    ) -> "Labelled":
        """Events of which nothing else is known."""
        size = len(ts)
        return cls(
            model=model,
            baseline=baseline,
            calibrated=calibrated,
            ts=ts,
            raw=np.full(size, np.nan),
            fields=np.zeros((size, 0)),
            key=key,
            row=np.full(size, -1),
            decision=np.full(size, UNKNOWN_DECISION),
            audit=np.zeros(size),
            weight=np.ones(size),
            labels=np.full(size, -1),
            previous=np.full(size, -1),
            due_row=np.zeros(size, np.int64),
            due_ts=np.full(size, NO_TIME),
        )
