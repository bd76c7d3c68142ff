"""The continuous test beside a twin that keeps the likelihood ratio of every onset apart."""

import numpy as np
import pytest

from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.shift.alternatives import Guard, build_guard
from priorwatch.engine.shift.detector import Detector
from priorwatch.engine.shift.online_em import Tracker
from priorwatch.settings.monitor import MonitorSettings
from tests.support.twins import assert_fields, design_effects, eventful, in_batches

pytestmark = pytest.mark.twin

CAP = 20


class Onsets:
    """One segment's. The last alternative is the one that moves all classes."""

    def __init__(self, s, guard, reference):
        own = {name: field[s] for name, field in guard._asdict().items()}
        self.guard, self.p = Guard(**own | {"material": guard.material}), reference
        self.ratios, self.places = np.zeros((0, self.guard.base.size + 1)), np.zeros((0, 2))
        self.joint_prior, self.peak, self.last, self.whole = reference, 0, np.zeros(2), 0

    def weigh(self, block, effect, estimate):
        guard, watched = self.guard, block.scores[:, -len(self.guard.base) :, None]
        slack = guard.slack @ np.abs(self.joint_prior / self.p - 1)
        joint = block.scores @ (self.joint_prior / self.p) / (1 + slack)
        ratios = np.append((guard.base + guard.slope * watched).prod(axis=0), joint.prod())
        fresh = np.append(guard.pace, (guard.joint_worth > 0) / 32) * block.rows / effect
        self.ratios = np.vstack([self.ratios, fresh]) * ratios ** (1 / effect)
        now = np.array([block.row, 0 if block.clock == NO_TIME else block.clock])
        middle = np.mean([now, [self.last[0], self.last[1] or now[1]]], axis=0)
        self.places, self.last = np.vstack([self.places, middle]), now

        overshoot = guard.overshoot if (block.rows, effect) == (32, 1) else 1
        shares = self.ratios * np.append(guard.worth * overshoot, guard.joint_worth)
        large = (np.abs(estimate - self.p) > guard.least).any()
        material, whole = np.append(np.tile(guard.material, len(guard.base)), large), shares.sum()
        growth = whole / max(self.whole, 1e-6) if self.whole < 1 else 0
        shrink, self.whole = min(CAP / whole, 1), whole
        self.ratios *= shrink
        evidence = self.ratios.sum(axis=0)
        self.peak *= shrink
        if not 30 * 16 <= evidence[-1] < self.peak:
            self.peak, self.joint_prior = evidence[-1], estimate
        row, clock = shares.sum(axis=1) @ self.places / whole
        return {
            "lenient": evidence[:-1].mean() + evidence[-1] / 16,
            "strict": shrink * shares.sum(axis=0) @ material,
            "whole": whole,
            "growth": growth,
            "onset_row": row,
            "onset_clock": clock,
        }


@pytest.mark.parametrize("classes", [3, 2, 12])
def test_the_evidence_is_the_capped_likelihood_ratio_summed_over_every_onset(classes):
    stream = eventful(classes)
    baseline, effects = stream.baseline, design_effects(stream)
    reference, guard = baseline.profiles.prior, build_guard(baseline, MonitorSettings())
    tracker, detector = Tracker.at(reference), Detector.at(reference, guard, 0)
    track = in_batches(stream, lambda *a: tracker.follow(*a, reference, baseline.r2), effects)
    twins = [Onsets(s, guard, own) for s, own in enumerate(reference)]
    expected = [
        twins[block.segment].weigh(block, *more)
        for block, *more in zip(stream.blocks, effects, track.estimate, strict=True)
    ]

    found = in_batches(
        stream, lambda *a: detector.test(*a, reference, guard), effects, track.estimate
    )

    assert_fields(found, expected)
    assert found.whole.min() < 1 and found.whole.max() > CAP
