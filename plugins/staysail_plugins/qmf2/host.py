"""Our own agent, as the console that the dialect plays sees it."""

import itertools
import os
import time
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any

import trio

from staysail import Ref
from staysail.dialect import Local

from ..condor.old_names import CLASSES
from .classes import Exported, no_such_object
from .grid import OldClass
from .names import CONSOLE, AgentName
from .post import QmfError
from .schemas import Record, field_of
from .values import outgoing

_PATIENCE = 30.0
_MAX_GUESSED = 1000
_GUESSES = {bool: "bool", int: "int", float: "float", str: "str", list: "list", dict: "map"}


@dataclass
class Memory:
    """What outlives a connection. ``objects`` has each published object's key and birth."""

    started: int = field(default_factory=time.time_ns)
    updated: int = 0
    classes: dict[str, dict[str, Exported]] = field(default_factory=dict)
    objects: dict[str, dict[str, tuple[Record, int]]] = field(default_factory=dict)


class Host:
    def __init__(self, local: Local) -> None:
        self._local = local
        self.memory: Memory = local.kept.setdefault("agent", Memory())
        self.beat: Record = {}
        self.name = AgentName.of("")
        self._offset = 0.0
        self._console, self._numbers = CONSOLE + os.urandom(4).hex(), itertools.count(1)
        self._waiting: dict[str, trio.MemorySendChannel[Record]] = {}
        self._guessed: dict[str, Exported] = {}

    def clock(self) -> float:
        return trio.current_time() + self._offset

    def hear(self, beat: Record) -> None:
        self.beat, self.name = beat, AgentName.of(beat["agent"])
        self._offset = beat["clock"] - trio.current_time()

    def take_reply(self, reply: Record) -> None:
        if waiting := self._waiting.pop(reply.get("request", ""), None):
            waiting.send_nowait(reply)

    async def ask(self, request: Record, user: str = "", patience: float = _PATIENCE) -> Record:
        """Raises QmfError unless it was done."""
        number = str(next(self._numbers))
        self._waiting[number], replies = trio.open_memory_channel[Record](1)
        head = {"reply": self._console, "id": number, "stream": self.beat["stream"]}
        try:
            if not self._local.deliver(head | request, user):
                raise QmfError("closing", "the agent is shutting down")
            with trio.move_on_after(patience):
                reply = await replies.receive()
                if reply.get("outcome", "done") == "done":
                    return reply
                raise QmfError(reply.get("code", ""), reply.get("message", ""), reply["outcome"])
        finally:
            self._waiting.pop(number, None)
        raise QmfError("no-answer", f"the agent gave no answer in {patience:g} s", "unknown")

    async def pages(
        self, schema: str, key: Mapping[str, Any]
    ) -> AsyncGenerator[list[Record], None]:
        after: int | None = 0
        while after is not None:
            page = await self.ask({"type": "query", "schema": schema, "key": key, "after": after})
            after = page.get("after")
            yield page.get("rows", [])

    async def learn(self, name: str, version: str = "") -> Exported | None:
        """One version of a schema, or with none its latest."""
        known = self.memory.classes.get(name, {})
        if not known or (version and version not in known):
            try:
                schemas = (await self.ask({"type": "describe", "schema": name})).get("schemas", ())
            except QmfError:
                return None
            for schema in schemas:
                known = self.memory.classes.setdefault(name, {})
                if schema["version"] not in known:
                    kind = OldClass if name in CLASSES else Exported
                    known[schema["version"]] = kind(schema, self.refer)
                    self.memory.updated = time.time_ns()
        return known.get(version) if version else next(reversed(known.values()), None)

    async def learn_all(self) -> None:
        for catalog in (self.beat.get("objects", {}), self.beat.get("events", {})):
            for name, versions in catalog.items():
                for version in versions:
                    await self.learn(name, version)

    async def event_class(self, name: str, values: Record) -> Exported:
        """An earlier run's event, or a relayed one, may have no schema here. It gets a guess."""
        if name not in self.memory.classes and name in self._guessed:
            return self._guessed[name]
        if (found := await self.learn(name)) and found.is_event:
            return found
        fields = [field_of(n, _GUESSES.get(type(v), "any"), "property") for n, v in values.items()]
        schema = {"name": name, "version": repr(fields), "kind": "event", "fields": fields}
        found = Exported(schema, self.refer)
        if len(self._guessed) < _MAX_GUESSED:
            self._guessed[name], self.memory.updated = found, time.time_ns()
        return found

    def classes(self) -> list[Exported]:
        known = [each for versions in self.memory.classes.values() for each in versions.values()]
        return [*known, *self._guessed.values()]

    def created(self, cls: Exported, key: Record) -> int:
        known = self.memory.objects.get(cls.name, {}).get(cls.object_name(key))
        return known[1] if known else self.memory.started

    def find(self, name: Any) -> tuple[Exported, Record]:
        """The class and key that an object's name stands for. Raises QmfError."""
        if type(name) is str and name.count(":") >= 2:
            package, word, parts = name.split(":", 2)
            for cls in reversed(self.classes()):
                if (cls.package, cls.word) == (package, word) and not cls.is_event:
                    try:
                        return cls, cls.key_of(parts)
                    except ValueError:
                        continue
        raise no_such_object(name)

    def resolve(self, name: Any) -> Ref:
        cls, key = self.find(name)
        return Ref(cls.name, key)

    def refer(self, ref: Ref) -> Record:
        cls = next(reversed(self.memory.classes.get(ref.schema, {}).values()), None)
        if cls is None:  # it names a class that this agent does not have
            fields = [field_of(name, "any", "key") for name in ref.key]
            schema = {"name": ref.schema, "version": "", "kind": "object", "fields": fields}
            cls = (OldClass if ref.schema in CLASSES else Exported)(schema, str)
        name = cls.object_name(ref.key)
        return {"_object_name": outgoing(name), "_agent_name": str(self.name)}
