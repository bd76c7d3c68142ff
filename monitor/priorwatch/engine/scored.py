"""One model's rows of a batch: calibrated, and then corrected and decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.reference.audit import NO_KEY, audit_draws
from priorwatch.engine.rows.bins import Bytes
from priorwatch.engine.rows.summary import Labelled

NO_POLICY = -1
"""The policy of a row that was decided on its raw scores."""
AUDIT_COLUMNS = ("audit", "audit_probability")
"""What outputs gain under an audit. Each is also the name of an attribute of the rows."""


@dataclass(frozen=True)
class Calibrated:
    """One model's accepted rows, before any policy."""

    model: Model
    rows: Ints
    """Their places in the batch, ascending."""
    raw: Floats
    calibrated: Floats
    segment: Ints
    """Each row's segment: 0, or ``i`` for ``baseline.segments[i - 1]``."""
    labels: Ints
    fields: Mapping[str, Floats]
    ts: Ints
    pooled: Floats
    """As ``calibrated``, but without any segment's own bias: what the learner is told."""
    inputs: Bytes | None = field(default=None, kw_only=True)
    """The bins of the watched inputs."""
    keys: Ints | None = field(default=None, kw_only=True)
    """Hashes of their ids, if those are read."""
    audit_probability: Floats | None = field(default=None, kw_only=True)

    @property
    def audit(self) -> Bools | None:
        """Which rows to send for labelling; None without an audit."""
        if self.keys is None or self.audit_probability is None:
            return None
        return audit_draws(self.keys) < self.audit_probability

    def keyed(self, keys: Ints, catalog: Catalog) -> "Calibrated":
        """These rows with their keys. One without an id cannot be audited."""
        design = catalog.audits.get(self.model.baseline.fingerprint)
        chances = design and design.probabilities(self.calibrated) * (keys != NO_KEY)
        return replace(self, keys=keys, audit_probability=chances)

    def for_labels(self, decision: Ints) -> Labelled:
        """What a label needs to know of each row. They must have their keys."""
        assert self.keys is not None
        model, size, audit = self.model, len(self.rows), self.audit
        rows = Labelled.unlabelled(
            model.name, model.baseline.fingerprint, self.pooled, self.ts, self.keys
        )
        return replace(
            rows,
            raw=self.raw[:, 1] if self.raw.shape[1] == 2 else self.raw.max(axis=1),
            fields=np.array([self.fields[name] for name in model.fields]).reshape(-1, size).T,
            decision=decision,
            inputs=self.inputs,
            audit=rows.audit if audit is None else audit * np.asarray(self.audit_probability),
        )

    def under(self, table: RuleTable, index: Ints) -> "Scored":
        """Correct and decide each row by the policy at its index."""
        corrected = table.correct(self.calibrated, index)
        decision = table.decide(self.model, corrected, index, self.segment, self.fields)
        return Scored(
            **vars(self), corrected=corrected, decision=decision, policy=table.version[index]
        )


@dataclass(frozen=True)
class Scored(Calibrated):
    """One model's accepted rows, corrected and decided."""

    corrected: Floats
    decision: Ints
    policy: Ints

    @property
    def actions(self) -> Sequence[int | str | bool]:
        """What to publish for each value of ``decision``."""
        costs = self.model.costs
        return self.model.baseline.classes.values if costs.predicts_classes else costs.actions

    @property
    def uncorrected(self) -> bool:
        """Whether the rows' own model has no baseline, so that ``model`` only stands in for it."""
        return len(self.policy) > 0 and bool(self.policy[0] == NO_POLICY)
