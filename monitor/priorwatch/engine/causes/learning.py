"""Learning a reference's inputs: their bins, each class's histograms, and normal variation."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.causes.choosing import Unusable, choose, leave_room
from priorwatch.engine.causes.comparison import compare
from priorwatch.engine.causes.faults import RUN_MARGIN, Faults, fault_shares
from priorwatch.engine.causes.tallies import (
    CHECK,
    Tallies,
    as_bytes,
    loss_of,
    moments_of,
    scores_of,
    tally,
)
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.input_profile import SPANS, InputProfile, bin_rows
from priorwatch.engine.reference.ordering import in_order
from priorwatch.engine.rows.bins import HASH_BITS, ODD, ZERO, Binning, Bytes
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.engine.rows.keys import rows_by_model
from priorwatch.engine.rows.probabilities import probabilities

MOST_INPUTS = 64
_MOST_GROUPS, _MOST_SLICES = 16, 24
_LEAST_ROWS, _MOST_ROWS, _CHOOSING_ROWS = 200, 2**19, 2**15
_MOST_SKIPPED = 200
_MARGIN = 1.8
"""Normal traffic may go this many times as far as the reference did, in the root of a measure."""
_FAULT_FLOORS = np.array([0.04, 0.02, 0.03, 0.1, 0.08])
_NEW_CATEGORIES = 0.08
"""The least shares of missing, odd, huge, tiny and zero values that are a fault, and of names."""
_SELDOM_ZERO = 0.1
"""Where more values than this have been 0, still more are a drift and no fault."""
_ENDLESS = 1000.0
"""The reach of an input that changes with time: it never drifts, and ranks last."""
_LEAST_NATS, _MOST_SURPRISE = 60.0, 2.0


def with_inputs(
    events: Events, baselines: Mapping[str, Baseline], asked: bool
) -> dict[str, Baseline]:
    """The baselines of a reference, with its inputs. ``asked`` is whether the user named them."""
    found = dict(baselines)
    for key, rows in rows_by_model(events).items():
        if key in found:
            found[key] = _learn(events, rows, found[key], asked)
    return found


def _learn(events: Events, rows: Ints, baseline: Baseline, asked: bool) -> Baseline:
    assert events.inputs is not None
    rows, scores, labels = _usable(events, rows, baseline)
    some = slice(None, None, len(rows) // _CHOOSING_ROWS + 1)
    binnings: list[Binning] = []
    skipped = {}
    for name in events.inputs.names:
        try:
            if len(rows) < _LEAST_ROWS:
                raise Unusable(f"the reference has under {_LEAST_ROWS} rows")
            if len(binnings) == MOST_INPUTS:
                raise Unusable(f"past the limit of {MOST_INPUTS} inputs")
            known = None if labels is None else labels[some]
            binnings.append(choose(name, events.inputs, rows[some], scores[some], known, asked))
        except Unusable as reason:
            skipped[name] = str(reason)
    baseline.quality["skipped_inputs"] = dict(list(skipped.items())[:_MOST_SKIPPED])
    if asked:
        baseline.warnings.extend(f"input {n!r} is not watched: {r}" for n, r in skipped.items())
    if not binnings:
        return baseline
    timed = events.ts is not None and bool((events.ts[rows] != NO_TIME).any())
    codes = bin_rows(tuple(binnings), events.inputs, rows)
    unlike = np.diff(codes, axis=0).any(axis=1) | np.diff(scores, axis=0).any(axis=1)
    calendar = _calendars(codes[np.append(True, unlike)])
    for i in np.flatnonzero(calendar).tolist():
        binnings[i] = leave_room(binnings[i])
        codes[:, i] = binnings[i].read(events.inputs, rows)
    profile = _profile(tuple(binnings), codes, scores, labels, calendar, timed)
    if _has_floods(codes):
        profile.run_limits[:] = np.inf
    return replace(baseline, inputs=profile)


def _has_floods(codes: Bytes) -> bool:
    """Whether, for a whole check, the inputs together all but stopped changing."""
    changes = np.count_nonzero(np.diff(codes, axis=0), axis=1)
    checks = changes[: len(changes) // CHECK * CHECK].reshape(-1, CHECK).sum(axis=1)
    return len(checks) > 0 and checks.mean() > CHECK / 4 and checks.min() < checks.mean() / 10


def _usable(events: Events, rows: Ints, baseline: Baseline) -> tuple[Ints, Floats, Ints | None]:
    """The rows that the baseline was fitted on, as they came, with their scores and labels."""
    rows = np.setdiff1d(rows, list(events.faults), assume_unique=True)
    labels = (
        None
        if events.label is None
        else baseline.classes.bind(events.label._replace(codes=events.label.codes[rows]))
    )
    known = None
    if labels is not None and labels.max() >= 0:
        rows, known = rows[labels >= 0], labels[labels >= 0]
    raw, refused = probabilities(events, rows, baseline.classes, baseline.scale)
    kept = ~np.isin(rows, list(refused))
    rows, known = rows[kept], None if known is None else known[kept]
    scores = baseline.calibration(baseline.standardised(raw, events, rows))
    ts = np.full(len(rows), NO_TIME) if events.ts is None else events.ts[rows]
    order = in_order(scores, known, ts)[-_MOST_ROWS:]
    return rows[order], scores[order], None if known is None else known[order]


def _profile(
    binnings: tuple[Binning, ...],
    codes: Bytes,
    scores: Floats,
    labels: Ints | None,
    calendar: Bools,
    timed: bool,
) -> InputProfile:
    inputs, bins = len(binnings), max(binning.size for binning in binnings)
    groups = np.arange(scores.shape[1])
    if len(groups) > _MOST_GROUPS:
        groups = np.minimum(np.argsort(np.argsort(-scores.sum(axis=0))), _MOST_GROUPS - 1)
    rows = as_bytes(codes, scores, groups)
    grouped = scores_of(rows, inputs)
    # Without labels, a row counts toward each class by its score.
    members = grouped if labels is None else np.eye(grouped.shape[1])[groups[labels]]
    loss = (1 - (scores**2).sum(axis=1)) / 2 if labels is None else loss_of(scores, labels)
    moments = np.array([moments_of(rows, each, inputs, bins) for each in (*grouped.T, loss)])
    counts = np.array([moments_of(rows, each, inputs, bins)[1] for each in members.T])
    group_rows, usual = members.sum(axis=0) + 1e-9, moments[0, 0] / len(rows)
    fresh = rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))]
    slices = _large_slices(binnings, usual)
    checks = tally(whole := rows[: len(rows) // CHECK * CHECK], inputs, bins, CHECK)
    profile = InputProfile(
        digest=hashlib.sha256(repr((binnings, slices.tolist())).encode()).hexdigest()[:16],
        binnings=binnings,
        groups=groups,
        group_rows=group_rows,
        shares=_shrunk(counts / group_rows[:, None, None], usual, group_rows),
        responses=(members.T @ grouped + 1e-9 * grouped.mean(axis=0)) / group_rows[:, None],
        covariance=np.cov(grouped.T),
        moments=moments,
        wander=np.zeros((len(SPANS), inputs)),
        reach=np.tile(_ENDLESS * calendar, (len(SPANS), 1)),
        calendar=calendar,
        timed=timed,
        fault_limits=_fault_limits(
            binnings, checks.counts, tally(fresh, inputs, bins).counts[0], moments[0, 0]
        ),
        slices=slices,
        surprise=_surprise(fresh, slices, inputs, bins),
        run_limits=np.full((len(slices), inputs), np.inf),
        unlike=max(int(0.6 * np.count_nonzero(np.diff(fresh[:, :inputs], axis=0)) / len(fresh)), 1),
    )
    runs = Faults.at(len(slices), inputs, len(group_rows))
    if len(whole):
        runs.follow(profile, whole, checks.counts)
        _learn_variation(profile, checks)
    longest = np.maximum(runs.longest, runs.standing)
    return replace(profile, run_limits=_LEAST_NATS + RUN_MARGIN * longest)


def _shrunk(shares: Floats, usual: Floats, rows: Floats) -> Floats:
    """Each class's histograms, less the part of their difference that is noise (James-Stein)."""
    statistic = rows[:, None] * ((shares - usual) ** 2 / (usual + 1e-12)).sum(axis=2)
    noise = (np.count_nonzero(usual, axis=1) - 1) * (1 - rows / rows.sum())[:, None]
    kept = np.maximum(1 - noise / (statistic + 1e-12), 0)
    # An input that may have nothing to do with the class must say nothing of a new mix.
    kept *= (statistic > noise + 4 * np.sqrt(2 * noise) + 4).any(axis=0)
    shrunk: Floats = usual + kept[..., None] * (shares - usual)
    return np.maximum(shrunk, 0)


def _learn_variation(profile: InputProfile, checks: Tallies) -> None:
    """Slide windows along the reference. A span that it is too short to show takes the last."""
    totals = [np.concatenate([0 * each[:1], each.cumsum(axis=0)]) for each in checks]
    for scale, width in enumerate((SPANS // CHECK).tolist()):
        if scale and len(checks.counts) < 6 * width:
            profile.wander[scale:], profile.reach[scale:] = (
                table[scale - 1] for table in (profile.wander, profile.reach)
            )
            return
        found = compare(profile, Tallies(*(each[width:] - each[:-width] for each in totals)))
        wander = np.maximum((found.divergence - 1.3 * found.sampling).mean(axis=0), 0)
        peak = np.maximum((found.divergence - found.chance).max(axis=0), 0)
        profile.wander[scale] = wander
        profile.reach[scale] += _MARGIN**2 * (peak + wander)


def _calendars(codes: Bytes) -> Bools:
    """The inputs that hardly ever change, beside shuffled rows; or seldom do, and nearly always
    the same way."""
    found = []
    for column in codes.T:
        shares = np.bincount(column) / len(column)
        changes = int(np.count_nonzero(np.diff(column)))
        shuffled = float(1 - shares @ shares) * len(column)
        steps = np.diff((column >> HASH_BITS).astype(np.int64))
        onward = abs(np.sign(steps).sum()) >= 0.6 * np.count_nonzero(steps)
        rarely = changes < max(0.005 * shuffled, min(2 * len(shares[shares > 0]), shuffled / 10))
        found.append(rarely or (onward and changes <= shuffled / 10))
    return np.array(found)


def _fault_limits(
    binnings: tuple[Binning, ...], checks: Floats, distinct: Floats, whole: Floats
) -> Floats:
    """Beyond the most that lasted two checks, by a margin and a floor, as arcsines of roots."""
    shares, among = fault_shares(checks)
    usual, seen = (np.arcsin(np.sqrt(each)) for each in (fault_shares(whole)[0], shares))
    seen -= 1 / np.sqrt(np.maximum(among, 1))
    peak = np.maximum(np.minimum(seen[1:], seen[:-1]).max(axis=0, initial=0), usual)
    floors = np.tile(_FAULT_FLOORS, (len(binnings), 1))
    floors[[bool(binning.categories) for binning in binnings], ODD] = _NEW_CATEGORIES
    angle = usual + _MARGIN * (peak - usual) + np.sqrt(floors)
    angle += 1.5 / np.sqrt(fault_shares(distinct)[1] + 1)  # The reference is only a sample.
    limits: Floats = np.sin(np.minimum(angle, (peak + np.pi / 2) / 2)) ** 2
    limits[np.sin(peak) ** 2 > 0.9] = 1
    limits[np.sin(peak[:, ZERO]) ** 2 > _SELDOM_ZERO, ZERO] = 1
    return limits


def _large_slices(binnings: tuple[Binning, ...], usual: Floats) -> Ints:
    """Single values that hold much of the traffic. Categories come before numbers."""
    found = sorted(
        (not binning.categories, -usual[i, b], i, b)
        for i, binning in enumerate(binnings)
        if usual[i, : binning.size][binning.exact].sum() > 0.5
        for b in np.flatnonzero(binning.exact).tolist()
        if 0.04 <= usual[i, b] <= 0.8
    )
    return np.array([(0, ZERO), *(each[2:] for each in found[:_MOST_SLICES])])


def _surprise(rows: Bytes, slices: Ints, inputs: int, bins: int) -> Floats:
    tables = []
    for index, (i, b) in enumerate(slices.tolist()):
        own = rows[rows[:, i] >> HASH_BITS == b] if index else rows
        # A few more of every value, so that a slice with few rows shows little surprise.
        shares = (tally(own, inputs, bins).counts[0] + 3) / (len(own) + 3)
        tables.append(np.minimum(-np.log(shares), _MOST_SURPRISE))
    return np.array(tables)
