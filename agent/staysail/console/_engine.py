"""A console's tasks, and the ways to reach them from trio, asyncio and plain threads."""

import math
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

import trio

from .._errors import ConfigError, UnreachableError
from .._protocol.directory import State
from .._runtime.options import AgentSettings, LinkSettings, link_settings
from .._threads import post, spawn, wait_for_result
from ._feed import Feed
from ._fleet import Fleet
from ._operations import Operations
from ._records import AgentInfo
from ._session import Session

T = TypeVar("T")
F = TypeVar("F", bound=Feed[Any])
Work = Callable[[], Awaitable[T]]


def closed_error() -> UnreachableError:
    return UnreachableError("closed", "this console has been closed")


class AnAgent(Protocol):
    """A ``staysail.Agent``, which this layer cannot import."""

    _settings: AgentSettings | None


def _link(broker: str | Sequence[str] | AnAgent | None, options: Mapping[str, Any]) -> LinkSettings:
    if not hasattr(broker, "_settings"):
        return link_settings(broker, options)
    if options:
        raise ConfigError(f"{min(options)}: an agent brings its own link settings; leave it out")
    if (settings := cast(AnAgent, broker)._settings) is None:
        raise ConfigError("that agent is disabled, so it has no broker")
    return settings.link


class Engine:
    """Raises ConfigError. ``run`` is the root of the tasks, on the caller's loop or a thread's."""

    def __init__(
        self,
        broker: str | Sequence[str] | AnAgent | None,
        options: Mapping[str, Any],
        remembered: Iterable[AgentInfo],
    ) -> None:
        remembered = list(remembered)
        expected = {info.name for info in remembered if info.state is State.ALIVE}
        self.session = Session(_link(broker, options), expected)
        self.fleet = Fleet(self.session, remembered)
        self.operations = Operations(self.session, self.fleet)
        self._feeds: set[Feed[Any]] = set()
        self._token: trio.lowlevel.TrioToken | None = None
        self._thread: threading.Thread | None = None
        self._link_scope = trio.CancelScope()
        self._link_ended = trio.Event()
        self._stop = trio.Event()
        self.closed = False

    def start_here(self) -> None:
        # A system task, since a nursery would wrap the caller's own exceptions in a group.
        self._token = trio.lowlevel.current_trio_token()
        trio.lowlevel.spawn_system_task(self._run_link)

    def start_on_thread(self) -> None:
        started = threading.Event()

        async def main() -> None:
            self.start_here()
            started.set()
            await self._stop.wait()

        def serve() -> None:
            try:
                trio.run(main)
            finally:
                started.set()

        self._thread = spawn("console", serve)
        started.wait()

    async def _run_link(self) -> None:
        try:
            with self._link_scope:
                await self.session.run()
        finally:
            self._link_ended.set()

    async def connect(self, allow_offline: bool) -> None:
        """Raises UnreachableError once every broker has failed, unless ``allow_offline``."""
        session = self.session
        brokers = len(session.settings.brokers)
        await session.until(lambda: session.connection or session.link.failures >= brokers)
        if not (session.connection or allow_offline):
            raise session.unreachable()

    async def open(self, make: Callable[[], F]) -> F:
        feed, session = make(), self.session
        self._feeds.add(feed)
        trio.lowlevel.spawn_system_task(feed.run)
        try:
            # A feed that is opened during an outage begins when the link is back.
            was_connected = bool(session.connection)
            while not feed.started.is_set():
                with trio.move_on_after(0.05):
                    await feed.started.wait()
                if not session.connection and not feed.started.is_set():
                    if was_connected and session.link.error and session.link.error.lasting:
                        raise session.unreachable()
                    if not was_connected or session.link.failures:
                        break
        except BaseException:
            await self.shut(feed)
            raise
        if feed.error:
            await self.shut(feed)
        return feed

    async def shut(self, feed: Feed[Any]) -> None:
        feed.scope.cancel()
        with trio.CancelScope(shield=True):
            await feed.ended.wait()
        self._feeds.discard(feed)
        error, feed.error = feed.error, None
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if error:
            raise error

    async def shut_down(self) -> None:
        with trio.CancelScope(shield=True):
            for feed in self._feeds:
                feed.scope.cancel()
            for feed in list(self._feeds):
                await feed.ended.wait()
            self.session.close()
            with trio.move_on_after(0.1):
                await self._link_ended.wait()
            self._link_scope.cancel()
            await self._link_ended.wait()
        self.closed = True

    def stop_thread(self) -> None:
        self.closed = True
        if self._thread and self._token:
            post(self._token, self._stop.set)
            self._thread.join(1)

    def _submit(self, work: Work[Any], done: Callable[[Any], None]) -> Callable[[], object]:
        """Start work from any thread. ``done`` gets a result and an error. Returns a canceller."""
        scope = trio.CancelScope()

        async def task() -> None:
            outcome: tuple[Any, Exception | None] = None, closed_error()
            try:
                with scope:
                    outcome = await work(), None
            except Exception as error:
                outcome = None, error
            finally:
                done(outcome)

        def begin() -> None:
            try:
                trio.lowlevel.spawn_system_task(task)
            except RuntimeError:
                done((None, closed_error()))

        token = self._token
        if self.closed or token is None or not post(token, begin):
            raise closed_error()
        return lambda: post(token, scope.cancel)

    async def do(self, work: Work[T]) -> T:
        """Run work on the console's loop, from a coroutine."""
        if self.closed:
            raise closed_error()
        if self._thread is None:
            return await work()
        cancellers = []
        try:
            outcome: Any = await wait_for_result(
                lambda done: cancellers.append(self._submit(work, done))
            )
        except BaseException:
            for cancel in cancellers:
                cancel()
            raise
        return _unwrap(*outcome)  # type: ignore[no-any-return]

    def do_blocking(self, work: Work[T]) -> T:
        finished, outcomes = threading.Event(), []

        def done(outcome: Any) -> None:
            outcomes.append(outcome)
            finished.set()

        cancel = self._submit(work, done)
        try:
            finished.wait()
        except BaseException:
            cancel()
            raise
        return _unwrap(*outcomes[0])  # type: ignore[no-any-return]

    async def wait(self, feed: Feed[Any], timeout: float | None) -> bool:
        """False if the feed has ended. Raises TimeoutError, or what ended the feed."""
        with trio.move_on_after(math.inf if timeout is None else max(0, timeout)):
            if await feed.wait():
                return True
            await self.shut(feed)
            return False
        raise TimeoutError("nothing arrived in time")


def _unwrap(result: T, error: Exception | None) -> T:
    if error is not None:
        raise error
    return result
