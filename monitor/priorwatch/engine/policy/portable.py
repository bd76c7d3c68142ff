"""A policy with all that applying it takes, for a service in any language.

docs/policy.md gives the arithmetic, and examples/policy holds it to the scorer's.
"""

from hashlib import sha256
from typing import Any

import msgspec

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.records import Policy

RULE_FORMAT = 1
"""Goes up whenever a reader that ignored the change would correct or decide wrongly."""


def portable(policy: Policy, catalog: Catalog | None) -> dict[str, Any]:
    """A policy's record with its ``rule``, which is null if the catalog has another baseline."""
    model = catalog.find(policy.model) if catalog and catalog.serves(policy) else None
    rule = model and catalog and _rule(model, policy.segment) | {"audit": _audit(model, catalog)}
    return policy.to_dict() | {"rule": rule}


def encode_portable(policy: Policy, catalog: Catalog, max_bytes: int) -> bytes:
    """As a message. A rule that would not fit, for a vast cost matrix, is left null."""
    whole = msgspec.json.encode(portable(policy, catalog))
    fits = len(whole) + len(policy.model.encode()) <= max_bytes
    return whole if fits else msgspec.json.encode(portable(policy, None))


def rule_digest(model: Model, catalog: Catalog) -> str:
    """Changes when the configuration changes a rule, so that the policy is published again."""
    costs = map(model.costs_of, model.baseline.segment_index.values())
    terms = [(each.actions, _costs(each)) for each in dict.fromkeys(costs)]
    settings = [sorted(model.segment_costs), terms, catalog.labels.audit_rate]
    return sha256(msgspec.json.encode(settings)).hexdigest()[:16]


def _rule(model: Model, segment_name: str | None) -> dict[str, Any]:
    baseline = model.baseline
    segment, calibration = baseline.segment_index[segment_name], baseline.calibration
    costs = model.costs_of(segment)
    return {
        "format": RULE_FORMAT,
        "classes": list(baseline.classes.names),
        "scale": baseline.scale,
        "centre": baseline.standard.centre,
        "unit": baseline.standard.unit,
        "calibration": {
            "method": calibration.link.method,
            "floor": float(calibration.link.floor),
            "knots": calibration.link.knots.T.tolist(),
            "slopes": calibration.slopes.tolist(),
            "bias": calibration.bias.tolist(),
            "tilt": baseline.profiles.tilt[segment].tolist(),
        },
        "actions": list(baseline.classes.values if costs.predicts_classes else costs.actions),
        "costs": _costs(costs),
    }


def _audit(model: Model, catalog: Catalog) -> dict[str, Any] | None:
    design = catalog.audits.get(model.baseline.fingerprint)
    return design._asdict() if design else None


def _costs(costs: CostMatrix) -> dict[str, Any] | None:
    """None stands for a cost of 1 for each mistake, which for many classes is a vast table."""
    if costs.mistakes_cost_alike:
        return None
    by_field = {name: table.tolist() for name, table in costs.factors.items()}
    return {"constant": costs.constant.tolist(), "by_field": by_field}
