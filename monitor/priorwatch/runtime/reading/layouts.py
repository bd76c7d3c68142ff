"""Turns a line or message that holds a list, or a server's response, into plain events.

Files, followed files and Kafka share this. Each value is judged alone, by its shape.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from operator import contains
from typing import Any

import msgspec

from priorwatch.runtime.reading import responses
from priorwatch.runtime.reading.columns import Decoder, find
from priorwatch.runtime.reading.paths import TOP_K, PathSplitter, check_ranking
from priorwatch.runtime.reading.responses import Predictions, Record, is_number, without
from priorwatch_connectors.files.records import by_label, is_ranking, opened
from priorwatch_connectors.files.rows import Fault
from priorwatch_connectors.files.text import fault

MAX_EXPANDED_BYTES = 32 << 20
"""The most that one response's predictions may come to, with its shared fields in each."""

_EXPECTED = {
    "kserve": "outputs or predictions",
    "mlflow": "predictions",
    "sagemaker": "captureData",
    "huggingface": "list of labels and scores",
}
_VECTORS = ("probabilities", "scores", "probs")
_REQUESTS = ("instances", "inputs", "request", "dataframe_split", "dataframe_records")
_NO_SCORES = "the predictions are classes, not probabilities; have the server return predict_proba"
_size = msgspec.json.Encoder(enc_hook=lambda v: float(v) if is_number(v) else str(v)).encode


class Unpacker:
    """``predictions`` is the dotted path of a list of events, where not ``[input]``'s own."""

    def __init__(self, decoder: Decoder, predictions: str | None = None) -> None:
        self.decoder, settings = decoder, decoder.settings
        self._settings = settings
        self.scored = bool(settings.score or settings.class_prefix or settings.classes)
        """False for late labels, which come alone or in bare lists."""
        self._list = (predictions or settings.predictions) if self.scored else None
        self._layout = settings.layout if self.scored else None
        self._probabilities = settings.scale == "probability"
        dotted = [
            name.split(".") for name in (settings.score, settings.class_prefix) if "." in name
        ]
        self.roots = {path[0] for path in dotted} | {
            name.split(".")[0] for name in decoder.fields if "." in name
        }
        self.paths = [path for path in dotted if not path[-1] or any(map(str.isdecimal, path))]
        """The paths to scores that pass through a list, or may."""
        steps = {step for path in decoder.paths for step in path.split(".")}
        self._splitter = PathSplitter(steps, self._probabilities)
        self._score_key = lru_cache(256)(self._find_score_key)

    @property
    def insists(self) -> bool:
        """Whether even an object with a score of its own needs a look."""
        return bool(self._layout or self._list)

    def concerns(self, records: Sequence[Record]) -> bool:
        """A quick test: if false, every one of these objects is an event as it stands."""
        if not (self.scored and records):
            return False
        if self.insists or not (key := self._score_key(tuple(records[0]))):
            return True
        split = any(self._splitter.may_split(records, path) for path in self.paths)
        return split or key == "predictions" or not all(map(contains, records, repeat(key)))

    def _find_score_key(self, names: tuple[str, ...]) -> str | None:
        sources = self.decoder.sources(names)
        own = [find(self._settings.score, sources), *self.decoder.class_columns(sources).values()]
        return next((sources[name] for name in own if name), None) or min(
            self.roots.intersection(names), default=None
        )

    def __call__(self, value: Any) -> list[Record | Fault] | None:
        """The events in a JSON value; None if it is one itself. ``ValueError`` refuses them all."""
        if isinstance(value, list):
            if not self._layout and not any(isinstance(each, dict | list) for each in value[:1]):
                raise ValueError("a bare list must hold events, unless --layout names its server")
            return self._events(Predictions(value, {}), served=bool(self._layout))
        if self._list and not (self.decoder.reference and self._list.split(".")[0] not in value):
            return self._events(
                _at(value, self._list.split(".")), served=False, as_written=not self._layout
            )
        if not self.scored:
            return None
        if self._score_key(tuple(value)):
            return self._in_event(value)
        events = self._in_response(value)
        if events is None and self._layout:
            expected = _EXPECTED[self._layout]
            raise ValueError(f"this is not a response of {self._layout}: it has no {expected}")
        return events

    def _in_event(self, record: Record) -> list[Record | Fault] | None:
        for path in self.paths:
            if parts := self._splitter.split(record, path):
                _check_size(parts[0], len(parts))
                return self._numbered(parts, record)
        score = self._settings.score
        if isinstance(scores := record.get(score), list) and score == "predictions":
            return self._events(Predictions(scores, without(record, score)))
        if isinstance(scores, list) and self._layout:
            if self._probabilities and len(scores) > 1 and not responses.adds_up(scores):
                raise ValueError(f"the list in {score!r} is not one probability for each class")
            return self._events(Predictions([record], {}), served=False)
        plain = self.decoder.reference or self._settings.predicted
        if (
            self._layout == "huggingface"
            and not plain
            and "score" in record
            and isinstance(record.get("label"), str)
        ):
            raise ValueError(TOP_K)
        return None

    def _in_response(self, record: Record) -> list[Record | Fault] | None:
        outputs, data = opened(record.get("outputs")), opened(record.get("data"))
        if isinstance(capture := opened(record.get("captureData")), dict):
            return self._in_capture(record, capture)
        if isinstance(outputs, list) and outputs and all(map(responses.is_tensor, outputs)):
            found = responses.open_inference(record | {"outputs": outputs}, self._settings.score)
            if "model_name" in record and self._settings.model:
                found.shared.setdefault(self._settings.model, record["model_name"])
            return self._events(found)
        if isinstance(data, dict) and ("ndarray" in data or "tensor" in data):
            return self._events(responses.seldon(record | {"data": data}))
        if isinstance(items := opened(record.get("predictions")), list):
            if isinstance(shares := opened(record.get("probabilities")), list):
                # Then the predictions are only the classes that won.
                items = [shares] if len(items) == 1 < len(shares) else shares
            return self._events(Predictions(items, without(record, "predictions", "probabilities")))
        for key, value in record.items():
            inner = opened(value) if key == "response" or self._layout else value
            if isinstance(inner, list) and inner and (is_ranking(inner) or is_ranking(inner[0])):
                return self._events(Predictions(inner, without(record, key)))
            if key == "response" and isinstance(inner, dict | list):
                return self._in_body(inner, without(record, key))
        return None

    def _in_body(self, body: Any, shared: Record) -> list[Record | Fault]:
        """The events of a response that was logged inside other fields."""
        if isinstance(body, list):
            return self._events(Predictions(body, shared))
        if not isinstance(body, dict):
            raise ValueError("the response holds no predictions")
        found = None if self._score_key(tuple(body)) else self._in_response(shared | body)
        return found or self._events(Predictions([body], shared))

    def _in_capture(self, record: Record, capture: Record) -> list[Record | Fault]:
        shared, about = without(record, "captureData"), opened(record.get("eventMetadata"))
        if isinstance(about, dict):
            settings = self._settings
            event = about.get("inferenceId") or about.get("eventId")
            for name, value in ((settings.id, event), (settings.time, about.get("inferenceTime"))):
                if name and "." not in name and value is not None:
                    shared.setdefault(name, value)
        body = responses.captured(capture.get("endpointOutput"))
        if body and isinstance(body[0], tuple):
            body = responses.captured_rows(body, capture.get("endpointInput"))
        elif len(body) == 1:
            return self._in_body(body[0], shared)
        return self._events(Predictions(body, shared))

    def _events(
        self, response: Predictions, served: bool = True, as_written: bool = False
    ) -> list[Record | Fault]:
        """One event for each prediction, on top of the shared fields.

        Predictions that were ``served`` cannot know the truth, so their label is the predicted one.
        """
        items, shared, classes = response
        if not items:
            raise ValueError("the list of predictions is empty")
        interpret = self.scored and not as_written
        if interpret and is_ranking(items) and not self._settings.predicted:
            # Each input's top class, rather than one input's classes.
            tops = self._probabilities and all(
                is_number(i["score"]) and i["score"] > 0.5 for i in items
            )
            if tops or len(by_label(items)) < len(items):
                raise ValueError(TOP_K)
            items = [items]
        if self.scored and all(isinstance(item, int | str) for item in items):
            raise ValueError(_NO_SCORES)
        dealt = {}
        if interpret and shared:
            for key, value in shared.items():
                listed = isinstance(value, list) and len(value) == len(items)
                if listed and (
                    key in _REQUESTS or key == self._settings.id or self.decoder.uses(key)
                ):
                    dealt[key] = value
            # A whole batch's request belongs to no one of its predictions.
            shared = without(shared, *dealt, *_REQUESTS * (len(items) > 1))
        if len(items) > 1:
            _check_size(shared, len(items))
        events: list[Any] = []
        for place, item in enumerate(items):
            try:
                if isinstance(items[0], dict) != isinstance(item, dict):
                    raise ValueError("the item is not like the first of its list")
                own = self._fields(item, classes, as_written)
                if served and self._settings.label == "label" and "label" in own:
                    own = without(own, "label") | {"predicted_label": own["label"]}
                events.append(shared | {key: dealt[key][place] for key in dealt} | own)
            except ValueError as error:
                events.append(fault(_size(item).decode(), str(error)))
        return self._numbered(events, shared) if interpret else events

    def _numbered(self, events: list[Any], shared: Record) -> list[Record | Fault]:
        """A request's id is no event's own, if there are several: a label must find just one."""
        key = find(self._settings.id, shared)
        if len(events) > 1 and key and isinstance(request := shared[key], str | int):
            for place, event in enumerate(events):
                if isinstance(event, dict) and event[key] == request:
                    event[key] = f"{request}:{place}"
        return events

    def _fields(self, item: Any, classes: Sequence[str] | None, as_written: bool) -> Record:
        """One prediction's fields, with its scores under the names that the settings give."""
        score = self._settings.score
        if isinstance(item, dict):
            if not self.scored:
                return item
            if isinstance(item.get(score), list):
                return without(item, score) | self._scores(item[score], classes)
            if self._score_key(tuple(item)):
                if not (as_written or self._settings.predicted) and is_ranking([item]):
                    raise ValueError(TOP_K)
                if self._layout == "huggingface" and "label" in item and len(item) > 2:
                    raise ValueError("expected only a label and a score in each item of the list")
                return item
            for key in _VECTORS:
                if isinstance(item.get(key), list):
                    names = item.get("labels") or item.get("classes")
                    named = list(map(str, names)) if isinstance(names, list) else None
                    return without(item, key, "labels", "classes") | self._scores(item[key], named)
            if responses.adds_up(values := list(item.values())):
                return self._scores(values, list(item))
            return item
        if self.scored and is_number(item):
            return {score: item}
        if not (self.scored and isinstance(item, list) and item):
            raise ValueError("the item is not a JSON object, nor a prediction")
        if not is_ranking(item):
            return self._scores(item, classes)
        if self._settings.predicted and len(item) == 1:
            return dict(item[0])
        check_ranking(item, self._probabilities)
        scores = by_label(item)
        return self._scores(list(scores.values()), list(scores))

    def _scores(self, values: list[Any], names: Sequence[str] | None) -> Record:
        settings = self._settings
        if len(values) == 1:
            return {settings.score: values[0]}
        names = names or self.decoder.stated or list(map(str, range(len(values))))
        if len(names) != len(values):
            raise ValueError(f"the scores do not match the classes: {len(values)} for {len(names)}")
        return {
            settings.class_prefix + name: value for name, value in zip(names, values, strict=True)
        }


def _at(record: Any, path: Sequence[str]) -> Predictions:
    """The list at ``path``, and the fields around it."""
    shared: Record = {}
    for name in path:
        if not isinstance(record, dict) or name not in record:
            raise ValueError(f"there is no list of predictions: it has no field {name!r}")
        shared |= without(record, name)
        record = opened(record[name])
    if not isinstance(record, list):
        raise ValueError(f"there is no list of predictions: {path[-1]!r} is not a list")
    return Predictions(record, shared)


def _check_size(shared: Any, count: int) -> None:
    if count * len(_size(shared)) > MAX_EXPANDED_BYTES:
        raise ValueError(
            "the list of predictions is too large: "
            f"with the shared fields, over {MAX_EXPANDED_BYTES:,} bytes"
        )
