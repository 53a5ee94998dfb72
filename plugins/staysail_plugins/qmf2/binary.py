"""Schemas in QMFv1's binary form: all that qpid-tool asks for, and all that some agents offer."""

import struct
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from .names import schema_name
from .schemas import STATISTICS, Record, directed, field_of, method_of, nearest_kind, words
from .values import MAX_TEXT_BYTES, cut

REQUEST, REPLY = b"AM2S", b"AM2s"
_READ_CREATE, _READ_WRITE, _READ_ONLY = 1, 2, 3
_CODES = {"int": 19, "str": 7, "datetime": 8, "timedelta": 9, "ref": 10, "bool": 11, "float": 13}
_CODES |= {"uuid": 14, "map": 15, "list": 21}
_KINDS = {code: kind for kind, code in _CODES.items()} | {6: "str", 12: "float", 22: "list"}
_KINDS |= dict.fromkeys((1, 2, 3, 4, 16, 17, 18), "int")
_MAX_ENTRIES = 20_000


def _str8(word: str) -> bytes:
    data = cut(word, 255).encode()
    return bytes([len(data)]) + data


def _identity(schema_id: Mapping[str, Any]) -> bytes:
    digest: UUID = schema_id["_hash"]
    return _str8(schema_id["_package_name"]) + _str8(schema_id["_class_name"]) + digest.bytes


def _map(entries: Mapping[str, int | str | None]) -> bytes:
    parts = []
    for name, value in entries.items():
        if isinstance(value, int):
            parts.append(_str8(name) + struct.pack(">Bi", 0x21, value))
        elif value:
            data = cut(value, MAX_TEXT_BYTES).encode()
            parts.append(_str8(name) + struct.pack(">BH", 0x95, len(data)) + data)
    body = b"".join(parts)
    return struct.pack(">II", len(body) + 4, len(parts)) + body


def _member(field: Record, **more: int | str) -> bytes:
    # There is no code for a value of any type. Consoles show one well enough as text.
    code = _CODES.get(nearest_kind(field), _CODES["str"])
    notes = {"unit": field.get("unit"), "desc": field.get("doc")}
    return _map({"name": field["name"], "type": code, **more, **notes})


def write_request(sequence: int, schema_id: Mapping[str, Any]) -> bytes:
    return REQUEST + struct.pack(">I", sequence) + _identity(schema_id)


def write_reply(sequence: int, schema: Record, schema_id: Mapping[str, Any]) -> bytes:
    is_event = schema["kind"] == "event"
    parts = [REPLY, struct.pack(">IB", sequence, 1 + is_event), _identity(schema_id)]
    fields = [field for field in schema["fields"] if not field.get("secret")]
    if is_event:
        return b"".join([*parts, struct.pack(">H", len(fields)), *map(_member, fields)])
    statistics = [field for field in fields if field["role"] in STATISTICS]
    properties = [field for field in fields if field["role"] not in STATISTICS]
    methods = schema.get("methods", ())
    parts.append(struct.pack(">HHH", len(properties), len(statistics), len(methods)))
    for field in properties:
        index, optional = field["role"] == "key", field["type"]["kind"] == "optional"
        access = _READ_CREATE if index else _READ_ONLY
        parts.append(_member(field, access=access, index=index, optional=optional))
    parts += map(_member, statistics)
    for method in methods:
        arguments = directed(method)
        head = {"name": method["name"], "argCount": len(arguments), "desc": method.get("doc")}
        parts += [_map(head), *(_member(field, dir=way) for way, field in arguments)]
    return b"".join(parts)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at, self._entries = data, len(REQUEST), 0

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise ValueError("a binary schema message is cut short")
        return self._data[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def text(self, size: int = 1) -> str:
        return self.take(self.number(size)).decode(errors="replace")

    def identity(self) -> Record:
        names = {"_package_name": self.text(), "_class_name": self.text()}
        return {**names, "_hash": UUID(bytes=self.take(16))}

    def map(self) -> Record:
        size = self.number(4)
        end, found = self._at + size, dict[str, Any]()
        count = self.number(4) if size else 0
        self._entries += count + 1
        if self._entries > _MAX_ENTRIES:
            raise ValueError(f"a binary schema has more than {_MAX_ENTRIES:,} entries")
        for _ in range(count):
            # In AMQP 0-10 the upper half of a type's code gives its width, or its length's.
            name, category = self.text(), self.number(1) >> 4
            if category < 0x8:
                found[name] = self.number(1 << category)
            elif category <= 0xA:
                found[name] = self.text(1 << category - 8)
            elif category != 0xF:
                raise ValueError("a binary schema holds a value of an unknown type")
        if self._at != end:
            raise ValueError("a map in a binary schema has the wrong size")
        return found


def read_request(data: bytes) -> tuple[int, Record]:
    reader = _Reader(data)
    return reader.number(4), reader.identity()


def _field(entry: Record, role: str) -> Record:
    return field_of(
        entry["name"],
        _KINDS.get(entry["type"], "any"),
        "key" if entry.get("index") else role,
        unit=words(entry, "unit"),
        doc=words(entry, "desc"),
        writable=entry.get("access") == _READ_WRITE,
    )


def read_reply(data: bytes) -> Record:
    """Raises one of ``MALFORMED``. The form does not tell counters from gauges."""
    reader = _Reader(data)
    _, is_event, name = reader.number(4), reader.number(1) == 2, schema_name(reader.identity())
    counts = [reader.number(2), *((0, 0) if is_event else (reader.number(2), reader.number(2)))]
    fields = [_field(reader.map(), "property") for _ in range(counts[0])]
    fields += [_field(reader.map(), "gauge") for _ in range(counts[1])]
    methods = []
    for _ in range(counts[2]):
        head = reader.map()
        entries = [reader.map() for _ in range(head["argCount"])]
        arguments = [(words(a, "dir").upper() or "I", _field(a, "argument")) for a in entries]
        methods.append(method_of(head["name"], words(head, "desc"), arguments))
    kind = "event" if is_event else "object"
    return {"name": name, "kind": kind, "fields": fields, "methods": methods}
