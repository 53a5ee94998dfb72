"""Answers their consoles' queries and calls, by asking our agent as a console would."""

import contextlib
import itertools
import math
from collections.abc import AsyncGenerator
from typing import Any

from staysail.dialect import Message

from . import binary, predicate
from .classes import Exported
from .host import Host
from .names import OURS
from .post import MALFORMED, Pace, Post, QmfError, header, headers
from .publishing import PER_MESSAGE
from .schemas import Record, to_map
from .values import cut, outgoing, text

#: QMFv2 has no deadlines. A call that has not begun after this long is refused.
CALL_SECONDS = 60.0
_LONGEST_CALL = 3600.0
_EXCEPTION = 7
_CODES = {"no-such-method": 2, "unsupported": 3, "forbidden": 6}
_CODES |= dict.fromkeys(("no-such-object", "no-such-schema", "ambiguous-object", "bad-key"), 1)
_CODES |= dict.fromkeys(("bad-argument", "bad-predicate", "bad-request"), 4)
_CONTENTS = {"OBJECT": "_data", "OBJECT_ID": "_object_id", "SCHEMA": "_schema"}
_CONTENTS |= {"SCHEMA_ID": "_schema_id"}


class Answerer:
    def __init__(self, host: Host, post: Post) -> None:
        self._host, self._post = host, post

    async def reply(
        self, request: Message, opcode: str, body: Any, *, confirmed: bool = False, **more: Any
    ) -> bool:
        fields = headers(opcode, "response", {"qmf.agent": str(self._host.name), **more})
        return await self._post.reply(request, body, fields, confirmed=confirmed)

    async def refuse(self, request: Message, error: QmfError) -> None:
        number = _CODES.get(error.code, _EXCEPTION) if error.outcome == "refused" else _EXCEPTION
        doubt = "outcome unknown: " if error.outcome == "unknown" else ""
        values = {
            "error_code": error.number or number,
            "error_text": cut(doubt + error.message, 8192),
        }
        ours = {"outcome": error.outcome, "code": cut(error.code, 200), "message": error.message}
        await self.reply(request, "_exception", {"_values": values, OURS: outgoing(ours)})

    async def answer(self, request: Message) -> None:
        opcode = header(request, "qmf.opcode")
        try:
            try:
                if request.error:
                    raise ValueError(request.error)
                if opcode not in ("_query_request", "_method_request"):
                    raise QmfError("unsupported", f"{opcode[:100]} is not implemented")
                if type(request.body) is not dict:
                    raise ValueError("its body is not a map")
                await (self._query if opcode == "_query_request" else self._call)(request)
            except MALFORMED as error:
                cause = (
                    str(error) if isinstance(error, ValueError) else "a field has the wrong type"
                )
                raise QmfError("bad-request", f"the request cannot be served: {cause}") from None
        except QmfError as error:
            await self.refuse(request, error)

    async def binary_schema(self, request: Message) -> None:
        """Raises ValueError. The form has no way to say that there is no such class."""
        sequence, wanted = binary.read_request(request.body)
        classes = self._host.classes()[::-1]
        named = {name: part for name, part in wanted.items() if name != "_hash"}
        found = [c for c in classes if c.fits(wanted)] or [c for c in classes if c.fits(named)]
        if found:
            # Under the hash that was asked for, or the console would wait for ever.
            body = binary.write_reply(sequence, found[0].shown, wanted)
            await self._post.reply(request, body, {"qmf.agent": str(self._host.name)})

    async def _query(self, request: Message) -> None:
        query = text(request.body)
        if (what := query.get("_what")) not in _CONTENTS:
            raise QmfError("unsupported", f"_what must be one of {', '.join(_CONTENTS)}")
        held, numbers = list[Record](), itertools.count(1)

        async def send(items: list[Record], *, partial: bool) -> None:
            # Our console checks the parts' numbers. Theirs would take what arrives for the whole.
            more: Record = {"qmf.content": _CONTENTS[what], OURS: next(numbers)}
            more |= {"partial": True} if partial else {}
            confirmed = partial and OURS not in request.headers
            sent = await self.reply(request, "_query_response", items, confirmed=confirmed, **more)
            if partial and not sent:
                raise QmfError("bad-reply", "the broker turned away part of the result; ask again")

        source = self._objects(query) if what.startswith("OBJECT") else self._schemas(query)
        async with contextlib.aclosing(source) as pages:
            async for page in pages:
                for start in range(0, len(page), PER_MESSAGE):
                    if held:
                        await send(held, partial=True)
                    held = page[start : start + PER_MESSAGE]
        await send(held, partial=False)

    async def _schemas(self, query: Record) -> AsyncGenerator[list[Record], None]:
        test = predicate.compile_test(query.get("_where"))
        chosen = [c for c in self._host.classes() if c.fits(query.get("_schema_id") or {})]
        chosen = [cls for cls in chosen if test(cls.id)]
        if query["_what"] == "SCHEMA_ID":
            yield [cls.id for cls in chosen]
            return
        for cls in chosen:
            yield [outgoing(to_map(cls.shown, cls.id))]

    async def _objects(self, query: Record) -> AsyncGenerator[list[Record], None]:
        host, pace, where = self._host, Pace(), query.get("_where")
        test, texts = predicate.compile_test(where), predicate.required_texts(where)
        wanted, keys = query.get("_schema_id") or {}, dict[str, Record]()
        if query.get("_object_id"):
            with contextlib.suppress(QmfError):
                cls, key = host.find(query["_object_id"]["_object_name"])
                keys[cls.name] = key
        elif not wanted:
            raise ValueError("a query for objects needs a _schema_id or an _object_id")
        else:
            # A served class may be huge, and can look an object up by its key.
            for cls in (c for c in host.classes() if c.fits(wanted) and not c.is_event):
                parts = {n: cls.outward(n) for n, kind in cls.keys.items() if kind["kind"] == "str"}
                keys[cls.name] = {n: texts[shown] for n, shown in parts.items() if shown in texts}
        for schema, key in keys.items():
            async with contextlib.aclosing(host.pages(schema, key)) as pages:
                async for rows in pages:
                    found = []
                    for row in rows:
                        if (version := await host.learn(schema, row["version"])) is None:
                            raise QmfError("closing", "the agent is shutting down")
                        item = version.object(
                            row, str(host.name), host.created(version, row["key"])
                        )
                        if version.fits(wanted) and test(item["_values"]):
                            found.append(item if query["_what"] == "OBJECT" else item["_object_id"])
                        await pace()
                    yield found

    def _target(self, name: Any, method: str) -> tuple[Exported, Record]:
        """The old plugins named an object by its name alone, and libqmf2 needs no object at all."""
        try:
            return self._host.find(name)
        except QmfError:
            able = {cls.name: cls for cls in self._host.classes() if method in cls.methods}
            if len(able) == 1 and name is None:
                return able.popitem()[1], {}
            if len(able) == 1 and type(name) is str and len((cls := able.popitem()[1]).keys) == 1:
                return cls, dict.fromkeys(cls.keys, name)
            raise

    async def _call(self, request: Message) -> None:
        host, body = self._host, request.body
        method, given = text(body.get("_method_name")), body.get("_arguments") or {}
        if type(method) is not str:
            raise ValueError("it has no _method_name")
        name = text((body.get("_object_id") or {}).get("_object_name"))
        cls, key = self._target(name, method)
        ours = text(body.get(OURS) or {})
        deadline = float(ours.get("deadline", host.clock() + CALL_SECONDS))
        if not math.isfinite(deadline):
            raise ValueError("its deadline is not a number")
        if ours.get("stream", host.beat["stream"]) != host.beat["stream"]:
            raise QmfError("restarted", "the request was meant for another run of this agent")

        async def run(method: str, arguments: Record) -> Any:
            call = {"type": "call", "schema": cls.name, "key": key, "method": method}
            call |= {"arguments": arguments, "via": str(ours.get("via") or "qmf2")[:100]}
            # An agent ignores a request that is long overdue. This one is new, so have it refused.
            timed = {**call, "deadline": max(deadline, host.clock() - 1)}
            return (await host.ask(timed, request.user, 2 * _LONGEST_CALL)).get("result")

        outputs = await cls.call(method, key, cls.arguments(method, given, host.resolve), run)
        await self.reply(request, "_method_response", {"_arguments": outgoing(outputs, host.refer)})
