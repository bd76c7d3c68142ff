"""What model servers answer, taken apart into one value for each prediction.

These raise ``ValueError`` with the reason for which a response is refused.
"""

import base64
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

Record = dict[str, Any]
SUM_TOLERANCE = 0.025
_FLOATS = ("FP16", "FP32", "FP64", "BF16")


class Predictions(NamedTuple):
    """A response's predictions, and the fields that they share."""

    items: list[Any]
    shared: Record
    classes: Sequence[str] | None = None
    """The class at each place of a prediction, if the response says."""


def is_number(value: object) -> bool:
    """Whether a JSON value is a number."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def adds_up(values: Sequence[Any]) -> bool:
    """Whether these could be the probabilities of all classes."""
    shares = all(is_number(value) and 0 <= value <= 1 for value in values)
    return shares and len(values) > 1 and abs(sum(values) - 1) <= SUM_TOLERANCE


def without(record: Record, *keys: str) -> Record:
    """A record's other fields."""
    return {key: value for key, value in record.items() if key not in keys}


def is_tensor(value: object) -> bool:
    """Whether this is a tensor of the Open Inference Protocol."""
    return isinstance(value, dict) and isinstance(value.get("data"), list) and "shape" in value


def tensor_rows(shape: Any, data: Any) -> list[list[Any]]:
    """The values of each prediction, from row-major data that is flat or nested.

    >>> tensor_rows([2, 2], [1, 2, 3, 4]), tensor_rows([2, 1], [[1], [2]])
    ([[1, 2], [3, 4]], [[1], [2]])
    """
    while isinstance(data, list) and data and all(isinstance(each, list) for each in data):
        data = [value for each in data for value in each]
    sized = isinstance(shape, list) and all(
        is_number(n) and 0 < n < 1e9 and n == int(n) for n in shape
    )
    if not (sized and len(shape) < 10 and isinstance(data, list) and math.prod(shape) == len(data)):
        raise ValueError("a tensor's data does not fill its shape")
    width = int(math.prod(shape[1:]))
    return [data[start : start + width] for start in range(0, len(data), width)]


def open_inference(record: Record, wanted: str) -> Predictions:
    """KServe's V2 protocol, which Triton and MLServer also speak. Each tensor becomes a field.

    The one that holds the scores is called ``wanted``, whatever its name was.
    """
    tensors = {str(each.get("name")): each for each in record["outputs"]}
    found = [name for name in tensors if name == wanted]
    if not found:
        found = [name for name, each in tensors.items() if each.get("datatype") in _FLOATS]
        likely = [name for name in found if "prob" in name.lower() or "score" in name.lower()]
        found = likely or found
    if len(found) != 1:
        raise ValueError(
            "no one output holds probabilities; have the server return them, or name the output "
            f"with --score: there are {', '.join(tensors)[:200]}"
        )
    scores = tensors.pop(found[0])
    columns = {wanted: tensor_rows(scores["shape"], scores["data"])}
    for name, each in tensors.items():
        if len(rows := tensor_rows(each["shape"], each["data"])) == len(columns[wanted]):
            columns[name] = rows
    predictions = [
        {name: row if len(row) > 1 else row[0] for name, row in zip(columns, rows, strict=True)}
        for rows in zip(*columns.values(), strict=True)
    ]
    return Predictions(predictions, without(record, "outputs"))


def seldon(record: Record) -> Predictions:
    """Seldon Core's first protocol. It calls unnamed classes ``t:0``, ``t:1``, ..."""
    data = record["data"]
    rows = data.get("ndarray")
    if isinstance(tensor := data.get("tensor"), dict):
        rows = tensor_rows(tensor.get("shape"), tensor.get("values"))
    if not isinstance(rows, list):
        raise ValueError("the response's data holds no list")
    names = data.get("names")
    named = isinstance(names, list) and names and names[0] != "t:0"
    return Predictions(rows, without(record, "data"), list(map(str, names)) if named else None)


def captured(part: Any) -> list[Any]:
    """The JSON values, or else the rows of numbers, in one side of a SageMaker data capture."""
    if not isinstance(part, dict) or not isinstance(text := part.get("data"), str):
        raise ValueError("the capture has no endpointOutput; capture the output as well")
    if part.get("encoding") == "BASE64":
        try:
            text = base64.b64decode(text, validate=True).decode()
        except ValueError:
            raise ValueError("the captured data is not text in base64") from None
    if text.lstrip().startswith(("{", "[")):
        try:
            return [msgspec.json.decode(text)]
        except msgspec.DecodeError:
            return list(msgspec.json.Decoder().decode_lines(text))
    return [tuple(line.split(",")) for line in text.splitlines() if line.strip()]


def captured_rows(rows: list[tuple[str, ...]], request: Any) -> list[Any]:
    r"""The predictions in a CSV response, where one line may be many predictions or many classes.

    >>> captured_rows([("0.6", "0.4")], {"data": "1,2\n3,4"})
    [0.6, 0.4]
    >>> captured_rows([("0.6", "0.4")], {"data": "1,2"})
    [[0.6, 0.4]]
    """
    try:
        table = [[int(cell) if cell.strip().isdigit() else float(cell) for cell in r] for r in rows]
    except ValueError:
        raise ValueError("the captured CSV holds more than probabilities") from None
    if len(table) == 1:
        try:
            asked = [each for each in captured(request) if isinstance(each, tuple)]
        except ValueError:
            asked = []
        if len(asked) == len(table[0]) if asked else not adds_up(table[0]):
            return table[0]
    if any(len(row) > 1 and 0 <= min(row) <= max(row) <= 1 and not adds_up(row) for row in table):
        raise ValueError("the captured CSV holds neither one score a row nor one for each class")
    return [row if len(row) > 1 else row[0] for row in table]
