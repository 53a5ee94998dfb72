"""A connection that a dialect speaks for. To an agent or a console it looks like any other.

What they publish goes to the translator as a plain map, and counts as settled when it says so.
What it delivers is packed and read like anything from a broker, so it gets no special trust.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol

import trio

from .._errors import InvalidValueError, LinkError, ProtocolError
from .._protocol import keys
from .._protocol.events import read_events
from .._protocol.messages import VERSION
from .._protocol.packing import MAX_MESSAGE_BYTES, pack, unpack
from .._protocol.predicate import compile_test
from .client import MAX_OUTBOX_BYTES, Connection
from .engine import Condition, Link, Outcome
from .inbox import Inbox, Incoming
from .lanes import OnOutcome
from .url import Broker
from .wire import Wire

_KINDS = {"heartbeat": keys.BEAT, "batch": keys.EVENT, "update": keys.DATA}
_KINDS |= dict.fromkeys(("describe", "query", "call", "write", "replay", "locate"), keys.CALL)


class Translator(Protocol):
    """Serves one connection, on its loop. Messages are the maps of ``docs/protocol.md``."""

    async def run(self) -> None:
        """Runs until it is cancelled, when the connection ends."""

    def take(self, message: dict[str, Any], done: Callable[[bool], None]) -> None:
        """Take a message from our side, without waiting.

        Call ``done`` once, when it needs no sending again: with False if the broker rejected it.
        """

    async def hear_events(self) -> None:
        """A console wants events. Returns once none can be missed."""


def matcher(where: Any) -> Callable[[Mapping[str, Any]], bool]:
    """A query's ``where`` as a test of an object's values. Raises InvalidValueError."""
    return compile_test(where)[0]


class Local:
    """Our own agent or console. ``kept`` is the translator's, and outlives the connection."""

    def __init__(self, connection: "Translated", kept: dict[str, Any]) -> None:
        self._connection, self.kept = connection, kept

    def deliver(self, message: Mapping[str, Any], user: str) -> bool:
        """``user`` is the sender's user id. False if nothing listens for this type of message.

        Raises InvalidValueError if it is over the protocol's limits.
        """
        body = pack({"v": VERSION, **message})
        if len(body) > MAX_MESSAGE_BYTES or len(user.encode()) > 120:
            raise InvalidValueError("it is over 2 MiB, or its user id is over 120 bytes")
        kind = _KINDS.get(message["type"], keys.REPLY)
        found = [each for kinds, each in self._connection.listeners.values() if kind in kinds]
        for receive in found:
            receive(Incoming(user, body, lambda: None))
        return bool(found)

    async def room(self) -> None:
        """Wait until every reader of events has room for more."""
        connection = self._connection
        await connection._until(lambda: not any(inbox.paused for inbox in connection.listeners))

    def drop(self, cause: str) -> None:
        """Count and report a foreign message that made no sense."""
        self._connection._on_bad_message(ProtocolError(cause))


class Translated(Connection):
    def __init__(
        self,
        translator: Callable[[Wire, Local], Translator],
        kept: dict[str, Any],
        broker: Broker,
        stream: trio.abc.Stream,
        user: str,
        **options: Any,
    ) -> None:
        options["hostname"] = broker.host  # the path is the dialect's, and names no virtual host
        super().__init__(stream, user, **options)
        self.listeners: dict[Inbox, tuple[set[str], Callable[[Incoming], None]]] = {}
        self._wire = Wire(
            self._engine, user, broker.vhost, self.wake, self._until, self._on_bad_message
        )
        self._translator = translator(self._wire, Local(self, kept))

    def _attach(self) -> None:
        pass  # the translator attaches its own

    async def run(self, work: Callable[[Connection], Awaitable[None]]) -> LinkError:
        async def both(connection: Connection) -> None:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._translate)
                await work(connection)
                nursery.cancel_scope.cancel()

        return await super().run(both)

    async def _translate(self) -> None:
        try:
            await self._translator.run()
        except* LinkError:
            raise
        except* Exception as group:
            logging.getLogger("staysail").error("a bug in a dialect", exc_info=group)
            self.fail(LinkError("its dialect's plugin failed; the log has the traceback"))

    @property
    def max_message_bytes(self) -> int:
        return 2 * MAX_MESSAGE_BYTES

    def publish(
        self, key: str, body: bytes, *, durable: bool = False, on_outcome: OnOutcome | None = None
    ) -> bool:
        if self._has_ended or self._unsettled_bytes > MAX_OUTBOX_BYTES:
            return False
        size = len(body)

        def done(accepted: bool) -> None:
            self._unsettled_bytes -= size
            if on_outcome:
                on_outcome(Outcome.ACCEPTED if accepted else Outcome.REJECTED)
            self._changed.unpark_all()

        self._unsettled_bytes += size
        try:
            message = unpack(body)
        except ProtocolError as error:  # a relayed event, which nobody has read before
            self._on_bad_message(error)
            done(False)
        else:
            if message["type"] == "batch":
                message["events"] = [e and list(e) for e in read_events(message.get("events", ()))]
            self._translator.take(message, done)
        return True

    async def subscribe(
        self,
        queue: str,
        bindings: Iterable[str],
        receive: Callable[[Incoming], None],
        **_: Any,
    ) -> Inbox:
        kinds = {binding.split(".")[1] for binding in bindings}
        if keys.EVENT in kinds:
            await self._translator.hear_events()
        inbox = Inbox(self, queue, 0)
        self.listeners[inbox] = kinds, receive
        return inbox

    def unsubscribe(self, inbox: Inbox) -> None:
        self.listeners.pop(inbox, None)
        self.wake()

    def _stalled_since(self) -> float | None:
        return self._wire._stalled

    def _fill(self) -> None:
        self._wire._fill()
        self._changed.unpark_all()

    def _ended(self, what: str, condition: Condition) -> None:
        text = self._scrub(str(condition))
        if condition.name in ("amqp:unauthorized-access", "amqp:not-allowed"):
            self.fail(LinkError(f"permission denied: {text}", lasting=True))
        elif condition.name == "amqp:not-found":
            advice = "check that this is the broker that the URL's scheme needs"
            self.fail(LinkError(f"it refused {what}: {text}; {advice}", lasting=True))
        else:
            self.fail(LinkError(f"it closed {what}" + (f": {text}" if text else "")))

    def on_detach(self, link: Link, condition: Condition) -> None:
        if not self._wire._forget(link):
            self._ended(f"our link to {link.address}", condition)
        self._changed.unpark_all()

    def on_outcome(self, link: Link, token: Any, outcome: Outcome) -> None:
        self._wire._on_outcome(token, outcome)
        self._changed.unpark_all()

    def on_message(self, link: Link, receipt: int, message: bytes | None) -> None:
        link.settle(receipt)
        self._wire._on_message(link, message)
        self._changed.unpark_all()
