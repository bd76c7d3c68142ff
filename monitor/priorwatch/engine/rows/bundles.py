"""Many models' summaries as one table, so that a message costs by its rows alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from priorwatch.arrays import Bools, Ints, order_by
from priorwatch.engine.rows.summary import Summary
from priorwatch.errors import InputError

Owner: TypeAlias = tuple[str, str, str]
"""The ``model``, ``baseline`` and ``binning`` of a summary."""
Runs: TypeAlias = tuple[list[Owner], list[int]]
"""Whose rows follow one another in a table, and how many each has. Empty if it has one owner."""

_OVERHEAD, _RUN_OVERHEAD = 2048, 16


class Bundle(NamedTuple):
    """Rows of one shape. Only a bundle with one owner names unknown segments."""

    rows: Summary
    owners: list[Owner]
    owner: Ints
    """Each row's place in ``owners``."""

    @classmethod
    def decode(cls, data: bytes, runs: Runs | None = None) -> "Bundle":
        """Read one item of :func:`encode_bundles`."""
        rows = Summary.decode(data)
        owners, sizes = runs if runs and runs[0] else ([_owner(rows)], [len(rows)])
        if len(owners) != len(sizes) or sum(sizes) != len(rows) or min(sizes) < 0:
            raise InputError("the summary is damaged: its models do not add up to its rows")
        return cls(rows, owners, np.arange(len(owners)).repeat(sizes))

    def take(self, chosen: Bools) -> "Bundle":
        """Some of the rows."""
        return Bundle(self.rows.take(chosen), self.owners, self.owner[chosen])


def encode_bundles(summaries: Iterable[Summary], max_bytes: int) -> Iterator[tuple[bytes, Runs]]:
    """Tables, each within ``max_bytes`` with its runs. Only a model that fills one is thinned."""
    by_model = defaultdict(list)
    for summary in summaries:
        by_model[summary.model].append(summary)
    by_shape = defaultdict(list)
    for parts in by_model.values():
        whole = parts[0] if len(parts) == 1 else Summary.merge(parts)
        by_shape[whole.model if whole.unknown_segments else _shape(whole)].append(whole)
    for alike in by_shape.values():
        for group in _fitting(alike, max_bytes - _OVERHEAD):
            if len(group) == 1:
                yield group[0].encode(max_bytes), ([], [])
            else:
                runs = list(map(_owner, group)), list(map(len, group))
                yield Summary.join(group).encode(max_bytes), runs


def by_owner(bundles: Iterable[Bundle]) -> list[Summary]:
    """One summary for each owner and shape, in order of time; those that came last, last."""
    by_shape = defaultdict(list)
    for turn, bundle in enumerate(bundles):
        by_shape[_shape(bundle.rows)].append((turn, bundle))
    found = [each for alike in by_shape.values() for each in _split(*zip(*alike, strict=True))]
    return [summary for _, summary in sorted(found, key=lambda each: each[0])]


def _split(turns: Sequence[int], bundles: Sequence[Bundle]) -> Iterator[tuple[int, Summary]]:
    places: dict[Owner, int] = {}
    unknown: dict[Owner, tuple[str, ...]] = defaultdict(tuple)
    owned = []
    for rows, owners, owner in bundles:
        owned.append(np.array([places.setdefault(each, len(places)) for each in owners])[owner])
        unknown[owners[0]] += rows.unknown_segments
    rows, owner = Summary.join([bundle.rows for bundle in bundles]), np.concatenate(owned)
    last = np.zeros(len(places), np.int64)
    for turn, own in zip(turns, owned, strict=True):
        last[own] = turn
    order = np.argsort(rows.ts, kind="stable")
    rows, start = rows.take(order[order_by(owner[order])]), 0
    for (each, place), size in zip(places.items(), np.bincount(owner).tolist(), strict=False):
        if size:
            model, baseline, binning = each
            part, start = rows.take(slice(start, start + size)), start + size
            named = replace(
                part,
                model=model,
                baseline=baseline,
                binning=binning,
                unknown_segments=unknown[each],
            )
            yield int(last[place]), named


def _fitting(alike: list[Summary], room: int) -> Iterator[list[Summary]]:
    """Consecutive summaries that surely fit together."""
    width = alike[0].row_bytes
    group: list[Summary] = []
    used = 0
    for summary in alike:
        size = len(summary) * width + len("".join(_owner(summary)).encode()) + _RUN_OVERHEAD
        if group and used + size > room:
            yield group
            group, used = [], 0
        group.append(summary)
        used += size
    yield group


def _owner(summary: Summary) -> Owner:
    return summary.model, summary.baseline, summary.binning


def _shape(summary: Summary) -> tuple[int, int, int]:
    inputs = -1 if summary.inputs is None else summary.inputs.shape[1]
    return summary.calibrated.shape[1], summary.costs.shape[1], inputs
