"""Follows events: drives a Sequencer from the broker, and hands its output to the reader.

An item counts as read when the reader asks for the next one, or leaves its block without an error.
A named subscription stores how far that has gone, and only then lets the broker forget a message.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple, Protocol

import trio

from .._amqp.client import Connection
from .._amqp.inbox import Inbox, Incoming
from .._errors import InvalidValueError, RefusedError
from .._protocol import keys
from .._protocol.directory import State
from .._protocol.events import read_events
from .._protocol.messages import FORGOTTEN, Answer, Batch, FromAgent, Heartbeat, Replay
from .._protocol.sequencer import MAX_FINISHED, Done, Events, Missing, Position, Sequencer, Source
from .._schema.model import SEVERITIES
from .._threads import Errands
from ._cursors import CursorFile, check_name, durable_queue
from ._feed import Feed
from ._fleet import Selector
from ._records import EventRecord, Gap
from ._session import QUEUE_BYTES, Session, steady_ns

#: A named subscription's queue on the broker.
DURABLE_BYTES = 256 * 10**6
DURABLE_SECONDS = 7 * 86400.0
SAVE_INTERVAL = 0.25
_UNREAD_BYTES = 4 * 1024 * 1024
_CREDIT = 64
_TICK = 0.05


class CursorStore(Protocol):
    """Keeps a subscription's place instead of a file, for a reader on the console's own loop."""

    since: int
    positions: list[Position]

    async def save(self, positions: list[Position]) -> bool:
        """Until this first waits, ``positions`` is just what has been read. False if not saved."""


class EventOptions(NamedTuple):
    selector: Selector
    schema: str
    from_start: bool
    subscription: str | None
    state_dir: str | os.PathLike[str] | None
    patience: float
    store: CursorStore | None = None


class _Receipt(NamedTuple):
    size: int
    acknowledge: Callable[[], None] | None


class _Progress:
    __slots__ = ("next", "position")

    def __init__(self, position: Position) -> None:
        self.position, self.next = position, position.next


class EventFeed(Feed[EventRecord | Gap]):
    def __init__(self, session: Session, options: EventOptions) -> None:
        super().__init__()
        if options.subscription is not None:
            check_name(options.subscription)
        if not options.patience >= 0:
            raise InvalidValueError("patience must be a number of seconds")
        if session.dialect and not options.store and (options.from_start or options.subscription):
            wish = "from the start" if options.from_start else "by a named subscription"
            message = f"{session.dialect} has no replay, so events cannot be followed {wish}"
            raise RefusedError("unsupported", f"{message}; leave that out to follow them from now")
        self._session, self._options = session, options
        self._wanted = lru_cache(4096)(lambda schema: fnmatchcase(schema, options.schema))
        self._sequencer = Sequencer(0, self._find, options.patience)
        # Our wall clock is read only now, or a step would move where the subscription began.
        self._wall_less_steady = time.time_ns() - steady_ns()
        self._errands = Errands(1)
        self._file: CursorFile | None = None
        self._saved: list[Position] = []
        self._inbox: Inbox | None = None
        self._received = 0
        self._caught_up = False
        self._asked: dict[tuple[str, str], str] = {}  # by user and request
        self._queued_bytes = 0
        # From here on, the reader's.
        self._unread: deque[Events | Missing | Position | Done] = deque()
        self._read_bytes = 0
        self._progress: dict[str, _Progress] = {}
        self._acknowledgements: deque[Callable[[], None]] = deque()
        self._last_taken: tuple[_Progress, int, bool] | None = None
        self._reader = self._read()

    def take(self) -> EventRecord | Gap | None:
        return next(self._reader)

    def commit(self) -> None:
        if self._last_taken:
            progress, number, open_ended = self._last_taken
            if open_ended:
                progress.position = progress.position._replace(doubted_from=number)
            progress.next = number

    def _read(self) -> Iterator[EventRecord | Gap | None]:
        while True:
            self._last_taken = None
            item = self._unread.popleft() if self._unread else None
            if item is None:
                yield None
            elif isinstance(item, Events):
                yield from self._read_events(item)
            elif isinstance(item, Missing):
                if item.stream != FORGOTTEN:
                    progress, open_ended = self._progress[item.stream], item.size is None
                    # Such a gap moves no number on, so a resumed subscription finds it again.
                    if open_ended and item.first == progress.position.doubted_from:
                        continue
                    self._last_taken = progress, item.first + (item.size or 0), open_ended
                yield Gap(*item)
                self.commit()
            elif isinstance(item, Position):
                self._progress.pop(item.stream, None)
                self._progress[item.stream] = _Progress(item)
                if len(self._progress) > 10 * MAX_FINISHED:
                    kept = list(self._progress.items())
                    for stream, _ in [e for e in kept if e[1].position.finished][:-MAX_FINISHED]:
                        del self._progress[stream]
            elif isinstance(item.receipt, _Receipt):
                self._read_bytes += item.receipt.size
                if item.receipt.acknowledge:
                    self._acknowledgements.append(item.receipt.acknowledge)

    def _read_events(self, item: Events) -> Iterator[EventRecord | Gap]:
        agent, stream, first, events, relay = item
        progress, wanted = self._progress[stream], self._wanted
        for seq, event in enumerate(read_events(events), first):
            self._last_taken = progress, seq + 1, False
            if event is None:
                yield Gap(agent, stream, seq, 1, "the event is malformed")
            elif wanted(event[0]):
                schema, level, at, values = event
                fields = agent, stream, seq, at, schema, SEVERITIES[level], values, relay
                yield tuple.__new__(EventRecord, fields)  # its own constructor is much slower
            progress.next = seq + 1

    async def follow(self) -> None:
        options, session = self._options, self._session
        since = 0 if options.from_start else time.time_ns()
        if options.store:
            since, self._saved = options.store.since, options.store.positions
        elif name := options.subscription:
            folder = os.fspath(options.state_dir or "")
            with trio.CancelScope(shield=True):  # or the lock would be left with a lost thread
                file = await self._errands.run(
                    lambda: CursorFile(name, session.settings.brokers, folder, since)
                )
            self._file, since, self._saved = file, file.since, file.positions
        self._progress.update((each.stream, _Progress(each)) for each in self._saved)
        self._sequencer = Sequencer(since, self._find, options.patience, self._saved)
        with session.listening(self._overhear):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.with_each_connection, self._listen)
                while options.subscription:
                    await trio.sleep(SAVE_INTERVAL)
                    await self._save()

    async def finish(self) -> None:
        try:
            await self._save()
        finally:
            if self._file:
                self._file.close()

    async def _save(self) -> None:
        file, store = self._file, self._options.store
        if not (file or store):
            return
        count = len(self._acknowledgements)
        positions = [p.position._replace(next=p.next) for p in self._progress.copy().values()]
        finished = [position for position in positions if position.finished]
        positions = finished[-MAX_FINISHED:] + [p for p in positions if not p.finished]
        if store and not await store.save(positions):
            return
        if file and positions != self._saved:
            await self._errands.run(lambda: file.save(positions))
            self._saved = positions
        for _ in range(count):
            self._acknowledgements.popleft()()

    async def _listen(self, connection: Connection) -> None:
        session, name = self._session, self._options.subscription
        self._received, self._caught_up = 0, False
        inbox = self._inbox = await connection.subscribe(
            durable_queue(name, connection.user) if name else session.new_queue(connection),
            [keys.from_anyone(keys.EVENT)],
            self._receive,
            max_bytes=DURABLE_BYTES if name else QUEUE_BYTES,
            keep_for=DURABLE_SECONDS if name else None,
            credit=_CREDIT,
        )
        try:
            if session.dialect and self.started.is_set():
                reason = f"the console was cut off, and {session.dialect} has no replay"
                agents = self._options.selector.agent
                self._unread.append(Missing(agents, FORGOTTEN, 1, None, reason))
                self._news.ring()
            self.started.set()
            await self._catch_up(inbox)
            self._caught_up = True
            session.locate()
            while True:
                await trio.sleep(_TICK)
                self._step(_TICK if session.discovered else 0)
        finally:
            self._caught_up = False
            connection.unsubscribe(inbox)

    async def _catch_up(self, inbox: Inbox) -> None:
        """Read what the queue kept before asking any agent, which may no longer have it."""
        quiet = 0.0
        while self._received < inbox.waiting and quiet < 2.0:
            before = self._received
            await trio.sleep(_TICK)
            self._step(0)
            quiet = quiet + _TICK if self._received == before and self._has_room() else 0.0

    def _has_room(self) -> bool:
        return self._queued_bytes - self._read_bytes < _UNREAD_BYTES

    def _step(self, elapsed: float) -> None:
        """This visits every stream that has been busy, so it is too costly for each live batch."""
        session = self._session
        if self._caught_up and self._has_room():
            for agent, run, stream, start, since in self._sequencer.tick(elapsed):
                number = session.new_id()
                if entry := session.directory.entry(agent):
                    self._asked[entry.user, number] = stream
                    if len(self._asked) > 1024:
                        del self._asked[next(iter(self._asked))]
                    session.send(
                        run, entry.user, Replay(session.id, number, run, stream, start, since)
                    )
        self._hand_over()

    def _hand_over(self) -> None:
        ready = self._sequencer.ready
        if ready:
            self._news.ring()
        while ready:
            item = ready.popleft()
            if isinstance(item, Done) and isinstance(item.receipt, _Receipt):
                self._queued_bytes += item.receipt.size
            self._unread.append(item)
        if self._inbox:
            self._inbox.pause(not self._has_room())

    def _find(self, source: Source) -> str | None:
        directory, now = self._session.directory, trio.current_time()
        live = [
            run.stream
            for run in directory.runs(source.agent, now)
            if run.user == source.user and directory.state(run, now) is State.ALIVE
        ]
        return source.run if source.run in live else next(iter(live), None)

    def _source(self, message: FromAgent, user: str) -> Source:
        ours = self._wall_less_steady
        skew = self._session.skews.get(message.agent, ours) - ours
        return Source(message.agent, message.stream, user, skew)

    def _receive(self, incoming: Incoming) -> None:
        self._received += 1
        batch = self._session.read(incoming)
        if isinstance(batch, Batch) and self._options.selector.takes(
            batch.about.agent, batch.labels
        ):
            size = len(incoming.body)
            receipt = _Receipt(size, incoming.acknowledge if self._options.subscription else None)
            self._sequencer.receive(batch, self._source(batch, incoming.user), size, receipt)
            self._hand_over()
        else:
            incoming.acknowledge()

    def _overhear(self, message: FromAgent, user: str, size: int) -> None:
        if isinstance(message, Heartbeat):
            for about in message.streams if self._caught_up else ():
                if self._options.selector.takes(about.agent, message.labels):
                    self._sequencer.hear(about, self._source(message, user))
        elif isinstance(message, Batch) and self._asked.pop((user, message.request), ""):
            self._sequencer.receive(
                message, self._source(message, user), size, _Receipt(size, None)
            )
            self._step(0)
        elif isinstance(message, Answer):
            stream = self._asked.pop((user, message.request), None)
            if stream and message.code == "not-held":
                self._sequencer.disowned(stream, message.stream)
