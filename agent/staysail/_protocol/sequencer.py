"""Turns batches that were dropped, repeated or delayed into events that come once and in order.

Invariants:
- Every number of a followed stream comes out exactly once, as an event or inside a gap.
- Nothing of a stream comes out until the stream before it has finished.
- Time here passes only through ``tick``. The driver stops ticking while it is cut off or its
  consumer is slow, so our own trouble is never declared as an agent's gap.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .messages import FORGOTTEN, Batch, Holding

#: A heartbeat can overtake the batch that it speaks of, so wait a little before asking.
SETTLE = 0.3
RETRY = 2.0
#: A live agent gets at least this long to answer, however little patience there is for absent ones.
MIN_ANSWER_TIME = 30.0
MAX_ASKING = 16
MAX_HELD_BYTES = 32 * 1024 * 1024
MAX_FINISHED = 20_000


class Source(NamedTuple):
    """The run that serves a stream. ``skew`` is its wall clock less ours, in nanoseconds."""

    agent: str
    run: str
    user: str
    skew: int = 0


class Position(NamedTuple):
    """How far one stream has come out. This is what a named subscription stores."""

    stream: str
    agent: str
    user: str
    next: int
    finished: bool = False
    doubted_from: int = 0  # where the last gap of unknown size that has been read began


class Events(NamedTuple):
    agent: str
    stream: str
    first: int
    events: list[Any]
    relay: str


class Missing(NamedTuple):
    agent: str
    stream: str
    first: int
    size: int | None
    reason: str


class Done(NamedTuple):
    """Everything that the batch with this receipt held has come out, or can be had again."""

    receipt: object


class Ask(NamedTuple):
    agent: str
    run: str
    of: str
    start: int
    since: int


class _Held(NamedTuple):
    batch: Batch
    size: int
    receipt: object


class _Cursor:
    def __init__(self, stream: str, agent: str, source: Source) -> None:
        self.stream, self.agent, self.source = stream, agent, source
        self.about: Holding | None = None
        self.next = 0  # 0 until we know where to begin
        self.begin_by = 0  # begin here at the latest
        self.known = 0  # the highest number that should have reached us
        self.held: list[_Held] = []
        self.successor: _Cursor | None = None
        self.begun = self.finished = self.doubted = self.eager = False
        self.waiting_since: float | None = None
        self.asked_at: float | None = None
        self.disowned_by, self.disowned_at = "", 0.0


class Sequencer:
    """``since`` is when the subscription began, in wall-clock nanoseconds; 0 takes everything.

    ``find`` gives the live run that can serve a source's streams, or None. ``patience`` is how
    long missing events are waited for while there is none.
    """

    def __init__(
        self,
        since: int,
        find: Callable[[Source], str | None],
        patience: float,
        resume: Iterable[Position] = (),
    ) -> None:
        self.ready: deque[Events | Missing | Position | Done] = deque()
        self._since, self._find, self._patience = since, find, patience
        self._cursors: dict[str, _Cursor] = {}
        self._open: dict[str, _Cursor] = {}
        self._restless: dict[str, _Cursor] = {}
        self._held_bytes = 0
        self._now = self._swept = 0.0
        for stream, agent, user, number, finished, _ in resume:
            cursor = self._add(stream, agent, Source(agent, "", user))
            cursor.next, cursor.finished = number, finished
            if finished:
                del self._open[stream]

    def hear(self, about: Holding, source: Source) -> None:
        """Take what a heartbeat says of a stream."""
        if cursor := self._learn(about, source, about.sent + 1):
            self._advance(cursor)

    def receive(self, batch: Batch, source: Source, size: int, receipt: object = None) -> None:
        cursor = self._learn(batch.about, source, batch.start)
        if cursor is None:
            self._release(_Held(batch, 0, receipt))
            return
        if batch.request:
            cursor.asked_at, cursor.eager = None, True
            if not cursor.next:
                self._begin(cursor, min(batch.start, cursor.begin_by))
        else:
            cursor.known = max(cursor.known, batch.first + len(batch.events) - 1)
        cursor.held.append(_Held(batch, size, receipt))
        cursor.held.sort(key=lambda held: held.batch.start)
        self._held_bytes += size
        self._advance(cursor)
        if self._held_bytes > MAX_HELD_BYTES and cursor.held:
            if self._find(cursor.source):
                self._release(cursor.held.pop())
            else:
                self._give_up(cursor, "too many events were waiting behind them")

    def disowned(self, stream: str, run: str) -> None:
        """The run that we asked says that it does not hold this stream."""
        if cursor := self._open.get(stream):
            cursor.asked_at, cursor.disowned_by, cursor.disowned_at = None, run, self._now
            if cursor.about and not cursor.about.durable:
                self._give_up(cursor, "the agent kept them in memory, and has ended")

    def tick(self, elapsed: float) -> list[Ask]:
        """Let time pass. Returns the replays to ask for now."""
        self._now += elapsed
        if self._now - self._swept >= 1.0:
            self._swept = self._now
            self._restless = {**self._restless, **self._open}
        asking = sum(self._is_asking(cursor) for cursor in self._restless.values())
        asks = []
        for cursor in list(self._restless.values()):
            run = self._find(cursor.source)
            if not self._lacks(cursor, run):
                cursor.waiting_since, cursor.eager = None, False
                self._restless.pop(cursor.stream, None)
                continue
            # A run that has disowned a stream counts as absent, but may yet adopt it.
            holder = None if run == cursor.disowned_by else run
            if holder is None and self._now - cursor.disowned_at < RETRY:
                run = None
            if cursor.waiting_since is None or (cursor.next and self._blocker(cursor)):
                cursor.waiting_since = self._now
            waited = self._now - cursor.waiting_since
            if waited >= self._limit(cursor, holder):
                self._give_up(cursor, "no agent could replay them")
            elif run and not self._is_asking(cursor):
                if asking >= MAX_ASKING:
                    cursor.waiting_since += elapsed if holder else 0
                elif not cursor.next or (
                    not self._blocker(cursor) and (cursor.eager or cursor.held or waited >= SETTLE)
                ):
                    asking += 1
                    cursor.asked_at = self._now
                    since = self._cutoff(cursor.source)
                    asks.append(Ask(cursor.source.agent, run, cursor.stream, cursor.next, since))
                    # To the back of the line, so that one long replay cannot starve the rest.
                    self._restless[cursor.stream] = self._restless.pop(cursor.stream)
        return asks

    def _is_asking(self, cursor: _Cursor) -> bool:
        return cursor.asked_at is not None and self._now - cursor.asked_at < RETRY

    def _cutoff(self, source: Source) -> int:
        return max(0, self._since + source.skew) if self._since else 0

    def _lacks(self, cursor: _Cursor, run: str | None) -> bool:
        if cursor.finished:
            return False
        if not cursor.next or cursor.next <= cursor.known or cursor.successor or cursor.held:
            return True
        if run is None:
            # A journal's events wait for its next start. Those in memory died with the process.
            return bool(cursor.about and not cursor.about.durable and not cursor.doubted)
        return run != cursor.source.run and not cursor.doubted

    def _limit(self, cursor: _Cursor, run: str | None) -> float:
        if run:
            return max(MIN_ANSWER_TIME, 5 * self._patience)
        ended_in_memory = cursor.about and cursor.about.end and not cursor.about.durable
        if ended_in_memory or (cursor.about and not cursor.next):
            return min(RETRY, self._patience)
        return self._patience

    def _add(self, stream: str, agent: str, source: Source) -> _Cursor:
        cursor = self._cursors[stream] = self._open[stream] = _Cursor(stream, agent, source)
        if len(self._cursors) > len(self._open) + MAX_FINISHED:
            del self._cursors[next(s for s, c in self._cursors.items() if c.finished)]
        return cursor

    def _learn(self, about: Holding, source: Source, begin_by: int) -> _Cursor | None:
        cursor = self._cursors.get(about.stream) or self._add(about.stream, about.agent, source)
        if cursor.source.user != source.user:
            return None
        if cursor.finished:
            self._cursors[about.stream] = self._cursors.pop(about.stream)  # recently mentioned
            return None
        old = cursor.about
        if old and (old.end, old.last, old.sent) > (about.end, about.last, about.sent):
            return cursor  # overtaken in transit
        cursor.about, cursor.source, cursor.agent = about, source, about.agent
        cursor.disowned_by, cursor.doubted = "", False
        cursor.known = max(cursor.known, about.sent)
        if about.end and not about.durable:
            cursor.known = about.last
        cutoff = self._cutoff(source)
        if not cursor.next:
            cursor.begin_by = min(cursor.begin_by or about.sent + 1, begin_by)
            if about.started >= cutoff:
                self._begin(cursor, 1)
            elif about.touched < cutoff:
                self._begin(cursor, cursor.begin_by)
        if about.previous and about.previous != FORGOTTEN and not cursor.begun:
            before = self._cursors.get(about.previous)
            if before is None and about.after >= cutoff and cursor.next <= 1:
                before = self._add(about.previous, about.agent, source)
            if before and not before.finished and before.source.user == source.user:
                if not before.successor or before.disowned_by or not self._find(before.source):
                    before.source, before.eager = source._replace(run=before.source.run), True
                before.successor = cursor
                self._restless[before.stream] = before
        return cursor

    def _begin(self, cursor: _Cursor, number: int) -> None:
        cursor.next = number
        self.ready.append(Position(cursor.stream, cursor.agent, cursor.source.user, number))

    def _blocker(self, cursor: _Cursor) -> _Cursor | None:
        if cursor.begun or cursor.about is None:
            return None
        before = self._open.get(cursor.about.previous)
        if before is None or before is cursor or before.source.user != cursor.source.user:
            return None
        before.successor = cursor
        return before

    def _advance(self, start: _Cursor) -> None:
        cursor: _Cursor | None = start
        while cursor and not cursor.finished:
            self._restless[cursor.stream] = cursor
            if not cursor.next or self._blocker(cursor):
                return
            while cursor.held and cursor.held[0].batch.start <= cursor.next:
                self._take(cursor, cursor.held.pop(0))
            about = cursor.about
            if not (about and about.end and cursor.next > about.last):
                return
            if about.end != "exact":
                self._declare(cursor, None, "the end of the journal did not survive")
            self._finish(cursor)
            cursor = cursor.successor

    def _take(self, cursor: _Cursor, held: _Held) -> None:
        batch = held.batch
        if batch.first > cursor.next:
            self._declare(cursor, batch.first - cursor.next, "the agent no longer has them")
        fresh = list(batch.events[cursor.next - batch.first :])
        if fresh:
            self._open_output(cursor)
            relay = batch.agent if batch.agent != cursor.agent else ""
            self.ready.append(Events(cursor.agent, cursor.stream, cursor.next, fresh, relay))
            cursor.next += len(fresh)
        self._release(held)

    def _open_output(self, cursor: _Cursor) -> None:
        cursor.waiting_since = None
        about = cursor.about
        forgotten = about and about.previous == FORGOTTEN and cursor.next == 1
        if about and forgotten and not cursor.begun and about.after >= self._cutoff(cursor.source):
            reason = "the agent no longer remembers its earlier runs"
            self.ready.append(Missing(cursor.agent, FORGOTTEN, 1, None, reason))
        cursor.begun = True

    def _declare(self, cursor: _Cursor, size: int | None, reason: str) -> None:
        self._open_output(cursor)
        self.ready.append(Missing(cursor.agent, cursor.stream, cursor.next, size, reason))
        cursor.next += size or 0

    def _release(self, held: _Held) -> None:
        self._held_bytes -= held.size
        if held.receipt is not None:
            self.ready.append(Done(held.receipt))

    def _finish(self, cursor: _Cursor) -> None:
        self._open_output(cursor)
        cursor.finished = True
        del self._open[cursor.stream]
        while cursor.held:
            self._release(cursor.held.pop())
        user = cursor.source.user
        self.ready.append(Position(cursor.stream, cursor.agent, user, cursor.next, True))

    def _give_up(self, start: _Cursor, reason: str) -> None:
        chain = {start.stream: start}
        while (before := self._blocker(start)) and before.stream not in chain:
            start = chain[before.stream] = before
        for cursor in reversed(chain.values()):
            if not cursor.finished:
                self._give_up_one(cursor, reason)

    def _give_up_one(self, cursor: _Cursor, reason: str) -> None:
        cursor.waiting_since = None
        if not cursor.next:
            self._begin(cursor, cursor.begin_by or 1)
            if cursor.about:  # only the starting point was in question
                self._advance(cursor)
                return
        while cursor.held:
            held = cursor.held.pop(0)
            if held.batch.start > cursor.next:
                self._declare(cursor, held.batch.start - cursor.next, reason)
            self._take(cursor, held)
        about, closing = cursor.about, bool(cursor.successor or cursor.disowned_by)
        last = max(cursor.known, about.last if about and closing else 0)
        if last >= cursor.next:
            self._declare(cursor, last - cursor.next + 1, reason)
        if not (about and about.end) and (closing or not (about and about.durable)):
            if not cursor.doubted:
                self._declare(cursor, None, "the run ended without saying how many events it had")
            cursor.doubted = True
            if closing:
                self._finish(cursor)
                cursor = cursor.successor or cursor
        self._advance(cursor)
