"""Issuing one model's policies, within its limits and its operator's orders."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from priorwatch.arrays import Floats
from priorwatch.engine.catalog import Model
from priorwatch.engine.policy.limits import needed_caution, within_bounds, within_step
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.engine.policy.schedule import REVIEW_ROWS
from priorwatch.engine.records import Command, Policy
from priorwatch.engine.rows.clock import Point, moment
from priorwatch.engine.rows.summary import Summary
from priorwatch.errors import InputError

_HISTORY_CELLS = 256
"""Rollback reaches this many policies back, divided by the number of classes; at least 16."""
_DONE = {
    "freeze": "frozen",
    "pin": "pinned",
    "release": "released",
    "accept": "the present was accepted as normal",
}


class PolicyLedger(Struct):
    """The policies in force, and those that can be rolled back to."""

    current: list[Draft] = []
    history: list[Draft] = []
    frozen: set[int] = set()
    orders: dict[int, Draft] = {}
    """What froze each of those. A later policy may give another reason."""
    next_version: int = 0
    caution: float = 1.0
    terms: str = ""
    """The costs and limits under which ``current`` was published."""


class Actuator:
    """Turns what the learner aims for into numbered policies."""

    def __init__(self, model: Model, ledger: PolicyLedger, now: Point, rule_digest: str) -> None:
        self._model, self._ledger = model, ledger
        self._drafts: list[Draft] = []
        limits = model.limits
        self.limited = bool(
            limits.min_prior or limits.max_prior or limits.max_step or limits.review_capacity
        )
        segments = range(len(model.baseline.segment_index))
        terms = repr(([model.costs_of(segment).threshold for segment in segments], limits.shadow))
        terms += f" {rule_digest}"
        # The terms that 0.1.0 stored end before the digest.
        changed = not (ledger.terms and terms.startswith(ledger.terms))
        if not ledger.current:
            reason = "the reference" if ledger.next_version == 0 else "a new baseline"
            for segment, prior in enumerate(model.baseline.profiles.prior):
                self._issue(segment, Rule(prior), now, reason)
        elif changed or (ledger.caution != 1 and not limits.review_capacity):
            ledger.caution = ledger.caution if limits.review_capacity else 1.0
            for draft in list(ledger.current):
                rule = draft.rule._replace(caution=min(draft.rule.caution, ledger.caution))
                self._issue(draft.segment, rule, now, "the configuration changed")
        ledger.terms = terms

    def hold(self, segment: int) -> dict[str, object] | None:
        """The order by which an operator holds a segment's policy, if one does."""
        ledger = self._ledger
        if segment not in ledger.frozen:
            return None
        order = ledger.orders.get(segment, ledger.current[segment])
        return {"reason": order.reason, "row": order.row, "ts": order.ts}

    def consider(
        self, segment: int, target: Rule, now: Point, reason: str, recent: Summary | None
    ) -> None:
        """Issue a policy for ``target``, as far as the limits allow."""
        ledger, limits = self._ledger, self._model.limits
        if segment in ledger.frozen:
            return
        last = ledger.current[segment]
        rule = target
        if self.limited:
            rule = rule._replace(prior=within_bounds(rule.prior, self._model.bounds))
            reason += "; held to the bounds on the prior" if rule.prior is not target.prior else ""
        if limits.max_step:
            waiting = last.row > 0 and now.row - last.row < REVIEW_ROWS
            stepped = last.rule if waiting else within_step(last.rule, rule, limits.max_step)
            reason += "; held to the largest step" if stepped is not rule else ""
            rule = stepped
        if recent:
            if segment == 0:
                rules = [rule, *(draft.rule for draft in ledger.current[1:])]
                ledger.caution = needed_caution(self._model, rules, recent, ledger.caution)
            rule = rule._replace(caution=ledger.caution)
            reason += "; flagging less, to keep the review capacity" if rule.caution > 1 else ""
        if self._differs(rule, last.rule, segment):
            self._issue(segment, rule, now, reason)

    def addressed(self, command: Command) -> list[int]:
        """The segment that an order names or, if it names none, the whole model and every one."""
        index = self._model.baseline.segment_index
        if command.segment not in index:
            raise InputError(f"model {self._model.name!r} has no segment {command.segment!r}")
        return [index[command.segment]] if index[command.segment] else list(index.values())

    def obey(self, command: Command, now: Point) -> None:
        """Carry out an order. Accepting leaves the rule as it is, and says so in the policy."""
        ledger, segments = self._ledger, self.addressed(command)
        own = segments[0]
        rules = [ledger.current[segment].rule for segment in segments]
        reason = _DONE.get(command.action, "")
        if command.action == "pin":
            rules = self._moved_like(Rule(self._pinned(command.prior or {}, own)), own, segments)
        elif command.action == "rollback":
            earlier = self._earlier(own, command.version)
            rules = self._moved_like(earlier.rule, own, segments)
            reason = f"rolled back to version {earlier.version} and frozen"
        if command.action == "release":
            ledger.frozen -= set(segments)
        elif command.action != "accept":
            ledger.frozen |= set(segments)
        note = f": {command.note[:500]}" if command.note else ""
        for segment, rule in zip(segments, rules, strict=True):
            self._issue(segment, rule, now, f"{reason} by an operator{note}")
            if segment not in ledger.frozen:
                ledger.orders.pop(segment, None)
            elif command.action != "accept":
                ledger.orders[segment] = ledger.current[segment]

    def drain(self) -> list[Policy]:
        """The policies issued since the last call."""
        drafts, self._drafts = self._drafts, []
        return self._write(drafts)

    def in_force(self) -> list[Policy]:
        """Each segment's current policy."""
        return self._write(self._ledger.current)

    def _write(self, drafts: list[Draft]) -> list[Policy]:
        policies = write_policies(self._model, drafts)
        if not self._model.limits.shadow:
            return policies
        reference = self._model.baseline.profiles.prior
        idle = write_policies(
            self._model, [d._replace(rule=Rule(reference[d.segment])) for d in drafts]
        )
        shown = ("applied", "threshold", "raw_threshold")
        return [
            replace(
                policy,
                reason=f"shadow mode, not applied: {policy.reason}",
                proposed={name: getattr(wanted, name) for name in shown},
            )
            for policy, wanted in zip(idle, policies, strict=True)
        ]

    def _differs(self, rule: Rule, last: Rule, segment: int) -> bool:
        if rule[1:] != last[1:]:
            return True
        home = self._model.baseline.profiles.prior[segment]
        least = 0.02 if self.limited and not np.array_equal(rule.prior, home) else 0.0
        return bool(np.abs(rule.prior / last.prior - 1).max() > least)

    def _issue(self, segment: int, rule: Rule, now: Point, reason: str) -> None:
        ledger = self._ledger
        rule = Rule(rule.prior.copy(), float(rule.power), float(rule.caution))
        draft = Draft(segment, rule, ledger.next_version, int(now.row), moment(now.clock), reason)
        ledger.next_version += 1
        if segment < len(ledger.current):
            ledger.history.append(ledger.current[segment])
            del ledger.history[: -max(16, _HISTORY_CELLS // len(rule.prior))]
        ledger.current[segment : segment + 1] = [draft]
        self._drafts.append(draft)

    def _moved_like(self, rule: Rule, own: int, segments: list[int]) -> list[Rule]:
        """``rule`` for its own segment, and the same move of the odds for the others."""
        reference = self._model.baseline.profiles.prior
        moved = reference[segments] * rule.prior / reference[own]
        others = (rule._replace(prior=prior / prior.sum()) for prior in moved[1:])
        return [rule, *others]

    def _pinned(self, given: dict[str, float], segment: int) -> Floats:
        baseline = self._model.baseline
        shares = baseline.classes.shares(given, "the prior to pin")
        prior: Floats = baseline.profiles.prior[segment].copy()
        prior[list(shares)] = 0
        rest = 1 - sum(shares.values())
        whole = rest > 0 if prior.any() else abs(rest) < 1e-3
        if not (shares and whole and all(0 < share < 1 for share in shares.values())):
            raise InputError(
                "the prior to pin needs shares between 0 and 1, with a sum of at most 1"
            )
        prior *= rest / (prior.sum() or 1)
        prior[list(shares)] = list(shares.values())
        return prior

    def _earlier(self, segment: int, version: int | None) -> Draft:
        ledger = self._ledger
        own: list[Draft] = [
            draft
            for draft in (*ledger.history, ledger.current[segment])
            if draft.segment == segment
        ]
        if version == segment:
            return own[-1]._replace(
                rule=Rule(self._model.baseline.profiles.prior[segment]), version=version
            )
        now = own[-1].rule
        for draft in reversed(own):
            other = draft.rule[1:] != now[1:] or not np.array_equal(draft.rule.prior, now.prior)
            if other if version is None else draft.version == version:
                return draft
        if version is None:
            raise InputError("there is no earlier policy to roll back to")
        raise InputError(
            f"version {version} is not among those kept ({own[0].version} to {own[-1].version}, "
            f"and {segment} for the reference); pin its prior instead"
        )
