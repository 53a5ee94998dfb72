"""What a line on the sidecar's socket may ask: emit an event, or update or delete an object."""

import difflib
import json
from datetime import UTC, datetime
from typing import Any, TypeVar

from .._errors import InvalidValueError, RefusedError, SchemaError
from .._hosting.agent import Agent
from .._protocol.packing import MAX_VALUE_BYTES, pack
from .._schema.classes import Event, Managed, make_class
from .._schema.markers import key, prop
from .._schema.model import severity_number
from .._schema.values import plain

B = TypeVar("B", Managed, Event)

VERSION = 1
MAX_FIELDS = 128
MAX_CLASSES = 1000
MAX_OBJECTS = 10_000
MAX_HELD_BYTES = 64 * 1024 * 1024
#: Besides the names of the plugins that are loaded, and every class that the sidecar has itself.
_RESERVED = {"staysail", "sidecar", "process"}
_KEYS = {
    "event": ("event", "severity", "values", "id", "v"),
    "object": ("object", "key", "values", "delete", "id", "v"),
}
_DOC = "Sent through the sidecar's socket."


def parse(line: bytes) -> dict[str, Any]:
    try:
        request = json.loads(line.decode("utf-8-sig"))
    except UnicodeError:
        raise RefusedError("bad-request", "the line is not UTF-8") from None
    except RecursionError:
        raise RefusedError("bad-request", "the line is nested too deeply") from None
    except ValueError as error:
        raise RefusedError("bad-request", f"the line is not JSON: {error}") from None
    if not isinstance(request, dict):
        raise RefusedError("bad-request", "each line must be one JSON object")
    return request


def _table(request: dict[str, Any], name: str) -> dict[str, Any]:
    given = request.get(name, {})
    if not isinstance(given, dict):
        raise InvalidValueError(f"{name} must be a JSON object")
    return plain(given)  # type: ignore[no-any-return]


def _size(values: dict[str, Any]) -> int:
    if len(values) > MAX_FIELDS:
        raise RefusedError("limit", f"there may be at most {MAX_FIELDS} values")
    if (size := len(pack(values))) > MAX_VALUE_BYTES - 1024:
        raise RefusedError("limit", f"the values pack to {size:,} bytes, which is too many")
    return size


class Requests:
    """Each set of field names becomes a class, and so a version of its schema."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._classes: dict[object, Any] = {}
        self._schemas: set[str] = set()
        self._objects: dict[object, tuple[Managed, dict[str, Any], int]] = {}
        self._held_bytes = 0

    def apply(self, request: dict[str, Any]) -> bool:
        """Returns whether it was an event. Raises RefusedError, and has then changed nothing."""
        if type(version := request.get("v", VERSION)) is not int:
            raise RefusedError("bad-request", "v must be a whole number")
        if version != VERSION:
            raise RefusedError("incompatible", f"this sidecar speaks only version {VERSION}")
        if type(request.get("id")) not in (str, int, type(None)):
            raise RefusedError("bad-request", "id must be text or a whole number")
        kind = "event" if "event" in request else "object"
        if not isinstance(schema := request.get(kind), str):
            raise RefusedError("bad-request", 'give "event" or "object", with a schema name')
        if not schema.isprintable():
            raise RefusedError("bad-request", f"{schema[:100]!r} cannot be a schema name")
        for name in request.keys() - _KEYS[kind]:
            near = difflib.get_close_matches(name, _KEYS[kind], 1)
            hint = f"try {near[0]!r}" if near else 'fields belong under "values"'
            raise RefusedError("bad-request", f"there is no key {name[:100]!r}; {hint}")
        self._check_ownership(schema)
        try:
            if kind == "event":
                self._emit(schema, request.get("severity", "info"), _table(request, "values"))
            else:
                self._update(schema, request)
        except (InvalidValueError, SchemaError) as error:
            raise RefusedError("bad-request", str(error)) from None
        return kind == "event"

    def _check_ownership(self, schema: str) -> None:
        prefix, agent = schema.partition(".")[0].lower(), self._agent
        taken = schema not in self._schemas and agent._registry.schemas(schema)
        if taken or prefix in _RESERVED or prefix in agent._plugins.names:
            raise RefusedError("reserved", f"{schema[:100]} is the sidecar's own; use another name")

    def _class(
        self, base: type[B], schema: str, keys: dict[str, type], names: list[str]
    ) -> type[B]:
        shape = base, schema, frozenset(keys.items()), frozenset(names)
        if shape not in self._classes:
            if len(self._classes) >= MAX_CLASSES:
                raise RefusedError(
                    "limit", f"clients have made {MAX_CLASSES} classes; keep field names fixed"
                )
            fields: dict[str, Any] = {name: (kind, key()) for name, kind in keys.items()}
            fields |= dict.fromkeys(names, Any)
            if base is Managed:
                fields["updated"] = datetime, prop(doc="When its client last wrote it.")
            self._classes[shape] = make_class(base, schema, fields=fields, doc=_DOC)
            self._schemas.add(schema)
        return self._classes[shape]  # type: ignore[no-any-return]

    def _emit(self, schema: str, severity: str, values: dict[str, Any]) -> None:
        severity_number(severity)
        _size(values)
        event = self._class(Event, schema, {}, list(values))(**values)
        if not self._agent.emit(event, severity=severity):
            raise RefusedError("dropped", "the sidecar's ring is full, or too small for the event")

    def _update(self, schema: str, request: dict[str, Any]) -> None:
        keys, values = _table(request, "key"), _table(request, "values")
        if not all(type(part) in (str, int, bool) for part in keys.values()):
            raise InvalidValueError("a key holds text, whole numbers, true and false only")
        for name in (values.keys() & keys.keys()) | ({*values, *keys} & {"updated"}):
            raise InvalidValueError(f"{name} is a part of the key, or is set by the sidecar")
        if not isinstance(delete := request.get("delete", False), bool):
            raise InvalidValueError("delete must be true or false")
        if delete and values:
            raise InvalidValueError('delete takes no values; name the object with "key"')
        identity = schema, frozenset(keys.items())
        old, held, old_size = self._objects.get(identity, (None, {}, 0))
        if delete:
            if old:
                self._agent.remove(old)
                del self._objects[identity]
                self._held_bytes -= old_size
            return
        size = _size(keys | (held := held | values))
        if old is None and len(self._objects) >= MAX_OBJECTS:
            raise RefusedError("limit", f"clients hold {MAX_OBJECTS:,} objects; delete some")
        if self._held_bytes + size - old_size > MAX_HELD_BYTES:
            raise RefusedError("limit", f"clients' objects hold {MAX_HELD_BYTES:,} bytes")
        cls = self._class(Managed, schema, {n: type(part) for n, part in keys.items()}, list(held))
        stamp = {"updated": datetime.now(UTC)}
        if old is not None and type(old) is cls:
            target = old
            for name, value in (values | stamp).items():
                setattr(target, name, value)
        else:
            target = cls(**keys | held | stamp)
            if old:
                self._agent.remove(old)
            self._agent.add(target)
        self._objects[identity] = target, held, size
        self._held_bytes += size - old_size
