"""What a baseline holds of the model's inputs: their bins, and how each class fills them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.rows.bins import Binning, Bytes
from priorwatch.engine.rows.events import InputColumns

SPANS = 256 * 4 ** np.arange(4)
"""The numbers of rows over which an input's normal variation is known."""


@dataclass(frozen=True)
class InputProfile:
    """Tables are by input and bin. Classes beyond the commonest few count as one *group*."""

    digest: str
    """Bytes mean the same to all who have the same digest."""
    binnings: tuple[Binning, ...]
    groups: Ints
    """``(K,)``: the group of each class."""
    group_rows: Floats
    """``(groups,)``: the reference's rows."""
    shares: Floats
    """``(groups, inputs, bins)``: each group's histogram."""
    responses: Floats
    """``(groups, groups)``: each group's mean scores."""
    covariance: Floats
    """``(groups, groups)``: of the scores."""
    moments: Floats
    """``(groups + 1, 3, inputs, bins)``: rows, sums and squares of each score, then of the loss."""
    wander: Floats
    """``(SPANS, inputs)``: the mean divergence of that many rows, beyond that of sampling."""
    reach: Floats
    """``(SPANS, inputs)``: how far beyond sampling it may go."""
    calendar: Bools
    """``(inputs,)``: those that hold one value for long and then move on, as the month does."""
    timed: bool
    """Whether the reference had times, without which its order may have been lost."""
    fault_limits: Floats
    """``(inputs, 5)``: the normal shares, at most, of missing, odd, huge, tiny and zero values."""
    slices: Ints
    """``(slices, 2)``: the input and bin of each large slice. Slice 0 is all the traffic."""
    surprise: Floats
    """``(slices, inputs, bins)``: the nats that one more repeat of a value is worth."""
    run_limits: Floats
    """``(slices, inputs)``: the nats that a normal run of one value may reach."""
    unlike: int
    """In how many inputs a row must differ from the last to lengthen a run. The score is one."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The inputs, in order."""
        return tuple(binning.name for binning in self.binnings)

    @cached_property
    def prior(self) -> Floats:
        """``(groups,)``: their shares of the reference."""
        prior: Floats = self.group_rows / self.group_rows.sum()
        return prior

    @cached_property
    def usual(self) -> Floats:
        """``(inputs, bins)``: the reference's histograms."""
        usual: Floats = self.moments[0, 0] / self.moments[0, 0, 0].sum()
        return usual

    @cached_property
    def freedom(self) -> Ints:
        """``(inputs,)``: the bins in use, less one."""
        freedom: Ints = np.maximum(np.count_nonzero(self.usual, axis=1) - 1, 1)
        return freedom

    @cached_property
    def freedom_to_differ(self) -> Floats:
        """The variance, under drift, of each input's move over the predicted one. An input that
        explains a share ``r`` of the scores must move ``1 / r`` times as far, if it moves alone."""
        rows, sums, _ = self.moments[:-1].swapaxes(0, 1)
        total = rows[0, 0].sum()
        between = (sums**2 / np.maximum(rows, 1)).sum(axis=2) - sums.sum(axis=2) ** 2 / total
        explained = between.sum(axis=0) / total / (np.trace(self.covariance) + 1e-12)
        variance: Floats = (1 / np.clip(explained, 0.1, 1) - 1) * ~self.calendar
        return variance

    def only(self, kept: list[int]) -> "InputProfile | None":
        """With some of its inputs."""
        if len(kept) in (0, len(self.names)):
            return self if kept else None
        slices = np.flatnonzero(
            np.isin(self.slices[:, 0], kept) | (np.arange(len(self.slices)) == 0)
        )
        places = np.searchsorted(kept, self.slices[slices, 0])
        return replace(
            self,
            digest=f"{self.digest}{kept}",
            binnings=tuple(self.binnings[i] for i in kept),
            shares=self.shares.take(kept, axis=1),
            moments=self.moments.take(kept, axis=2),
            wander=self.wander[:, kept],
            reach=self.reach[:, kept],
            unlike=max(self.unlike * len(kept) // len(self.names), 1),
            calendar=self.calendar[kept],
            fault_limits=self.fault_limits[kept],
            slices=np.column_stack([places, self.slices[slices, 1]]),
            surprise=self.surprise[slices].take(kept, axis=1),
            run_limits=self.run_limits[slices].take(kept, axis=1),
        )


def bin_rows(binnings: tuple[Binning, ...], columns: InputColumns, rows: Ints | None) -> Bytes:
    """``(n, inputs)`` bytes of some rows, or of all."""
    return np.array([binning.read(columns, rows) for binning in binnings]).T.copy()
