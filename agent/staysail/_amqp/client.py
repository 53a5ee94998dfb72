"""A client's connection: publishing to a topic exchange, and queues bound to it.

Everything is sent unsettled. Under a broker's memory or disk alarm the idle frames and the credit
look healthy and nothing moves, so only a deadline on settlement notices. In a cluster, though, a
message also stays unsettled while any of its subscribers is on a frozen node, and to reconnect
would cure nothing. A probe that is routed to no queue tells the two apart.
"""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from urllib.parse import quote

import trio

from .._bell import Bell
from .._errors import LinkError, ProtocolError
from .._protocol import keys
from .._protocol.keys import EXCHANGE
from .._protocol.packing import MAX_MESSAGE_BYTES
from . import codec
from .engine import Condition, Engine, Link, Outcome
from .inbox import Inbox, Incoming, declaration
from .lanes import Lanes, OnOutcome, Sent
from .pump import Pump

#: Bulk traffic waits while this much is unsettled, so an urgent message is never far back.
WINDOW_BYTES = 1024 * 1024
MAX_OUTBOX_BYTES = 16 * 1024 * 1024
#: RabbitMQ refuses a client that asks for more than one frame a second, which is half of this.
MIN_IDLE = 2.0
#: A message that is unsettled for this long makes us ask whether our own node is the one cut off.
#: By then the rest of a cluster has elected new leaders.
OVERDUE = 30.0
_PROBE_AFTER = 0.25
_CREDIT = 256
_MANAGEMENT = "/management"
_MIN_MANAGEMENT_WAIT = 10.0
# RabbitMQ gives no reason when it refuses a virtual host. It is silent for 3 s, and hangs up.
_SILENT_REFUSAL = 2.5


class Connection:
    """``run`` drives it. The other methods belong to the same trio loop.

    Those that wait raise LinkError once the connection has ended. ``scrub`` is applied to the
    broker's own words before they go into an error.
    """

    def __init__(
        self,
        stream: trio.abc.Stream,
        user: str,
        *,
        container: str,
        hostname: str,
        idle: float,
        on_bad_message: Callable[[ProtocolError], None],
        scrub: Callable[[str], str] = str,
    ) -> None:
        self.user = user
        #: Called when the broker has opened, and for each answer to a management request.
        self.on_progress: Callable[[], None] = _nothing
        self._idle = idle = max(idle, MIN_IDLE)
        self._scrub = scrub
        self._has_ended = False
        self._hostname, self._on_bad_message = hostname, on_bad_message
        self._engine = Engine(
            self, container=container, idle=idle, max_message_bytes=MAX_MESSAGE_BYTES + 65536
        )
        self._pump = Pump(
            stream,
            self._engine,
            idle=idle,
            fill=self._fill,
            stalled_since=self._stalled_since,
            check=self._check,
        )
        self._changed = trio.lowlevel.ParkingLot()
        self._outbox: deque[tuple[bytes, OnOutcome | None]] = deque()
        self._lanes = Lanes(self._engine)
        self._unsettled_bytes = 0
        self._stalled: float | None = None
        self._probing, self._overdue = False, Bell()
        self._first_binding: object = None
        self._heads: dict[tuple[str, bool], bytes] = {}
        self._inboxes: dict[Link, tuple[Inbox, Callable[[Incoming], None]]] = {}
        self._responses: dict[Any, codec.Envelope | None] = {}
        self._numbers = itertools.count(1)
        self._engine.open(hostname)
        self._attach()

    def _attach(self) -> None:
        self._sender = self._lanes.add()
        self._requests, self._replies = (
            self._engine.attach("management", _MANAGEMENT, sender=sender, settled=True, paired=True)
            for sender in (True, False)
        )
        self._replies.flow(_CREDIT)

    async def run(self, work: Callable[["Connection"], Awaitable[None]]) -> LinkError:
        """Run ``work`` for as long as the connection lives. Returns why it ended."""

        async def working() -> None:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._leave_a_minority)
                    await work(self)
                    nursery.cancel_scope.cancel()
            except* LinkError as group:
                self.fail(_first(group))
            else:
                self._engine.close()
                self._pump.finish()

        began = trio.current_time()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(working)
                error = await self._pump.run()
                nursery.cancel_scope.cancel()
        finally:
            self._engine.free()
            self._has_ended = True
            self._outbox.clear()
            self._changed.unpark_all()
        if not self._engine.peer_has_opened and trio.current_time() - began > _SILENT_REFUSAL:
            return self._no_vhost("the broker hung up after the login; its log says why")
        return error

    @property
    def max_message_bytes(self) -> int:
        """A larger message would make the broker end the session."""
        return self._sender.max_message_bytes or 2 * MAX_MESSAGE_BYTES

    def wake(self) -> None:
        self._pump.wake()

    def fail(self, error: LinkError) -> None:
        self._pump.fail(error)

    def publish(
        self, key: str, body: bytes, *, durable: bool = False, on_outcome: OnOutcome | None = None
    ) -> bool:
        """Queue a message. Bulk senders first wait for ``room``.

        False if the outbox is full or the connection has ended.
        """
        if self._has_ended or self._unsettled_bytes > MAX_OUTBOX_BYTES:
            return False
        if (key, durable) not in self._heads:
            if len(self._heads) > 1024:
                self._heads.clear()
            address = f"/exchanges/{EXCHANGE}/{quote(key, safe='')}"
            self._heads[key, durable] = codec.head(address, self.user, durable=durable)
        message = codec.with_data(self._heads[key, durable], body)
        self._outbox.append((message, on_outcome))
        self._unsettled_bytes += len(message)
        if self._stalled is None:
            self._stalled = trio.current_time()
        self.wake()
        return True

    async def room(self) -> None:
        await self._until(lambda: self._unsettled_bytes < WINDOW_BYTES)

    async def settled(self) -> None:
        """Wait until the broker has settled all that was published."""
        await self._until(lambda: not self._unsettled_bytes)

    async def taken(self) -> None:
        """Like ``settled``, but without waiting for a subscriber on a frozen node."""
        with trio.move_on_after(_PROBE_AFTER):
            await self.settled()
        self._probe()
        await (self._until(lambda: not self._probing) if self._probing else self.settled())

    async def subscribe(
        self,
        queue: str,
        bindings: Iterable[str],
        receive: Callable[[Incoming], None],
        *,
        max_bytes: int,
        keep_for: float | None = None,
        credit: int = _CREDIT,
    ) -> Inbox:
        """Declare a queue that drops its oldest messages when full, bind it and receive from it.

        It ends with the connection, unless ``keep_for`` gives the seconds that it may go unused.
        """
        path = f"/queues/{quote(queue, safe='')}"
        inbox = Inbox(self, queue, credit)
        try:
            await self._set_up(inbox, path, declaration(max_bytes, keep_for), bindings)
            name = f"receive-{next(self._numbers)}"
            link = inbox.link = self._engine.attach(name, path, sender=False, settled=not keep_for)
            self._inboxes[link] = inbox, receive
            inbox.top_up()
            self.wake()
            await self._until(lambda: link.attached)
        except BaseException:
            self.unsubscribe(inbox)
            if not keep_for and not inbox.link and self._requests.credit > 0:
                # A queue that never had a reader is not deleted for losing its last one.
                self._request("DELETE", path, None)
            raise
        return inbox

    async def _set_up(self, inbox: Inbox, path: str, body: object, bindings: Iterable[str]) -> None:
        declared = await self._manage("PUT", path, body)
        if isinstance(declared, dict) and type(declared.get("message_count")) is int:
            inbox.waiting = declared["message_count"]
        for key in bindings:
            binding = {"source": EXCHANGE, "destination_queue": inbox.name, "binding_key": key}
            await self._manage("POST", "/bindings", body := binding | {"arguments": {}})
            self._first_binding = self._first_binding or body

    def unsubscribe(self, inbox: Inbox) -> None:
        if inbox.link:
            inbox.link.close()
            self.wake()

    async def _until(self, condition: Callable[[], bool]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            if self._has_ended:
                raise LinkError("the connection has ended")
            await self._changed.park()

    def _request(self, verb: str, path: str, body: object) -> str:
        number = str(next(self._numbers))
        request = codec.Envelope(path, value=body, subject=verb, reply_to="$me", message_id=number)
        self._requests.send(codec.value_message(request))
        self.wake()
        return number

    async def _manage(self, verb: str, path: str, body: object) -> Any:
        await self._until(lambda: self._engine.peer_has_opened)
        response, patience = None, max(self._idle, _MIN_MANAGEMENT_WAIT)
        with trio.move_on_after(patience):
            await self._until(lambda: self._replies.attached and self._requests.credit > 0)
            number = self._request(verb, path, body)
            self._responses[number] = None
            try:
                await self._until(lambda: self._responses[number] is not None)
            finally:
                response = self._responses.pop(number)
        if response is None:
            raise LinkError(
                f"it did not answer {verb} {path} in {patience:g} s; "
                "look for a memory or disk alarm, or for cluster nodes that are down"
            )
        if not response.subject.startswith("2"):
            words = self._scrub(f"{response.subject} {response.value}")
            if response.subject == "403":
                raise LinkError(f"permission denied: {words}", lasting=True)
            raise LinkError(f"it refused {verb} {path}: {words}", lasting=response.subject == "409")
        return response.value

    def _stalled_since(self) -> float | None:
        return self._stalled

    def _check(self, now: float) -> None:
        if self._stalled is not None and self._stalled + self._idle / 2 <= now:
            self._probe()
        if self._lanes.waiting_since() + OVERDUE <= now:
            self._overdue.ring()

    def _probe(self) -> None:
        def answered(_: Outcome) -> None:
            self._probing = False

        if self._stalled is not None and not self._probing:
            nobody = keys.key(keys.REPLY, "probe", self.user)
            self._probing = self.publish(nobody, b"", on_outcome=answered)

    async def _leave_a_minority(self) -> None:
        """A node that has lost the others answers probes too, but can bind nothing."""
        while True:
            await self._overdue.wait()
            if self._first_binding:
                await self._manage("POST", "/bindings", self._first_binding)
            await trio.sleep(OVERDUE)
            self._overdue = Bell()

    def _fill(self) -> None:
        while self._outbox and self._lanes.send(*self._outbox[0], trio.current_time()):
            self._outbox.popleft()
        self._changed.unpark_all()

    def _no_vhost(self, evidence: str) -> LinkError:
        vhost = self._hostname.removeprefix("vhost:") if "vhost:" in self._hostname else "/"
        message = f"the virtual host {vhost!r} does not exist or is closed to us: {evidence}"
        return LinkError(message, lasting=True)

    def _ended(self, what: str, condition: Condition) -> None:
        text = self._scrub(str(condition))
        lowered = text.lower()
        refused = condition.name in ("amqp:unauthorized-access", "amqp:not-allowed")
        if not self._sender.attached and ("vhost" in lowered or "virtual host" in lowered):
            self.fail(self._no_vhost(text))
        elif condition.name == "amqp:session:window-violation":
            # RabbitMQ shuts its window under an alarm. If messages are in flight at that moment,
            # proton's unsigned count of the room left wraps around, and it sends on.
            self.fail(LinkError(f"it takes no messages; look for a memory or disk alarm: {text}"))
        elif refused:
            self.fail(LinkError(f"permission denied: {text}", lasting=True))
        else:
            self.fail(LinkError(f"it closed {what}" + (f": {text}" if text else "")))

    def on_open(self) -> None:
        self.on_progress()

    def on_close(self, condition: Condition) -> None:
        self._ended("the connection", condition)

    def on_session_end(self, condition: Condition) -> None:
        self._ended("the session", condition)

    def on_attach(self, link: Link) -> None:
        self._changed.unpark_all()

    def on_detach(self, link: Link, condition: Condition) -> None:
        self._inboxes.pop(link, None)
        if not link.closing:
            # A deleted queue looks like this. Connecting afresh rebuilds everything.
            self._ended(f"our link to {link.address or 'its exchanges'}", condition)

    def on_outcome(self, link: Link, token: Sent, outcome: Outcome) -> None:
        self._lanes.settled(link, token)
        self._unsettled_bytes -= token.size
        self._stalled = trio.current_time() if self._unsettled_bytes else None
        if token.on_outcome:
            token.on_outcome(outcome)
        self._changed.unpark_all()

    def on_message(self, link: Link, receipt: int, message: bytes | None) -> None:
        owed = [receipt]

        def acknowledge() -> None:
            if owed:  # a second time, the number could mean another message
                link.settle(owed.pop())
                self.wake()

        try:
            if message is None:
                raise ProtocolError(f"a message is over {MAX_MESSAGE_BYTES} bytes", "oversized")
            envelope = codec.read_message(message, values=link is self._replies)
            if link is not self._replies and envelope.data is None:
                raise ProtocolError("a message has no binary body")
        except ProtocolError as error:
            self._on_bad_message(error)
            envelope = None
        if link is self._replies:
            link.flow(1)
            number = envelope.correlation_id if envelope else None
            if type(number) is str and number in self._responses:
                self._responses[number] = envelope
                self.on_progress()
                self._changed.unpark_all()
        elif link in self._inboxes and not link.closing:
            inbox, receive = self._inboxes[link]
            inbox.top_up()
            if envelope and envelope.data is not None:
                done = _nothing if link.settled else acknowledge
                receive(Incoming(envelope.user, envelope.data, done))
                if not link.settled:
                    return
        elif not link.settled:
            return  # left for the queue's next reader
        link.settle(receipt)


def _first(error: BaseException) -> LinkError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    assert isinstance(error, LinkError)
    return error


def _nothing() -> None:
    pass
