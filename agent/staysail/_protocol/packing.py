"""Plain values to msgpack and back, with the limits that keep a peer from harming us."""

import gc
import struct
from datetime import timedelta
from typing import Any
from uuid import UUID

import msgpack

from .._errors import ProtocolError
from .._schema.model import Ref

#: One event, one object, one call's arguments or one result, once packed.
MAX_VALUE_BYTES = 1024 * 1024
MAX_MESSAGE_BYTES = 2 * MAX_VALUE_BYTES
#: A batch is closed when it passes this size. Larger ones were no faster.
BATCH_BYTES = 128 * 1024
MAX_NESTING = 32

_DURATION, _UUID, _REF = 1, 2, 3
_MICROSECOND = timedelta(microseconds=1)
_CONTAINERS = frozenset((list, dict))


def _extension(value: object) -> msgpack.ExtType:
    if isinstance(value, timedelta):
        return msgpack.ExtType(_DURATION, struct.pack(">q", value // _MICROSECOND))
    if isinstance(value, UUID):
        return msgpack.ExtType(_UUID, value.bytes)
    if isinstance(value, Ref):
        return msgpack.ExtType(_REF, pack([value.schema, value.key]))
    raise TypeError(f"a {type(value).__name__} cannot be sent")


# A Packer is not re-entrant and is slow to make. Taking one from a list is atomic, so this is
# safe in threads, signal handlers and finalisers alike.
_packers: list[Any] = []
_OPTIONS: dict[str, Any] = {"default": _extension, "datetime": True}


def pack(value: object) -> bytes:
    try:
        packer = _packers.pop()
    except IndexError:
        packer = msgpack.Packer(**_OPTIONS)
    try:
        packed: bytes = packer.pack(value)
    except UnicodeEncodeError:
        # File names can hold lone surrogates. They are escaped rather than lost, but only on a
        # second try, because an error handler makes msgpack copy every string.
        packed = msgpack.packb(value, unicode_errors="backslashreplace", **_OPTIONS)
    if len(packed) <= MAX_MESSAGE_BYTES:  # or it would keep its grown buffer for ever
        _packers.append(packer)
    return packed


def array_header(length: int) -> bytes:
    return struct.pack(">BI", 0xDD, length)


def _simple(code: int, data: bytes) -> object:
    if code == _DURATION:
        return timedelta(microseconds=struct.unpack(">q", data)[0])
    if code == _UUID:
        return UUID(bytes=data)
    return data  # a type from a later release


def _any(code: int, data: bytes) -> object:
    if code != _REF:
        return _simple(code, data)
    schema, key = msgpack.unpackb(data, ext_hook=_simple, timestamp=3)
    if type(schema) is not str or type(key) is not dict:
        raise ValueError("a reference is a schema and a key")
    if any(type(name) is not str or type(part) in _CONTAINERS for name, part in key.items()):
        raise ValueError("a key holds simple values")
    return Ref(schema, key)


def unpack(data: bytes) -> Any:
    """Raises ProtocolError for anything malformed, oversized or too deeply nested."""
    if len(data) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"a message is over {MAX_MESSAGE_BYTES} bytes", "oversized")
    containers: list[Any] = []

    def note(container: Any) -> Any:
        containers.append(container)
        return container

    try:
        value = msgpack.unpackb(data, ext_hook=_any, timestamp=3, list_hook=note, object_hook=note)
    except msgpack.StackError:
        raise _too_deep() from None
    except (ValueError, TypeError, OverflowError, struct.error) as error:
        raise ProtocolError(f"a message is not valid msgpack ({type(error).__name__})") from None
    names = set().union(*(each for each in containers if type(each) is dict))
    if any(type(name) is not str for name in names):
        raise ProtocolError("a map's keys must be text")
    # Counting saves a look at each member of the last level, which is most of a message.
    members, unseen = [value], len(containers)
    for _ in range(MAX_NESTING):
        level = [member for member in members if type(member) in _CONTAINERS]
        unseen -= len(level)
        if not (level and unseen):
            return value
        members = gc.get_referents(*level)
    raise _too_deep()


def _too_deep() -> ProtocolError:
    return ProtocolError(f"a message is nested more than {MAX_NESTING} deep", "too_deep")
