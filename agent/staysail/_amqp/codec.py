"""AMQP's type system and message sections, as far as SASL, addressing and management need them.

Proton's own Message is slow, hands out views that dangle, and truncates large bodies silently.
"""

import struct
from typing import Any, NamedTuple
from uuid import UUID

from .._errors import ProtocolError

_MAX_DEPTH = 16
_MAX_ITEMS = 10_000
_MAX_SECTIONS = 256
_MAX_PROPERTIES_BYTES = 8192
_HEADER, _PROPERTIES, _DATA, _VALUE = 0x70, 0x73, 0x75, 0x77


class Symbol(str):
    """An AMQP symbol."""


class Ubyte(int):
    """An AMQP ubyte."""


class Uint(int):
    """An AMQP uint."""


class Ulong(int):
    """An AMQP ulong."""


class Described(NamedTuple):
    code: Any
    value: Any


def _sized(small: int, data: bytes) -> bytes:
    if len(data) < 256:
        return bytes((small, len(data))) + data
    return struct.pack(">BI", small + 0x10, len(data)) + data


def _compound(code: int, count: int, data: bytes) -> bytes:
    return struct.pack(">BII", code, len(data) + 4, count) + data


def encode(value: object) -> bytes:
    """A tuple becomes an array of symbols."""
    match value:
        case None:
            return b"\x40"
        case bool():
            return b"\x41" if value else b"\x42"
        case Ubyte():
            return bytes((0x50, value))
        case Uint():
            return struct.pack(">BI", 0x70, value)
        case Ulong():
            return struct.pack(">BQ", 0x80, value)
        case UUID():
            return b"\x98" + value.bytes
        case int():
            return struct.pack(">Bq", 0x81, value)
        case Symbol():
            return _sized(0xA3, value.encode())
        case str():
            return _sized(0xA1, value.encode())
        case bytes():
            return _sized(0xA0, value)
        case float():
            return struct.pack(">Bd", 0x82, value)
        case Described(Symbol() as name, inner):
            return b"\x00" + encode(name) + encode(inner)
        case Described(code, inner):
            return bytes((0x00, 0x53, code)) + encode(inner)
        case list():
            return _compound(0xD0, len(value), b"".join(map(encode, value)))
        case tuple():
            symbols = b"".join(encode(Symbol(member))[1:] for member in value)
            return _compound(0xF0, len(value), b"\xa3" + symbols)
        case dict():
            pairs = b"".join(encode(name) + encode(entry) for name, entry in value.items())
            return _compound(0xD1, 2 * len(value), pairs)
    raise TypeError(f"a {type(value).__name__} has no AMQP encoding")


_CONSTANTS = {0x40: None, 0x41: True, 0x42: False, 0x43: 0, 0x44: 0}
_UNSIGNED = {0x50, 0x52, 0x53, 0x60, 0x70, 0x80}
_SIGNED = {0x51, 0x54, 0x55, 0x61, 0x71, 0x81, 0x83}
_WIDTHS = {0x4: 0, 0x5: 1, 0x6: 2, 0x7: 4, 0x8: 8, 0x9: 16}


def _extent(data: bytes, code: int, at: int) -> tuple[int, int]:
    """Where the content of a value with this constructor begins and ends."""
    category = code >> 4
    if category in _WIDTHS:
        start, end = at, at + _WIDTHS[category]
    elif category >= 0xA:
        start = at + (4 if category & 1 else 1)
        end = start + int.from_bytes(data[at:start])
    else:
        raise ProtocolError(f"unknown AMQP type 0x{code:02x}")
    if end > len(data):
        raise ProtocolError("an AMQP value is cut short")
    return start, end


def _read(data: bytes, at: int, depth: int, code: int | None = None) -> tuple[Any, int]:
    if depth > _MAX_DEPTH:
        raise ProtocolError("an AMQP value is nested too deeply", "too_deep")
    if code is None:
        code, at = data[at], at + 1
    if code == 0x00:
        descriptor, at = _read(data, at, depth + 1)
        value, at = _read(data, at, depth + 1)
        return Described(descriptor, value), at
    if code in _CONSTANTS:
        return _CONSTANTS[code], at
    start, end = _extent(data, code, at)
    if code >= 0xC0:
        return _members(data, code, start, end, depth), end
    raw = data[start:end]
    if code in _UNSIGNED or code in _SIGNED:
        return int.from_bytes(raw, signed=code in _SIGNED), end
    if code in (0xA1, 0xB1, 0xA3, 0xB3):
        return raw.decode(errors="replace"), end
    if code in (0x72, 0x82):
        return struct.unpack(">f" if code == 0x72 else ">d", raw)[0], end
    if code == 0x98:
        return UUID(bytes=raw), end
    return {0x45: [], 0x56: raw != b"\x00"}.get(code, raw), end


def _members(data: bytes, code: int, start: int, end: int, depth: int) -> Any:
    at = start + (4 if code & 0x10 else 1)
    count = int.from_bytes(data[start:at])
    if count > min(_MAX_ITEMS, end - start):
        raise ProtocolError("an AMQP list has too many members")
    shared = None
    if code >= 0xE0 and count:
        shared, at = data[at], at + 1
    members = []
    for _ in range(count):
        member, at = _read(data, at, depth + 1, shared)
        members.append(member)
    if at > end:
        raise ProtocolError("an AMQP list overruns its size")
    return dict(zip(members[::2], members[1::2], strict=True)) if code & 0x0F == 1 else members


def decode(data: bytes, at: int = 0) -> tuple[Any, int]:
    """Returns a value and where it ends. Raises ProtocolError."""
    try:
        return _read(data, at, 0)
    except (IndexError, TypeError, ValueError):
        raise ProtocolError("an AMQP value is malformed") from None


class Envelope(NamedTuple):
    """The parts of a message that we use. ``data`` is a binary body, ``value`` an AMQP one."""

    to: str = ""
    user: str = ""
    data: bytes | None = None
    value: Any = None
    subject: str = ""
    reply_to: str = ""
    message_id: Any = None
    correlation_id: Any = None


def head(to: str, user: str, *, durable: bool = False) -> bytes:
    """All that precedes a binary body. It can be made once and reused with ``with_data``."""
    properties = [None, user.encode() or None, to, None, None, None, Symbol("application/msgpack")]
    return encode(Described(_HEADER, [durable])) + encode(Described(_PROPERTIES, properties))


def with_data(start: bytes, body: bytes) -> bytes:
    return b"".join((start, struct.pack(">3sBI", b"\x00\x53\x75", 0xB0, len(body)), body))


def value_message(envelope: Envelope) -> bytes:
    """A management request or response."""
    to, subject, reply_to = (s or None for s in (envelope.to, envelope.subject, envelope.reply_to))
    message_id, correlation_id = (
        Ulong(n) if type(n) is int else n for n in (envelope.message_id, envelope.correlation_id)
    )
    properties = [message_id, None, to, subject, reply_to, correlation_id]
    return encode(Described(_PROPERTIES, properties)) + encode(Described(_VALUE, envelope.value))


def _identifier(value: Any) -> Any:
    """Only what AMQP allows as an id, so that it can be sent back."""
    return (
        value if type(value) in (str, bytes, UUID) or (type(value) is int and value >= 0) else None
    )


def read_message(message: bytes, *, values: bool = False) -> Envelope:
    """Raises ProtocolError. An AMQP value in the body is decoded only if ``values`` is set."""
    properties: Any = None
    chunks: list[bytes] = []
    value, at, sections = None, 0, 0
    while at < len(message):
        sections += 1
        if message[at : at + 2] not in (b"\x00\x53", b"\x00\x80") or sections > _MAX_SECTIONS:
            raise ProtocolError("a message is not a short sequence of AMQP sections")
        section, at = decode(message, at + 1)
        if at >= len(message):
            raise ProtocolError("a message has an empty section")
        start, end = _extent(message, message[at], at + 1)
        if section == _PROPERTIES:
            if properties is not None or end - start > _MAX_PROPERTIES_BYTES:
                raise ProtocolError("a message's properties are repeated or too large")
            properties, _ = decode(message, at)
        elif section == _DATA:
            chunks.append(message[start:end])
        elif section == _VALUE and values:
            value, _ = decode(message, at)
        at = end
    if not isinstance(properties, list):
        properties = []
    message_id, user, to, subject, reply_to, correlation_id, *_ = properties + [None] * 6
    to, subject, reply_to = (s if type(s) is str else "" for s in (to, subject, reply_to))
    try:
        user = "" if user is None else str(user, "utf-8")
    except (TypeError, UnicodeDecodeError):
        raise ProtocolError("a message's user id is not binary UTF-8") from None
    message_id, correlation_id = _identifier(message_id), _identifier(correlation_id)
    data = b"".join(chunks) if chunks else None
    return Envelope(to, user, data, value, subject, reply_to, message_id, correlation_id)
