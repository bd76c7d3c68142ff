"""Makes a dotted path that was written for one prediction read every prediction of a list."""

from collections.abc import Container, Sequence
from typing import Any

from priorwatch.runtime.reading.responses import (
    SUM_TOLERANCE,
    adds_up,
    is_number,
    is_tensor,
    tensor_rows,
)
from priorwatch_connectors.files.records import is_ranking, opened

TOP_K = (
    "only the top classes have scores; have the server return every class (top_k=None), "
    "or for two classes name the predicted one's field with --predicted"
)
_BATCHES = ("predictions", "ndarray", "results")


def check_ranking(ranking: list[dict[str, Any]], probabilities: bool) -> None:
    """Refuse a list of labels and scores from which classes have been left out."""
    scores = [each["score"] for each in ranking]
    shares = probabilities and all(is_number(score) and 0 <= score <= 1 for score in scores)
    if len(scores) == 1 or (shares and sum(scores) < 1 - SUM_TOLERANCE):
        raise ValueError(TOP_K)


class PathSplitter:
    """``steps`` are the parts of all paths in use. Lists so named are split beside the scores."""

    def __init__(self, steps: Container[str], probabilities: bool) -> None:
        self._steps, self._probabilities = steps, probabilities

    def may_split(self, records: Sequence[dict[str, Any]], path: Sequence[str]) -> bool:
        """False if, as is usual, the path only picks from each record's own classes."""
        if len(path) > 2 or path[0] in _BATCHES:
            return True
        values = [record.get(path[0]) for record in records]
        firsts = {type(value[0]) for value in values if type(value) is list and value}
        return str in map(type, values) or not firsts <= {float, int}

    def split(self, node: Any, path: Sequence[str], name: str = "") -> list[Any] | None:
        """Copies of ``node`` with one prediction each; None if it has only one already.

        >>> PathSplitter((), True).split({"predictions": [0.1, 0.2]}, ["predictions", "0"])
        [{'predictions': [0.1]}, {'predictions': [0.2]}]
        """
        if not path:
            return None
        node, (key, *rest) = opened(node), path
        if isinstance(node, dict):
            parts = self.split(node.get(key), rest, key)
            return parts and [
                self._dealt(node, place, len(parts)) | {key: part}
                for place, part in enumerate(parts)
            ]
        if not isinstance(node, list) or not node:
            return None
        if not rest and is_ranking(node):
            check_ranking(node, self._probabilities)
        if not key.isdecimal() or len(key) > 9 or int(key) >= len(node):
            return None
        if is_tensor(node[int(key)]) and len(rest) == 2:
            return self._tensors(node, node[int(key)], rest[1])
        if len(node) > 1 and (name in _BATCHES or isinstance(node[0], list)):
            if key != "0":
                self._check_classes(node)
                return None
            return [[part] for item in node for part in self.split(item, rest) or [item]]
        parts = self.split(node[int(key)], rest)
        return parts and [[*node[: int(key)], part, *node[int(key) + 1 :]] for part in parts]

    def _dealt(self, node: dict[str, Any], place: int, count: int) -> dict[str, Any]:
        return {
            key: [value[place]]
            if key in self._steps and isinstance(value, list) and len(value) == count
            else value
            for key, value in node.items()
        }

    def _tensors(self, outputs: list[Any], scores: Any, last: str) -> list[Any] | None:
        count = len(tensor_rows(scores["shape"], scores["data"]))
        if count > 1 and len(scores["shape"]) == 1 and last != "0":
            if last:
                self._check_classes(scores["data"])
            return None
        if count == 1:
            return None
        parts: list[list[Any]] = [[] for _ in range(count)]
        for each in outputs:
            rows = tensor_rows(each["shape"], each["data"]) if is_tensor(each) else []
            for place, part in enumerate(parts):
                own = (
                    {"shape": [1, *each["shape"][1:]], "data": rows[place]}
                    if len(rows) == count
                    else None
                )
                part.append(each | own if own else each)
        return parts

    def _check_classes(self, values: list[Any]) -> None:
        """A later place in a list may be a class, but never one prediction among others."""
        if not (adds_up(values) if self._probabilities else all(map(is_number, values))):
            raise ValueError("the path picks one prediction of a list; write it for the first, 0")
