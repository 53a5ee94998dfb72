"""The journal as the agent's loop sees it: it drains the ring, and reads events back.

The ring's space is given back once its records are in a segment. While the disk is failing,
stalled or absent, it is given back only for records that the broker has settled, so an event that
was accepted always has a copy somewhere that outlives the process.
"""

import contextlib
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import trio

from .._protocol.messages import Holding
from .._protocol.packing import BATCH_BYTES
from .._threads import spawn
from .disk import DiskThread
from .formats import Slice
from .holdings import Holdings
from .orphans import sweep
from .ring import Chunk, Ring
from .store import Closed, Limits, Store, Trimmed

STALLED = 2.0
_RETRY, _REOPEN = 1.0, 5.0
#: Adopting, trimming and saving. This is the largest part of what an idle agent costs.
_UPKEEP = 10.0
_SWEEP = 600.0
_WRITE_BYTES = 1024 * 1024


class Observer(Protocol):
    """The agent around the journal. Only ``report`` is called from another thread."""

    def report(self, text: str) -> None: ...
    def lost(self, reason: str, count: int) -> None: ...
    def journal_changed(self) -> None: ...
    def describe_run(self) -> dict[str, Any]: ...
    def follows_run(self, last_run: dict[str, Any]) -> None: ...


class Journal:
    """``folder`` is the name's state folder. With none, everything stays in the ring."""

    def __init__(
        self, ring: Ring, own: Holding, limits: Limits, sync_interval: float, observer: Observer
    ) -> None:
        self.ring, self.holdings = ring, Holdings(own)
        self._folder: str = ring.label["folder"]
        self._limits, self._sync_interval, self._observer = limits, sync_interval, observer
        self._chunk_bytes = min(BATCH_BYTES, ring.capacity // 16, limits.max_bytes // 16)
        self._chunks: deque[Chunk] = deque()
        self._disk = DiskThread()
        self._store: Store | None = None
        self._recovered = False
        self._written = 0
        self._work = trio.Event()
        self._urgent = self._write_now = self._in_a_run = False
        self._error = "" if self._folder else "there is no state folder"
        self.synced = 0
        #: Whether ``adopt_now`` has yet to take effect.
        self.adopting = False
        self.size_bytes = 0
        #: Set once the slot, and so the name and the earlier runs, are known or are out of reach.
        self.claimed = threading.Event()
        #: The same, for tasks.
        self.ready = trio.Event()
        #: For a daemonised child: a wait for its parent's slot, and whether a run was that parent.
        self.before_claim: Callable[[], None] = lambda: None
        self.handed_over: Callable[[dict[str, Any]], bool] = lambda last_run: False

    @property
    def trouble(self) -> str:
        """Why events are not reaching the disk, if they are not."""
        return self._error or ("the disk is not answering" if self.stalled else "")

    @property
    def stalled(self) -> bool:
        return self._disk.busy_for > STALLED

    @property
    def failed(self) -> bool:
        return bool(self._error)

    def collect(self, in_a_run: bool = False) -> bool:
        """Take note of new events. Returns whether there were any.

        Each system call takes the GIL from a busy host. So during a long run, events wait in the
        ring for the next sync while it has room to spare, and the ``run`` file waits for upkeep.
        """
        if self._in_a_run and not in_a_run:
            self._work.set()
        self._in_a_run = in_a_run
        number = self.ring.number  # read first: every record up to it is then below the head
        for chunk in self.ring.collect(self._chunk_bytes):
            self._chunks.append(chunk)
            number = max(number, chunk.last)
        fresh = number > self.holdings.own.last
        if fresh:
            self.holdings.update(self.ring.stream, last=number, touched=time.time_ns())
            self._write_now |= not in_a_run or self._used > 1 / 16
            self._work.set()
        self._release()
        return fresh

    def settled(self, stream: str, number: int, *, announced: bool) -> None:
        self.holdings.settled(stream, number, announced=announced)
        self._work.set()
        self._release()

    def hurry(self) -> None:
        """Sync and save now, rather than at the end of the interval."""
        self._urgent = True
        self._work.set()

    @property
    def home(self) -> str:
        """The slot's folder, once it is open. A stream that is moved into it is adopted."""
        return self._store.path if self._store and self._recovered else ""

    def adopt_now(self) -> None:
        self.adopting = True
        self.hurry()

    @property
    def _used(self) -> float:
        return (self.ring.head - self.ring.tail) / self.ring.capacity

    def _release(self) -> None:
        ring, sent = self.ring, self.holdings.own.sent
        while self._chunks:
            oldest, used = self._chunks[0], self._used
            if oldest.last <= self._written:
                keep = oldest.last > sent and used < 1 / 8  # saves a read from the disk
            else:
                keep = not (oldest.last <= sent and used > 1 / 2 and self.trouble)
            if keep:
                return
            ring.release(self._chunks.popleft())
            if not self._written:
                self.holdings.update(ring.stream, first=oldest.last + 1)

    def off_disk(self, about: Holding) -> int:
        """The number from which ``read`` has no need of the disk."""
        if about.stream != self.ring.stream:
            return about.last + 1
        return min(self._chunks[0].first if self._chunks else about.last + 1, self._written + 1)

    async def read(self, stream: str, start: int) -> Slice:
        """Consecutive events from the first that is held at or after ``start``.

        With none, ``first`` is the first number that may yet be used. This waits out a bad disk.
        """
        while about := self.holdings.get(stream):
            in_ring = self._chunks if stream == self.ring.stream else ()
            beyond = in_ring[0].first if in_ring else about.last + 1
            if start >= beyond:
                return self._read_ring(start) if in_ring else Slice(start, [])
            # The numbers of dropped events are in no file. To look could wait on a stalled disk.
            found, damage = None, False
            if self._store and start < self.off_disk(about):
                try:
                    found = await self._disk.run(self._store.read, stream, start)
                    if not (found or in_ring) and start >= about.first:
                        damage = about.end != "exact" or await self._disk.run(
                            self._store.ends_torn, stream
                        )
                except OSError:
                    await trio.sleep(_RETRY)
                    continue
            if found and found.first < beyond:
                return found
            if not in_ring:
                return Slice(beyond, [], after_damage=damage)
            if self._chunks and self._chunks[0].first == beyond:
                return self._read_ring(start)
        return Slice(start, [])

    def _read_ring(self, start: int) -> Slice:
        index = bisect_left(self._chunks, start, key=lambda chunk: chunk.last)
        if index == len(self._chunks):
            return Slice(max(start, self.holdings.own.last + 1), [])
        chunk = self._chunks[index]
        first = max(start, chunk.first)
        payloads, size = self.ring.payloads(chunk)[first - chunk.first :], chunk.size
        for later in range(index + 1, len(self._chunks)):
            chunk = self._chunks[later]
            size += chunk.size
            if chunk.first != first + len(payloads) or size > BATCH_BYTES:
                break
            payloads += self.ring.payloads(chunk)
        return Slice(first, payloads)

    async def run(self) -> None:
        """Keep the state folder up to date, until cancelled."""
        if not self._folder:
            self.claimed.set()
            self.ready.set()
            return
        due = trio.current_time()  # of the next sync and save
        upkeep = swept = -float("inf")
        while True:
            changed, self._work = self._work.is_set(), trio.Event()
            try:
                store = self._store if self._recovered and self._store else await self._open()
                if self._write_now:
                    self._write_now = False
                    await self._write(store)
                now = trio.current_time()
                if now >= min(due, upkeep) or self._urgent:
                    brief = self._in_a_run and not (self._urgent or self._error or now >= upkeep)
                    self._urgent, due = False, float("inf")
                    if now >= upkeep or self.adopting:
                        await self._adopt(store)
                    await self._checkpoint(store, brief=brief)
                    upkeep = now + _UPKEEP if now >= upkeep else upkeep
                    self._set_error("")
                elif changed and due == float("inf"):
                    # Early, so that the nap before and the sync itself also fit in the interval.
                    due = now + 0.6 * self._sync_interval
                if now >= swept + _SWEEP:
                    swept = now
                    with contextlib.suppress(RuntimeError):
                        # On a thread of its own, as other names' folders may be on other disks.
                        spawn("sweep", lambda: sweep(self._folder))
            except OSError as error:
                if self._store is None:
                    self.ring.disown("the state folder was out of reach at the start")
                place = error.filename or self._folder
                self._set_error(f"{place}: {error.strerror}" if error.strerror else str(error))
                self.claimed.set()
                self.ready.set()
                if self._store and self._recovered:
                    with contextlib.suppress(OSError):
                        await self._trim(self._store)  # it may be our old events that fill the disk
                due = trio.current_time()
                await trio.sleep(_RETRY if self._store else _REOPEN)
                continue
            with trio.move_on_at(min(due, upkeep)):
                await self._work.wait()

    def _set_error(self, error: str) -> None:
        self._error = error
        self._observer.journal_changed()

    async def _open(self) -> Store:
        own = self.holdings.own

        def claim() -> Store:
            if self._store is None:
                self.before_claim()
                self._store = Store(self._folder, own, self._limits, self._observer.report)
            return self._store

        store = await self._disk.run(claim)
        self.holdings.update(own.stream, agent=store.name, durable=True)
        self.holdings.add(await self._disk.run(store.recover))
        self._recovered = True
        self.holdings.follow(store.last_stream)
        if self.handed_over(store.last_run):
            store.last_run["goodbye"] = True
        self._observer.follows_run(store.last_run)
        try:
            await self._disk.run(store.save, *self._changes())
        finally:
            self.claimed.set()
            self.ready.set()
        return store

    def _changes(self, *, brief: bool = False) -> tuple[list[Closed], dict[str, Any] | None]:
        return self.holdings.take_changes(), None if brief else self._observer.describe_run()

    async def _write(self, store: Store) -> None:
        last = self.holdings.own.last
        while self._chunks and self._written < min(last, self._chunks[-1].last):
            pieces, size = [], 0
            for chunk in self._chunks:
                if chunk.last > self._written and size < _WRITE_BYTES:
                    pieces.append((chunk.first, chunk.last, self.ring.copy(chunk)))
                    size += chunk.size
            await self._disk.run(store.append, pieces)
            self._written = pieces[-1][1]
            self._release()
            self.size_bytes += size
            if self.size_bytes > self._limits.max_bytes:
                await self._trim(store)

    async def _trim(self, store: Store, done: Trimmed | None = None) -> None:
        trimmed = done or await self._disk.run(store.trim)
        self.size_bytes = trimmed.size_bytes
        self._observer.lost("journal_limit", self.holdings.trim(trimmed))

    async def _adopt(self, store: Store) -> None:
        asked = self.adopting
        adopted: list[Closed] = []

        def adopt_and_trim() -> Trimmed | None:
            # One trip to the thread, unless the holdings must first learn of new streams.
            adopted.extend(store.adopt())
            return None if adopted else store.trim()

        trimmed = await self._disk.run(adopt_and_trim)
        self.holdings.add(adopted)
        self.adopting &= not asked
        await self._trim(store, trimmed)

    async def _checkpoint(self, store: Store, *, brief: bool) -> None:
        last = self.holdings.own.last
        await self._write(store)
        changes = self._changes(brief=brief)

        def save_and_sync() -> None:
            store.save(*changes)
            store.sync()

        await self._disk.run(save_and_sync)
        self.synced = last

    async def finish(self) -> None:
        """Write out a sealed ring and delete it. Call after ``run`` has been cancelled.

        If this fails or is cancelled the ring stays in shared memory, for the next start. There
        is no sync, because a process cannot end while one of its threads is inside one.
        """
        store = self._store
        if store is None or not self._recovered:
            if not self.holdings.backlog:
                self.ring.unlink()
            return
        written = False
        with contextlib.suppress(OSError):
            await self._write(store)
            written = True
        with contextlib.suppress(OSError):
            await self._disk.run(store.save, *self._changes())
            if written:
                self.ring.unlink()

    def close(self) -> threading.Event:
        """Let go of the ring and the slot. The event is set when the slot is free."""
        freed = threading.Event()

        def free() -> None:
            if self._store:
                self._store.close()
            freed.set()

        self.ring.close()
        self._disk.stop(free)
        self.claimed.set()
        return freed
