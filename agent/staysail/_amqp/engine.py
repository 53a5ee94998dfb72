"""One AMQP connection as a machine: bytes in, bytes out, and callbacks. It does no I/O.

This is the only holder of proton's pointers. Invariants:
- One thread uses an Engine, and calls ``free`` exactly when it is done. There is no finaliser,
  so nothing is freed at interpreter exit or in a forked child.
- A freed link or engine has a null pointer, and every method on it does nothing.
"""

import ctypes
import enum
from typing import Any, NamedTuple, Protocol

from .._errors import LinkError
from . import native as pn
from .codec import Symbol, encode

_FRAME_BYTES = 64 * 1024
OUTPUT_BYTES = 4 * _FRAME_BYTES
_MAX_ENDPOINTS = 256
_PAIRED = encode({Symbol("paired"): True})
_C = pn.const


class Outcome(enum.IntEnum):
    ACCEPTED = _C.PN_ACCEPTED
    REJECTED = _C.PN_REJECTED
    RELEASED = _C.PN_RELEASED  # from a broker: nobody was bound


class Condition(NamedTuple):
    """Why a peer ended something. Both parts are the peer's own text."""

    name: str = ""
    description: str = ""

    def __str__(self) -> str:
        return f"{self.description} ({self.name})" if self.description else self.name


class Handler(Protocol):
    """Called from ``Engine.feed``."""

    def on_open(self) -> None: ...

    def on_close(self, condition: Condition) -> None:
        """The peer closed the connection."""

    def on_session_end(self, condition: Condition) -> None:
        """The peer ended a session. ``on_detach`` follows for each of its links."""

    def on_attach(self, link: "Link") -> None:
        """The peer attached. If that was its own idea, ``accept`` or ``refuse`` the link."""

    def on_detach(self, link: "Link", condition: Condition) -> None: ...

    def on_message(self, link: "Link", receipt: int, message: bytes | None) -> None:
        """``message`` is None if it was over the size limit. Either way, ``settle`` the receipt."""

    def on_outcome(self, link: "Link", token: Any, outcome: Outcome) -> None: ...


def _condition(pointer: int) -> Condition:
    name, description = pn.condition_get_name(pointer), pn.condition_get_description(pointer)
    return Condition(pn.text(name), pn.text(description))


def _set_condition(pointer: int, condition: Condition | None) -> None:
    if condition:
        pn.condition_set_name(pointer, condition.name.encode())
        pn.condition_set_description(pointer, condition.description[:1000].encode(errors="replace"))


class Link:
    """``address`` is the node at the far end for a client, and the node asked for in a server."""

    def __init__(self, pointer: int, address: str, *, settled: bool) -> None:
        self._pointer = pointer
        self._session: int = pn.link_session(pointer)
        self._sent: dict[int, Any] = {}
        self._received: set[int] = set()
        self._parts = bytearray()
        self._size = self._tags = 0
        self.name = pn.text(pn.link_name(pointer))
        self.is_sender: bool = pn.link_is_sender(pointer)
        self.address = address
        self.settled = settled
        self.attached = self.closing = False

    @property
    def credit(self) -> int:
        """Proton does not enforce credit in either direction, so its users must."""
        return pn.link_credit(self._pointer) if self._pointer and not self.closing else 0

    @property
    def queued(self) -> int:
        """Messages that ``send`` took and the transport has not."""
        return pn.link_queued(self._pointer) if self._pointer else 0

    @property
    def max_message_bytes(self) -> int:
        """The peer's limit, or 0 if it has none."""
        return pn.link_remote_max_message_size(self._pointer) if self._pointer else 0

    def set_source_filter(self, filters: bytes) -> None:
        pn.data_decode(pn.terminus_filter(pn.link_source(self._pointer)), filters, len(filters))

    def accept(self) -> None:
        if self._pointer:
            link = self._pointer
            pn.terminus_copy(pn.link_source(link), pn.link_remote_source(link))
            pn.terminus_copy(pn.link_target(link), pn.link_remote_target(link))
            pn.link_set_snd_settle_mode(link, pn.link_remote_snd_settle_mode(link))
            pn.link_open(link)

    def refuse(self, condition: Condition) -> None:
        if self._pointer:
            ours = pn.link_source if self.is_sender else pn.link_target
            pn.terminus_set_type(ours(self._pointer), _C.PN_UNSPECIFIED)
            pn.link_open(self._pointer)
            self.close(condition)

    def close(self, condition: Condition | None = None) -> None:
        if self._pointer and not self.closing:
            self.closing = True
            _set_condition(pn.link_condition(self._pointer), condition)
            pn.link_close(self._pointer)

    def flow(self, credit: int) -> None:
        if self._pointer and not self.closing:
            pn.link_flow(self._pointer, credit)

    def drained(self) -> None:
        """Say that there is nothing more to send, if the peer asked."""
        if self._pointer:
            pn.link_drained(self._pointer)

    def send(self, message: bytes, token: Any = None) -> None:
        """Unless the link is ``settled``, ``token`` comes back through ``on_outcome``."""
        if not self._pointer or self.closing:
            return
        self._tags += 1
        tag = b"%x" % self._tags  # RabbitMQ needs a tag that is not empty
        delivery = pn.delivery(self._pointer, pn.Bytes(len(tag), tag))
        pn.link_send(self._pointer, message, len(message))
        pn.link_advance(self._pointer)
        if self.settled:
            pn.delivery_settle(delivery)
        else:
            self._sent[delivery] = token

    def settle(self, receipt: int, outcome: Outcome = Outcome.ACCEPTED) -> None:
        """Call at most once for each receipt: proton reuses the numbers."""
        if self._pointer and receipt in self._received:
            self._received.remove(receipt)
            if not pn.delivery_settled(receipt):
                pn.delivery_update(receipt, outcome)
            pn.delivery_settle(receipt)


class Engine:
    def __init__(
        self, handler: Handler, *, container: str, idle: float, max_message_bytes: int
    ) -> None:
        self._handler = handler
        self._max_message_bytes = max_message_bytes
        self._links: dict[int, Link] = {}
        self._sessions: set[int] = set()
        self._own_session = 0
        self._unanswered = self._partial_bytes = 0
        self.peer_has_opened = False
        self._buffer = ctypes.create_string_buffer(_FRAME_BYTES)
        self._collector: int = pn.collector()
        self._connection: int = pn.connection()
        self._transport: int = pn.transport()
        pn.connection_collect(self._connection, self._collector)
        pn.connection_set_container(self._connection, container.encode())
        pn.transport_set_max_frame(self._transport, _FRAME_BYTES)
        # The peer is asked for a frame twice in this time. The pump keeps the deadline itself.
        pn.transport_set_idle_timeout(self._transport, int(idle * 1000))
        pn.transport_bind(self._transport, self._connection)

    def free(self) -> None:
        transport, self._transport = self._transport, 0
        if transport:
            for link in self._links.values():
                link._pointer = 0
            self._links.clear()
            # We are in a cycle with our handler, and a host may have turned the collector off.
            self._buffer = ctypes.create_string_buffer(0)
            pn.collector_release(self._collector)
            pn.transport_unbind(transport)
            pn.connection_release(self._connection)
            pn.decref(self._connection)  # releasing frees its links, and leaves it our reference
            pn.decref(transport)
            pn.collector_free(self._collector)

    @property
    def remote_hostname(self) -> str:
        return pn.text(pn.connection_remote_hostname(self._connection)) if self._transport else ""

    def open(self, hostname: str = "") -> None:
        if self._transport:
            if hostname:
                pn.connection_set_hostname(self._connection, hostname.encode())
            pn.connection_open(self._connection)

    def close(self, condition: Condition | None = None) -> None:
        if self._transport:
            _set_condition(pn.connection_condition(self._connection), condition)
            pn.connection_close(self._connection)

    def attach(
        self, name: str, address: str, *, sender: bool, settled: bool, paired: bool = False
    ) -> Link:
        """Attach a link of our own. A sender with no address routes each message by its ``to``."""
        if not self._transport or self._own_session < 0:
            raise LinkError("the connection has ended")
        if not self._own_session:
            self._own_session = pn.session(self._connection)
            self._sessions.add(self._own_session)
            pn.session_open(self._own_session)
        pointer = (pn.sender if sender else pn.receiver)(self._own_session, name.encode())
        if address and (paired or sender):
            pn.terminus_set_address(pn.link_target(pointer), address.encode())
        if address and (paired or not sender):
            pn.terminus_set_address(pn.link_source(pointer), address.encode())
        if paired:
            pn.data_decode(pn.link_properties(pointer), _PAIRED, len(_PAIRED))
        pn.link_set_snd_settle_mode(pointer, _C.PN_SND_SETTLED if settled else _C.PN_SND_UNSETTLED)
        pn.link_open(pointer)
        link = self._links[pointer] = Link(pointer, address, settled=settled)
        return link

    def feed(self, data: bytes) -> None:
        """Take bytes from the peer, and call the handler. Raises LinkError if they are not AMQP."""
        while data and self._transport:
            taken = pn.transport_push(self._transport, data, len(data))
            self._dispatch()
            if taken <= 0:
                break
            data = data[taken:]

    def output(self, limit: int = OUTPUT_BYTES) -> bytes:
        """Take what is to be sent. There may be more if that comes to ``limit`` bytes."""
        chunks = []
        while self._transport and limit > 0:
            size = pn.transport_peek(self._transport, self._buffer, _FRAME_BYTES)
            if size <= 0:
                self._unanswered = 0
                break
            chunks.append(ctypes.string_at(self._buffer, size))
            pn.transport_pop(self._transport, size)
            limit -= size
        # Sending makes events too, and each pins what it is about until it is popped.
        self._dispatch()
        return b"".join(chunks)

    def tick(self, now: float) -> float:
        """Keep the peer's idle timer fed. Returns when to call again."""
        due = pn.transport_tick(self._transport, int(now * 1000) + 1) if self._transport else 0
        return due / 1000 if due else float("inf")

    def _dispatch(self) -> None:
        while self._transport and (event := pn.collector_peek(self._collector)):
            try:
                if handle := _HANDLERS.get(pn.event_type(event)):
                    handle(self, event)
            finally:
                pn.collector_pop(self._collector)

    def _on_open(self, _: int) -> None:
        self.peer_has_opened = True
        self._handler.on_open()

    def _on_close(self, _: int) -> None:
        self._handler.on_close(_condition(pn.connection_remote_condition(self._connection)))

    def _on_error(self, _: int) -> None:
        condition = _condition(pn.transport_condition(self._transport))
        raise LinkError(f"the peer broke the AMQP protocol: {condition}")

    def _check_endpoints(self) -> None:
        if len(self._sessions) + len(self._links) >= _MAX_ENDPOINTS:
            raise LinkError(f"the peer opened more than {_MAX_ENDPOINTS} sessions and links")
        # Proton keeps even a closed one until our answer has been taken from it.
        self._unanswered += 1
        if self._unanswered > 4 * _MAX_ENDPOINTS:
            raise LinkError("the peer keeps opening sessions and links, and reads no answer")

    def _on_begin(self, event: int) -> None:
        session = pn.event_context(event)
        if session not in self._sessions:
            self._check_endpoints()
            self._sessions.add(session)
            pn.session_open(session)

    def _on_end(self, event: int) -> None:
        session = pn.event_context(event)
        if session not in self._sessions:
            return
        condition = _condition(pn.session_remote_condition(session))
        self._handler.on_session_end(condition)
        for link in [link for link in self._links.values() if link._session == session]:
            self._forget(link, condition)
        if session == self._own_session:
            self._own_session = -1
        self._sessions.remove(session)
        pn.session_close(session)
        pn.session_free(session)

    def _on_attach(self, event: int) -> None:
        pointer = pn.event_link(event)
        far_end = pn.link_remote_target if pn.link_is_sender(pointer) else pn.link_remote_source
        link = self._links.get(pointer)
        if link is None:
            if pn.link_session(pointer) not in self._sessions:
                return
            self._check_endpoints()
            ours = pn.link_remote_source if pn.link_is_sender(pointer) else pn.link_remote_target
            settled = pn.link_remote_snd_settle_mode(pointer) == _C.PN_SND_SETTLED
            address = pn.text(pn.terminus_get_address(ours(pointer)))
            link = self._links[pointer] = Link(pointer, address, settled=settled)
        elif link.address and pn.terminus_get_type(far_end(pointer)) == _C.PN_UNSPECIFIED:
            return  # a refusal: the detach that follows says why
        link.attached = True
        self._handler.on_attach(link)

    def _on_detach(self, event: int) -> None:
        if link := self._links.get(pointer := pn.event_link(event)):
            self._forget(link, _condition(pn.link_remote_condition(pointer)))

    def _forget(self, link: Link, condition: Condition) -> None:
        pointer, link._pointer = link._pointer, 0
        del self._links[pointer]
        self._take_parts(link)
        if not link.closing:
            pn.link_close(pointer)
        pn.link_free(pointer)
        self._handler.on_detach(link, condition)

    def _on_delivery(self, event: int) -> None:
        link = self._links.get(pn.event_link(event))
        if link is None:
            return
        if not link.is_sender:
            self._read(link)
            return
        if pn.link_current(link._pointer):
            # Proton would keep such a message for ever.
            raise LinkError("the peer sent a message on a link that it receives from")
        delivery = pn.event_context(event)
        if delivery in link._sent:
            state = pn.delivery_remote_state(delivery)
            if state > _C.PN_RECEIVED or pn.delivery_settled(delivery):
                token = link._sent.pop(delivery)
                pn.delivery_settle(delivery)
                outcome = _OUTCOMES.get(state, Outcome.REJECTED)
                self._handler.on_outcome(link, token, outcome)

    def _take_parts(self, link: Link) -> bytes:
        parts = bytes(link._parts)
        link._parts.clear()
        self._partial_bytes -= len(parts)
        return parts

    def _read(self, link: Link) -> None:
        while link._pointer and (delivery := pn.link_current(link._pointer)):
            while (size := pn.link_recv(link._pointer, self._buffer, _FRAME_BYTES)) > 0:
                link._size += size
                # An oversized message is read and thrown away piece by piece. To advertise a
                # limit would make the broker close the link instead.
                if link._size <= self._max_message_bytes:
                    link._parts += ctypes.string_at(self._buffer, size)
                    self._partial_bytes += size
                else:
                    self._take_parts(link)
            if self._partial_bytes > 2 * self._max_message_bytes:
                raise LinkError("the peer left too many messages half sent")
            aborted = pn.delivery_aborted(delivery)
            if pn.delivery_partial(delivery) and not aborted:
                return
            message = self._take_parts(link) if link._size <= self._max_message_bytes else None
            link._size = 0
            pn.link_advance(link._pointer)
            link._received.add(delivery)
            self._handler.on_message(link, delivery, b"" if aborted else message)


_OUTCOMES = {int(outcome): outcome for outcome in Outcome} | {_C.PN_MODIFIED: Outcome.RELEASED}
_HANDLERS = {
    _C.PN_CONNECTION_REMOTE_OPEN: Engine._on_open,
    _C.PN_CONNECTION_REMOTE_CLOSE: Engine._on_close,
    _C.PN_TRANSPORT_ERROR: Engine._on_error,
    _C.PN_SESSION_REMOTE_OPEN: Engine._on_begin,
    _C.PN_SESSION_REMOTE_CLOSE: Engine._on_end,
    _C.PN_LINK_REMOTE_OPEN: Engine._on_attach,
    _C.PN_LINK_REMOTE_CLOSE: Engine._on_detach,
    _C.PN_LINK_REMOTE_DETACH: Engine._on_detach,
    _C.PN_DELIVERY: Engine._on_delivery,
}
