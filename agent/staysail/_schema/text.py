"""Values as people type them, and as JSON shows them. What one writes, the other reads."""

import base64
import json
import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from .._errors import InvalidValueError
from .model import Field, Ref, Schema, ValueType
from .values import MAX_DEPTH, plain

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|min|s|m|h|d)\s*")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_HINTS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "number": "a number",
    "bytes": "base64",
    "datetime": "a date and time such as 2026-01-31T12:00:00Z",
    "timedelta": "a duration such as 90, 1.5s or 2h30m",
    "uuid": "a UUID",
    "list": "a JSON list",
    "map": "a JSON object",
    "ref": 'a reference such as {"schema": "acme.queue", "key": {"name": "inbox"}}',
}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmg])(i?))?b?", text.strip(), re.I)
    if match is None:
        raise ValueError
    power = "kmg".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def parse_seconds(text: str) -> float:
    """Read ``90``, ``1.5s`` or ``2h30m``. Raises ValueError."""
    text = text.strip().lower()
    if text and not _DURATION.sub("", text):
        return sum(float(number) * _UNITS[unit] for number, unit in _DURATION.findall(text))
    seconds = float(text)
    if not math.isfinite(seconds):
        raise ValueError("a duration must be finite")
    return seconds


def parse_bool(text: str) -> bool:
    """Raises ValueError."""
    try:
        return _BOOLEANS[text.strip().lower()]
    except KeyError:
        raise ValueError("not true or false") from None


def parse_value(kind: ValueType, text: str) -> Any:
    """Read a typed value of ``kind``. The error never repeats the text, which may be a secret."""
    if kind.kind == "optional" and kind.item:
        return None if text == "null" else parse_value(kind.item, text)
    if kind.kind not in ("list", "map", "ref", "any", "histogram"):
        return _from_json(kind, text)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        if kind.kind != "any":
            raise InvalidValueError(f"expected {_HINTS.get(kind.kind, kind)}") from None
        data = text
    return _from_json(kind, data)


def _from_json(kind: ValueType, data: Any) -> Any:
    try:
        return plain(_convert(kind, data))
    except InvalidValueError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        raise InvalidValueError(f"expected {_HINTS.get(kind.kind, kind)}") from None


def _convert(kind: ValueType, data: Any) -> Any:
    item = kind.item or ValueType("any")
    match kind.kind, data:
        case "any", _:
            return data
        case "optional", _:
            return None if data is None else _from_json(item, data)
        case "list", list():
            return [_from_json(item, member) for member in data]
        case "map", dict():
            return {name: _from_json(item, member) for name, member in data.items()}
        case "ref", dict():
            return Ref(data.get("schema", kind.target), plain(data["key"], MAX_DEPTH - 1))
        case "bool", _:
            return data if isinstance(data, bool) else parse_bool(data)
        case _, bool():
            pass
        case "int", int() | str():
            return int(data)
        case "float" | "number", int() | float() | str():
            return float(data)
        case "str", str():
            return data
        case "enum", str():
            exact = [member for member in kind.members if member == data]
            near = exact or [member for member in kind.members if member.lower() == data.lower()]
            if len(near) != 1:
                raise InvalidValueError(f"expected one of {', '.join(kind.members)}")
            return near[0]
        case "bytes", str():
            return base64.b64decode(data, validate=True)
        case "datetime", str():
            return datetime.fromisoformat(data)
        case "timedelta", int() | float() | str():
            return timedelta(seconds=parse_seconds(str(data)))
        case "uuid", str():
            return UUID(data)
    raise TypeError


def coerce(kind: ValueType, value: Any) -> Any:
    """Read a loosely written value, such as a predicate's literal, as ``kind``."""
    if isinstance(value, bytes | datetime | timedelta | UUID | Ref):
        return value
    return _from_json(kind, value)


def to_json(value: Any) -> Any:
    """Convert a plain value to what strict JSON can hold."""
    match value:
        case float() if not math.isfinite(value):
            return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, "NaN")
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case Ref():
            return {"schema": value.schema, "key": to_json(dict(value.key))}
        case list() | tuple():
            return [to_json(member) for member in value]
        case dict():
            return {name: to_json(member) for name, member in value.items()}
    return value


def schema_to_json(schema: Schema, agents: Iterable[str]) -> dict[str, Any]:
    """One version of a schema, with its types as text, and the agents that have it."""

    def listed(fields: Iterable[Field]) -> list[dict[str, Any]]:
        return [field._asdict() | {"type": str(field.type)} for field in fields]

    methods = [
        method._asdict() | {"arguments": listed(method.arguments), "result": str(method.result)}
        for method in schema.methods
    ]
    members = {"fields": listed(schema.fields), "methods": methods, "agents": list(agents)}
    return schema._asdict() | members


def printable(text: str, limit: int = 2000) -> str:
    """Escape whatever could steer a terminal or forge a log line, and bound the length."""
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
