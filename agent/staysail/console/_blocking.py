"""The console for plain threads. Each method does what the same one of ``Console`` does."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from .._runtime.options import LinkOptions
from .._schema.classes import Event, Managed
from ._base import ConsoleBase, Folder, Labels, RemoteBase, SchemaName, Values, name_of
from ._engine import Engine, Work, closed_error
from ._events import EventOptions
from ._feed import Feed
from ._fleet import Selector
from ._records import AgentInfo, EventRecord, Gap, Record, Results, SchemaInfo

M = TypeVar("M", bound=Managed)
P = ParamSpec("P")
T = TypeVar("T")


class BlockingStream(Generic[T]):
    """Events or changes, for ``for``. For one reader."""

    def __init__(self, engine: Engine, feed: Feed[T]) -> None:
        self._engine, self._feed = engine, feed

    def receive(self, timeout: float | None = None) -> T:
        """The next item. Raises TimeoutError."""
        give_up = None if timeout is None else time.monotonic() + timeout
        while (item := self._feed.take()) is None:
            left = None if give_up is None else give_up - time.monotonic()
            if not self._engine.do_blocking(lambda: self._engine.wait(self._feed, left)):  # noqa: B023
                raise closed_error()
        return item

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self.receive()


class BlockingRemote(RemoteBase[M]):
    """One object on one agent, for typed calls: ``remote.call(Queue.purge, 60.0)``."""

    @overload
    def call(
        self, method: Callable[Concatenate[M, P], Awaitable[T]], /, *a: P.args, **k: P.kwargs
    ) -> T: ...
    @overload
    def call(self, method: Callable[Concatenate[M, P], T], /, *a: P.args, **k: P.kwargs) -> T: ...
    def call(self, method: Callable[..., Any], /, *a: Any, **k: Any) -> Any:
        return self._engine.do_blocking(self._call(method, a, k))


class BlockingConsole(ConsoleBase):
    """``Console`` for code with no event loop. Get one from ``connect``. Any thread may use it."""

    def agents(self, agent: str = "*", *, labels: Labels = None) -> list[AgentInfo]:
        ask = self._engine.operations.agents
        return self._engine.do_blocking(lambda: ask(Selector(agent, labels)))

    def forget(self, agent: str) -> list[str]:
        return self._engine.do_blocking(self._forget(agent))

    def schemas(
        self, name: str = "*", *, agent: str = "*", labels: Labels = None, timeout: float = 5.0
    ) -> Results[SchemaInfo]:
        ask = self._engine.operations.schemas
        return self._engine.do_blocking(lambda: ask(name, Selector(agent, labels), timeout))

    def get(
        self,
        schema: SchemaName,
        *,
        agent: str = "*",
        labels: Labels = None,
        key: Values = None,
        where: str | None = None,
        timeout: float = 5.0,
    ) -> Results[Record]:
        ask, selector = self._engine.operations.get, Selector(agent, labels)
        return self._engine.do_blocking(lambda: ask(name_of(schema), selector, key, where, timeout))

    def call(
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
        act, name = self._engine.operations.call, name_of(schema)
        return self._engine.do_blocking(
            lambda: act(agent, name, method, arguments, key, timeout, via)
        )

    def set(
        self,
        agent: str,
        schema: SchemaName,
        values: Values,
        *,
        key: Values = None,
        timeout: float = 10.0,
        via: str = "",
    ) -> None:
        act = self._engine.operations.call
        self._engine.do_blocking(
            lambda: act(agent, name_of(schema), None, values, key, timeout, via)
        )

    def remote(
        self, agent: str, cls: type[M], *, key: Values = None, timeout: float = 10.0
    ) -> BlockingRemote[M]:
        return BlockingRemote(self._engine, agent, cls, key, timeout)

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
    ) -> contextlib.AbstractContextManager[BlockingStream[EventRecord | Gap]]:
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
    ) -> contextlib.AbstractContextManager[BlockingStream[Record | AgentInfo]]:
        return self._follow(self._open_watch(schema, Selector(agent, labels), key, where, interval))

    @contextlib.contextmanager
    def _follow(self, opening: Work[Feed[T]]) -> Iterator[BlockingStream[T]]:
        engine = self._engine
        feed = engine.do_blocking(opening)
        try:
            yield BlockingStream(engine, feed)
            feed.commit()
        finally:
            if not engine.closed:
                engine.do_blocking(lambda: engine.shut(feed))

    def close(self) -> None:
        try:
            if not self._engine.closed:
                self._engine.do_blocking(self._engine.shut_down)
        finally:
            self._engine.stop_thread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    broker: str | Sequence[str] | None = None,
    *,
    remembered: Iterable[AgentInfo] = (),
    allow_offline: bool = False,
    **options: Unpack[LinkOptions],
) -> BlockingConsole:
    """``open_console`` for code with no event loop. Use it in a ``with`` block, or ``close`` it."""
    engine = Engine(broker, options, remembered)
    engine.start_on_thread()
    console = BlockingConsole(engine)
    try:
        engine.do_blocking(lambda: engine.connect(allow_offline))
    except BaseException:
        console.close()
        raise
    return console
