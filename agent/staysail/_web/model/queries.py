"""Answers a page's question about objects: from memory, or for a served class by asking."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import trio

from ..._errors import InvalidValueError, RequestError, UnreachableError
from ..._protocol import predicate
from ..._protocol.packing import pack
from ...console import Schema
from ...console._engine import Engine
from ...console._operations import plain_map
from . import listing
from .listing import Filter, Part
from .records import ClassCount, ObjectPage
from .roster import Member, Roster
from .sampler import Sampler
from .tables import identity_of, pack_row

MAX_LIMIT = 100_000
#: What one question takes from a served class, from all agents together.
SERVED_ROWS = 5000
SERVED_BYTES = 8 * 10**6
SERVED_SECONDS = 5.0
#: For so long the same question gets the same answer, so that paging does not ask again.
REUSE_SECONDS = 5.0
_KEPT_BYTES = 24 * 10**6
_KEPT_ANSWERS = 2000


class _Answer(NamedTuple):
    part: Part
    cut: bool
    size: int


class _Gathered:
    def __init__(self, wanted: Filter, schema: Schema | None) -> None:
        self.wanted, self.schema = wanted, schema
        self.parts: list[Part] = []
        self.failures: dict[str, str] = {}
        self.cut = False


class Queries:
    def __init__(self, engine: Engine, roster: Roster, sampler: Sampler) -> None:
        self._engine, self._roster, self._sampler = engine, roster, sampler
        self._answers: dict[tuple[str, str, bytes], _Answer] = {}
        self._threads = trio.CapacityLimiter(2)
        self._asking = trio.CapacityLimiter(32)

    def classes(self, agent: str | None) -> list[ClassCount]:
        counts: dict[str, list[int | None]] = {}
        for member in self._roster.chosen(agent):
            for name in member.classes:
                table = member.tables.get(name)
                count = None if name in member.served else len(table.rows) if table else 0
                counts.setdefault(name, []).append(count)
        return [
            ClassCount(name=name, count=None if None in n else sum(filter(None, n)), agents=len(n))
            for name, n in sorted(counts.items())
        ]

    async def objects(
        self,
        name: str,
        agent: str | None,
        key: Mapping[str, Any],
        where: str,
        text: str,
        sort: str,
        descending: bool,
        offset: int,
        limit: int,
    ) -> ObjectPage:
        if offset < 0 or not 0 <= limit <= MAX_LIMIT:
            raise InvalidValueError(f"a page has at most {MAX_LIMIT} objects, from 0 or later")
        found = await self._gather(name, agent, key, where, text)
        fields = [field.name for field in found.schema.fields] if found.schema else [sort]
        if sort not in ("", "@agent", "@age", *fields):
            raise InvalidValueError(f"cannot sort by {sort!r}: {name} has no such field")
        span = range(offset, offset + limit)
        rows, total = await trio.to_thread.run_sync(
            lambda: listing.page(name, found.parts, found.wanted, sort, descending, span),
            limiter=self._threads,
        )
        return ObjectPage(
            rows=rows,
            total=total,
            schema=found.schema,
            truncated=found.cut,
            failures=found.failures,
        )

    async def _gather(
        self, name: str, agent: str | None, key: Mapping[str, Any], where: str, text: str
    ) -> _Gathered:
        members = [member for member in self._roster.chosen(agent) if name in member.classes]
        schema, key = self._roster.schema(name, members), plain_map(key, "key")
        tree = predicate.parse(where) if where.strip() else None
        tree = predicate.bind(tree, schema.fields) if tree and schema else None
        test, reads = predicate.compile_test(tree)
        found = _Gathered(Filter(key, test if tree else None, reads, text.casefold()), schema)
        asked = []
        for member in members:
            who, table = member.agent.name, member.tables.get(name)
            if not member.run:
                found.failures[who] = f"it cannot be asked, being {member.agent.state}"
            elif name in member.failures:
                found.failures[who] = member.failures[name]
            if schema is None:
                found.failures.setdefault(who, "it has not been read yet")
            elif name in member.served or (table and table.cut and member.run and (key or tree)):
                asked.append(member)
            elif table:
                one = table.rows.get(identity_of(key)) if key else None
                rows = [one] if one else list(table.rows.values())
                stale = not self._sampler.fresh(member, name)
                found.parts.append(Part(who, rows, table.confirmed, stale))
                found.cut |= table.cut
            else:
                found.failures.setdefault(who, "it has not been read yet")
        if agent is not None:
            self._sampler.watch(agent, name)
        async with trio.open_nursery() as nursery:
            for member in asked:
                nursery.start_soon(self._consult, member, name, tree, len(asked), found)
        found.parts.sort(key=lambda part: part.agent)
        return found

    async def _consult(
        self, member: Member, name: str, tree: Any, sharers: int, found: _Gathered
    ) -> None:
        who = member.agent.name
        slot = who, name, pack([found.wanted.key, tree, sharers])
        answer = self._answers.get(slot)
        stale = not (member.run and answer and time.time() - answer.part.confirmed < REUSE_SECONDS)
        if stale and member.run:
            try:
                answer = await self._ask(member, name, found.wanted.key, tree, sharers)
            except RequestError as error:
                found.failures[who] = str(error)
            else:
                self._keep(slot, answer)
                stale = False
        if answer:
            found.parts.append(answer.part._replace(stale=stale))
            found.cut |= answer.cut

    async def _ask(
        self, member: Member, name: str, key: Mapping[str, Any], tree: Any, sharers: int
    ) -> _Answer:
        run, who = member.run, member.agent.name
        assert run is not None
        rows: list[bytes] = []
        size, cut, answered = 0, True, False
        pages = self._engine.operations.pages(run, name, key, tree, SERVED_SECONDS)
        with trio.move_on_after(SERVED_SECONDS):
            async with self._asking, contextlib.aclosing(pages):  # type: ignore[type-var]
                async for page in pages:
                    answered = True
                    for row in page.rows:
                        if len(rows) * sharers >= SERVED_ROWS or size * sharers >= SERVED_BYTES:
                            return _Answer(Part(who, rows, time.time(), False), True, size)
                        rows.append(pack_row(row))
                        size += len(rows[-1])
                cut = False
        if not answered:
            raise UnreachableError("no-answer", f"it did not answer in {SERVED_SECONDS:g} s")
        return _Answer(Part(who, rows, time.time(), False), cut, size)

    def _keep(self, slot: tuple[str, str, bytes], answer: _Answer) -> None:
        """For paging, and for when the agent is away."""
        answers = self._answers
        answers.pop(slot, None)
        answers[slot] = answer._replace(size=answer.size + len(slot[2]))
        size = sum(each.size for each in answers.values())
        while size > _KEPT_BYTES or len(answers) > _KEPT_ANSWERS:
            size -= answers.pop(next(iter(answers))).size

    def forget(self, agent: str, name: str) -> None:
        """Have the next question go to the agent."""
        for slot in [slot for slot in self._answers if slot[:2] == (agent, name)]:
            del self._answers[slot]
