"""The models being watched, each with its baseline, costs and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.costs import CostMatrix
from priorwatch.engine.records import Policy
from priorwatch.engine.reference.audit import AuditDesign
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.keys import DEFAULT_MODEL, LONGEST_KEY
from priorwatch.errors import InputError
from priorwatch.settings.monitor import LabelSettings, LimitSettings, MonitorSettings


@dataclass(frozen=True)
class Model:
    """Everything fixed about one model."""

    name: str
    baseline: Baseline
    costs: CostMatrix
    limits: LimitSettings = field(default_factory=LimitSettings)
    segment_costs: Mapping[str, CostMatrix] = field(default_factory=dict)
    general_costs: CostMatrix | None = None
    """Where it has costs of its own: those that any other model with its classes would have."""

    def __post_init__(self) -> None:
        for name, costs in self.segment_costs.items():
            where = f"segment {name!r} of model {self.name!r}"
            if name not in self.baseline.segment_index:
                raise InputError(f"{where} has costs, but is not in the reference")
            if costs.actions != self.costs.actions:
                raise InputError(f"{where} must have the same actions as its model")
        if self.bounds[1].sum() < 1:
            raise InputError("limits.max_prior must add up to at least 1")

    def costs_of(self, segment: int) -> CostMatrix:
        """The costs of a segment, or for segment 0 of the whole model."""
        return self.segment_costs.get(self.baseline.segment_name(segment) or "", self.costs)

    def decide(self, corrected: Floats, segments: Ints, fields: Mapping[str, Floats]) -> Ints:
        """Each row's cheapest action under its own segment's costs."""
        decisions = self.costs.decide(corrected, fields)
        for name, costs in self.segment_costs.items():
            own = segments == self.baseline.segment_index[name]
            decisions[own] = costs.decide(corrected[own], {k: v[own] for k, v in fields.items()})
        return decisions

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The event fields that any of its costs need."""
        matrices = (self.costs, *self.segment_costs.values())
        return tuple(dict.fromkeys(name for costs in matrices for name in costs.fields))

    @cached_property
    def bounds(self) -> Floats:
        """``(2, K)``: the lowest and highest prior that a policy may apply."""
        classes = self.baseline.classes
        bounds = np.repeat([[0.0], [1.0]], len(classes), axis=1)
        for side, key in enumerate(("min_prior", "max_prior")):
            for index, share in classes.shares(getattr(self.limits, key), f"limits.{key}").items():
                bounds[side, index] = share
        return bounds


class Catalog:
    """Models by key, and the settings that they share."""

    def __init__(
        self,
        models: Sequence[Model],
        monitor: MonitorSettings | None = None,
        labels: LabelSettings | None = None,
    ) -> None:
        self.models = {model.name: model for model in models}
        self.monitor = monitor or MonitorSettings()
        self.labels = labels or LabelSettings()
        self._latest = {_unversioned(model.name): model for model in models}
        self.generic = _generic(models)
        """A nameless model for each set of classes and scale, with the general costs."""
        every = (*models, *self.generic)
        self.fields = tuple(dict.fromkeys(name for model in every for name in model.fields))
        self.inputs = tuple(
            dict.fromkeys(n for model in models for n in model.baseline.input_names)
        )
        self.keys = sum(len(model.baseline.segment_index) for model in models)
        if self.keys > self.monitor.max_keys:
            raise InputError(
                f"the references hold {self.keys:,} models and segments, "
                f"but monitor.max_keys is {self.monitor.max_keys:,}"
            )
        default, rate = self.labels.default_label, self.labels.audit_rate
        for model in models if default is not None else ():
            model.baseline.classes.shares({str(default): 1.0}, "--default-label")
        self.audits = {
            model.baseline.fingerprint: AuditDesign.of(model.baseline, rate)
            for model in models
            if rate
        }
        """By baseline; empty if no event is to be audited."""

    @property
    def expects_labels(self) -> bool:
        """Whether late labels may steer policies."""
        labels = self.labels
        return labels.by_id or labels.delay is not None or labels.default_after is not None

    def serves(self, policy: Policy) -> bool:
        """Whether a policy is for one of the models, with the baseline that it has now."""
        model = self.find(policy.model)
        return model is not None and model.baseline.fingerprint == policy.baseline

    def find(self, key: str) -> Model | None:
        """The model of that key. A baseline without a version, or a name, serves any."""
        if key in self.models:
            return self.models[key]
        name = key.rpartition("@")[0]
        alone = self.models.get(DEFAULT_MODEL) if len(self.models) == 1 else None
        if (shared := self.models.get(name) or alone) and len(key) <= LONGEST_KEY:
            return replace(shared, name=key)
        return None

    def stand_ins(self, key: str) -> tuple[Model, ...]:
        """The models whose classes, scale and costs may serve a key that has no baseline.

        A new version is read like the last listed one of its model.
        """
        if self.monitor.unknown_models == "reject":
            return ()
        sibling = self._latest.get(_unversioned(key))
        return (sibling,) if sibling else self.generic


def _unversioned(key: str) -> str:
    return key.rpartition("@")[0] or key


def _generic(models: Sequence[Model]) -> tuple[Model, ...]:
    kinds: dict[object, Model] = {}
    # Logits go last, since any number is one.
    for model in sorted(models, key=lambda m: (m.baseline.scale == "logit", bool(m.general_costs))):
        if (kind := (model.baseline.classes, model.baseline.scale)) not in kinds:
            kinds[kind] = Model("", model.baseline, model.general_costs or model.costs)
    return tuple(kinds.values())
