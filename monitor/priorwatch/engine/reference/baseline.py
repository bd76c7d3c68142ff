"""What ``fit`` learns from a reference. It never changes while a stream is followed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.input_profile import InputProfile
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Events, Scale
from priorwatch.engine.rows.margins import AS_GIVEN, Standard, margins_of
from priorwatch.engine.rows.probabilities import binary_probabilities
from priorwatch.engine.stored.codec import build, pack, read
from priorwatch.engine.variation.envelope import Components, Envelope
from priorwatch.engine.variation.scales import SHAPE
from priorwatch.errors import InputError
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.stats.calibration import Calibration
from priorwatch.stats.cells import Cells
from priorwatch.stats.confusion import confusion_estimate, confusion_matrix
from priorwatch.stats.correction import reweight
from priorwatch.stats.intervals import GRID
from priorwatch.stats.sample import Sample

FAINT = 0.05
"""R2 at equal priors below which, at an AUC of about 0.63, scores do not reveal a prior."""


@dataclass(frozen=True)
class Profiles:
    """The reference, segment by segment. Segment 0 is the whole model."""

    prior: Floats
    """``(segments, K)``: the mean calibrated score, so that the reference shows no shift."""
    error: Floats
    """``(segments, K)``: the standard error of that mean."""
    softness: Floats
    """``(segments, K)``: ``E[g (1 - g)]``, the mean score's response to a bias of one logit."""
    counts: Floats
    """``(segments, K)``: reference rows of each class."""
    cells: Floats
    """``(segments, cells, K)``: the share of each class that falls in each cell."""
    tilt: Floats
    """``(segments, K)``: weights that turn the model's calibration into the segment's."""


@dataclass(frozen=True)
class Baseline:
    """One model's calibration and its behaviour while nothing had shifted."""

    classes: Classes
    scale: Scale
    calibration: Calibration
    tolerance: float
    """The calibration error, in logits, to allow unless the configuration says otherwise."""
    rows: int
    segments: tuple[str, ...]
    profiles: Profiles
    cells: Cells
    r2: Floats
    """See :func:`priorwatch.stats.intervals.r2_table`."""
    too_weak: bool
    sample: Sample
    quality: dict[str, object]
    warnings: list[str]
    fingerprint: str
    """A digest of the reference, so that a refit on another machine is the same baseline."""
    standard: Standard = AS_GIVEN
    """How logits are rescaled before they are calibrated."""
    variation: Envelope | None = None
    """What the reference's order showed. Unset if it was not looked at."""
    inputs: InputProfile | None = None
    """They are no part of the fingerprint: watching others does not start a model afresh."""

    def __post_init__(self) -> None:
        # The kernels do not check their indices, so an edited file must stop here.
        profiles, classes, segments = self.profiles, len(self.classes), len(self.segments) + 1
        flat = (profiles.prior, profiles.error, profiles.softness, profiles.counts, profiles.tilt)
        if (
            any(array.shape != (segments, classes) or not np.all(array >= 0) for array in flat)
            or profiles.cells.shape != (segments, len(self.cells), classes)
            or self.r2.shape != (classes, len(GRID))
            or self.calibration.bias.shape != (classes,)
            or not profiles.prior.all()
        ):
            raise InputError("the baseline is damaged: its tables do not fit its classes")

    @property
    def prior(self) -> Floats:
        """The whole model's reference prior."""
        prior: Floats = self.profiles.prior[0]
        return prior

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that are watched."""
        return self.inputs.names if self.inputs else ()

    @property
    def sizes(self) -> dict[str, int]:
        """Its segments, classes and cells, as the stored schemas name them."""
        return {"S": len(self.segments) + 1, "K": len(self.classes), "C": len(self.cells)}

    @cached_property
    def segment_index(self) -> dict[str | None, int]:
        """The index of each segment; ``None``, at 0, is the whole model."""
        return {name: index for index, name in enumerate((None, *self.segments))}

    @cached_property
    def envelope(self) -> Envelope:
        """The normal variation that the reference showed."""
        return self.variation or Envelope.none(*self.profiles.prior.shape)

    @cached_property
    def components(self) -> Components:
        """The classes, as the test of a mixture takes them."""
        profiles, effect = self.profiles, self.envelope.design_effect[:, SHAPE, None]
        r2 = np.clip(1 - profiles.softness / (profiles.prior * (1 - profiles.prior)), 1e-4, 1)
        cells = profiles.cells if self.rows else profiles.cells.copy()
        return Components(cells, profiles.counts / effect, profiles.prior, r2)

    def tolerance_under(self, settings: MonitorSettings) -> float:
        """The calibration error, in logits, that is not a shift."""
        return self.tolerance if settings.tolerance is None else settings.tolerance

    def segment_name(self, segment: int) -> str | None:
        """The name of the segment at an index."""
        return self.segments[segment - 1] if segment else None

    def named(self, shares: Floats) -> dict[str, float]:
        """Key ``(K,)`` values by class name."""
        return dict(zip(self.classes.names, shares.tolist(), strict=True))

    def standardised(self, raw: Floats, events: Events, rows: Ints) -> Floats:
        """What the calibration takes for accepted rows, whose own probabilities are ``raw``."""
        if self.standard == AS_GIVEN:
            return raw
        return self.standard.probabilities(margins_of(events, rows, self.classes))

    def standardised_scores(self, scores: Floats) -> Floats:
        """The same, from ``(n,)`` scores of the positive class on the model's own scale."""
        if self.standard == AS_GIVEN:
            return binary_probabilities(scores, self.scale)
        return self.standard.probabilities(scores)

    def calibrate(self, raw: Floats, segments: Ints) -> Floats:
        """Apply the frozen map to ``(n, K)`` standardised rows, each by its segment."""
        return self.tilted(self.calibration(raw), segments)

    def tilted(self, calibrated: Floats, segments: NDArray[np.integer]) -> Floats:
        """Turn the whole model's calibrated scores into those of each row's segment."""
        if not self.segments:
            return calibrated
        return reweight(calibrated, self.profiles.tilt.T.take(segments, axis=1).T)

    def cross_check(self, decided: Floats) -> dict[str, float] | None:
        """The confusion-matrix estimate, from counts of the class that most outgrew its prior."""
        prior = confusion_estimate(self._confusion, decided)
        return None if prior is None else self.named(prior)

    @cached_property
    def _confusion(self) -> Floats:
        decisions = (self.sample.calibrated / self.prior).argmax(axis=1)
        return confusion_matrix(
            decisions, self.sample.labels, len(self.classes), self.sample.weights
        )


def dump_baselines(baselines: Mapping[str, Baseline]) -> bytes:
    """The text of a baseline file, which holds one baseline for each model."""
    return pack("baseline", dict(baselines), text=True)


def load_baselines(data: bytes) -> dict[str, Baseline]:
    """Read a baseline file."""
    stored = read("baseline", data, text=True)
    return {model: build("baseline", plain, Baseline) for model, plain in stored.items()}
