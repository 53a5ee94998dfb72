"""Publishes events from the journal, and replays them to consoles that ask."""

import functools
from collections import deque

import trio

from .._amqp.client import Connection
from .._amqp.engine import Outcome
from .._bell import Bell
from .._errors import ProtocolError, RefusedError
from .._journal.formats import Slice
from .._protocol import keys
from .._protocol.messages import Batch, Holding, Replay, encode
from .._protocol.packing import unpack
from .context import Caller, Context

#: What a batch needs besides its events, at most.
_ENVELOPE_BYTES = 2048


def _fit(context: Context, connection: Connection, found: Slice) -> Slice:
    """Cut a slice to the broker's own limit on messages. An event over it becomes a gap."""
    room = connection.max_message_bytes - _ENVELOPE_BYTES - 320 * len(context.settings.labels)
    if sum(map(len, found.payloads)) <= room:
        return found
    for count, payload in enumerate(found.payloads):
        room -= len(payload)
        if room < 0 and count:
            return found._replace(payloads=found.payloads[:count])
        if room < 0:
            break
    context.losses.count("oversized_event", "an event is larger than the broker's messages may be")
    return Slice(found.first + 1, [])


def _batch(context: Context, about: Holding, start: int, found: Slice, request: str = "") -> bytes:
    labels = context.settings.labels
    batch = Batch(context.name, context.stream, about, start, found.first, labels, request)
    return encode(batch, events=found.payloads)


class _InFlight:
    def __init__(self, stream: str, last: int, ends: bool) -> None:
        self.stream, self.last, self.ends = stream, last, ends
        self.settled = False


class EventPublisher:
    """Serves one connection. It begins after the last event that any broker settled."""

    def __init__(self, context: Context, connection: Connection) -> None:
        self._context, self._connection = context, connection
        self._key = keys.key(keys.EVENT, context.stream, connection.user)
        self._next: dict[str, int] = {}
        self._ended: set[str] = set()
        self._in_flight: deque[_InFlight] = deque()

    async def keep_publishing(self, due: Bell) -> None:
        while True:
            await due.wait()
            await self.publish_all()

    async def publish_all(self) -> None:
        context, journal = self._context, self._context.journal
        while about := self._choose():
            start = self._next.get(about.stream, about.sent + 1)
            found = _fit(context, self._connection, await journal.read(about.stream, start))
            # After the read, during which replies may have filled the outbox.
            await self._connection.room()
            about = journal.holdings.get(about.stream) or about
            if found.after_damage and (count := found.first - max(start, about.first)) > 0:
                text = f"{count} events could not be read back from the journal"
                context.losses.count("journal_damaged", text, number=count)
            last = found.first + len(found.payloads) - 1
            self._next[about.stream] = last + 1
            sent = _InFlight(about.stream, last, bool(about.end) and last >= about.last)
            if sent.ends:
                self._ended.add(about.stream)
            self._in_flight.append(sent)
            self._connection.publish(
                self._key,
                _batch(context, about, start, found),
                durable=True,
                on_outcome=functools.partial(self._on_outcome, sent),
            )
            await trio.lowlevel.checkpoint()

    def _choose(self) -> Holding | None:
        for about in self._context.journal.holdings.unsent():
            has_events = self._next.get(about.stream, about.sent + 1) <= about.last
            if has_events or (about.end and about.stream not in self._ended):
                return about
        return None

    def _on_outcome(self, sent: _InFlight, outcome: Outcome) -> None:
        if outcome is Outcome.REJECTED:
            # To send it again could hold up the rest for ever. Consoles see the hole and ask.
            text = "the broker rejected a batch, as while a subscriber's node is down"
            self._context.losses.count("rejected_batch", f"{text}; the journal still has it")
        sent.settled = True
        while self._in_flight and self._in_flight[0].settled:
            done = self._in_flight.popleft()
            self._context.journal.settled(done.stream, done.last, announced=done.ends)


async def serve_replay(context: Context, request: Replay, caller: Caller) -> None:
    """One request gets one batch, so a console that is far behind cannot crowd out the rest."""
    about = context.journal.holdings.get(request.of)
    if about is None:
        raise RefusedError("not-held", "this agent does not hold that stream")
    start = request.start or await _seek(context, about, request.since)
    found = await _read(context, about, start) if request.start else Slice(start, [])
    about = context.journal.holdings.get(request.of) or about
    if connection := context.connection:
        found = _fit(context, connection, found)
        context.reply(caller, _batch(context, about, start, found, request.id))


async def _read(context: Context, about: Holding, start: int) -> Slice:
    journal = context.journal
    if journal.stalled and start < journal.off_disk(about):
        # To wait would hold a turn that others need for what is in the ring.
        raise RefusedError("busy", "the disk is not answering")
    return await journal.read(about.stream, start)


def _time_of(payload: bytes) -> int:
    try:
        return int(unpack(payload)[2])
    except (ProtocolError, LookupError, TypeError, ValueError):
        return 0


async def _seek(context: Context, about: Holding, since: int) -> int:
    """The number after the last event that is known to be older than ``since``."""
    low, high = 1, about.last + 1
    in_ring = context.journal.off_disk(about)
    while low < high:
        # The ring first: a new follower then seldom needs the disk.
        middle = in_ring if low <= in_ring < high else (low + high) // 2
        found = await _read(context, about, middle)
        await trio.lowlevel.checkpoint()
        if not found.payloads or _time_of(found.payloads[0]) >= since:
            high = middle
        elif _time_of(found.payloads[-1]) < since:
            low = found.first + len(found.payloads)
        else:
            return found.first + next(
                index for index, payload in enumerate(found.payloads) if _time_of(payload) >= since
            )
    return low
