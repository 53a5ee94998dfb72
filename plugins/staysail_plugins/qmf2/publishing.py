"""Our agent's events and changed objects, as indications."""

import contextlib
import itertools
import time
from typing import Any

from staysail.dialect import Message, Ulong

from .classes import Exported
from .grid import audited
from .host import Host
from .names import AgentName, topic
from .post import Done, Pace, Post, QmfError, headers
from .schemas import SEVERITIES, SEVERITY_WORDS, Record

#: Objects or events in one message, as with qpidd's own agent.
PER_MESSAGE = 100
GAP, AUDIT = "staysail.gap", "staysail.audit"
_LEVELS = list(SEVERITIES.values())
_WARNING = 3


class _Parts:
    """Says that a message of ours is done when the broker has settled all that it became."""

    def __init__(self, done: Done) -> None:
        self._done, self._open, self._accepted = done, 1, True

    def add(self) -> Done:
        self._open += 1
        return self.settle

    def settle(self, accepted: bool = True) -> None:
        self._open, self._accepted = self._open - 1, self._accepted and accepted
        if not self._open:
            self._done(self._accepted)


def _gap(count: int | None) -> list[Any]:
    return [GAP, _WARNING, time.time_ns(), {"count": count}]


class Publisher:
    def __init__(self, host: Host, post: Post) -> None:
        self._host, self._post = host, post

    async def _indicate(
        self, key: str, content: str, name: AgentName, items: list[Record], parts: _Parts
    ) -> None:
        more = {"qmf.agent": str(name), "qmf.content": content}
        for start in range(0, len(items), PER_MESSAGE):
            body = items[start : start + PER_MESSAGE]
            message = Message(key, body, headers("_data_indication", "indication", more))
            await self._post.send(self._post.topic, message, parts.add())

    async def events(self, batch: Record, done: Done) -> None:
        """QMFv2's events have no numbers to show a hole, so one becomes an event of its own."""
        parts, pace, about = _Parts(done), Pace(), batch["about"]
        name, events = AgentName.of(about["agent"]), [e or _gap(1) for e in batch["events"]]
        ends_in_doubt = (
            about.get("end") == "unknown" and batch["first"] + len(events) > about["last"]
        )
        if lost := batch["first"] - batch["start"]:
            events.insert(0, _gap(lost))
        if ends_in_doubt:
            events.append(_gap(None))
        for (schema, level), group in itertools.groupby(events, lambda event: event[:2]):
            run, severity = list(group), _LEVELS[level]
            cls = await self._host.event_class(schema, {"count": 0} if schema == GAP else run[0][3])
            items = []
            for _, _, at, values in run:
                head = {"_schema_id": cls.id, "_severity": severity, "_timestamp": Ulong(at)}
                shown = cls.values(audited(values) if schema == AUDIT else values)
                items.append(head | {"_values": shown})
                await pace()
            key = topic("event", cls.package, cls.word, SEVERITY_WORDS[severity], *name)
            await self._indicate(key, "_event", name, items, parts)
        parts.settle()

    async def update(self, update: Record, done: Done) -> None:
        parts, schema = _Parts(done), update["schema"]
        await self._delete(schema, update.get("deleted", []), parts)
        await self._rows(schema, update.get("rows", []), parts)
        parts.settle()

    async def republish(self) -> None:
        """Old consoles never poll: they learn what they missed only if it is published again."""
        parts = _Parts(lambda _: None)
        for schema in self._host.beat.get("revisions", {}):
            gone = dict(self._host.memory.objects.get(schema, {}))
            with contextlib.suppress(QmfError):
                async with contextlib.aclosing(self._host.pages(schema, {})) as pages:
                    async for rows in pages:
                        for name in await self._rows(schema, rows, parts):
                            gone.pop(name, None)
                await self._delete(schema, [key for key, _ in gone.values()], parts)

    async def _rows(self, schema: str, rows: list[Record], parts: _Parts) -> list[str]:
        host, pace, names = self._host, Pace(), []
        known, agent = host.memory.objects.setdefault(schema, {}), str(host.name)
        for version, group in itertools.groupby(rows, lambda row: row["version"]):
            if cls := await host.learn(schema, version):
                items = []
                for row in group:
                    names.append(cls.object_name(row["key"]))
                    _, created = known.setdefault(names[-1], (row["key"], time.time_ns()))
                    items.append(cls.object(row, agent, created))
                    await pace()
                await self._data(cls, items, parts)
        return names

    async def _delete(self, schema: str, keys: list[Record], parts: _Parts) -> None:
        host, pace, items = self._host, Pace(), []
        if keys and (cls := await host.learn(schema)):
            for key in keys:
                row, created = {"key": key, "values": key}, host.created(cls, key)
                items.append(cls.object(row, str(host.name), created, deleted=True))
                await pace()
            await self._data(cls, items, parts)
            known = host.memory.objects.get(schema, {})
            for key in keys:
                known.pop(cls.object_name(key), None)

    async def _data(self, cls: Exported, items: list[Record], parts: _Parts) -> None:
        name = self._host.name
        await self._indicate(
            topic("data", cls.package, cls.word, *name), "_data", name, items, parts
        )
