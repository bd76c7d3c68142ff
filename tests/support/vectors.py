"""Test vectors for the portable policy, from the scorer itself.

`python -m tests.support.vectors` rewrites examples/policy/vectors.json.
"""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from priorwatch import Monitor
from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.portable import portable
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.engine.reference.audit import AuditDesign
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.rows.margins import Standard
from priorwatch.engine.scorer import PolicyBook, score
from priorwatch.settings.monitor import LabelSettings
from priorwatch.stats.calibration import Calibration, Link
from tests.support.library import THREE, log

FOLDER = Path(__file__).parents[2] / "examples" / "policy"
KNOTS = np.array([[-4.0, -1, 0.5, 6], [-5.0, -2, -2, 3]])
NAMES = ["billing", "sales", "tech"]
SCORES = {
    (2, "probability"): [0, 0.003, 0.11, 0.5, 0.93, 1, 1.0000001, 1.2],
    (2, "percent"): [0, 0.9, 22, 75, 100, -3],
    (2, "logit"): [-900, -45, -2.5, 0, 1.5, 45, 900, 2e6],
    (3, "probability"): [[0.7, 0.2, 0.1], [0.33, 0.33, 0.33], [0, 0, 1], [0.5, 0.5, 0.5]],
    (3, "percent"): [[5, 80, 15], [40, 1, 60], [100, 0, 0], [110, -10, 0]],
    (3, "logit"): [[2, 0, -1], [-3, 0.5, 0.4], [0, 0, 50], [700, 900, -800]],
}


def vector(name, catalog, policy, scores, amounts):
    """A policy, and what the scorer makes of these events under it."""
    record, book = portable(policy, catalog), PolicyBook(catalog)
    classes, scores = record["rule"]["classes"], np.array(scores, float).reshape(len(scores), -1)
    book.put(policy)
    given = {"score": scores[:, 0]} if len(classes) == 2 else {"class_scores": scores}
    fields = {field: np.array(amounts, float) for field in catalog.fields}
    segment = Coded.of([policy.segment] * len(scores))
    ids = [f"event-{row}" for row in range(len(scores))] if catalog.audits else None
    events = Events(
        **given, class_names=classes * (len(classes) > 2), segment=segment, fields=fields, ids=ids
    )
    [part], rejects, *_ = score(events, catalog, book)
    found = [{"scores": row} for row in scores.tolist()]
    for event, amount in zip(found, amounts if fields else (), strict=False):
        event["fields"] = {} if amount is None else dict.fromkeys(fields, amount)
    for row, reason in rejects.items():
        found[row]["rejected"] = reason.partition(":")[0]
    for place, row in enumerate(part.rows):
        for stage in ("calibrated", "corrected"):
            found[row][stage] = getattr(part, stage)[place].round(12).tolist()
        found[row]["decision"] = part.actions[part.decision[place]]
        if ids:
            found[row] |= {
                "id": ids[row],
                "id_hash": xxh3_64_hexdigest(ids[row].encode()),
                "audit_probability": round(float(part.audit_probability[place]), 12),
                "audit": bool(part.audit[place]),
            }
    return {"name": name, "policy": record, "events": found}


def _costs(names):
    size = len(names)
    uneven = (1 - np.eye(size)) * np.array([1, 9, 4])[:size]
    review = np.array([[0, 20, 5], [1, 1, 1], [8, 0, 0]])[:, :size]
    return {
        "fixed costs": CostMatrix(names, names, uneven),
        "equal costs": CostMatrix.zero_one(names),
        "costs by amount": CostMatrix(
            names, names, np.tril(uneven) * 5, {"amount": np.triu(uneven)}
        ),
        "named actions": CostMatrix(names, ["allow", "review", "block"], review),
    }


def published():
    """Every scale and method, with each kind of costs. The numbers are set here, not fitted."""
    vectors = []
    for size, prior in ((2, 0.1), (3, THREE)):
        columns = log(prior, (prior, 3000), names=NAMES if size == 3 else None)
        fitted = Monitor(columns, input={"segment": "country"}).baselines["default"]
        shares = np.tile([[0.9, 0.1], THREE][size - 2], (3, 1))
        tilt = np.array([[1, 1, 1], [1, 1.5, 0.75], [1, 1, 1]], float)[:, :size]
        profiles = replace(fitted.profiles, prior=shares, tilt=tilt)
        shapes = product(("probability", "percent", "logit"), ("temperature", "beta", "tree"))
        for turn, (scale, method) in enumerate(shapes):
            link = Link(method, 1e-9, KNOTS if method == "tree" else KNOTS[:, :0])
            slopes = np.array([0.6, 1.3][: 1 + (method == "beta")])
            calibration = Calibration(link, slopes, np.array([0.2, -0.4, 0.1][:size]))
            baseline = replace(
                fitted,
                scale=scale,
                calibration=calibration,
                profiles=profiles,
                fingerprint="example",
                standard=Standard(8.0, 250.0)
                if (scale, method) == ("logit", "beta")
                else Standard(),
            )
            kind, costs = list(_costs(baseline.classes.names).items())[turn % 4]
            model = Model("default", baseline, costs)
            applied = np.array([[0.7, 0.3], [0.2, 0.3, 0.5]][size - 2])
            rule = Rule(applied, power=(1, 0.8)[turn % 2], caution=(1, 1, 6)[turn % 3])
            [policy] = write_policies(
                model, [Draft(turn // 2 % 2, rule, 7, 5000, None, "an example")]
            )
            scores = [*SCORES[size, scale], SCORES[size, scale][1]]
            if (cut := policy.raw_threshold) is not None:
                scores[:0] = [round(cut - 1e-6, 8), round(cut + 1e-6, 8)]
            amounts = [*np.resize([0.5, 3, 40], len(scores) - 1).tolist(), None]
            scores = scores if costs.fields else scores[:-1]
            name = f"{size} classes, {scale}, {method}, {kind}"
            catalog = Catalog(
                [model], labels=LabelSettings(**{"audit_rate": 0.1} if turn % 3 == 0 else {})
            )
            if catalog.audits:
                catalog.audits["example"] = AuditDesign(
                    floor=0.05, slope=1.5, rare=size - 1, cap=0.15
                )
            vectors.append(vector(name, catalog, policy, scores, amounts[: len(scores)]))
    return vectors


def spell(vectors):
    """JSON, with a line for each policy and each event."""

    def block(each):
        events = ",\n  ".join(map(json.dumps, each["events"]))
        head = f'{{"name": {json.dumps(each["name"])},\n "policy": {json.dumps(each["policy"])}'
        return f'{head},\n "events": [\n  {events}]}}'

    return "[" + ",\n".join(map(block, vectors)) + "]\n"


if __name__ == "__main__":
    (FOLDER / "vectors.json").write_text(spell(published()))
