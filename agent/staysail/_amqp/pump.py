"""Moves bytes between a stream and an Engine, and keeps the deadlines on the peer."""

import os
from collections.abc import Awaitable, Callable

import trio

from .._bell import Bell
from .._errors import LinkError
from .engine import OUTPUT_BYTES, Engine

STREAM_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
_LAST_WORDS = 1.0


def explain(error: BaseException) -> str:
    """The operating system's or TLS's own words for a broken stream."""
    cause = error.__cause__ or error
    if type(cause).__module__ == "builtins" and (number := getattr(cause, "errno", 0) or 0) > 0:
        return os.strerror(number).lower()  # trio's own text repeats the address
    reason = getattr(cause, "reason", None) or getattr(cause, "strerror", None) or str(cause)
    return str(reason).lower().replace("_", " ") or type(cause).__name__


class Pump:
    """``fill`` is called whenever the stream can take more, to give the engine work.

    Because it is not called while a write is stuck, a peer that stops reading cannot make the
    engine grow. ``stalled_since`` gives the start of the current wait for the peer's progress.
    ``check`` is given the time at least twice in ``idle``, and when such a wait is half over.
    ``idle`` applies once the peer has opened; until then the caller keeps a deadline of its own.
    """

    def __init__(
        self,
        stream: trio.abc.Stream,
        engine: Engine,
        *,
        idle: float,
        fill: Callable[[], None],
        stalled_since: Callable[[], float | None] = lambda: None,
        check: Callable[[float], None] = lambda now: None,
    ) -> None:
        self._stream, self._engine, self._idle = stream, engine, idle
        self._fill, self._stalled_since, self._check = fill, stalled_since, check
        self._writable = Bell()
        self._scope = trio.CancelScope()
        self._opened = trio.Event()
        self._error = LinkError("the connection was closed")
        self._last_read = trio.current_time()
        self._finishing = False

    def wake(self) -> None:
        """Call after giving the engine something to send from outside its callbacks."""
        self._writable.ring()

    def fail(self, error: LinkError) -> None:
        """End ``run`` now. The first error is the one that is kept."""
        if not self._scope.cancel_called:
            self._error = error
            self._scope.cancel()

    def finish(self) -> None:
        """End ``run`` once the engine's output has been written. The peer gets no say."""
        self._finishing = True
        self.wake()

    async def run(self) -> LinkError:
        """Returns why the connection ended."""
        with self._scope:
            async with trio.open_nursery() as nursery:
                for task in (self._read, self._write, self._watch):
                    nursery.start_soon(self._guard, task)
        return self._error

    async def _guard(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except LinkError as error:
            self.fail(error)
        except STREAM_ERRORS as error:
            self.fail(LinkError(f"the connection broke: {explain(error)}"))

    async def _read(self) -> None:
        while data := await self._stream.receive_some(65536):
            self._last_read = trio.current_time()
            self._engine.feed(bytes(data))
            if self._engine.peer_has_opened:
                self._opened.set()
            self.wake()
        raise LinkError("the peer closed the connection")

    async def _write(self) -> None:
        data = b""
        while True:
            if len(data) < OUTPUT_BYTES:  # or else the engine still has a backlog
                self._fill()
            backlog, data = len(data) >= OUTPUT_BYTES, self._engine.output()
            if data:
                try:
                    await self._stream.send_all(data)
                except trio.BrokenResourceError:
                    # The peer's last messages, and its reason for leaving, may still be unread.
                    # The reader ends the connection when it has had them.
                    await trio.sleep(_LAST_WORDS)
                    raise
            elif backlog:
                continue
            elif self._finishing:
                raise LinkError("the connection was closed")
            else:
                await self._writable.wait()

    async def _watch(self) -> None:
        # A task of its own, because the writer can be stuck.
        # Until the peer's open frame we know neither its timeout nor its verdict: RabbitMQ says
        # nothing for 3 s before it refuses a virtual host.
        await self._opened.wait()
        suspected = False
        while True:
            now = trio.current_time()
            stalled = self._stalled_since()
            deadline = min(self._last_read, now if stalled is None else stalled) + self._idle
            if now < deadline:
                suspected = False
                self._check(now)
                halfway = now if stalled is None or stalled + self._idle / 2 <= now else stalled
                due = min(self._engine.tick(now), halfway + self._idle / 2)
                self.wake()
                await trio.sleep_until(max(now + 0.01, min(due, deadline)))
            elif not suspected:
                # It may be this process that was stopped. Let the reader catch up first.
                suspected = True
                await trio.sleep(min(0.05, self._idle / 20))
            elif now >= self._last_read + self._idle:
                raise LinkError(f"nothing was heard for {self._idle:g} s; it is frozen or cut off")
            else:
                raise LinkError(
                    f"it took no message for {self._idle:g} s; look for a memory or disk alarm, "
                    "or a frozen node in its cluster"
                )
