"""Checks values against their types, and converts between host values and plain ones.

A *plain* value is what travels and what a console shows: None, bool, int, float, str, bytes, an
aware datetime, timedelta, UUID, Ref, and lists and str-keyed dicts of those. It shares nothing
mutable with the host, so the agent's thread can read it without running the host's code.

Errors name types and never values, because a value may be a secret.
"""

import collections.abc
import enum
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from .._errors import InvalidValueError, SchemaError
from .model import Ref, ValueType

MAX_DEPTH = 16
INT_MIN, INT_MAX = -(2**63), 2**64 - 1

Resolver = Callable[[type, Ref], object]

_SUPPORTED = (
    "use bool, int, float, str, bytes, datetime, timedelta, UUID, an Enum, a Managed class, Ref, "
    "Any, or an optional, list or dict[str, ...] of those"
)


class Referable:
    """What Managed offers this module, which lies below it."""

    __slots__ = ()

    @classmethod
    def _staysail_schema(cls) -> str:
        raise NotImplementedError

    def _staysail_ref(self) -> Ref:
        raise NotImplementedError


class Codec(NamedTuple):
    """One annotation's conversions. Both raise InvalidValueError."""

    type: ValueType
    to_plain: Callable[[Any], Any]
    to_host: Callable[[Any, Resolver], Any]


def _mismatch(wanted: str, value: object) -> InvalidValueError:
    found = "None" if value is None else type(value).__name__
    return InvalidValueError(f"expected {wanted}, got {found}")


def _none(value: object) -> None:
    if value is not None:
        raise _mismatch("None", value)


def _bool(value: object) -> bool:
    if type(value) is not bool:
        raise _mismatch("bool", value)
    return value


def _int(value: Any) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise _mismatch("int", value)
        value = int(value)
    if not INT_MIN <= value <= INT_MAX:
        raise InvalidValueError("the integer does not fit in 64 bits")
    return value  # type: ignore[no-any-return]


def _float(value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _mismatch("float", value)
    try:
        return float(value)
    except OverflowError:
        raise InvalidValueError("the number is too large for a float") from None


def _str(value: object) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, str):
        raise _mismatch("str", value)
    return str.__str__(value)


def _bytes(value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise _mismatch("bytes", value)
    return bytes(value)


def _datetime(value: object) -> datetime:
    if not isinstance(value, datetime):
        raise _mismatch("datetime", value)
    try:
        # A naive value is local time, as everywhere else in Python.
        utc = value.astimezone(UTC)
    except (OverflowError, ValueError, OSError):
        raise InvalidValueError("the datetime is out of range in UTC") from None
    return datetime.combine(utc.date(), utc.time(), UTC)


def _timedelta(value: object) -> timedelta:
    if not isinstance(value, timedelta):
        raise _mismatch("timedelta", value)
    if abs(value.days) > 100_000_000:
        raise InvalidValueError("the timedelta is longer than 100,000,000 days")
    return timedelta(value.days, value.seconds, value.microseconds)


def _uuid(value: object) -> UUID:
    if not isinstance(value, UUID):
        raise _mismatch("UUID", value)
    return value


def _ref(value: object) -> Ref:
    if isinstance(value, Referable):
        return value._staysail_ref()
    if not isinstance(value, Ref):
        raise _mismatch("a managed object or a Ref", value)
    key = plain(value.key, MAX_DEPTH - 1)
    if type(key) is not dict or any(type(part) is Ref for part in key.values()):
        raise InvalidValueError("a Ref's key maps field names to simple values")
    return Ref(_str(value.schema), key)


def _map_key(key: object) -> str:
    if not isinstance(key, str):
        raise _mismatch("str as a map's key", key)
    return _str(key)


_SCALARS: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    type(None): ("none", _none),
    bool: ("bool", _bool),
    int: ("int", _int),
    float: ("float", _float),
    str: ("str", _str),
    bytes: ("bytes", _bytes),
    datetime: ("datetime", _datetime),
    timedelta: ("timedelta", _timedelta),
    UUID: ("uuid", _uuid),
    Ref: ("ref", _ref),
}
_LISTS = (list, collections.abc.Sequence)
_MAPS = (dict, collections.abc.Mapping)


def plain(value: Any, depth: int = 0) -> Any:
    """Convert a value of no declared type."""
    scalar = _SCALARS.get(type(value))
    if scalar is not None and type(value) is not Ref:
        return scalar[1](value)
    if isinstance(value, enum.Enum):
        return _str(value.name)
    for kind, (_, convert) in _SCALARS.items():
        if isinstance(value, kind) and kind is not Ref:
            return convert(value)
    if depth >= MAX_DEPTH:
        raise InvalidValueError(f"the value is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Ref | Referable):
        return _ref(value)
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {_map_key(key): plain(item, depth + 1) for key, item in value.items()}
    raise InvalidValueError(f"a {type(value).__name__} cannot be sent")


def codec_for(annotation: Any, depth: int = 0) -> Codec:
    """Raises SchemaError, saying what to use instead, if the annotation cannot travel."""
    if depth > MAX_DEPTH:
        raise SchemaError(f"the type is nested more than {MAX_DEPTH} deep; flatten it")
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return codec_for(parameters[0], depth)
    if hasattr(annotation, "__supertype__"):  # a NewType
        return codec_for(annotation.__supertype__, depth)
    if annotation is Any:
        return Codec(ValueType("any"), lambda v: plain(v, depth), lambda v, _: plain(v, depth))
    if origin in (typing.Union, types.UnionType):
        others = [choice for choice in parameters if choice is not type(None)]
        if len(others) != 1:
            raise SchemaError("the only union that can travel is X | None; use Any for the rest")
        return _optional(codec_for(others[0], depth))
    if origin in _LISTS and parameters:
        return _list(codec_for(parameters[0], depth + 1))
    if origin in _MAPS and len(parameters) == 2:
        if parameters[0] is not str:
            raise SchemaError("a map's keys must be str; use dict[str, ...]")
        return _map(codec_for(parameters[1], depth + 1))
    if annotation is list or annotation is dict:
        example = "list[str]" if annotation is list else "dict[str, int]"
        raise SchemaError(f"say what the {annotation.__name__} holds, as in {example}")
    if origin is None and isinstance(annotation, type):
        if annotation in _SCALARS:
            kind, convert = _SCALARS[annotation]
            return Codec(ValueType(kind), convert, lambda value, _: convert(value))
        if issubclass(annotation, enum.Enum):
            return _enum(annotation)
        if issubclass(annotation, Referable):
            return _reference(annotation)
    shown = annotation.__name__ if origin is None and isinstance(annotation, type) else annotation
    raise SchemaError(f"{shown} is not a type that can travel; {_SUPPORTED}")


def _optional(item: Codec) -> Codec:
    return Codec(
        ValueType("optional", item.type),
        lambda value: None if value is None else item.to_plain(value),
        lambda value, resolve: None if value is None else item.to_host(value, resolve),
    )


def _list(item: Codec) -> Codec:
    def members(value: Any) -> Any:
        if isinstance(value, str | bytes | bytearray) or not isinstance(value, _LISTS):
            raise _mismatch("a list", value)
        return value

    return Codec(
        ValueType("list", item.type),
        lambda value: [item.to_plain(member) for member in members(value)],
        lambda value, resolve: [item.to_host(member, resolve) for member in members(value)],
    )


def _map(item: Codec) -> Codec:
    def entries(value: Any) -> list[tuple[str, Any]]:
        if not isinstance(value, Mapping):
            raise _mismatch("a map", value)
        return [(_map_key(key), entry) for key, entry in value.items()]

    return Codec(
        ValueType("map", item.type),
        lambda value: {key: item.to_plain(entry) for key, entry in entries(value)},
        lambda value, resolve: {key: item.to_host(e, resolve) for key, e in entries(value)},
    )


def _enum(kind: type[enum.Enum]) -> Codec:
    if issubclass(kind, enum.Flag):
        raise SchemaError("flags cannot travel by name; use a list of a plain Enum, or int")
    members = dict(kind.__members__)

    def to_plain(value: object) -> str:
        if not isinstance(value, kind):
            raise _mismatch(kind.__name__, value)
        return value.name

    def to_host(value: object, _: Resolver) -> enum.Enum:
        if not isinstance(value, str) or value not in members:
            raise InvalidValueError(f"expected one of {', '.join(members)}")
        return members[value]

    return Codec(ValueType("enum", members=tuple(members)), to_plain, to_host)


def _reference(kind: type[Referable]) -> Codec:
    def to_plain(value: object) -> Ref:
        if not isinstance(value, kind):
            raise _mismatch(kind.__name__, value)
        return value._staysail_ref()

    return Codec(
        ValueType("ref", target=kind._staysail_schema()),
        to_plain,
        lambda value, resolve: resolve(kind, _ref(value)),
    )
