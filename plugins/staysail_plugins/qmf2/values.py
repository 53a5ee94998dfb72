"""Values, between Staysail's types and the few that survive qpidd's translation to AMQP 0-10."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from staysail import Ref
from staysail.dialect import Ulong

#: One byte more, and qpidd closes the connection of an AMQP 0-10 recipient. Binary has no limit.
MAX_TEXT_BYTES = 65_535
ANY: Mapping[str, Any] = {"kind": "any"}
_MAX_KEY_BYTES = 255
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def cut(words: str, size: int) -> str:
    return words.encode()[:size].decode(errors="ignore")


def text(value: Any) -> Any:
    """C++ peers send text as binary. Whatever is UTF-8 is taken for text, at every level."""
    if type(value) is bytes:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    if type(value) is dict:
        return {name: text(entry) for name, entry in value.items()}
    return [text(member) for member in value] if type(value) is list else value


def present(kind: Mapping[str, Any]) -> Mapping[str, Any]:
    return (kind.get("item") or ANY) if kind["kind"] == "optional" else kind


def outgoing(value: Any, refer: Callable[[Ref], Any] = str) -> Any:
    kind = type(value)
    if kind is str:
        is_short = len(value) <= MAX_TEXT_BYTES // 4 or len(value.encode()) <= MAX_TEXT_BYTES
        return value if is_short else value.encode()
    if kind is dict:
        return {
            name if len(name) < 64 else cut(name, _MAX_KEY_BYTES): outgoing(entry, refer)
            for name, entry in value.items()
        }
    if kind is list:
        return [outgoing(member, refer) for member in value]
    if kind is datetime or kind is timedelta:
        span = value - _EPOCH if kind is datetime else value
        nanoseconds = max(-(2**63), min(2**64 - 1, span // _MICROSECOND * 1000))
        return nanoseconds if nanoseconds < 0 else Ulong(nanoseconds)
    return refer(value) if kind is Ref else value


def incoming(kind: Mapping[str, Any], value: Any, resolve: Callable[[Any], Any]) -> Any:
    """Read a value as its declared type. One that does not fit is left for its reader to refuse."""
    kind = present(kind)
    item = kind.get("item") or ANY
    match kind["kind"], value:
        case "bytes", bytes():
            return value
        case "bytes", str():
            return value.encode()
        case "bool", 0 | 1:
            return bool(value)
        case "datetime" | "timedelta", int() if type(value) is int:
            span = timedelta(microseconds=value // 1000)
            return _EPOCH + span if kind["kind"] == "datetime" else span
        case "uuid", bytes() | str():
            if type(value) is bytes and len(value) == 16:
                return UUID(bytes=value)
            with contextlib.suppress(ValueError):
                return UUID(str(text(value)))
        case "ref", {"_object_name": name}:
            return resolve(text(name))
        case "list", list():
            return [incoming(item, member, resolve) for member in value]
        case "map", dict():
            return {name: incoming(item, entry, resolve) for name, entry in value.items()}
    return text(value)
