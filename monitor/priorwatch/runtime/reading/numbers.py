"""Reads a column as numbers or as names, whatever type it was stored with."""

from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Floats
from priorwatch.engine.rows.events import Coded
from priorwatch_connectors.files.arrow import spelt_column

NO_VALUE = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "<NA>", "null", "NULL", "None", r"\N"}
)
"""How exports spell a value that is not known."""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def is_numeric(column: pa.Array) -> bool:
    """Whether the column's type is a number's."""
    kind = column.type
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def as_text(column: pa.Array) -> pa.Array:
    """Spell the values without outer spaces. Empty text is null.

    A whole number is spelt alike in every type, so that it names the same class or event.

    >>> as_text(pa.array([1e11, 0.5])).to_pylist()
    ['100000000000', '0.5']
    """
    text = spelt_column(column)
    if pa.types.is_decimal(column.type):
        text = pc.replace_substring_regex(text, r"^(0)E-\d+$|\.0+$", r"\1")
    text = pc.utf8_trim_whitespace(text)
    lengths = pc.binary_length(text)
    if pc.min(lengths).as_py() != 0:
        return text
    return pc.if_else(lengths.cast(pa.bool_()), text, pa.nulls(len(text), pa.string()))


def as_floats(column: pa.Array, decimal: str | None = None, *, amounts: bool = False) -> Floats:
    """Read numbers; NaN where there is none. Only ``amounts`` may have a currency or groups.

    >>> as_floats(pa.array(["1.234,5", " 0,25", "n/a"]), ",", amounts=True).tolist()
    [1234.5, 0.25, nan]
    """
    if is_numeric(column):
        return _to_numpy(column)
    if pa.types.is_string(column.type) and decimal != ",":
        try:
            return _to_numpy(column)
        except pa.ArrowInvalid:
            pass  # Some value is not plainly a number.
    text = pc.replace_substring(as_text(column), "\N{MINUS SIGN}", "-")
    mark, group = (",", ".") if decimal == "," else (".", ",")
    if amounts:
        text = pc.utf8_trim(text, f"$€£¥{_SPACES}")
        grouping = f"[{group}{_SPACES}]"
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{mark}]\d*)?$"
        bare = pc.replace_substring_regex(text, grouping, "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), bare, text)
    text = pc.replace_substring(text, mark, ".")
    valid = pc.match_substring_regex(text, _NUMBER)
    return _to_numpy(pc.if_else(valid, text, pa.nulls(len(text), pa.string())))


def _to_numpy(column: pa.Array) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def as_names(column: pa.Array, missing: frozenset[str] = frozenset()) -> Coded:
    """Read names, taking those in ``missing`` for nulls.

    >>> as_names(pa.array([1.0, None, 0.0, 1.0]))
    Coded(codes=array([ 0, -1,  1,  0]), names=['1', '0'])
    """
    if not (pa.types.is_integer(column.type) or pa.types.is_string(column.type)):
        column = as_text(column)
    coded = column.dictionary_encode()
    spelt = as_text(coded.dictionary).to_pylist()
    names = Coded.of(
        [normalize("NFC", name) if name and name not in missing else None for name in spelt]
    )
    indices = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    return Coded(np.append(names.codes, -1).take(indices.to_numpy()), names.names)
