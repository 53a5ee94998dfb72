"""Plain AMQP 1.0 links, for a dialect. The connection, its deadlines and its end stay ours."""

import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Self

import trio

from .._errors import LinkError, ProtocolError
from . import sliced
from .client import WINDOW_BYTES
from .codec import Described, Symbol, encode
from .engine import Engine, Link, Outcome
from .sliced import Message

_CREDIT = 16
_ATTACH_SECONDS = 10.0
#: How long a message waits for an optional link's credit.
_OPTIONAL_SECONDS = 5.0

Done = Callable[[bool], None]


class Sender:
    """A link to one node."""

    def __init__(self, wire: "Wire", link: Link) -> None:
        self._wire, self._link = wire, link
        self._outbox: deque[tuple[bytes, tuple[int, Done | None]]] = deque()

    async def send(self, message: Message, done: Done | None = None) -> bool:
        """Encode in slices, wait for room, and queue. False if an optional link took nothing.

        ``done`` is called once the broker has settled it, with False unless it was accepted. It
        is not called if the connection ends first, or on an optional link.
        """
        wire, link = self._wire, self._link
        data = await sliced.write(message, wire._user)
        await trio.lowlevel.checkpoint()  # or a run of small messages would be one long slice
        if link.settled:
            with trio.move_on_after(_OPTIONAL_SECONDS):
                await wire._until(lambda: link.closing or (link.credit > 0 and not link.queued))
            if link.credit <= 0 or link.queued:
                return False
            link.send(data)
        else:
            await wire._until(lambda: wire._unsettled < WINDOW_BYTES)
            self._outbox.append((data, (len(data), done)))
            wire._unsettled += len(data)
            if wire._stalled is None:
                wire._stalled = trio.current_time()
        wire._wake()
        return True

    def close(self) -> None:
        self._link.close()
        self._wire._wake()


class Receiver:
    """While nobody reads, its messages wait on the broker."""

    def __init__(self, wire: "Wire", link: Link) -> None:
        self._wire, self._link = wire, link
        self._inbox: deque[bytes | None] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        wire = self._wire
        await trio.lowlevel.checkpoint()
        await wire._until(lambda: bool(self._inbox))
        data = self._inbox.popleft()
        if (outstanding := self._link.credit + len(self._inbox)) <= _CREDIT // 2:
            self._link.flow(_CREDIT - outstanding)
            wire._wake()
        if data is None:
            fault: ProtocolError | None = ProtocolError("a message is over 2 MiB", "oversized")
            message = Message(error=str(fault))
        else:
            message, fault = await sliced.read(data)
        if fault:
            wire._on_bad_message(fault)
        return message


class Wire:
    """One connection. ``path`` is the URL's, without its slash.

    Whatever waits here ends with the connection, as the translator is then cancelled. An error
    that a method raises should be let through: it ends the connection, with that reason.
    """

    def __init__(
        self,
        engine: Engine,
        user: str,
        path: str,
        wake: Callable[[], None],
        until: Callable[[Callable[[], bool]], Awaitable[None]],
        on_bad_message: Callable[[ProtocolError], None],
    ) -> None:
        self._user, self.path = user, path
        self._engine, self._wake, self._until = engine, wake, until
        self._on_bad_message = on_bad_message
        self._senders: dict[Link, Sender] = {}
        self._receivers: dict[Link, Receiver] = {}
        self._unsettled = 0
        self._stalled: float | None = None

    async def sender(self, address: str, *, optional: bool = False) -> Sender:
        """An ``optional`` link is for an address that a peer chose. It sends with no outcome, and
        its refusal or loss harms nothing else."""
        link = self._engine.attach(self._name(), address, sender=True, settled=optional)
        sender = self._senders[link] = Sender(self, link)
        self._wake()
        if not optional:
            await self._attached(link)
        return sender

    async def receiver(self, address: str, filters: Mapping[str, str]) -> AsyncIterator[Message]:
        """Endless. ``filters`` maps the descriptor of each source filter to its value."""
        link = self._engine.attach(self._name(), address, sender=False, settled=True)
        link.set_source_filter(
            encode({Symbol(n): Described(Symbol(n), v) for n, v in filters.items()})
        )
        receiver = self._receivers[link] = Receiver(self, link)
        link.flow(_CREDIT)
        self._wake()
        await self._attached(link)
        return receiver

    def _name(self) -> str:
        # A broker may name a queue after the link, and may not have seen our last link die.
        return f"link-{os.urandom(6).hex()}"

    async def _attached(self, link: Link) -> None:
        with trio.move_on_after(_ATTACH_SECONDS):
            await self._until(lambda: link.attached)
            return
        raise LinkError(f"it did not attach {link.address} in {_ATTACH_SECONDS:g} s")

    def _fill(self) -> None:
        for link, sender in self._senders.items():
            while sender._outbox and link.credit > 0:
                link.send(*sender._outbox.popleft())

    def _forget(self, link: Link) -> bool:
        """Whether the connection can do without a link that has been detached."""
        self._receivers.pop(link, None)
        self._senders.pop(link, None)
        harmless, link.closing = link.closing or (link.is_sender and link.settled), True
        return harmless

    def _on_outcome(self, token: tuple[int, Done | None], outcome: Outcome) -> None:
        size, done = token
        self._unsettled -= size
        self._stalled = trio.current_time() if self._unsettled else None
        if done:
            done(outcome is Outcome.ACCEPTED)

    def _on_message(self, link: Link, message: bytes | None) -> None:
        if receiver := self._receivers.get(link):
            if len(receiver._inbox) > 2 * _CREDIT:
                raise LinkError("it sends more messages than we have given credit for")
            receiver._inbox.append(message)
