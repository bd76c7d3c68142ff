"""A model's classes, and how the text of a label names one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from priorwatch.arrays import Ints
from priorwatch.engine.rows.events import Coded
from priorwatch.errors import InputError

MOST_CLASSES = 2000
_TRUTH = {"true": "1", "false": "0"}
_ANSWERS = {"yes": "1", "no": "0", "y": "1", "n": "0", "t": "1", "f": "0", "-1": "0"}


def _plain(label: str) -> str:
    """One spelling for ``1``, ``1.0`` and ``true``; other text without its case."""
    text = label.strip().casefold()
    whole, _, fraction = text.replace(",", ".").partition(".")
    if whole.removeprefix("-").isdecimal() and not fraction.strip("0") and len(whole) < 19:
        return str(int(whole))
    return _TRUTH.get(text, text)


def _side(label: str) -> str:
    return _ANSWERS.get(_plain(label), _plain(label))


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal() and _plain(name) == name and len(name) < 19


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")


@dataclass(frozen=True)
class Classes:
    """Classes in a fixed order. Of two, the second is the positive one."""

    names: tuple[str, ...]
    values: tuple[int | str | bool, ...]
    """Each class as the labels spelt it."""
    per_class: bool
    """Whether events carry one score for each class, rather than one for the positive class."""

    @classmethod
    def infer(
        cls, labels: Sequence[str], columns: Sequence[str], positive: str | None = None
    ) -> "Classes":
        """Name the classes from the distinct labels and the per-class score columns, if any.

        >>> Classes.infer(["TRUE", "false"], []).values
        (False, True)
        >>> Classes.infer(["fraud", "ok"], [], positive="fraud").names
        ('ok', 'fraud')
        """
        names = list(columns) or _two_names(labels, positive)
        if not 2 <= len(names) <= MOST_CLASSES:
            raise InputError(f"expected scores for 2 to {MOST_CLASSES} classes: {_listed(names)}")
        numbers = all(map(_is_number, names))
        names.sort(key=lambda name: int(name) if numbers else name)
        if positive is not None:
            chosen = cls(tuple(names), (), False).index(positive)
            if chosen < 0 or len(names) > 2:
                raise InputError(f"--positive must be one of two classes; found {_listed(names)}")
            names.append(names.pop(chosen))
        elif cls.conventional(names):
            names.sort(key=_side)
        elif not columns:
            raise InputError(
                f"the labels are {_listed(names)}; say which of them the score is the "
                "probability of, with --positive"
            )
        values: list[int | str | bool] = [int(name) if numbers else name for name in names]
        if labels and all(label.strip().casefold() in _TRUTH for label in labels):
            values = [_side(name) == "1" for name in names] if cls.conventional(names) else values
        return cls(tuple(names), tuple(values), bool(columns))

    @staticmethod
    def conventional(names: Sequence[str]) -> bool:
        """Whether the names alone say which of two classes is positive."""
        return sorted(map(_side, names)) == ["0", "1"]

    def __len__(self) -> int:
        return len(self.names)

    def index(self, label: str) -> int:
        """The class that a label names, or -1. An exact match wins."""
        spellings = self._spellings
        if label in spellings:
            return spellings[label]
        # Beside 0 and 1, a label of -1 usually means "not known".
        side = spellings.get(_side(label), -1) if _plain(label) != "-1" else -1
        return spellings.get(_plain(label), side)

    def bind(self, labels: Coded) -> Ints:
        """Each row's class index; -1 where the label is missing or names no class."""
        return labels.lookup([self.index(name) for name in labels.names])

    def shares(self, given: dict[str, float], what: str) -> dict[int, float]:
        """Key a user's table by class index, refusing a name that is no class."""
        if unknown := [name for name in given if self.index(name) < 0]:
            raise InputError(
                f"{what} names {_listed(unknown)}, but the classes are {_listed(self.names)}"
            )
        return {self.index(name): share for name, share in given.items()}

    @cached_property
    def _spellings(self) -> dict[str, int]:
        loose = list(map(_side if self.conventional(self.names) else _plain, self.names))
        uses = Counter(loose)
        unique = {name: index for index, name in enumerate(loose) if uses[name] == 1}
        # Hugging Face calls class 1 LABEL_1, in a model that has no names for them.
        numbered = {
            name.removeprefix("label_") if name.startswith("label_") else f"label_{name}": index
            for name, index in unique.items()
            if name.removeprefix("label_").isdecimal()
        }
        return numbered | unique | {name: index for index, name in enumerate(self.names)}


def _two_names(labels: Sequence[str], positive: str | None) -> list[str]:
    found: dict[str, str] = {}
    for label in sorted(labels, reverse=True):
        plain = _plain(label)
        found.setdefault(_side(label), plain if _is_number(plain) else label.strip())
    if {"-1", "0", "1"} <= set(map(_plain, labels)):
        raise InputError("the labels are -1, 0 and 1; if one means unknown, leave those empty")
    if not found:
        return ["0", "1"] if positive is None or _side(positive) in "01" else ["other", positive]
    names = sorted(found.values())
    if len(names) == 1:
        raise InputError(
            f"every label is {names[0]!r}; a reference needs rows of both classes "
            "(was it filtered, or is this the wrong column?)"
        )
    if len(names) > 2:
        raise InputError(
            f"one score means two classes, but the labels are {_listed(names)}; "
            "more classes need one p_<class> column each"
        )
    return names
