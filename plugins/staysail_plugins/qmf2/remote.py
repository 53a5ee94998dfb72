"""One run of one of their agents: its classes, its objects and its methods."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from staysail import Ref
from staysail.dialect import matcher

from .asking import Address, Asker
from .names import OURS, our_agent_name, schema_name
from .post import MALFORMED, Pace, QmfError
from .schemas import RESULT, Record, field_of, from_map
from .values import ANY, incoming, outgoing, present, text

#: Part of every foreign object's key, as their index properties need not tell objects apart.
OBJECT_NAME = "_object_name"
MAX_CLASSES = 2000
_SCHEMA_SECONDS = 1.0
_ANSWER_GRACE = 0.8  # under the console's own
_UNFIT_FOR_KEYS = ("list", "map", "any")
#: qpidd's own agent lists no classes. These it always has; the rest come with its modules.
_BROKER = """agent binding bridge broker connection domain exchange incoming link memory outgoing
    queue queuepolicy session subscription system topic topicpolicy vhost"""
_MODULES = {"acl": ["acl"], "ha": ["habroker"], "linearstore": ["store", "journal"]}


def _as_text(kind: Mapping[str, Any]) -> Record:
    """A reference may lead into another agent, so it is shown as the object's name."""
    if kind["kind"] == "ref":
        return {"kind": "str"}
    return {**kind, "item": _as_text(kind["item"])} if kind.get("item") else dict(kind)


def _argument(kind: Mapping[str, Any], value: Any) -> Any:
    kind = present(kind)
    if kind["kind"] == "ref" and type(value) is str:
        return {OBJECT_NAME: value}
    if kind["kind"] == "list" and type(value) is list:
        return [_argument(kind.get("item") or ANY, member) for member in value]
    return value


def _no_refs(ref: Ref) -> Any:
    raise QmfError("bad-argument", "over QMFv2, name an object by its name, as text")


class Class:
    def __init__(self, schema_id: Record, version: str) -> None:
        self.id, self.version = schema_id, version
        self.is_event = schema_id.get("_type") == "_event"
        self.schema: Record | None = None
        self.was_blank = self.was_tried = False

    def values(self, found: Record) -> Record:
        types = {f["name"]: f["type"] for f in self.schema["fields"]} if self.schema else {}
        return {name: incoming(types.get(name, ANY), value, str) for name, value in found.items()}


class Remote:
    def __init__(self, name: str, stream: str, to: Address, on_change: Callable[[], None]) -> None:
        self.name, self.stream, self.to = our_agent_name(name), stream, to
        self.info: Record = {}
        self.ours: Record = {}  # what a Staysail agent adds to its heartbeat
        self.offset, self.beats = -trio.current_time(), 0
        self.classes: dict[str, dict[Any, Class]] = {}
        #: The ``_schema_updated`` that its classes were listed at.
        self.listed: Any = ()
        self.is_listing = self.is_introduced = False
        self._on_change = on_change

    def clock(self) -> float:
        return trio.current_time() + self.offset

    def note(self, schema_id: Record) -> Class:
        name, digest = schema_name(schema_id), schema_id.get("_hash")
        if name not in self.classes and len(self.classes) >= MAX_CLASSES:
            raise ValueError(f"it has more than {MAX_CLASSES} classes")
        versions = self.classes.setdefault(name, {})
        if digest not in versions:
            unknown = versions.pop(None, None)
            if len(versions) >= 16:
                del versions[next(iter(versions))]
            if unknown and not unknown.was_blank:
                unknown.id, versions[digest] = schema_id, unknown
            else:
                # Consoles cache by version, and hashes are arbitrary, so it is tied to the product.
                seed = [self.info.get("_vendor"), self.info.get("_product"), digest or self.stream]
                version = hashlib.sha256(repr(seed).encode()).hexdigest()[:12]
                versions[digest] = Class(schema_id, version)
                self._on_change()
        return versions[digest]

    async def list_classes(self, asker: Asker) -> None:
        if (self.info.get("_vendor"), self.info.get("_product")) != ("apache.org", "qpidd"):
            for reply in await asker.query(self.to, {"_what": "SCHEMA_ID"}):
                for schema_id in reply.body:
                    self.note(text(schema_id))
            return
        found = {"broker": _BROKER.split()}
        for module, words in _MODULES.items():
            schema_id = {"_package_name": f"org.apache.qpid.{module}", "_class_name": words[0]}
            with contextlib.suppress(QmfError):
                found[module] = words if await self._sample(asker, schema_id) else []
        for module, words in found.items():
            for word in words:
                if f"org.apache.qpid.{module}.{word}" not in self.classes:
                    self.note({"_package_name": f"org.apache.qpid.{module}", "_class_name": word})

    async def _sample(self, asker: Asker, schema_id: Record) -> Record | None:
        query = {"_what": "OBJECT", "_schema_id": schema_id}
        objects = (await asker.query(self.to, query, whole=False))[0].body
        return objects[0] if objects else None

    async def _map_schema(self, asker: Asker, cls: Class) -> Record:
        query = {"_what": "SCHEMA", "_schema_id": cls.id}
        found = text((await asker.query(self.to, query))[0].body[0])
        return dict(found[OURS]) if self.ours else from_map(found)

    async def _unless_ignored(
        self, asker: Asker, cls: Class, question: Awaitable[Record]
    ) -> Record | None:
        """A slow agent is waited for. One that answers a later question has ignored this one."""

        async def overtake() -> None:
            await trio.sleep(_SCHEMA_SECONDS)
            with contextlib.suppress(QmfError, *MALFORMED):
                await self._sample(asker, cls.id)
            await trio.sleep(_SCHEMA_SECONDS)
            nursery.cancel_scope.cancel()

        answer = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(overtake)
            with contextlib.suppress(QmfError, *MALFORMED):
                answer = await question
            nursery.cancel_scope.cancel()
        return answer

    async def describe(self, asker: Asker, cls: Class) -> Record:
        """The map form, or else the binary one, or else a guess from an object."""
        if cls.schema:
            return cls.schema
        sample, schema, name = None, None, schema_name(cls.id)
        if "_hash" not in cls.id and not cls.is_event:  # the binary form is asked for by hash
            if sample := await self._sample(asker, cls.id):
                self.note(text(sample["_schema_id"]))
        if "_hash" in cls.id and self.info.get("qmf.agent_capability"):
            schema = await self._unless_ignored(asker, cls, self._map_schema(asker, cls))
        if schema is None and "_hash" in cls.id:
            schema = await self._unless_ignored(asker, cls, asker.binary_schema(self.to, cls.id))
        if schema is None:
            if not cls.is_event:
                sample = sample or await self._sample(asker, cls.id)
            cls.was_blank = sample is None
            fields = [field_of(n, "any", "property") for n in (sample["_values"] if sample else ())]
            why = (
                "The agent gave no schema." if sample or cls.is_event else "It has no objects now."
            )
            schema = {"kind": "event" if cls.is_event else "object", "fields": fields, "doc": why}
        for field in schema["fields"]:
            if field["role"] == "key" and field["type"]["kind"] in _UNFIT_FOR_KEYS:
                field["role"] = "property"
        if not (self.ours or cls.is_event):
            schema["fields"].append(field_of(OBJECT_NAME, "str", "key", doc="Its QMF object id."))
        cls.schema = {"methods": [], **schema, "name": name, "version": cls.version}
        return cls.schema

    async def schemas(self, asker: Asker, name: str) -> list[Record]:
        def shown(fields: list[Record]) -> list[Record]:
            return [field | {"type": _as_text(field["type"])} for field in fields]

        found = []
        for cls in list(self.classes.get(name, {}).values()):
            schema = await self.describe(asker, cls)
            methods = [
                m | {"arguments": shown(m["arguments"]), "result": _as_text(m["result"])}
                for m in schema["methods"]
            ]
            found.append(schema | {"fields": shown(schema["fields"]), "methods": methods})
        return found

    async def objects(
        self, asker: Asker, name: str, key: Record, where: Any = None
    ) -> list[list[tuple[Record, Record, Class]]]:
        """Rows with their ids and classes, a list for each reply. Most agents ignore predicates."""
        cls = next(reversed(self.classes.get(name, {}).values()), None)
        if cls is None or cls.is_event:
            raise QmfError("no-such-schema", f"there is no class {name}")
        test, pace, found = matcher(where), Pace(), []
        fields = (await self.describe(asker, cls))["fields"]
        schema_id = {part: cls.id[part] for part in ("_package_name", "_class_name")}
        query: Record = {"_what": "OBJECT", "_schema_id": schema_id | {"_type": "_data"}}
        texts = [f["name"] for f in fields if f["type"]["kind"] == "str" and f["name"] in key]
        if self.ours and texts:
            query["_where"] = ["and", *(["eq", n, ["quote", outgoing(key[n])]] for n in texts)]
        for reply in await asker.query(self.to, query):
            rows = []
            for item in reply.body:
                await pace()
                version = self.note(text(item["_schema_id"])) if "_schema_id" in item else cls
                if item.get("_delete_ts") or schema_name(version.id) != name:
                    continue
                row = self._row(item, version, await self.describe(asker, version))
                wanted = all(row["values"].get(part) == value for part, value in key.items())
                if wanted and (test(row["values"]) or row["errors"]):
                    rows.append((row, item.get("_object_id", {}), version))
            found.append(rows)
        return found

    def _row(self, item: Record, cls: Class, schema: Record) -> Record:
        values = cls.values(item["_values"])
        if not self.ours:
            values[OBJECT_NAME] = text(item.get("_object_id", {}).get(OBJECT_NAME, ""))
        parts = {f["name"]: values.get(f["name"]) for f in schema["fields"] if f["role"] == "key"}
        key = {name: str(v) if type(v) in (list, dict) else v for name, v in parts.items()}
        errors = {n: str(text(why)) for n, why in item.get(OURS, {}).get("errors", {}).items()}
        return {"version": cls.version, "key": key, "values": values, "errors": errors}

    async def call(self, asker: Asker, call: Record) -> Any:
        """Raises QmfError. The request is sent at most once."""
        name, deadline = call["schema"], call["deadline"] - self.offset
        with trio.move_on_at(deadline) as looking:
            try:
                pages = await self.objects(asker, name, call.get("key", {}))
            except QmfError as error:
                raise QmfError(error.code, f"{error.message}; nothing was run") from None
        if looking.cancelled_caught or trio.current_time() >= deadline:
            raise QmfError(
                "expired", f"{self.name} did not find the object in time; nothing was run"
            )
        if len(found := [each for page in pages for each in page]) != 1:
            if not found:
                raise QmfError("no-such-object", f"no object of {name} has this key")
            advice = f"name one by its key ({', '.join(found[0][0]['key'])})"
            raise QmfError("ambiguous-object", f"{len(found)} objects of {name} match; {advice}")
        _, object_id, cls = found[0]
        methods = cls.schema["methods"] if cls.schema else ()
        method: Record = next((m for m in methods if m["name"] == call["method"]), {})
        types = {field["name"]: field["type"] for field in method.get("arguments", ())}
        given = {n: _argument(types.get(n, ANY), v) for n, v in call.get("arguments", {}).items()}
        body = {"_object_id": text(object_id), "_method_name": call["method"], "_arguments": given}
        if self.ours:
            body[OURS] = {
                "stream": self.stream,
                "deadline": call["deadline"],
                "via": call.get("via"),
            }
        body = outgoing(body, _no_refs)
        with trio.move_on_at(deadline + _ANSWER_GRACE):
            reply = await asker.call(self.to, body, max(0.001, deadline - trio.current_time()))
            try:
                return _result(method, reply.body.get("_arguments") or {})
            except MALFORMED:
                raise QmfError(
                    "bad-result", "it ran, but its reply is malformed", "failed"
                ) from None
        advice = "it may have run or be running, and QMFv2 cannot tell a repeat from a new call"
        raise QmfError("no-answer", f"{self.name} gave no answer in time; {advice}", "unknown")


def _result(method: Record, outputs: Record) -> Any:
    if method and "outputs" not in method:
        return incoming(method["result"], outputs.get(RESULT), str)
    types = {field["name"]: field["type"] for field in method.get("outputs", ())}
    return {name: incoming(types.get(name, ANY), v, str) for name, v in outputs.items()} or None
