"""One run of an agent: its task tree, from the first connect to the goodbye.

    run ─┬─ journal      drains the ring to the disk
         ├─ collect      notices new events; sleeps when there are none
         ├─ tick         publishes changed objects, or discards the changes while the link is down
         ├─ watchdogs    notices a loop of the host's that has stalled
         ├─ link ─ session ─┬─ read, write, watch (the connection's own)
         │                  └─ heartbeats, updates, events
         └─ one task for each request

``run`` owns the loop that it is called on. Other threads use only ``recorder`` and ``post``.
"""

import logging
import math
import os
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence

import trio

from .._amqp.client import Connection
from .._amqp.url import UNIX
from .._bell import Bell
from .._journal.journal import STALLED, Journal
from .._journal.ring import Ring
from .._journal.slots import name_folder
from .._journal.store import Limits
from .._protocol import keys
from .._protocol.messages import Holding, Message, as_map, encode
from .._schema.classes import Event
from .._threads import post
from .builtin import AgentHealth
from .context import Caller
from .events import EventPublisher
from .health import Health
from .heartbeats import Heartbeats
from .hostcode import Host
from .link import Link
from .log import Log
from .options import AgentSettings
from .pacing import keep_collecting, keep_ticking
from .recorder import Losses, Recorder
from .registry import Registry
from .requests import Requests
from .updates import Updates, discard_changes, publish_changes
from .watchdogs import Watchdogs

#: Seconds after the order to close by which each step gives way to the next.
CALLS_END, EVENTS_END, LINK_END, DISK_END = 0.02, 0.045, 0.065, 0.095
_INBOX_BYTES = 16 * 1024 * 1024


def new_stream(settings: AgentSettings, capacity: int, **more: object) -> tuple[Ring, Holding]:
    own = Holding(os.urandom(8).hex(), settings.name, 1, 0, 0, time.time_ns())._replace(**more)  # type: ignore[arg-type]
    folder = name_folder(settings.state_dir, settings.name) if settings.state_dir else ""
    return Ring(capacity, {**as_map(own), "folder": folder}), own


class Service:
    def __init__(
        self,
        settings: AgentSettings,
        registry: Registry,
        published: AgentHealth,
        host: Host,
        watchdogs: Watchdogs,
    ) -> None:
        self._watchdogs, self._dogs_changed = watchdogs, Bell()
        self.settings, self.registry = settings, registry
        self.log = Log()
        self.losses = Losses(self.log)
        self.connection: Connection | None = None
        ring, own = new_stream(settings, settings.ring_bytes)
        self.stream = own.stream
        self.recorder = Recorder(ring, registry, self.losses, self._wake)
        self._requests = Requests(self, host, self._start_task, self._answer_locate)
        self._link = Link(
            settings.link,
            f"staysail-{self.stream}",
            on_bad_message=self._requests.bad_message,
            on_change=self._link_changed,
        )
        self._health = Health(self, published, self._link)
        limits = Limits(settings.journal_bytes, settings.journal_age)
        self.journal = Journal(ring, own, limits, settings.sync_interval, self._health)
        self._heartbeats = Heartbeats(self, self._health)
        self._updates = Updates(self, self._heartbeats)
        self._token: trio.lowlevel.TrioToken | None = None
        self._clock: Callable[[], float] = lambda: 0.0
        self._created = time.monotonic()
        self._close_ordered: float | None = None
        self._stop, self._sealed = trio.Event(), trio.Event()
        self._stopped_at = math.inf
        self._emitted, self._events_due = Bell(), Bell()
        self.on_tick: Callable[[], None] = lambda: None
        #: Set when ``post`` can be used, or never will be.
        self.running = threading.Event()
        #: Set when the slot is free again.
        self.released = threading.Event()

    @property
    def name(self) -> str:
        return self.journal.holdings.own.agent

    def clock(self) -> float:
        return self._clock()

    def emit(self, event: Event) -> None:
        self.recorder.emit(event)

    def reply(self, caller: Caller, message: Message | bytes, **packed: Sequence[bytes]) -> None:
        if connection := self.connection:
            body = message if isinstance(message, bytes) else encode(message, **packed)
            if len(body) > connection.max_message_bytes - 1024:
                self.losses.count("oversized_reply", "a reply is over the broker's message size")
            elif not connection.publish(keys.key(keys.REPLY, caller.console, caller.claimed), body):
                self.losses.count("outbox_full", "a reply was dropped, as the broker is slow")

    # For other threads.

    def post(self, function: Callable[..., object], *args: object) -> bool:
        return self._token is not None and post(self._token, function, *args)

    def _wake(self) -> None:
        self.post(self._emitted.ring)

    def watchdogs_changed(self) -> None:
        self.post(self._dogs_changed.ring)

    def note_finding(self, text: str) -> None:
        self.log.note(logging.WARNING, f"{self.name}: {text}")
        self.post(self.journal.hurry)  # for `staysail status`

    @property
    def closing(self) -> bool:
        return self._close_ordered is not None

    def order_close(self) -> None:
        if self._close_ordered is None:
            self._close_ordered = time.monotonic()
        self.post(self._stop.set)

    def order_flush(self, timeout: float, done: Callable[[bool], None], disk_only: bool) -> bool:
        async def flush() -> None:
            result = False
            try:
                with trio.move_on_after(timeout):
                    result = await (self._sync() if disk_only else self.flush())
            finally:
                done(result)

        return self.post(lambda: done(False) if self._stop.is_set() else self._start_task(flush))

    # The tree.

    async def run(self) -> None:
        now = trio.lowlevel.current_clock().current_time
        began = now() - (time.monotonic() - self._created)
        self._clock = lambda: now() - began
        if self.settings.link.by_default:
            text = f"{self.name}: no broker is set, so using the local hub at {self._link.broker}"
            self.log.write(logging.INFO, text)
        if trouble := self.journal.ring.trouble:
            text = (
                f"{self.name}: a crash can lose the latest events, as the ring is in plain memory"
            )
            self.log.write(logging.WARNING, f"{text}: {trouble}")
        try:
            async with trio.open_nursery() as self._nursery:
                self._token = trio.lowlevel.current_trio_token()
                self.running.set()
                for task in (self.journal.run, self._collect, self._tick, self._watch):
                    self._nursery.start_soon(self._supervise, task)
                link_ended = trio.Event()
                self._nursery.start_soon(self._supervise, self._stay_connected, link_ended)
                if self._close_ordered is None:
                    await self._stop.wait()
                await self._wind_down(link_ended)
                self._nursery.cancel_scope.cancel()
            with trio.move_on_at(self._stopped_at + DISK_END):
                await self.journal.finish()
            self._report_backlog()
        finally:
            self._stop.set()
            self.running.set()
            self._requests.stop()
            self.released = self.journal.close()

    async def _wind_down(self, link_ended: trio.Event) -> None:
        self._stop.set()
        late = time.monotonic() - (self._close_ordered or time.monotonic())
        self._stopped_at = trio.current_time() - late
        await self._requests.calls.close(self._stopped_at + CALLS_END)
        self.journal.ring.seal()
        self.journal.collect()
        self.journal.holdings.update(self.stream, end="exact")
        self._health.said_goodbye = True
        self._sealed.set()
        self._link.stop()
        with trio.move_on_at(self._stopped_at + LINK_END):
            await self.journal.ready.wait()
            if self._link.state != "down":
                await link_ended.wait()

    def _report_backlog(self) -> None:
        own = self.journal.holdings.own
        if (unsent := own.last - own.sent) and not (own.durable or self.journal.ring.path):
            text = f"{unsent} unsent events are lost at exit: {self.journal.trouble}"
            self.log.note(logging.WARNING, f"{self.name}: {text}")

    def _start_task(self, task: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(self._attempt, task)

    async def _attempt(self, task: Callable[[], Awaitable[None]]) -> bool:
        try:
            await task()
        except Exception:
            self.log.write(
                logging.ERROR, f"{self.name}: a bug in Staysail:\n{traceback.format_exc()}"
            )
            return False
        return True

    async def _supervise(
        self, task: Callable[[], Awaitable[None]], ended: trio.Event | None = None
    ) -> None:
        while not await self._attempt(task):
            await trio.sleep(5)
        if ended is not None:
            ended.set()

    async def _collect(self) -> None:
        interval = self.settings.sync_interval
        await keep_collecting(self.recorder, self._collect_now, self._emitted, interval)

    def _collect_now(self, in_a_run: bool = False) -> bool:
        if fresh := self.journal.collect(in_a_run):
            self._events_due.ring()
        self.log.pump()
        return fresh

    async def _tick(self) -> None:
        await keep_ticking(
            self._tick_now,
            self.registry.changes,
            self.clock,
            interval=self.settings.publish_interval,
            heartbeat=self.settings.link.heartbeat,
        )

    def _tick_now(self) -> bool:
        registry = self.registry
        self.on_tick()
        self._health.refresh()
        changed = bool(registry.changes.dirty or registry.removed)
        if not self.connection:
            discard_changes(self)
            return changed
        if changed := changed or self._heartbeats.outdated:
            self._updates.due.ring()
        if unsent := bool(self.journal.holdings.unsent()):  # adopted from a dead sibling
            self._events_due.ring()
        return changed or unsent

    async def _watch(self) -> None:
        await self._watchdogs.watch(self._dogs_changed)

    def _link_changed(self) -> None:
        self._health.link_changed()
        if self._link.failures <= 1:
            self.journal.hurry()  # for `staysail status`

    async def _stay_connected(self) -> None:
        await self._link.run(self._session)

    async def _session(self, connection: Connection, ready: Callable[[], None]) -> None:
        user, stream = connection.user, self.stream
        with trio.move_on_after(min(STALLED, self.settings.link.connect_timeout / 2)):
            await self.journal.ready.wait()  # for the name, and the streams that go first
        self._requests.calls.owner = user if self._link.broker.scheme == UNIX else ""
        self.connection = connection
        publisher = EventPublisher(self, connection)
        try:
            if not self._stop.is_set():
                await connection.subscribe(
                    # A fresh name each time: the broker may not have seen the last link die.
                    keys.queue_name(f"{stream}-{os.urandom(4).hex()}", user),
                    [keys.key(keys.CALL, stream, user), keys.from_anyone(keys.LOCATE)],
                    self._requests.receive,
                    max_bytes=_INBOX_BYTES,
                )
            self._heartbeats.send(connection)
            await connection.taken()  # under an alarm, everything else looks healthy
            ready()
            self._events_due.ring()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._heartbeats.keep_sending, connection)
                nursery.start_soon(publisher.keep_publishing, self._events_due)
                nursery.start_soon(self._updates.keep_publishing, connection)
                await self._sealed.wait()
                nursery.cancel_scope.cancel()
            with trio.move_on_at(self._stopped_at + EVENTS_END):
                await publisher.publish_all()
                await publish_changes(self)
            self._heartbeats.send(connection, goodbye=True)
            await connection.settled()
        finally:
            self.connection = None

    def _answer_locate(self, caller: Caller) -> None:
        self._health.refresh()
        self.reply(caller, self._heartbeats.current())

    async def _sync(self) -> bool:
        """Wait until what was emitted so far is on the disk, and what was relayed is held."""
        journal = self.journal
        self._collect_now()
        await journal.ready.wait()
        last = journal.holdings.own.last
        journal.hurry()
        while (journal.synced < last or journal.adopting) and not journal.failed:
            await trio.sleep(0.002)
        return not journal.failed

    async def flush(self) -> bool:
        """Wait until what was emitted and changed so far is on the disk and settled."""
        journal, round_wanted = self.journal, self._updates.begun + 1
        self._updates.due.ring()
        await self._sync()
        self._events_due.ring()
        wanted = [(about.stream, about.last) for about in journal.holdings.unsent()]
        while True:
            waiting = (journal.holdings.get(stream) for stream, _ in wanted)
            unsent = any(a and a.sent < n for a, (_, n) in zip(waiting, wanted, strict=True))
            if self._updates.settled < round_wanted:
                self._updates.due.ring()
            elif not unsent:
                return not journal.failed
            await trio.sleep(0.002 if self.connection else 0.02)
