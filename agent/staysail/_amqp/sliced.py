"""Whole AMQP messages with typed bodies, written and read a slice at a time.

A large body takes Python a good part of a second. Between slices the loop sends heartbeats and
obeys an order to close, and no step holds the GIL for long.
"""

import itertools
import struct
import types
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import trio

from .._errors import ProtocolError
from . import codec
from .codec import Described, Uint, Ulong

__all__ = ["Message", "Ulong", "read", "write"]
T = TypeVar("T")

MAX_DEPTH = 24
MAX_VALUES = 500_000
_SLICE = 2000  # values
_MAX_SECTIONS = 256
_HEADER, _PROPERTIES, _APPLICATION, _DATA, _VALUE = 0x70, 0x73, 0x74, 0x75, 0x77


class Message(NamedTuple):
    """``body`` is an AMQP value, or bytes for a data section. ``ttl`` is in seconds.

    A received message has its sender's ``user`` id and its ``size`` in bytes. If it could not be
    read whole, ``error`` says why, and the other fields hold what came before the fault.
    """

    subject: str = ""
    body: Any = None
    headers: Mapping[str, Any] = types.MappingProxyType({})
    reply_to: str = ""
    correlation_id: Any = None
    ttl: float = 0
    user: str = ""
    size: int = 0
    error: str = ""


async def _run(slices: Generator[None, None, T]) -> T:
    while True:
        try:
            next(slices)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        await trio.lowlevel.checkpoint()


def _write(value: Any, out: bytearray, counter: Iterator[int]) -> Generator[None, None, None]:
    start, is_map = len(out), type(value) is dict
    out += bytes(9)
    for member in itertools.chain.from_iterable(value.items()) if is_map else value:
        kind = type(member)
        if kind is str:  # most are, and the general case is several times slower
            out += codec._sized(0xA1, member.encode())
        elif kind is dict or kind is list:
            yield from _write(member, out, counter)
        else:
            out += codec.encode(Ulong(member) if kind is int and member >= 2**63 else member)
        if not next(counter) % _SLICE:
            yield
    code, count = (0xD1, 2 * len(value)) if is_map else (0xD0, len(value))
    struct.pack_into(">BII", out, start, code, len(out) - start - 5, count)


async def write(message: Message, user: str) -> bytes:
    out = bytearray()
    if message.ttl > 0:
        ttl = Uint(min(2**32 - 1, max(1, int(message.ttl * 1000))))
        out += codec.encode(Described(_HEADER, [False, None, ttl]))
    correlation = message.correlation_id
    properties = [None, user.encode() or None, None, message.subject or None]
    properties += [message.reply_to or None]
    fields = [*properties, Ulong(correlation) if type(correlation) is int else correlation]
    out += codec.encode(Described(_PROPERTIES, fields))
    out += codec.encode(Described(_APPLICATION, dict(message.headers)))
    if type(message.body) in (dict, list):
        out += bytes((0x00, 0x53, _VALUE))
        await _run(_write(message.body, out, itertools.count(1)))
    else:
        out += codec.encode(
            Described(_DATA if type(message.body) is bytes else _VALUE, message.body)
        )
    return bytes(out)


class _Reader:
    """Descriptors are dropped, symbols become text, and so do the keys of maps."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self._values = data, 0, 0

    def value(self, depth: int, code: int | None = None) -> Generator[None, None, Any]:
        if depth > MAX_DEPTH:
            raise ProtocolError(f"a message is nested more than {MAX_DEPTH} deep", "too_deep")
        if code is None:
            code, self.at = self.data[self.at], self.at + 1
        self._values += 1
        if self._values > MAX_VALUES:
            raise ProtocolError(f"a message has more than {MAX_VALUES:,} values", "oversized")
        if not self._values % _SLICE:
            yield
        if code == 0x00:
            yield from self.value(depth + 1)
            return (yield from self.value(depth + 1))
        if code < 0xC0:
            value, self.at = codec._read(self.data, self.at, 0, code)
            return value
        start, end = codec._extent(self.data, code, self.at)
        self.at = start + (4 if code & 0x10 else 1)
        count, shared, members = int.from_bytes(self.data[start : self.at]), None, []
        if code >= 0xE0 and count:
            shared, self.at = self.data[self.at], self.at + 1
        for _ in range(count):
            members.append((yield from self.value(depth + 1, shared)))
            if self.at > end:
                raise ProtocolError("an AMQP list overruns its size")
        self.at = end
        if code & 0x0F != 1:
            return members
        return dict(zip(map(_key, members[::2]), members[1::2], strict=True))

    def sections(self, found: dict[int, Any]) -> Generator[None, None, None]:
        for _ in range(_MAX_SECTIONS):
            if self.at == len(self.data):
                return
            if self.data[self.at : self.at + 2] not in (b"\x00\x53", b"\x00\x80"):
                break
            section, self.at = codec.decode(self.data, self.at + 1)
            value = yield from self.value(0)
            found[section] = found.get(section, b"") + value if section == _DATA else value
        raise ProtocolError("a message is not a short sequence of AMQP sections")


def _key(name: Any) -> str:
    if type(name) in (list, dict):
        raise ProtocolError("a map's key is a list or a map")
    return name.decode(errors="replace") if type(name) is bytes else str(name)


async def read(data: bytes) -> tuple[Message, ProtocolError | None]:
    found: dict[int, Any] = {}
    fault = None
    try:
        await _run(_Reader(data).sections(found))
    except ProtocolError as error:
        fault = error
    except (IndexError, TypeError, ValueError):
        fault = ProtocolError("an AMQP value is malformed")
    properties, headers = found.get(_PROPERTIES), found.get(_APPLICATION)
    _, user, _, subject, reply_to, correlation, *_ = (
        properties if type(properties) is list else []
    ) + [None] * 6
    try:
        user = "" if user is None else str(user, "utf-8")
    except (TypeError, UnicodeDecodeError):
        user, fault = "", ProtocolError("a message's user id is not binary UTF-8")
    message = Message(
        subject if type(subject) is str else "",
        None if fault else found.get(_VALUE, found.get(_DATA)),
        headers if type(headers) is dict else {},
        reply_to if type(reply_to) is str else "",
        codec._identifier(correlation),
        user=user,
        size=len(data),
        error=str(fault or ""),
    )
    return message, fault
