"""Every message on the wire. ``docs/protocol.md`` describes them for other implementations.

A message is one msgpack map: ``v``, ``type`` and the fields below. A reader ignores fields and
types that it does not know, and a field with a default may be left out.
"""

import functools
import math
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from .._errors import ProtocolError
from .._schema.model import Field, Method, Schema, ValueType
from .packing import array_header, pack, unpack

T = TypeVar("T")

VERSION = 1
MAX_NAME = 200
#: Stands for streams that came before the oldest one that an agent remembers.
FORGOTTEN = "forgotten"

# Ids become words of routing keys, so they may hold no dot and no wildcard.
Id = Annotated[str, re.compile(r"[A-Za-z0-9_-]{1,64}")]
OptionalId = Annotated[str, re.compile(r"[A-Za-z0-9_-]{0,64}")]
Name = Annotated[str, re.compile(rf"(?s).{{1,{MAX_NAME}}}")]
_NOTHING: Mapping[str, Any] = types.MappingProxyType({})


class Holding(NamedTuple):
    """What an agent knows of one stream. Times are nanoseconds on its wall clock."""

    stream: Id
    agent: Name  # whose events these are
    first: int  # the oldest number that can be replayed
    last: int  # the highest number used
    sent: int  # the highest number published
    started: int
    touched: int = 0  # no event of this stream is later
    previous: OptionalId = ""  # the stream that is delivered before this one
    after: int = 0  # no event of an earlier stream is later
    end: str = ""  # empty while it runs; "exact", or "unknown" if more may have followed ``last``
    durable: bool = False  # it outlives its process


class Heartbeat(NamedTuple):
    agent: Name
    stream: Id
    clock: float  # seconds since this run began, on its monotonic clock
    time: int
    interval: float
    epoch: int = 0
    goodbye: bool = False
    labels: Mapping[str, str] = _NOTHING
    host: str = ""
    pid: int = 0
    software: str = ""
    backlog: int = 0
    objects: Mapping[str, Sequence[str]] = _NOTHING  # the versions of each class
    events: Mapping[str, Sequence[str]] = _NOTHING
    revisions: Mapping[str, int] = _NOTHING  # the last Update of each class
    streams: Sequence[Holding] = ()


class Incompatible(NamedTuple):
    """The fields of a heartbeat that every version keeps."""

    agent: Name
    stream: Id
    v: int


class Row(NamedTuple):
    version: str
    key: Mapping[str, Any]
    values: Mapping[str, Any]
    errors: Mapping[str, str] = _NOTHING  # why a field has no value


class Update(NamedTuple):
    agent: Name
    stream: Id
    clock: float
    schema: str
    revision: int
    deleted: Sequence[Mapping[str, Any]] = ()
    rows: Sequence[Row] = ()


class Batch(NamedTuple):
    """Events numbered from ``first``. Those from ``start`` up to ``first`` are gone for good."""

    agent: Name
    stream: Id
    about: Holding
    start: int
    first: int
    labels: Mapping[str, str] = _NOTHING
    request: OptionalId = ""  # the Replay that this answers
    events: Sequence[Any] = ()


class Page(NamedTuple):
    agent: Name
    stream: Id
    request: Id
    clock: float
    revision: int
    after: int | None = None  # where the next page begins, if there is one
    rows: Sequence[Row] = ()


class Schemas(NamedTuple):
    agent: Name
    stream: Id
    request: Id
    schemas: Sequence[Schema] = ()


class Answer(NamedTuple):
    agent: Name
    stream: Id
    request: Id
    outcome: str  # done, refused, failed or unknown
    result: Any = None
    code: str = ""
    message: str = ""


class Locate(NamedTuple):
    reply: Id


class Describe(NamedTuple):
    reply: Id
    id: Id
    stream: Id
    schema: str


class Query(NamedTuple):
    reply: Id
    id: Id
    stream: Id
    schema: str
    key: Mapping[str, Any] = _NOTHING
    where: Any = None
    after: int = 0


class Call(NamedTuple):
    reply: Id
    id: Id
    stream: Id
    deadline: float
    schema: str
    method: str
    key: Mapping[str, Any] = _NOTHING
    arguments: Mapping[str, Any] = _NOTHING
    agent: str = ""  # who it is meant for, so that it cannot be passed on
    via: str = ""  # the tool that the caller says it used, for the audit event


class Write(NamedTuple):
    reply: Id
    id: Id
    stream: Id
    deadline: float
    schema: str
    values: Mapping[str, Any]
    key: Mapping[str, Any] = _NOTHING
    agent: str = ""
    via: str = ""


class Replay(NamedTuple):
    """Asks for events from ``start``. With ``start`` 0, asks which is the first at ``since``."""

    reply: Id
    id: Id
    stream: Id
    of: Id
    start: int
    since: int = 0


class Echo(NamedTuple):
    """A console sends this to itself, to tell a silent agent from its own deafness."""

    clock: float


FromAgent = Heartbeat | Update | Batch | Page | Schemas | Answer
Request = Describe | Query | Call | Write | Replay
Message = FromAgent | Request | Locate | Echo

_TYPES: dict[str, Any] = {kind.__name__.lower(): kind for kind in typing.get_args(Message)}
_RECORDS = {*_TYPES.values(), Holding, Row, Schema, Field, Method, ValueType}


def as_map(record: Any) -> dict[str, Any]:
    """A record's fields, without those that have their default value."""
    defaults = record._field_defaults
    return {
        name: _loose(value)
        for name, value in zip(record._fields, record, strict=True)
        if name not in defaults or value is not defaults[name]
    }


def _loose(value: Any) -> Any:
    if type(value) in _RECORDS:
        return as_map(value)
    if type(value) in (list, tuple) and value and type(value[0]) in _RECORDS:
        return [as_map(record) for record in value]
    return value


def encode(message: Message, **packed: Sequence[bytes]) -> bytes:
    """``packed`` gives list fields whose members are packed already, and are spliced in."""
    fields = {"v": VERSION, "type": type(message).__name__.lower(), **as_map(message)}
    if not packed:
        return pack(fields)
    head = pack(fields)
    assert len(fields) + len(packed) < 16, "the map's header must stay one byte long"
    parts = [bytes([head[0] + len(packed)]), head[1:]]
    for name, members in packed.items():
        parts += (pack(name), array_header(len(members)), *members)
    return b"".join(parts)


def decode(body: bytes) -> Message | Incompatible:
    """Raises ProtocolError."""
    fields = unpack(body)
    if type(fields) is not dict or type(fields.get("v")) is not int:
        raise ProtocolError("a message must be a map with a version")
    name = fields.get("type")
    if fields["v"] != VERSION:
        if name == "heartbeat":
            return from_map(Incompatible, fields)
        raise ProtocolError(f"a message has protocol version {fields['v']}", "incompatible")
    if type(name) is not str or name not in _TYPES:
        raise ProtocolError("a message is of an unknown type", "unknown_type")
    message: Message = from_map(_TYPES[name], fields)
    if type(message) is Batch and not 0 < message.start <= message.first:
        raise ProtocolError("a batch's numbers run backwards")
    return message


def from_map(kind: type[T], fields: object) -> T:
    """Build a record from a map, checking each field's type. Raises ProtocolError."""
    if type(fields) is not dict:
        raise ProtocolError(f"{kind.__name__} must be a map")
    checked = {}
    for name, read, required in _plan(kind):  # type: ignore[arg-type]
        try:
            if name in fields:
                checked[name] = read(fields[name])
            elif required:
                raise ValueError
        except ValueError:
            raise ProtocolError(f"{kind.__name__}.{name} is missing or invalid") from None
    return kind(**checked)


@functools.cache
def _plan(kind: Any) -> list[tuple[str, Callable[[Any], Any], bool]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return [(name, _reader(hint), name not in kind._field_defaults) for name, hint in hints.items()]


def _expect(value: Any, valid: object) -> Any:
    if not valid:
        raise ValueError
    return value


def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, parameters = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value: value
    if origin is Annotated:
        return lambda value: _expect(value, type(value) is str and parameters[1].fullmatch(value))
    if origin in (typing.Union, types.UnionType):
        present = _reader(parameters[0])
        return lambda value: None if value is None else present(value)
    if origin is Mapping:
        if parameters[1] is Any:
            return lambda value: _expect(value, type(value) is dict)
        entry = _reader(parameters[1])
        return lambda value: {k: entry(v) for k, v in _expect(value, type(value) is dict).items()}
    if origin in (Sequence, tuple):
        if parameters[0] is Any:
            return lambda value: _expect(value, type(value) is list)
        member = _reader(parameters[0])
        return lambda value: tuple(map(member, _expect(value, type(value) is list)))
    if hint is float:
        return lambda v: float(_expect(v, type(v) in (int, float) and math.isfinite(v)))
    if hint is int:
        return lambda value: _expect(value, type(value) is int and 0 <= value < 2**63)
    if hint in (str, bool):
        return lambda value: _expect(value, type(value) is hint)
    return _read_row if hint is Row else lambda value: from_map(hint, value)


def _read_row(fields: Any) -> Row:
    """The usual row takes a short cut, as a fleet's answer is made of little else."""
    if type(fields) is dict and len(fields) == 3:
        version, key, values = fields.get("version"), fields.get("key"), fields.get("values")
        if type(version) is str and type(key) is dict and type(values) is dict:
            return tuple.__new__(Row, (version, key, values, _NOTHING))
    return from_map(Row, fields)
