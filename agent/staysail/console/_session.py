"""A console's link: it hears heartbeats, finds agents, and matches replies to requests."""

import collections
import contextlib
import functools
import itertools
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator

import trio

from .._amqp.client import Connection
from .._amqp.engine import Outcome
from .._amqp.inbox import Incoming
from .._errors import LinkError, ProtocolError, UnreachableError
from .._protocol import keys
from .._protocol.directory import Directory, Run, State
from .._protocol.messages import (
    Answer,
    Batch,
    Call,
    Echo,
    FromAgent,
    Heartbeat,
    Incompatible,
    Locate,
    Message,
    Page,
    Request,
    Schemas,
    Write,
    decode,
    encode,
)
from .._runtime.link import Link
from .._runtime.options import LinkSettings
from .._schema.text import printable
from ._records import LinkStatus

logger = logging.getLogger("staysail.console")

#: Discovery ends when no new agent has answered for this long.
QUIET = 0.5
#: Or, while an agent that was alive last time is still missing, this long.
QUIET_IF_EXPECTED = 2.0
MAX_DISCOVERY = 10.0
QUEUE_BYTES = 64 * 1024 * 1024
_RESEND, _RESEND_UNROUTED = 3.0, 0.25

Reply = Answer | Page | Schemas | Batch
Listener = Callable[[FromAgent, str, int], None]


def steady_ns() -> int:
    """A clock that never steps, and runs on while the machine is suspended."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Exchange:
    """One request on its way. ``in_doubt`` counts copies that an agent may have received."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.reply: Reply | None = None
        self.in_doubt = 0
        self.stirred = trio.Event()

    def on_outcome(self, outcome: Outcome) -> None:
        if outcome is Outcome.RELEASED:
            self.in_doubt -= 1
            self.stirred.set()


class Session:
    def __init__(self, settings: LinkSettings, expected: set[str]) -> None:
        self.id = os.urandom(8).hex()
        self.directory = Directory()
        self.connection: Connection | None = None
        self.discovered = False
        self.settings = settings
        self.link = Link(
            settings,
            f"staysail-{self.id}",
            role="console",
            on_bad_message=self.drop,
            on_change=self._link_changed,
        )
        #: The dialect's name, if any. One has no replay, no updates and no repeat detection.
        self.dialect = next((each.dialect.name for each in settings.brokers if each.dialect), "")
        #: Each agent's wall clock less ``steady_ns()``.
        self.skews: dict[str, int] = {}
        self._expected = expected
        self._dropped: collections.Counter[str] = collections.Counter()
        self._reported: set[str] = set()
        self._exchanges: dict[str, Exchange] = {}
        self._listeners: list[Listener] = []
        self._scopes: set[trio.CancelScope] = set()
        self._changed = trio.lowlevel.ParkingLot()
        self._numbers = itertools.count(1)
        self._last_news = self._echoed = -math.inf
        self._outage = self._has_been_up = self._closed = False
        self._pause = trio.CancelScope()

    def status(self) -> LinkStatus:
        connection, link = self.connection, self.link
        user = connection.user if connection else ""
        error = str(link.error or "")
        return LinkStatus(bool(connection), str(link.broker), user, error, dict(self._dropped))

    def new_id(self) -> str:
        return str(next(self._numbers))

    def new_queue(self, connection: Connection) -> str:
        """A fresh name each time: the broker may not yet have noticed that the last link died."""
        return keys.queue_name(f"{self.id}-{self.new_id()}", connection.user)

    async def run(self) -> None:
        await self.link.run(self._serve)

    def close(self) -> None:
        """Have ``run`` return, after a polite close if there is a link."""
        self._closed = True
        self._pause.cancel()
        self.link.stop()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on the link or on discovery."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._changed.park()

    def unreachable(self) -> UnreachableError:
        cause = self.link.error or f"{self.link.broker}: it has not answered yet"
        verb = "use" if self.link.error and self.link.error.lasting else "reach"
        return UnreachableError("no-broker", f"cannot {verb} the broker. {cause}")

    async def ready(self, deadline: float) -> None:
        """Wait for a link, then for discovery. Raises UnreachableError."""
        while not self.discovered:
            with trio.move_on_at(deadline):
                await self.until(lambda: self.connection)
            if not self.connection:
                raise self.unreachable()
            await self.until(lambda: self.discovered or not self.connection)

    async def with_each_connection(self, work: Callable[[Connection], Awaitable[None]]) -> None:
        """Run ``work`` on every connection in turn, cancelling it when that one ends."""
        while True:
            await self.until(lambda: self.connection)
            connection = self.connection
            assert connection is not None
            with trio.CancelScope() as scope:
                self._scopes.add(scope)
                try:
                    try:
                        await work(connection)
                    except LinkError as error:
                        connection.fail(error)
                    await trio.sleep_forever()
                finally:
                    self._scopes.discard(scope)

    @contextlib.contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Pass on heartbeats, and replies that no exchange is waiting for."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def locate(self) -> None:
        if connection := self.connection:
            connection.publish(
                keys.key(keys.LOCATE, "all", connection.user), encode(Locate(self.id))
            )

    def send(self, stream: str, user: str, message: Message) -> None:
        if self.connection:
            self.connection.publish(keys.key(keys.CALL, stream, user), encode(message))

    async def exchange(self, run: Run, request: Request, deadline: float) -> Exchange:
        """Ask until there is a reply, the run has ended, or the deadline has passed."""
        exchange = self._exchanges[request.id] = Exchange(run)
        key, body = keys.key(keys.CALL, run.stream, run.user), encode(request)
        once = self.dialect and isinstance(request, Call | Write)
        try:
            with trio.move_on_at(deadline):
                while exchange.reply is None and not (run.beat and run.beat.goodbye):
                    await self.until(lambda: self.connection)
                    assert self.connection is not None
                    exchange.stirred = trio.Event()
                    if not (once and exchange.in_doubt):
                        exchange.in_doubt += self.connection.publish(
                            key, body, on_outcome=exchange.on_outcome
                        )
                    with trio.move_on_after(_RESEND) as waiting:
                        await exchange.stirred.wait()
                    if exchange.reply is None and not waiting.cancelled_caught:
                        await trio.sleep(_RESEND_UNROUTED)
        finally:
            del self._exchanges[request.id]
        return exchange

    def drop(self, error: ProtocolError) -> None:
        self._dropped[error.reason] += 1
        kind = str(error) if error.reason == "impostor" else error.reason
        if kind not in self._reported and len(self._reported) < 1000:
            self._reported.add(kind)
            logger.warning("dropped a message: %s", printable(str(error), 600))

    def read(self, incoming: Incoming) -> FromAgent | None:
        """Decode a message and check its sender. Heartbeats and echoes are dealt with here."""
        now = trio.current_time()
        try:
            message = decode(incoming.body)
            if isinstance(message, Echo):
                if self.connection and incoming.user == self.connection.user:
                    self._echoed = min(message.clock, now)
                    self.directory.echoed(self._echoed)
            elif isinstance(message, Heartbeat | Incompatible):
                self._hear(message, incoming.user, now)
            elif not isinstance(message, FromAgent):
                raise ProtocolError("it is meant for an agent", "unexpected")
            else:
                self.directory.vouch(message.agent, incoming.user, now)
                if isinstance(message, Batch):
                    self.directory.vouch(message.about.agent, incoming.user, now)
        except ProtocolError as error:
            self.drop(error)
            return None
        return message if isinstance(message, FromAgent) else None

    def _hear(self, message: Heartbeat | Incompatible, user: str, now: float) -> None:
        entry = self.directory.entry(message.agent)
        known = entry.runs.get(message.stream) if entry else None
        if known is None or self.directory.state(known, now) is not State.ALIVE:
            self._last_news = now
        for doubtful in self.directory.hear(message, user, now):
            self.send(doubtful.stream, doubtful.user, Locate(self.id))
        self._expected.discard(message.agent)
        if isinstance(message, Heartbeat):
            self.skews[message.agent] = message.time - steady_ns()
            for about in message.streams:
                self.directory.vouch(about.agent, user, now)
            if message.goodbye:
                self._stir(message.stream)

    def _receive(self, incoming: Incoming) -> None:
        message = self.read(incoming)
        if isinstance(message, Reply) and (exchange := self._exchanges.get(message.request)):
            if (message.stream, incoming.user) == (exchange.run.stream, exchange.run.user):
                exchange.reply = message
                exchange.stirred.set()
        elif message is not None:
            for listener in self._listeners:
                listener(message, incoming.user, len(incoming.body))

    def _stir(self, stream: str = "") -> None:
        for exchange in self._exchanges.values():
            if stream in ("", exchange.run.stream):
                exchange.stirred.set()

    def _link_changed(self) -> None:
        if self.link.state == "up":
            if self._outage:
                logger.warning("back on %s", self.link.broker)
            self._outage, self._has_been_up = False, True
        elif self._has_been_up and not self._outage:
            self._outage = True
            logger.warning("lost the broker, and retrying. %s", self.link.error)
        self._changed.unpark_all()

    async def _serve(self, connection: Connection, ready: Callable[[], None]) -> None:
        own_key = keys.key(keys.REPLY, self.id, connection.user)
        queue = self.new_queue(connection)
        bindings = [own_key, keys.from_anyone(keys.BEAT)]
        await connection.subscribe(queue, bindings, self._receive, max_bytes=QUEUE_BYTES)
        echo = functools.partial(self._echo, connection, own_key)
        echo()
        await connection.taken()
        began = self._last_news = trio.current_time()
        self.connection = connection
        self.directory.connected(began)
        try:
            ready()
            self.locate()
            while not self._closed:
                echo()
                with trio.CancelScope() as self._pause:
                    await trio.sleep(min(1.0, self.settings.heartbeat) if self.discovered else 0.05)
                if not self.discovered and self._has_heard_all(began):
                    self.discovered = True
                    self._changed.unpark_all()
        finally:
            self.connection, self.discovered = None, False
            self.directory.disconnected()
            for scope in self._scopes:
                scope.cancel()
            self._stir()
            self._changed.unpark_all()

    def _has_heard_all(self, began: float) -> bool:
        # Measured up to our latest echo, so a frozen broker's silence does not count as quiet.
        quiet = QUIET_IF_EXPECTED if self._expected else QUIET
        if self._echoed - self._last_news < quiet and self._echoed - began < MAX_DISCOVERY:
            return False
        self._expected.clear()
        return True

    def _echo(self, connection: Connection, own_key: str) -> None:
        def check(outcome: Outcome) -> None:
            if outcome is Outcome.RELEASED:
                connection.fail(LinkError("our queue is no longer bound"))

        connection.publish(own_key, encode(Echo(trio.current_time())), on_outcome=check)
