"""Descriptions of classes and events: what an agent says, and all that a console needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import InvalidValueError

SEVERITIES = ("debug", "info", "notice", "warning", "error", "critical")


@dataclass(frozen=True, slots=True)
class Ref:
    """Names a managed object of the same agent by its schema and key."""

    schema: str
    key: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash((self.schema, frozenset(self.key.items())))

    def __str__(self) -> str:
        return f"{self.schema}({', '.join(f'{k}={v}' for k, v in self.key.items())})"


class ValueType(NamedTuple):
    """The type of a field, an argument or a result.

    ``kind`` is none, bool, int, float, str, bytes, datetime, timedelta, uuid, number, histogram,
    any, enum (with ``members``), ref (with ``target``, empty for any schema), or optional, list
    or map (with ``item``).
    """

    kind: str
    item: "ValueType | None" = None
    members: tuple[str, ...] = ()
    target: str = ""

    def __str__(self) -> str:
        inner = str(self.item) if self.item else ", ".join(self.members) or self.target
        return f"{self.kind}[{inner}]" if inner else self.kind


class Field(NamedTuple):
    """A field or an argument. ``role`` is key, property, counter, gauge, histogram or argument."""

    name: str
    type: ValueType
    role: str
    unit: str = ""
    doc: str = ""
    writable: bool = False
    secret: bool = False
    required: bool = False


class Method(NamedTuple):
    """A remote method."""

    name: str
    arguments: tuple[Field, ...]
    result: ValueType
    doc: str = ""


class Schema(NamedTuple):
    """One version of a class (``kind`` "object") or of an event (``kind`` "event")."""

    name: str
    version: str
    kind: str
    fields: tuple[Field, ...]
    methods: tuple[Method, ...] = ()
    severity: str = ""
    doc: str = ""


def severity_number(name: str) -> int:
    if name not in SEVERITIES:
        raise InvalidValueError(f"{name!r} is not a severity; use {', '.join(SEVERITIES)}")
    return SEVERITIES.index(name)
