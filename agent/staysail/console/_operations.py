"""Questions to agents, and orders. Everything here runs on the console's trio loop."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import trio

from .._errors import (
    FailedError,
    InvalidValueError,
    OutcomeUnknownError,
    RefusedError,
    RequestError,
    UnreachableError,
)
from .._protocol import predicate
from .._protocol.directory import Run, State
from .._protocol.ledger import MAX_TIMEOUT
from .._protocol.messages import Answer, Call, Describe, Page, Query, Request, Row, Schemas, Write
from .._protocol.packing import MAX_VALUE_BYTES, pack
from .._schema.model import Schema
from .._schema.text import printable
from .._schema.values import plain
from ._fleet import Fleet, Selector, is_glob, suggestion
from ._records import AgentInfo, Record, Results, SchemaInfo
from ._session import Session

R = TypeVar("R", Page, Schemas)

#: After a call's deadline, the time allowed for the agent's answer to travel.
ANSWER_GRACE = 1.0
_AT_ONCE = 128


def plain_map(values: Mapping[str, Any] | None, what: str) -> dict[str, Any]:
    converted = {}
    for name, value in (values or {}).items():
        try:
            converted[str(name)] = plain(value)
        except InvalidValueError as error:
            raise InvalidValueError(f"{name}: {error}") from None
    if len(pack(converted)) > MAX_VALUE_BYTES:
        raise InvalidValueError(f"the {what} may pack to at most {MAX_VALUE_BYTES} bytes")
    return converted


def deadline_after(timeout: float) -> float:
    if not 0 < timeout <= MAX_TIMEOUT:
        raise InvalidValueError(f"a timeout must be above 0 and at most {MAX_TIMEOUT:g} seconds")
    return trio.current_time() + timeout


def records_of(run: Run, schema: str, rows: Iterable[Row]) -> Iterator[Record]:
    shared = {"agent": run.name, "schema": schema, "received": datetime.now(UTC), "deleted": False}
    for version, key, values, errors in rows:
        # A frozen dataclass's own constructor would take a fifth of a large query's time.
        record = object.__new__(Record)
        errors = dict(errors) if errors else {}
        record.__dict__.update(shared, version=version, key=key, values=values, errors=errors)
        yield record


def result_of(answer: Answer) -> Any:
    """Raises the error that its outcome stands for. One that we do not know is an unknown one."""
    if answer.outcome == "done":
        return answer.result
    kind = {"refused": RefusedError, "failed": FailedError}.get(answer.outcome, OutcomeUnknownError)
    raise kind(answer.code, printable(answer.message, 4000))


def _versions(run: Run, name: str) -> list[str]:
    beat = run.beat
    return [*beat.objects.get(name, ()), *beat.events.get(name, ())] if beat else []


class Operations:
    def __init__(self, session: Session, fleet: Fleet) -> None:
        self._session, self._fleet = session, fleet
        self._schemas: dict[tuple[str, str, str], Schema] = {}
        self._describing: dict[tuple[str, str, str], trio.Event] = {}

    async def agents(self, selector: Selector) -> list[AgentInfo]:
        session = self._session
        await session.until(lambda: session.discovered or not session.connection)
        return [info for info, _ in self._fleet.survey(selector)]

    async def _ask(self, run: Run, request: Request, kind: type[R], timeout: float) -> R:
        reply = (await self._session.exchange(run, request, deadline_after(timeout))).reply
        if isinstance(reply, kind):
            return reply
        if isinstance(reply, Answer):
            raise RefusedError(reply.code, printable(reply.message))
        if not self._session.connection:
            raise self._session.unreachable()
        raise UnreachableError(
            "no-answer", f"{printable(run.name)} did not answer in {timeout:g} s"
        )

    async def describe(self, run: Run, name: str, timeout: float) -> list[Schema]:
        """Each version is fetched once for each user, so that no user can redefine another's."""
        wanted = [(run.user, name, version) for version in _versions(run, name)]
        missing = next((each for each in wanted if each not in self._schemas), None)
        if missing in self._describing:
            with trio.move_on_after(0.5):
                await self._describing[missing].wait()
        if missing and any(each not in self._schemas for each in wanted):
            done = self._describing.setdefault(missing, trio.Event())
            try:
                request = Describe(self._session.id, self._session.new_id(), run.stream, name)
                schemas = (await self._ask(run, request, Schemas, timeout)).schemas
            finally:
                self._describing.pop(missing, None)
                done.set()
            if len(self._schemas) > 20_000:
                self._schemas.clear()
            self._schemas.update(
                {(run.user, name, s.version): s for s in schemas if s.name == name}
            )
        return [self._schemas[each] for each in wanted if each in self._schemas]

    async def _fan_out(
        self,
        selector: Selector,
        pattern: str,
        timeout: float,
        ask: Callable[[Run], Awaitable[None]],
    ) -> dict[str, RequestError]:
        """Ask each chosen agent that has a matching schema. Returns those that did not answer."""
        await self._session.ready(deadline_after(timeout))
        failures: dict[str, RequestError] = {}
        turns = trio.CapacityLimiter(_AT_ONCE)
        chosen = self._fleet.survey(selector)
        if is_glob(selector.agent):
            chosen = [each for each in chosen if each[0].state is not State.STOPPED]
        if not chosen:
            raise self._fleet.nobody(selector)

        async def ask_one(run: Run) -> None:
            try:
                async with turns:
                    await ask(run)
            except RequestError as error:
                failures[run.name] = error

        concerned = [
            (info, run)
            for info, run in chosen
            if any(fnmatchcase(name, pattern) for name in info.schemas)
            or (info.state is not State.ALIVE and not (info.schemas and is_glob(selector.agent)))
        ]
        if not concerned:
            known = {name for info, _ in chosen for name in info.schemas}
            message = f"no agent has the schema {pattern}{suggestion(pattern, known)}"
            raise RefusedError("no-such-schema", message)
        async with trio.open_nursery() as nursery:
            for info, run in concerned:
                obstacle = self._fleet.obstacle(info)
                if failure := obstacle or self._fleet.conflict(info.name):
                    failures[info.name] = failure
                if run and not obstacle:
                    nursery.start_soon(ask_one, run)
        return dict(sorted(failures.items()))

    async def schemas(
        self, pattern: str, selector: Selector, timeout: float
    ) -> Results[SchemaInfo]:
        found: dict[Schema, set[str]] = {}

        async def ask(run: Run) -> None:
            assert run.beat is not None
            for name in {*run.beat.objects, *run.beat.events}:
                if fnmatchcase(name, pattern):
                    for schema in await self.describe(run, name, timeout):
                        found.setdefault(schema, set()).add(run.name)

        failures = await self._fan_out(selector, pattern, timeout, ask)
        items = [SchemaInfo(schema, tuple(sorted(names))) for schema, names in found.items()]
        return Results(sorted(items, key=lambda item: item.schema[:2]), failures)

    async def bind(self, run: Run, schema: str, tree: list[Any], timeout: float) -> list[Any]:
        """Type a predicate for one agent. Raises RefusedError if its version has no such field."""
        fields = [
            f for version in await self.describe(run, schema, timeout) for f in version.fields
        ]
        try:
            return predicate.bind(tree, fields)
        except InvalidValueError as error:
            raise RefusedError("bad-predicate", str(error)) from None

    async def pages(
        self, run: Run, schema: str, key: Mapping[str, Any], where: Any, timeout: float
    ) -> AsyncIterator[Page]:
        session, after = self._session, 0
        while True:
            query = Query(session.id, session.new_id(), run.stream, schema, key, where, after)
            page = await self._ask(run, query, Page, timeout)
            yield page
            if page.after is None:
                return
            if page.after <= after:
                raise RefusedError("bad-page", f"{printable(run.name)} repeats its pages")
            after = page.after

    async def get(
        self,
        schema: str,
        selector: Selector,
        key: Mapping[str, Any] | None,
        where: str | None,
        timeout: float,
    ) -> Results[Record]:
        tree = None if where is None else predicate.parse(where)
        parts = plain_map(key, "key")
        if is_glob(schema):
            raise InvalidValueError(f"name one class, not a pattern: {schema}")
        records: list[Record] = []
        asked: set[str] = set()

        async def ask(run: Run) -> None:
            asked.add(run.name)
            if run.beat and schema not in run.beat.objects:
                raise RefusedError(
                    "no-such-schema", f"{schema} is an event, not a class of objects"
                )
            bound = tree and await self.bind(run, schema, tree, timeout)
            async for page in self.pages(run, schema, parts, bound, timeout):
                records.extend(records_of(run, schema, page.rows))

        failures = await self._fan_out(selector, schema, timeout, ask)
        if asked and all(n in failures and failures[n].code == "bad-predicate" for n in asked):
            raise InvalidValueError(failures[min(asked)].message)
        records.sort(key=lambda record: record.agent)
        return Results(records, failures)

    async def call(
        self,
        agent: str,
        schema: str,
        method: str | None,
        values: Mapping[str, Any] | None,
        key: Mapping[str, Any] | None,
        timeout: float,
        via: str = "",
    ) -> Any:
        """Run a method; with no ``method``, write ``values`` to properties.

        ``Session.exchange`` sends it until it is answered, and the agent's ``Requests`` reads it.
        """
        session = self._session
        given, parts = plain_map(values, "arguments"), plain_map(key, "key")
        if is_glob(agent):
            raise InvalidValueError(f"name one agent, not a pattern: {agent}")
        run = await self._fleet.one(agent, deadline_after(timeout))
        deadline = deadline_after(timeout)
        head = session.id, session.new_id(), run.stream, run.clock(deadline), schema
        request = (
            Write(*head, given, parts, run.name, str(via))
            if method is None
            else Call(*head, method, parts, given, run.name, str(via))
        )
        exchange = await session.exchange(run, request, deadline + ANSWER_GRACE)
        name, answer = printable(run.name), exchange.reply
        if isinstance(answer, Answer):
            return result_of(answer)
        if not exchange.in_doubt:
            if not session.connection:
                raise session.unreachable()
            raise UnreachableError("not-listening", f"{name} is not connected; nothing was run")
        stopped = run.beat and run.beat.goodbye
        what = "stopped without answering" if stopped else f"gave no answer in {timeout:g} s"
        raise OutcomeUnknownError(
            "no-answer",
            f"{name} {what}; it may have run or be running, so look at its staysail.audit "
            "events before you repeat it",
        )
