"""Ads as the mirror keeps them: immutable, small, and with their expressions left as text."""

import enum
import math
import re
from itertools import compress, count
from typing import NamedTuple
from weakref import WeakValueDictionary

Value = bool | int | float | str | None
#: An ad while it is being changed: by name in lower case, the name as written and its expression.
Draft = dict[str, tuple[str, str]]

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})")
_REAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_WORDS: dict[str, Value] = {"true": True, "false": False, "undefined": None}
_ID = re.compile(r"([0-9]{1,10})\.([0-9]{1,10})")


class Status(enum.Enum):
    """JobStatus. ``unknown`` is any other value, or none."""

    unknown = 0
    idle = 1
    running = 2
    removed = 3
    completed = 4
    held = 5
    transferring_output = 6
    suspended = 7


_STATUSES: dict[str | None, Status] = {str(status.value): status for status in Status}


def status_of(text: str | None) -> Status:
    return _STATUSES.get(text, Status.unknown)


def string_of(text: str) -> str | None:
    """What a string literal holds. The queue has the old syntax, whose one escape is ``\\"``."""
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        return None
    body = text[1:-1]
    if '"' not in body:
        return body
    return None if '"' in body.replace('\\"', "") else body.replace('\\"', '"')


def value_of(text: str) -> Value:
    """A literal's value, or any other expression as it is written."""
    if (string := string_of(text)) is not None:
        return string
    if _INTEGER.fullmatch(text):
        return number if -(2**63) <= (number := int(text)) < 2**63 else text
    if _REAL.fullmatch(text):
        return real if math.isfinite(real := float(text)) else text
    return _WORDS.get(text.lower(), text)


def number_of(job: str) -> int | None:
    """A job's place in the queue's order, or None if this is no ``cluster.proc``."""
    match = _ID.fullmatch(job)
    if match is None or max(int(match[1]), int(match[2])) >= 2**31:
        return None
    return int(match[1]) << 32 | int(match[2])


def id_of(number: int) -> str:
    return f"{number >> 32}.{number & 0xFFFFFFFF}"


class _Shape:
    """What thousands of ads share, where a dict each would take 3 kB: their names, and those of
    their expressions that have never differed. ``slots`` has those, or else a place in the ad.
    """

    __slots__ = ("__weakref__", "constants", "is_constant", "names", "slots", "varies")

    def __init__(
        self, draft: Draft, names: tuple[str, ...], texts: tuple[str, ...], earlier: "_Shape | None"
    ) -> None:
        known = earlier.slots.values() if earlier else texts
        self.names, places = names, count()
        self.is_constant = [old == new for old, new in zip(known, texts, strict=True)]
        self.varies = [not constant for constant in self.is_constant]
        self.constants = tuple(compress(texts, self.is_constant))
        self.slots: dict[str, str | int] = {
            name: text if constant else next(places)
            for name, text, constant in zip(draft, texts, self.is_constant, strict=True)
        }


#: The latest for each set of names. Each has fewer constants than the last, so there are few.
_shapes: WeakValueDictionary[tuple[str, ...], _Shape] = WeakValueDictionary()


class Ad:
    __slots__ = ("_shape", "_texts")

    def __init__(self, draft: Draft) -> None:
        names, texts = zip(*draft.values(), strict=True) if draft else ((), ())
        shape = _shapes.get(names)
        if shape is None or tuple(compress(texts, shape.is_constant)) != shape.constants:
            shape = _shapes[names] = _Shape(draft, names, texts, shape)
        self._shape = shape
        self._texts: tuple[str, ...] = tuple(compress(texts, shape.varies))

    def text(self, lower_name: str) -> str | None:
        slot = self._shape.slots.get(lower_name)
        return self._texts[slot] if isinstance(slot, int) else slot

    def draft(self) -> Draft:
        shape, texts = self._shape, self._texts
        return {
            lower: (name, texts[slot] if isinstance(slot, int) else slot)
            for name, (lower, slot) in zip(shape.names, shape.slots.items(), strict=True)
        }


EMPTY = Ad({})


class JobAd(NamedTuple):
    """One job at one moment, with what it inherits from its cluster. Names have no case."""

    number: int
    own: Ad
    cluster: Ad

    @property
    def id(self) -> str:
        return id_of(self.number)

    @property
    def status(self) -> Status:
        return status_of(self.text("jobstatus"))

    def text(self, name: str) -> str | None:
        """An attribute's expression, as it is written."""
        name = name.lower()
        return self.own.text(name) or self.cluster.text(name)

    def string(self, name: str) -> str | None:
        """An attribute's value if it is a string literal, and so never an expression's text."""
        text = self.text(name)
        return None if text is None else string_of(text)

    def integer(self, name: str) -> int | None:
        """An attribute's value if it is a number, without its fraction."""
        text = self.text(name)
        value = None if text is None else value_of(text)
        if isinstance(value, bool | str | None) or abs(value) >= 2**63:
            return None
        return int(value)

    def texts(self) -> dict[str, str]:
        """Every attribute's expression."""
        return dict((self.cluster.draft() | self.own.draft()).values())
