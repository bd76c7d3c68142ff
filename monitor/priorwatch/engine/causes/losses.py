"""The latest labelled rows with their inputs, to say where a model errs.

A slice's loss is set beside what its own scores promised. So it matters neither that traffic has
moved between slices, nor that only rows with some scores get labels.
"""

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.causes.ranking import Record, loss_slices
from priorwatch.engine.causes.tallies import loss_of, moments_of
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.bins import UNREAD, Bytes
from priorwatch.engine.rows.summary import Labelled

_KEPT, _LEAST = 4096, 256
_SURE = 20.0
"""A promise is no sample, so each counts as this many rows."""


class LossRows(Struct):
    """Each row is its inputs' bytes, then the roots of its loss and of the one promised."""

    rows: Bytes
    taken: int = 0

    @classmethod
    def empty(cls, inputs: int) -> "LossRows":
        """Before any label."""
        return cls(np.zeros((_KEPT, inputs + 2), np.uint8))


class Losses:
    """Keeps labels as they fall due."""

    def __init__(self, profile: InputProfile, state: LossRows) -> None:
        self._profile, self._state = profile, state
        self.forget_batch()

    def forget_batch(self) -> None:
        """Keep no more than is stored."""
        state = self._state
        self._rows, self._due = state.rows[max(len(state.rows) - state.taken, 0) :], np.arange(0)

    def add(self, labelled: Labelled, due: Ints) -> None:
        """Take a batch's labels, each with the model's row count when it fell due."""
        if labelled.inputs is None or not len(labelled):
            return
        kept, state = (labelled.inputs[:, 0] != UNREAD) & (labelled.previous < 0), self._state
        scores = labelled.calibrated
        promised = (1 - sum(each**2 for each in scores.T)) / 2
        losses = np.array([loss_of(scores, labelled.labels), promised])
        roots = (np.sqrt(np.clip(losses, 0, 1)) * 255 + 0.5).astype(np.uint8)
        self._rows = np.vstack([self._rows, np.hstack([labelled.inputs, roots.T])[kept]])
        self._due, state.taken = due[kept], state.taken + int(kept.sum())
        state.rows[_KEPT - min(state.taken, _KEPT) :] = self._rows[-_KEPT:]

    def slices(self, row: int | None = None) -> list[Record]:
        """By the labels that were due at a row, from where their excess loss is clearest."""
        later = 0 if row is None else np.count_nonzero(self._due > row)
        rows = self._rows[: len(self._rows) - later][::-1][:_KEPT]
        if len(rows) < _LEAST // 4:
            return []
        loss, promised = (rows[:, -2:].T / 255) ** 2
        clearness = (loss - promised).cumsum() / np.sqrt(np.arange(len(rows)) + _LEAST)
        last = slice(len(rows) if row is None else max(int(clearness.argmax()) + 1, _LEAST))

        def moments(values: Floats) -> Floats:
            return moments_of(rows[last], values[last], *self._profile.usual.shape)

        return loss_slices(self._profile, _SURE * moments(promised), moments(loss))
