"""One version of one of our schemas, as QMFv2's consoles see it."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from staysail import Ref
from staysail.dialect import Ulong

from .names import OURS, split_schema
from .post import QmfError
from .schemas import RESULT, Record
from .values import ANY, incoming, outgoing, present

#: Calls a method of ours with its arguments, and returns its result. Raises QmfError.
Run = Callable[[str, Record], Awaitable[Any]]

_ESCAPES = str.maketrans({"%": "%25", ",": "%2C"})
_READERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "bool": {"True": True, "False": False}.__getitem__,
    "bytes": bytes.fromhex,
    "uuid": UUID,
    "datetime": datetime.fromisoformat,
}


def _word(part: Any) -> str:
    return part.hex() if isinstance(part, bytes) else str(part).translate(_ESCAPES)


class Exported:
    """``shown`` is the schema under its outward names."""

    def __init__(self, schema: Record, refer: Callable[[Ref], Any]) -> None:
        self.schema, self._refer = schema, refer
        self.name: str = schema["name"]
        self.is_event: bool = schema["kind"] == "event"
        self.keys = {f["name"]: present(f["type"]) for f in schema["fields"] if f["role"] == "key"}
        self.shown = self.show()
        self.methods = {method["name"]: method for method in self.shown.get("methods", ())}
        self._names = {field["name"]: self.outward(field["name"]) for field in schema["fields"]}
        self._refs = {f["name"] for f in schema["fields"] if present(f["type"])["kind"] == "ref"}
        self.package, self.word = split_schema(self.shown["name"])
        digest = hashlib.sha256(f"{self.name} {schema['version']}".encode()).digest()
        self.id = {
            "_package_name": self.package,
            "_class_name": self.word,
            "_type": "_event" if self.is_event else "_data",
            "_hash": UUID(bytes=digest[:16]),
        }

    def show(self) -> Record:
        return self.schema

    def outward(self, name: str) -> str:
        return name

    def fits(self, schema_id: Mapping[str, Any]) -> bool:
        """Whether it has the parts that an id gives. An all-zero hash stands for none."""
        given = {name: part for name, part in schema_id.items() if part not in ("", UUID(int=0))}
        return all(given.get(name, part) == part for name, part in self.id.items())

    def object_name(self, key: Mapping[str, Any]) -> str:
        parts = ",".join(_word(key.get(name)) for name in self.keys)
        return f"{self.package}:{self.word}:{parts}"

    def key_of(self, parts: str) -> Record:
        """The reverse of what follows the class in an object's name. Raises ValueError."""
        words = parts.split(",") if parts or self.keys else []
        try:
            return {
                name: _READERS.get(kind["kind"], str)(unquote(word))
                for (name, kind), word in zip(self.keys.items(), words, strict=True)
            }
        except KeyError:
            raise ValueError("a key's part is of the wrong type") from None

    def values(self, values: Mapping[str, Any]) -> Record:
        return {
            self._names.get(name, name): outgoing(value, self._refer)
            for name, value in values.items()
            if value is not None or name not in self._refs  # consoles take any for an object id
        }

    def object(self, row: Record, agent: str, created: int, *, deleted: bool = False) -> Record:
        now = Ulong(time.time_ns())
        found = {
            "_schema_id": self.id,
            "_object_id": {
                "_object_name": outgoing(self.object_name(row["key"])),
                "_agent_name": agent,
            },
            "_values": self.values(row["values"]),
            "_create_ts": Ulong(created),
            "_update_ts": now,
            "_delete_ts": now if deleted else Ulong(0),
        }
        if errors := row.get("errors"):
            found[OURS] = {"errors": self.values(errors)}
        return found

    def arguments(self, method: str, given: Record, resolve: Callable[[Any], Any]) -> Record:
        declared = self.methods[method]["arguments"] if method in self.methods else ()
        types = {field["name"]: field["type"] for field in declared}
        return {name: incoming(types.get(name, ANY), v, resolve) for name, v in given.items()}

    async def call(self, method: str, key: Record, arguments: Record, run: Run) -> Record:
        """Returns the outputs. Raises QmfError."""
        result = await run(method, arguments)
        has_none = method in self.methods and self.methods[method]["result"]["kind"] == "none"
        return {} if has_none else {RESULT: result}


def no_such_object(name: Any) -> QmfError:
    return QmfError("no-such-object", f"there is no object named {str(name)[:300]!r}")
