"""Corrects and decides under the policies in force, and learns nothing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from msgspec.structs import replace as restate
from numpy.typing import NDArray

from priorwatch.api import frames
from priorwatch.api.keywords import as_keywords
from priorwatch.api.reader import Batch, class_order, widened
from priorwatch.api.results import Correction, Result, decisions_of
from priorwatch.api.scalar import scalar_rule, vector_rule
from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.rules import RuleTable, cautious, first_policies
from priorwatch.engine.records import Policy
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.rows.keys import DEFAULT_MODEL, rows_by_model
from priorwatch.engine.rows.probabilities import RANGES, probabilities
from priorwatch.engine.scored import NO_POLICY, Calibrated
from priorwatch.engine.scorer import decide_raw, prepare
from priorwatch.errors import InputError
from priorwatch.runtime.reading.numbers import as_names

_MOST_ROUTES = 50_000
_FIRST = np.arange(1)


class _Route:
    """What one model or segment does with one event."""

    def __init__(self, model: Model, policy: Policy, stated: Sequence[str] | None) -> None:
        baseline, costs = model.baseline, model.costs
        self.model, self.policy, self._stated = model, policy, stated
        self._actions = baseline.classes.values if costs.predicts_classes else costs.actions
        self._table = RuleTable.of([policy], baseline.classes.names)
        self.segment = baseline.segment_index[policy.segment]
        self._costs = model.costs_of(self.segment)
        self._two = len(baseline.classes) == 2
        self._rule: Any = (scalar_rule if self._two else vector_rule)(baseline, policy)
        self._low, self._high = RANGES[baseline.scale]
        self._logits = baseline.scale == "logit"
        self._likeliest = not self._two and self._costs.mistakes_cost_alike and policy.caution == 1

    def correct(self, score: Any, fields: Mapping[str, Any]) -> Correction:
        if type(score) is not float and isinstance(score, int | np.number):
            score = float(score)
        if (found := self._quickly(score, fields)) is None:
            return self._by_the_scorer(score, fields)
        return Correction(found[0], found[1], self._actions[found[2]], self.policy.version)

    def result(self, score: Any, fields: Mapping[str, Any]) -> Result | None:
        """One row as a batch's result; None unless the score is plainly valid."""
        if (found := self._quickly(score, fields)) is None:
            return None
        calibrated, corrected, choice = found
        # A frozen class's own constructor would take longer than the arithmetic.
        result = object.__new__(Result)
        vars(result).update(
            calibrated=np.array([calibrated]),
            corrected=np.array([corrected]),
            classes=None if isinstance(score, float) else self._order[0],
            decision=self._decisions[choice : choice + 1].copy(),
            policy=np.array([self.policy.version]),
            rejects={},
        )
        return result

    def _quickly(self, score: Any, fields: Mapping[str, Any]) -> tuple[Any, Any, int] | None:
        """Scores in the shape given, and an action. What is doubtful is left to the scorer."""
        if isinstance(score, float):
            if not (self._two and self._low <= score <= self._high):
                return None
            calibrated, corrected = self._rule(score)
            return calibrated[1], corrected[1], self._decide(corrected, fields)
        if (row := self._valid_row(score)) is None:
            return None
        _, places, inverse = self._order
        if inverse is not None:
            row = row[inverse]
        if self._two:
            both_logits = self._logits and self.model.baseline.classes.per_class
            calibrated, corrected = np.array(self._rule(row[1] - row[0] if both_logits else row[1]))
        else:
            calibrated, corrected = self._rule(row)
        choice = self._decide(corrected, fields)
        if inverse is None:
            return calibrated, corrected, choice
        return calibrated[places], corrected[places], choice

    def _valid_row(self, score: Any) -> Floats | None:
        if type(score) not in (list, np.ndarray, tuple):
            return None
        try:
            row = np.asarray(score, np.float64).ravel()
        except (TypeError, ValueError, OverflowError):
            return None
        if len(row) != len(self._costs.classes):
            return None
        # NumPy takes a NaN for both the least and the greatest.
        if not (self._low <= row[row.argmin()] and row[row.argmax()] <= self._high):
            return None
        return row if self._logits or abs(sum(row.tolist()) / self._high - 1) < 0.02 else None

    def _decide(self, corrected: Any, fields: Mapping[str, Any]) -> int:
        policy = self.policy
        if self.model.fields:
            fields = self._fields(fields)
        if policy.threshold is not None:
            return int(corrected[1] >= policy.threshold)
        if self._likeliest:
            return int(corrected.argmax())
        row = np.array([corrected])
        row = row if policy.caution == 1 else cautious(row, policy.caution)
        return int(self._costs.decide(row, fields)[0])

    @cached_property
    def _decisions(self) -> NDArray[Any]:
        return decisions_of(list(self._actions))

    @cached_property
    def _order(self) -> tuple[Sequence[str], list[int], Ints | None]:
        """The class of each column of an array by name and index, and what would sort them."""
        classes = self.model.baseline.classes
        names = class_order(classes, self._stated)
        places = [classes.index(name) for name in names]
        return names, places, None if places == sorted(places) else np.argsort(places)

    def _fields(self, given: Mapping[str, Any]) -> dict[str, float]:
        values = {name: frames.number(given.get(name)) for name in self.model.fields}
        for name, value in values.items():
            if not -np.inf < value < np.inf:
                raise InputError(f"the costs need {name}, as a finite number")
        return values

    def _by_the_scorer(self, score: Any, fields: Mapping[str, Any]) -> Correction:
        baseline, places, segment = self.model.baseline, None, np.array([self.segment])
        if frames.is_single(score):
            events = widened(Events(score=np.array([frames.number(score)])), baseline)
        else:
            names, places = self._columns(score)
            given = score.values() if isinstance(score, Mapping) else np.ravel(score)
            row = np.array([[frames.number(value) for value in given]])
            if row.size != len(names):
                raise InputError(f"expected {len(names)} class scores, not {row.size}")
            events = Events(class_scores=row, class_names=names)
        raw, refused = probabilities(events, _FIRST, baseline.classes, baseline.scale)
        if refused:
            raise InputError(as_keywords(refused[0]))
        calibrated = baseline.calibrate(baseline.standardised(raw, events, _FIRST), segment)
        values = {name: np.array([each]) for name, each in self._fields(fields).items()}
        part = Calibrated(
            self.model, _FIRST, raw, calibrated, segment, _FIRST, values, _FIRST, calibrated
        )
        if self.policy.version == NO_POLICY:
            scored = decide_raw(self.model, _FIRST, raw, segment, values, _FIRST)
        else:
            scored = part.under(self._table, _FIRST)
        both: list[Any] = [
            each[0, places] if places else float(each[0, 1])
            for each in (scored.calibrated, scored.corrected)
        ]
        if isinstance(score, Mapping):
            both = [dict(zip(score, each.tolist(), strict=True)) for each in both]
        return Correction(both[0], both[1], self._actions[scored.decision[0]], self.policy.version)

    def _columns(self, score: Any) -> tuple[Sequence[str], list[int]]:
        """The class of each of an event's scores, by name and by index."""
        classes = self.model.baseline.classes
        if isinstance(score, Mapping):
            names = class_order(classes, [str(frames.plain(key)) for key in score] or [""])
            return names, [classes.index(name) for name in names]
        if hasattr(score, "items") and list(score.index) != list(range(len(score))):
            return self._columns(dict(score.items()))  # A pandas series that names its classes.
        return self._order[:2]


class _RawRoute(_Route):
    """Decides on the raw score, as the first stand-in that can read it would."""

    fallback: "_RawRoute | None" = None

    def correct(self, score: Any, fields: Mapping[str, Any]) -> Correction:
        try:
            return self._by_the_scorer(score, fields)
        except InputError:
            if self.fallback:
                with suppress(InputError):
                    return self.fallback.correct(score, fields)
            raise


class Corrector:
    """One set of policies. It never changes, so threads can share it without a lock."""

    def __init__(
        self,
        catalog: Catalog,
        classes: Sequence[str] | None,
        issued: Mapping[str, Mapping[str | None, Policy]] | None = None,
        firsts: dict[int, list[Policy]] | None = None,
    ) -> None:
        self._catalog, self._classes, self._issued = catalog, classes, issued or {}
        self._firsts = {} if firsts is None else firsts
        self._tables: dict[str, RuleTable] = {}
        self._routes: dict[tuple[object, object, object], _Route] = {}

    @property
    def issued(self) -> list[Policy]:
        """The last policy that each model and segment was given."""
        return [policy for own in self._issued.values() for policy in own.values()]

    def after(self, policies: Iterable[Policy]) -> "Corrector":
        """The set in force once these have been issued, in this order."""
        changed: dict[str, dict[str | None, Policy]] = {}
        for policy in policies:
            if policy.model not in changed:
                changed[policy.model] = dict(self._issued.get(policy.model, {}))
            changed[policy.model][policy.segment] = policy
        if not changed:
            return self
        return Corrector(self._catalog, self._classes, {**self._issued, **changed}, self._firsts)

    def route(self, model: object, version: object, segment: object, raw: bool = False) -> _Route:
        """Where an event with these names goes. With ``raw``, also if they have no baseline."""
        route = self._routes.get((model, version, segment))
        if route and (raw or route.policy.version != NO_POLICY):
            return route
        model_name, version_name, segment_name = (
            None if each is None else as_names(frames.column([each]))
            for each in (model, version, segment)
        )
        events = self._addressed(Events(np.zeros(1), model=model_name, version=version_name))
        known = self._catalog.models
        key = next(
            iter(rows_by_model(events, DEFAULT_MODEL if len(known) > 1 else next(iter(known))))
        )
        found = self._catalog.find(key)
        if not (models := [found] if found else self._stand_ins(key) if raw else ()):
            raise InputError(f"name one of the models: {', '.join(list(known)[:20])}")
        name = next(iter(segment_name.names), None) if segment_name else None
        routes: list[Any] = []
        for each in models:
            own = name if name in each.baseline.segment_index else None
            if found:
                policy = self._policy(each, own)
            else:
                policy = restate(self._policy(each, None), segment=own, version=NO_POLICY)
            routes.append((_Route if found else _RawRoute)(each, policy, self._classes))
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        self._routes[model, version, segment] = routes[0]
        for first, then in pairwise(routes):
            first.fallback = then
        return cast(_Route, routes[0])

    def _stand_ins(self, key: str) -> Sequence[Model]:
        """A call that names no model is a slip, not a new model."""
        return () if key == DEFAULT_MODEL else self._catalog.stand_ins(key)

    def correct_many(self, batch: Batch) -> Result:
        """Score a batch."""
        parts, rejects, _, uncorrected = prepare(self._addressed(batch.events), self._catalog)
        scored = [p.under(self._table(p.model), p.segment) for p in parts]
        return Result.of(batch, scored + uncorrected, rejects)

    def _addressed(self, events: Events) -> Events:
        """A lone baseline serves any name, so give nameless events the one that has policies."""
        known, issued = self._catalog.models, self._issued
        nameless = events.model is None and events.version is None
        if not (nameless and issued and len(known) == 1) or next(iter(known)) in issued:
            return events
        if len(issued) > 1:
            raise InputError(f"name one of the models: {', '.join(list(issued)[:20])}")
        return replace(events, model=Coded(np.zeros(len(events), np.int64), list(issued)))

    def _policy(self, model: Model, segment: str | None) -> Policy:
        if policy := self._issued.get(model.name, {}).get(segment):
            return policy
        # Models that share a baseline's entry in the catalog share its costs too.
        if (key := id(model.segment_costs)) not in self._firsts:
            self._firsts[key] = first_policies(model)
        return restate(self._firsts[key][model.baseline.segment_index[segment]], model=model.name)

    def _table(self, model: Model) -> RuleTable:
        if (table := self._tables.get(model.name)) is None:
            policies = [self._policy(model, segment) for segment in model.baseline.segment_index]
            table = RuleTable.of(policies, model.baseline.classes.names)
            if len(self._tables) < _MOST_ROUTES:
                self._tables[model.name] = table
        return table
