"""Matching late labels to scored events by id. An event's latest label holds."""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.joining.store import PAGE, EventStore, Page, StoreState, pairs
from priorwatch.engine.labels import accounts
from priorwatch.engine.labels.accounts import FATES, SAMPLED_OUT, TOO_LATE, UNKNOWN
from priorwatch.engine.reference.audit import NO_KEY
from priorwatch.engine.rows.bins import UNREAD
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Coded
from priorwatch.engine.rows.summary import Labelled
from priorwatch.settings.monitor import LabelSettings

_MOST_MODELS = 2**16 - 1
_MET = -1
"""The fate of an early label that has met its event. It stays a while, for other models' events."""


class EarlyLabels(NamedTuple):
    """Labels without an event, in order of their keys."""

    key: Ints
    name: Ints
    known_at: Ints
    serial: Ints
    """The store's, when it came or when it met its event."""
    fate: Ints
    model: Ints
    """The last that took it, or -1."""

    def take(self, index: Ints | Bools) -> "EarlyLabels":
        """Some of them."""
        return EarlyLabels._make(column[index] for column in self)


class JoinerState(Struct):
    """Events that wait for labels, and labels that wait for events."""

    models: list[tuple[str, str]]
    """The key and baseline that each stored event's number stands for."""
    names: list[str]
    events: StoreState
    early: EarlyLabels


class Joined(NamedTuple):
    """Labelled rows for the learner, and the change in the count of each fate."""

    rows: list[Labelled]
    counts: dict[str, int]


def when_due(rows: Labelled, settings: LabelSettings) -> Labelled:
    """Put labels off by the delay. With a default label, every label waits as long as that does,
    since the early ones alone are no fair sample."""
    due_row, due_ts = np.maximum(rows.due_row, rows.row + 1), rows.due_ts
    for wait in (settings.delay, settings.default_after):
        if isinstance(wait, timedelta):
            late = np.where(rows.ts == NO_TIME, -(NO_TIME + 1), rows.ts + wait // MICROSECOND)
            due_ts = np.maximum(due_ts, late)
        elif wait:
            due_row = np.where(rows.row < 0, due_row, np.maximum(due_row, rows.row + 1 + wait))
    return replace(rows, due_row=due_row, due_ts=due_ts)


class Joiner:
    """Keeps the events within ``labels.horizon``, and labels that came before theirs.

    One that is rebuilt from a log, and not ``stored``, goes on from that ``serial`` number.
    """

    def __init__(
        self, catalog: Catalog, stored: JoinerState | None = None, serial: int = 0
    ) -> None:
        self._catalog, self._settings = catalog, catalog.labels
        models = catalog.models.values()
        self._store = EventStore(
            classes=max(len(model.baseline.classes) for model in models),
            fields=max(len(model.fields) for model in models),
            horizon=catalog.labels.reach,
            memory=catalog.labels.memory_mb << 20,
            stored=stored.events if stored else None,
            inputs=max(len(model.baseline.input_names) for model in models),
        )
        self._store.serial += serial
        self.capacity = min(catalog.labels.horizon_rows, self._store.capacity)
        """How many labels can wait for their events."""
        self._models = {key: n for n, key in enumerate(stored.models if stored else ())}
        self._names = {name: n for n, name in enumerate(stored.names if stored else ())}
        self._early = stored.early if stored else EarlyLabels._make(np.zeros((6, 0), np.int64))

    @property
    def state(self) -> JoinerState:
        """What to store."""
        return JoinerState(list(self._models), list(self._names), self._store.state, self._early)

    @property
    def position(self) -> tuple[int, int]:
        """How many events have been taken, and the time of the latest."""
        return self._store.serial, self._store.clock

    @property
    def waiting(self) -> int:
        """How many labels have not yet met their event."""
        return int(np.count_nonzero(self._early.fate != _MET))

    def match(self, keys: Ints, labels: Coded, known_at: Ints | None = None) -> Joined:
        """Take labels, and return those that tell something new of a stored event."""
        used = np.unique(labels.codes).tolist()
        names = np.zeros(len(labels.names), np.int64)
        names[used] = [self._names.setdefault(labels.names[c], len(self._names)) for c in used]
        known_at = np.full(len(keys), NO_TIME) if known_at is None else known_at
        serial, fate, model = np.repeat([[self._store.serial], [UNKNOWN], [-1]], len(keys), axis=1)
        new = EarlyLabels(keys, names[labels.codes], known_at, serial, fate, model)
        new = new.take(np.argsort(keys, kind="stable"))
        found, taken = [], np.arange(0)
        for page in reversed(self._store.pages):
            places, which = pairs(page.sort().keys, new.key)
            # An event that was sent again counts once for its model, as its latest copy.
            claims = (which << 16 | page.records["model"][places])[::-1]
            claims, last = np.unique(claims, return_index=True)
            chosen = (len(places) - 1 - last)[~np.isin(claims, taken)]
            taken, places, which = np.append(taken, claims), places[chosen], which[chosen]
            records = page.records
            past = self._store.is_past(
                records["serial"][places], records["ts"][places], new.known_at[which]
            )
            np.minimum.at(new.fate, which[past], TOO_LATE)
            rows, fates = self._label(page, places[~past], new.take(which[~past]))
            np.minimum.at(new.fate, which[~past], fates)
            found += rows
        strays = np.flatnonzero(new.fate == UNKNOWN)
        for page in self._store.expired:
            new.fate[strays[pairs(page.keys, new.key[strays])[1]]] = TOO_LATE
        strays = np.flatnonzero(new.fate == UNKNOWN)
        new.fate[strays[self._store.may_be_dropped(new.key[strays])]] = SAMPLED_OUT
        self._hold(new.take(strays))
        return Joined(found, _counted(new.fate))

    def meet(self, events: Labelled, now: int) -> tuple[Page, Joined]:
        """Give new events the labels that came before them. Follow it with :meth:`keep`.

        The default label is given to each event for which it may be due by the end of these, when
        the clock will be at ``now`` or before. The learner waits until it truly is.
        """
        page, early = self._page_of(events), self._early
        which, places = pairs(early.key, page.keys)
        number = page.records["model"][places]
        first = np.zeros(len(which), bool)
        first[np.unique(which, return_index=True)[1]] = True
        free = first & (early.model[which] != number)
        which, places = which[free], places[free]
        known_at, ts = early.known_at[which], page.records["ts"][places]
        past = self._store.is_past(np.full(len(ts), self._store.serial), ts, known_at)
        fates = np.full(len(which), TOO_LATE)
        found, fates[~past] = self._label(page, places[~past], early.take(which[~past]))
        unmet = early.fate[which] != _MET
        before, after = _counted(early.fate[which[unmet]]), _counted(fates[unmet])
        early.fate[which], early.model[which] = _MET, number[free]
        early.serial[which] = self._store.serial + places
        if self._settings.default_label is not None and len(events):
            for each in (*self._store.pages, page):
                found += self._assume(each, events, now)
        return page, Joined(found, {fate: after[fate] - before[fate] for fate in FATES})

    def keep(self, page: Page, decisions: Ints, flagged: Bools) -> None:
        """Store the events of :meth:`meet`, now that they are decided."""
        if not len(page.keys):
            return
        page.records["decision"] = decisions
        page.records["preferred"] = flagged | (page.records["audit"] > 0)
        named, before = page.keys != NO_KEY, self._store.serial
        self._store.add(page.keys[named], page.records.compress(named))
        if (pages := self._store.serial // PAGE) > before // PAGE:
            self._store.expire(keep_unsettled=self._settings.default_label is not None)
            early = self._early
            self._early = early.take((early.fate != _MET) | (early.serial >= (pages - 2) * PAGE))

    def _hold(self, new: EarlyLabels) -> None:
        """Let labels wait for their events. Those that have waited longest make room."""
        if not len(new.key):
            return
        early = EarlyLabels._make(map(np.concatenate, zip(self._early, new, strict=True)))
        if len(unmet := np.flatnonzero(early.fate != _MET)) > self.capacity * 1.1:
            oldest = unmet[np.argsort(early.serial[unmet], kind="stable")[: -self.capacity]]
            early = early.take(np.delete(np.arange(len(early.key)), oldest))
        self._early = early.take(np.argsort(early.key, kind="stable"))

    def _page_of(self, events: Labelled) -> Page:
        key = (events.model, events.baseline)
        if key not in self._models and len(self._models) >= _MOST_MODELS:
            events = events.take(slice(0))
        records = np.zeros(len(events), self._store.kind)
        if len(events):
            records["model"] = self._models.setdefault(key, len(self._models))
        for name in ("ts", "row", "decision", "audit", "raw"):
            records[name] = getattr(events, name)
        records["label"], records["known_at"] = -1, NO_TIME
        records["scores"][:, : events.calibrated.shape[1]] = events.calibrated
        records["fields"][:, : events.fields.shape[1]] = events.fields
        records["inputs"] = UNREAD
        if events.inputs is not None:
            records["inputs"][:, : events.inputs.shape[1]] = events.inputs
        return Page(events.key, records)

    def _by_model(self, numbers: Ints) -> list[tuple[Model, Ints]]:
        """The places of each model among some events, unless its baseline has been replaced."""
        keys, found = list(self._models) if len(numbers) else [], []
        for number in np.unique(numbers).tolist():
            name, fingerprint = keys[number] if number < len(keys) else ("", "")
            if (model := self._catalog.find(name)) and model.baseline.fingerprint == fingerprint:
                found.append((model, np.flatnonzero(numbers == number)))
        return found

    def _label(self, page: Page, places: Ints, new: EarlyLabels) -> tuple[list[Labelled], Ints]:
        """Give each event its labels in order of time, then of arrival. Returns their fates too."""
        records, found = page.records, []
        fates = np.full(len(places), TOO_LATE)
        for model, own in self._by_model(records["model"][places]):
            labels = model.baseline.classes.bind(Coded(new.name[own], list(self._names)))
            fates[own] = np.where(labels < 0, accounts.REJECTED, accounts.REPEATED)
            known_at, held = new.known_at[own], records["known_at"][places[own]]
            order = np.flatnonzero((labels >= 0) & ((known_at >= held) | (known_at == NO_TIME)))
            order = order[np.lexsort((known_at[order], places[own][order]))]
            own, labels = own[order], labels[order]
            known_at, at = np.maximum(known_at, held)[order], places[own]
            first = np.diff(at, prepend=-1) != 0
            previous = np.where(first, records["label"][at], np.roll(labels, 1))
            fates[own[labels != previous]] = accounts.CORRECTED
            fates[own[(previous < 0) | (first & records["assumed"][at])]] = accounts.JOINED
            last = np.roll(first, -1)
            records["label"][at[last]], records["known_at"][at[last]] = labels[last], known_at[last]
            records["assumed"][at] = False
            news = labels != previous
            rows = self._rows(model, page, at[news], labels[news], previous[news], known_at[news])
            found += [rows] * bool(len(rows))
        return found, fates

    def _assume(self, page: Page, latest: Labelled, now: int) -> list[Labelled]:
        """Give a whole page the default label, once any of its events may be due for it."""
        if page.settled:
            return []
        records, after = page.sort().records, self._settings.default_after
        if page.earliest is None:
            rows = records["row"][records["label"] < 0], records["ts"][records["label"] < 0]
            page.earliest = int(rows[0].min(initial=2**62)), int(rows[1].min(initial=2**62))
        if isinstance(after, timedelta):
            due = page.earliest[1] + after // MICROSECOND <= now
        else:
            due = page.earliest[0] + (after or 0) <= latest.row[-1]
        if not (due or (page.end and self._store.is_over(page))):
            return []
        page.settled, places, found = True, np.flatnonzero(records["label"] < 0), []
        places = places[page.keys[places] != NO_KEY]
        for model, own in self._by_model(records["model"][places]):
            label = model.baseline.classes.index(self._settings.default_label or "")
            records["label"][places[own]], records["assumed"][places[own]] = label, True
            columns = np.repeat([[label], [-1], [NO_TIME]], len(own), axis=1)
            found.append(self._rows(model, page, places[own], *columns))
        return found

    def _rows(
        self, model: Model, page: Page, places: Ints, labels: Ints, previous: Ints, known_at: Ints
    ) -> Labelled:
        records = page.records.take(places)
        scores: Floats = records["scores"][:, : len(model.baseline.classes)].astype(np.float64)
        rows = Labelled(
            model=model.name,
            baseline=model.baseline.fingerprint,
            calibrated=scores,
            ts=records["ts"].copy(),
            raw=records["raw"].astype(np.float64),
            fields=records["fields"][:, : len(model.fields)].astype(np.float64),
            key=page.keys[places],
            row=records["row"].copy(),
            decision=records["decision"].astype(np.int64),
            audit=records["audit"].astype(np.float64),
            weight=page.weight_of(records["preferred"]),
            labels=labels,
            previous=np.minimum(previous, scores.shape[1] - 1).astype(np.int64),
            due_row=np.zeros(len(places), np.int64),
            due_ts=known_at,
            inputs=records["inputs"][:, : len(model.baseline.input_names)].copy(),
        )
        return when_due(rows, self._settings)


def _counted(fates: Ints) -> dict[str, int]:
    return dict(zip(FATES, np.bincount(fates, minlength=len(FATES)).tolist(), strict=True))
