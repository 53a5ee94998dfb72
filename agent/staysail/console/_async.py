"""The console for trio and asyncio."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

import trio

from .._runtime.options import LinkOptions
from .._schema.classes import Event, Managed
from ._base import ConsoleBase, Folder, Labels, RemoteBase, SchemaName, Values, name_of
from ._engine import AnAgent, Engine, Work, closed_error
from ._events import EventOptions
from ._feed import Feed
from ._fleet import Selector
from ._records import AgentInfo, EventRecord, Gap, Record, Results, SchemaInfo

M = TypeVar("M", bound=Managed)
P = ParamSpec("P")
T = TypeVar("T")


class Stream(Generic[T]):
    """Events or changes, for ``async for``. Cancelling a wait loses nothing. For one reader."""

    def __init__(self, engine: Engine, feed: Feed[T]) -> None:
        self._engine, self._feed = engine, feed

    async def receive(self, timeout: float | None = None) -> T:
        """The next item. Raises TimeoutError."""
        give_up = None if timeout is None else time.monotonic() + timeout
        while (item := self._feed.take()) is None:
            left = None if give_up is None else give_up - time.monotonic()
            if not await self._engine.do(lambda: self._engine.wait(self._feed, left)):  # noqa: B023
                raise closed_error()
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        item = self._feed.take()
        return await self.receive() if item is None else item


class Remote(RemoteBase[M]):
    """One object on one agent, for typed calls: ``await remote.call(Queue.purge, 60.0)``."""

    @overload
    async def call(
        self, method: Callable[Concatenate[M, P], Awaitable[T]], /, *a: P.args, **k: P.kwargs
    ) -> T: ...
    @overload
    async def call(
        self, method: Callable[Concatenate[M, P], T], /, *a: P.args, **k: P.kwargs
    ) -> T: ...
    async def call(self, method: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
        """Raises what ``Console.call`` does."""
        return await self._engine.do(self._call(method, a, k))


class Console(ConsoleBase):
    """Manages the agents on one broker. Get one from ``open_console``.

    ``agent`` is a name or a glob, and ``labels`` narrows it. The first request waits about half
    a second for the agents to answer a roll call.
    """

    async def agents(self, agent: str = "*", *, labels: Labels = None) -> list[AgentInfo]:
        """Who is there. While the console is cut off, every agent's state is unknown."""
        return await self._engine.do(
            lambda: self._engine.operations.agents(Selector(agent, labels))
        )

    async def forget(self, agent: str) -> list[str]:
        """Drop agents that are not running, and the tie between their names and their users."""
        return await self._engine.do(self._forget(agent))

    async def schemas(
        self, name: str = "*", *, agent: str = "*", labels: Labels = None, timeout: float = 5.0
    ) -> Results[SchemaInfo]:
        """Every live version of the classes and events whose names match a glob."""
        ask = self._engine.operations.schemas
        return await self._engine.do(lambda: ask(name, Selector(agent, labels), timeout))

    async def get(
        self,
        schema: SchemaName,
        *,
        agent: str = "*",
        labels: Labels = None,
        key: Values = None,
        where: str | None = None,
        timeout: float = 5.0,
    ) -> Results[Record]:
        """Objects, with their gauges. ``timeout`` applies to each page of each agent.

        Raises UnreachableError if there is no broker or no such agent, RefusedError if no agent
        has the class, and InvalidValueError for a bad predicate.
        """
        ask, selector = self._engine.operations.get, Selector(agent, labels)
        return await self._engine.do(lambda: ask(name_of(schema), selector, key, where, timeout))

    async def call(
        self,
        agent: str,
        schema: SchemaName,
        method: str,
        arguments: Values = None,
        *,
        key: Values = None,
        timeout: float = 10.0,
        via: str = "",
    ) -> Any:
        """Run a method on one agent, at most once, and return its result.

        Raises UnreachableError or RefusedError if it did not run, FailedError if it raised, and
        OutcomeUnknownError if no answer came. It will not begin after ``timeout``. ``via`` names
        your tool in the audit event.
        """
        act = self._engine.operations.call
        return await self._engine.do(
            lambda: act(agent, name_of(schema), method, arguments, key, timeout, via)
        )

    async def set(
        self,
        agent: str,
        schema: SchemaName,
        values: Values,
        *,
        key: Values = None,
        timeout: float = 10.0,
        via: str = "",
    ) -> None:
        """Write properties, all or none. Raises what ``call`` does."""
        act = self._engine.operations.call
        await self._engine.do(lambda: act(agent, name_of(schema), None, values, key, timeout, via))

    def remote(
        self, agent: str, cls: type[M], *, key: Values = None, timeout: float = 10.0
    ) -> Remote[M]:
        """A handle for calls that a type checker can check."""
        return Remote(self._engine, agent, cls, key, timeout)

    def events(
        self,
        *,
        agent: str = "*",
        labels: Labels = None,
        schema: str | type[Event] = "*",
        from_start: bool = False,
        subscription: str | None = None,
        state_dir: Folder = None,
        patience: float = 60.0,
    ) -> contextlib.AbstractAsyncContextManager[Stream[EventRecord | Gap]]:
        """Each agent's events, once and in order, with a Gap for whatever cannot be had.

        It begins now, or ``from_start`` with all that the agents hold. A named ``subscription``
        resumes where it left off. ``patience`` is how long to wait for an absent agent to come
        back with missing events before they are declared a gap.
        """
        selector = Selector(agent, labels)
        options = EventOptions(
            selector, name_of(schema), from_start, subscription, state_dir, patience
        )
        return self._follow(self._open_events(options))

    def watch(
        self,
        schema: SchemaName,
        *,
        agent: str = "*",
        labels: Labels = None,
        key: Values = None,
        where: str | None = None,
        interval: float = 2.0,
    ) -> contextlib.AbstractAsyncContextManager[Stream[Record | AgentInfo]]:
        """Every object, then its changes. Gauges are read again every ``interval`` seconds.

        An object that is removed or stops matching comes with ``deleted`` set. An AgentInfo comes
        when an agent's state changes: unless it is alive, that agent's objects are stale.
        """
        return self._follow(self._open_watch(schema, Selector(agent, labels), key, where, interval))

    @contextlib.asynccontextmanager
    async def _follow(self, opening: Work[Feed[T]]) -> AsyncIterator[Stream[T]]:
        engine = self._engine
        feed = await engine.do(opening)
        try:
            yield Stream(engine, feed)
            feed.commit()
        finally:
            if not engine.closed:
                await engine.do(lambda: engine.shut(feed))


@contextlib.asynccontextmanager
async def open_console(
    broker: str | Sequence[str] | AnAgent | None = None,
    *,
    remembered: Iterable[AgentInfo] = (),
    allow_offline: bool = False,
    **options: Unpack[LinkOptions],
) -> AsyncIterator[Console]:
    """Connect to a broker, and stay connected until the block ends.

    Given an agent, it opens a link of its own with that agent's broker and login.
    Raises ConfigError, or UnreachableError if the first attempt fails, unless ``allow_offline``.
    ``remembered`` are agents from an earlier console: any that does not answer is reported lost.
    """
    engine = Engine(broker, options, remembered)
    if trio.lowlevel.in_trio_task():
        engine.start_here()
    else:
        engine.start_on_thread()
    try:
        await engine.do(lambda: engine.connect(allow_offline))
        yield Console(engine)
    finally:
        try:
            await engine.do(engine.shut_down)
        finally:
            engine.stop_thread()
