"""One client's connection and its links.

Messages and credit are handed out only by ``_fill``, which the pump does not call while a write
is stuck. So a client that stops reading soon runs out of both, and only its queues fill.
"""

import math
from collections import deque

import trio

from .._amqp import codec
from .._amqp.engine import Condition, Engine, Link, Outcome
from .._amqp.pump import Pump
from .._errors import LinkError, ProtocolError
from . import management
from .consumer import Consumer
from .limits import DENIED, INVALID, NOT_FOUND, Limits, Refusal
from .router import Client, Router, split_address

_CREDIT = 256
_REQUEST_CREDIT = 16
_FILL_BYTES = 256 * 1024


class Peer:
    """``turn_away`` is why the client is not to be served, if it is not."""

    def __init__(
        self,
        stream: trio.abc.Stream,
        client: Client,
        router: Router,
        limits: Limits,
        *,
        handshake: trio.CancelScope,
        turn_away: Condition | None,
    ) -> None:
        self._client, self._router, self._limits = client, router, limits
        self._handshake, self._turn_away = handshake, turn_away
        self._engine = Engine(
            self, container="staysail-hub", idle=limits.idle, max_message_bytes=limits.message_bytes
        )
        self._pump = Pump(stream, self._engine, idle=limits.idle, fill=self._fill)
        self._serving = False
        # Proton enforces no credit, so this is our own count for each link that sends to us.
        self._credit: dict[Link, int] = {}
        self._consumers: dict[Link, Consumer] = {}
        self._reply_links: dict[str, Link] = {}
        self._replies: dict[Link, deque[bytes]] = {}  # by the link that the requests came on

    async def run(self) -> LinkError:
        """Returns why the connection ended."""
        try:
            return await self._pump.run()
        finally:
            self._engine.free()
            self._leave()

    def on_open(self) -> None:
        self._engine.open()
        kind, _, vhost = self._engine.remote_hostname.partition(":")
        if kind == "vhost" and vhost != "/":
            reason = f"the hub has no virtual host {vhost[:255]!r}; leave it out of the URL"
            self._close(Condition("amqp:not-allowed", reason))
        elif self._turn_away:
            self._close(self._turn_away)
        else:
            self._serving = True
            self._handshake.deadline = math.inf

    def on_close(self, condition: Condition) -> None:
        self._close(None)

    def on_session_end(self, condition: Condition) -> None:
        pass

    def on_attach(self, link: Link) -> None:
        if not self._serving:
            return
        try:
            if link.is_sender:
                self._attach_reader(link)
            else:
                self._attach_writer(link)
        except Refusal as refusal:
            link.refuse(refusal.condition)
        else:
            link.accept()

    def on_detach(self, link: Link, condition: Condition) -> None:
        self._credit.pop(link, None)
        self._replies.pop(link, None)
        if self._reply_links.get(link.name) is link:
            del self._reply_links[link.name]
        if consumer := self._consumers.pop(link, None):
            consumer.leave()

    def on_outcome(self, link: Link, token: int, outcome: Outcome) -> None:
        if consumer := self._consumers.get(link):
            consumer.settle(token, outcome)

    def on_message(self, link: Link, receipt: int, message: bytes | None) -> None:
        if self._credit.get(link, 0) <= 0:
            raise LinkError("the client sent a message without credit")
        self._credit[link] -= 1
        outcome = None
        try:
            if message and self._serving and not link.closing:
                take = self._answer if link in self._replies else self._publish
                outcome = take(link, message)
        except ProtocolError:
            pass
        except Refusal as refusal:
            # An outcome gives no reason, and a client that does not ask for one would not see it.
            if refusal.condition.name == DENIED or link.settled:
                link.close(refusal.condition)
        if outcome is None:
            self._router.account(self._client).dropped += 1
        # A rejection would reach the client before the detach that says what is wrong.
        if not link.closing:
            link.settle(receipt, outcome or Outcome.REJECTED)

    def _attach_reader(self, link: Link) -> None:
        match split_address(link.address):
            case ["management"] if link.settled:
                self._reply_links[link.name] = link
            case ["queues", name]:
                queue = self._router.find(self._client, name)
                self._consumers[link] = Consumer(
                    link, queue, self._router, self._pump.wake, self._limits.unsettled
                )
            case _:
                raise Refusal(INVALID, "receive from /queues/QUEUE, or settled from /management")

    def _attach_writer(self, link: Link) -> None:
        if link.address == management.ADDRESS:
            self._replies[link] = deque()
        elif link.address:
            self._router.destinations(self._client, link.address)  # to refuse it now, not later
        self._credit[link] = 0

    def _publish(self, link: Link, message: bytes) -> Outcome:
        envelope = codec.read_message(message)
        if envelope.user not in ("", self._client.user):
            raise Refusal(DENIED, f"{self._client} gave the false user id {envelope.user[:120]!r}")
        queues = self._router.destinations(self._client, link.address or envelope.to)
        for queue in queues:
            queue.put(message)
        return Outcome.ACCEPTED if queues else Outcome.RELEASED

    def _answer(self, link: Link, message: bytes) -> Outcome:
        if len(message) > management.MAX_REQUEST_BYTES:
            raise Refusal(INVALID, f"a request is over {management.MAX_REQUEST_BYTES} bytes")
        if link.name not in self._reply_links:
            raise Refusal(NOT_FOUND, "attach a receiver of the same name to /management first")
        request = codec.read_message(message, values=True)
        response = management.answer(self._router, self._client, request)
        self._replies[link].append(codec.value_message(response))
        return Outcome.ACCEPTED

    def _fill(self) -> None:
        if not self._serving:
            return
        for link, replies in self._replies.items():
            back = self._reply_links.get(link.name)
            if replies and back and not back.queued:
                for _ in range(min(len(replies), back.credit)):
                    back.send(replies.popleft())
        for link, credit in self._credit.items():
            full = _REQUEST_CREDIT - len(self._replies[link]) if link in self._replies else _CREDIT
            if credit <= full // 2 and credit < full and not link.closing:
                link.flow(full - credit)
                self._credit[link] = full
        budget = _FILL_BYTES - sum(consumer.stuck_bytes for consumer in self._consumers.values())
        for link, consumer in list(self._consumers.items()):
            if sent := consumer.send(budget):
                budget -= sent
                # To the back, so that a busy queue cannot starve the client's others.
                self._consumers[link] = self._consumers.pop(link)

    def _close(self, condition: Condition | None) -> None:
        self._serving = False
        self._leave()
        self._engine.close(condition)
        self._pump.finish()

    def _leave(self) -> None:
        while self._consumers:
            self._consumers.popitem()[1].leave()
        self._router.disconnect(self._client)
