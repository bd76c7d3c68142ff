"""Policies as arrays: applying them to rows, and stating them as a threshold on the raw score."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Model
from priorwatch.engine.records import Policy
from priorwatch.engine.rows.probabilities import RANGES
from priorwatch.stats.correction import reweight

_WAYS = 32


class Rule(NamedTuple):
    """What a policy does to one segment, before it has a number."""

    prior: Floats
    power: float = 1.0
    caution: float = 1.0


class Draft(NamedTuple):
    """A rule, with what else its policy will say."""

    segment: int
    rule: Rule
    version: int
    row: int
    ts: datetime | None
    reason: str


class RuleTable(NamedTuple):
    """Policies side by side, so that each row can name its own by index."""

    weights: Floats
    power: Floats
    caution: Floats
    threshold: Floats
    version: Ints

    @classmethod
    def of(cls, policies: Sequence[Policy], names: Sequence[str]) -> "RuleTable":
        """Tabulate policies of one model."""
        weights = [[policy.weights[name] for name in names] for policy in policies]
        numbers = np.array([(p.power, p.caution, p.threshold) for p in policies], np.float64)
        versions = np.array([policy.version for policy in policies], np.int64)
        return cls(np.array(weights), numbers[:, 0], numbers[:, 1], numbers[:, 2], versions)

    def extended(self, more: "RuleTable") -> "RuleTable":
        """These policies, then ``more``."""
        return RuleTable._make(map(np.concatenate, zip(self, more, strict=True)))

    def correct(self, calibrated: Floats, index: Ints) -> Floats:
        """Correct each row by the policy at its index."""
        if len(self.weights) == 1:
            return reweight(calibrated, self.weights, self.power)
        power = 1.0 if (self.power == 1).all() else self.power[index, None]
        return reweight(calibrated, self.weights.T.take(index, axis=1).T, power)

    def decide(
        self,
        model: Model,
        corrected: Floats,
        index: Ints,
        segments: Ints,
        fields: Mapping[str, Floats],
    ) -> Ints:
        """Each row's action."""
        if not np.isnan(self.threshold).any():
            return (corrected[:, 1] >= self.threshold[index]).astype(np.int64)
        if (self.caution != 1).any():
            corrected = cautious(corrected, self.caution[index])
        return model.decide(corrected, segments, fields)


def in_force(segments: Ints, rows: Ints, policy_segments: Ints, policy_rows: Ints) -> Ints:
    """For each row, the index of the last policy of its segment that began at or before it.

    ``rows`` ascend, the policies are in the order of issue, and each segment has one to begin with.
    """
    if not policy_segments.any():
        edges = np.concatenate([[0], rows.searchsorted(policy_rows[1:]), [len(rows)]])
        return np.arange(len(policy_rows)).repeat(edges[1:] - edges[:-1])
    keys = policy_segments << 48 | policy_rows
    order = np.argsort(keys, kind="stable")
    return order[np.searchsorted(keys[order], segments << 48 | rows, "right") - 1]


def cautious(corrected: Floats, caution: Floats | float) -> Floats:
    """Raise the first class's odds, so that fewer rows are flagged."""
    weights = np.ones_like(corrected)
    weights[:, 0] = caution
    return reweight(corrected, weights)


def rule_weights(reference: Floats, prior: Floats, power: Floats | float) -> Floats:
    """The weights with which a score equal to the reference prior is corrected to ``prior``."""
    weights: Floats = prior / reference * np.exp((1 - power) * np.log(reference))
    return weights


def write_policies(model: Model, drafts: Sequence[Draft]) -> list[Policy]:
    """Turn drafts into public records."""
    if not drafts:
        return []
    baseline = model.baseline
    segments = np.array([draft.segment for draft in drafts])
    prior, power, caution = (np.array(part) for part in zip(*(d.rule for d in drafts), strict=True))
    weights = rule_weights(baseline.profiles.prior[segments], prior, power[:, None])
    plain = np.array([model.costs_of(draft.segment).threshold for draft in drafts], np.float64)
    threshold = np.where(caution == 1, plain, plain * caution / (plain * caution + 1 - plain))
    raw = threshold
    if not np.isnan(threshold).all():
        raw = _raw_thresholds(
            model, RuleTable(weights, power, caution, threshold, segments), segments
        )
    return [
        Policy(
            model=model.name,
            segment=baseline.segment_name(draft.segment),
            version=draft.version,
            row=draft.row,
            ts=draft.ts,
            applied=baseline.named(draft.rule.prior),
            weights=baseline.named(weight),
            power=float(draft.rule.power),
            threshold=None if np.isnan(cut) else cut,
            raw_threshold=None if np.isnan(cut) else raw_cut,
            caution=float(draft.rule.caution),
            reason=draft.reason,
            baseline=baseline.fingerprint,
        )
        for draft, weight, cut, raw_cut in zip(
            drafts, weights, threshold.tolist(), raw.tolist(), strict=True
        )
    ]


def first_policies(model: Model) -> list[Policy]:
    """The policies in force before anything is learnt: version ``i`` for segment ``i``."""
    priors = enumerate(model.baseline.profiles.prior)
    return write_policies(
        model, [Draft(s, Rule(p), s, 0, None, "the reference") for s, p in priors]
    )


def _raw_thresholds(model: Model, table: RuleTable, segments: Ints) -> Floats:
    """The lowest raw score that each policy flags; just outside the range if it is all or none.

    Searching the floats themselves, through the scorer's own arithmetic, makes
    ``score >= raw_threshold`` agree with the decision even for a score exactly at the threshold.
    """
    baseline = model.baseline
    ends = np.array(RANGES[baseline.scale])
    bits = np.abs(ends).view(np.int64) * np.sign(ends).astype(np.int64)
    index = np.repeat(np.arange(len(segments)), _WAYS - 1)
    low, high = np.full(len(segments), bits[0] - 1), np.full(len(segments), bits[1] + 1)
    everyone = np.arange(len(segments))

    def value(ordinal: Ints) -> Floats:
        return np.copysign(np.abs(ordinal).view(np.float64), ordinal)

    while (low + 1 < high).any():
        step = np.maximum(high // _WAYS - low // _WAYS - 1, 1)
        probes = np.minimum(low[:, None] + step[:, None] * np.arange(1, _WAYS), high[:, None] - 1)
        raw = baseline.standardised_scores(value(probes.ravel()))
        corrected = table.correct(baseline.calibrate(raw, segments[index]), index)
        flagged = (corrected[:, 1] >= table.threshold[index]).reshape(probes.shape)
        first = np.where(flagged.any(axis=1), flagged.argmax(axis=1), _WAYS - 1)
        marks, open_ = np.column_stack([low, probes, high]), low + 1 < high
        low = np.where(open_, marks[everyone, first], low)
        high = np.where(open_, marks[everyone, first + 1], high)
    return np.where(high > bits[1], ends[1] * 1.001, value(high))
