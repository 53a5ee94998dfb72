"""Follows the objects of one class: a snapshot of each agent, then its updates.

A hole in an agent's update numbers brings a fresh snapshot. So does the timer if the class has
gauges or is served, since those change without anybody being told. Changes wait in a map, so a
slow reader sees each object's latest state and memory stays bounded.
"""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Hashable, Mapping
from typing import Any

import trio

from .._amqp.client import Connection
from .._amqp.inbox import Incoming
from .._errors import InvalidValueError, RequestError
from .._protocol import keys, predicate
from .._protocol.directory import Run, State
from .._protocol.messages import Row, Update
from .._protocol.packing import pack
from ._feed import Feed
from ._fleet import Fleet, Selector
from ._operations import Operations, plain_map, records_of
from ._records import AgentInfo, Record
from ._session import QUEUE_BYTES, Session

logger = logging.getLogger("staysail.console")

_TIMEOUT = 10.0
_LOOK = 0.2


class _Mirror:
    """One run's objects. ``clocks`` keeps an older reading from overwriting a newer."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.records: dict[bytes, Record] = {}
        self.clocks: dict[bytes, float] = {}
        self.shown: set[bytes] = set()
        self.gauges: set[str] = set()
        self.test: predicate.Test | None = None
        self.reads: set[str] = set()
        self.revision = 0
        self.due = -math.inf
        self.behind = self.fetching = self.complained = self.served = False


def identity_of(key: Mapping[str, Any]) -> bytes:
    """A key in a form that can be hashed."""
    return pack(sorted(key.items()))


class WatchFeed(Feed[Record | AgentInfo]):
    def __init__(
        self,
        session: Session,
        fleet: Fleet,
        operations: Operations,
        schema: str,
        selector: Selector,
        key: Mapping[str, Any] | None,
        where: str | None,
        interval: float,
    ) -> None:
        super().__init__()
        if not interval >= 0.05:
            raise InvalidValueError("interval must be at least 0.05 seconds")
        if not all(word.isidentifier() for word in schema.split(".")) or len(schema) > 100:
            raise InvalidValueError(f"{schema!r} is not a schema's name")
        self._session, self._fleet, self._operations = session, fleet, operations
        self._schema, self._selector, self._interval = schema, selector, interval
        self._key = plain_map(key, "key")
        self._tree = None if where is None else predicate.parse(where)
        self._mirrors: dict[str, _Mirror] = {}
        self._states: dict[str, State] = {}
        self._pending: dict[Hashable, Record | AgentInfo] = {}
        self._taken: list[Record | AgentInfo] = []
        self._listening = False
        self._turns = trio.CapacityLimiter(64)

    def take(self) -> Record | AgentInfo | None:
        if not self._taken:
            # popitem() is atomic, and takes the newest first.
            self._taken = [self._pending.popitem()[1] for _ in range(len(self._pending))]
        return self._taken.pop() if self._taken else None

    def _show(self, slot: Hashable, item: Record | AgentInfo) -> None:
        self._pending[slot] = item
        self._news.ring()

    async def follow(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._session.with_each_connection, self._listen)
            while True:
                for mirror in self._survey():
                    mirror.fetching = True
                    nursery.start_soon(self._snapshot, mirror)
                await trio.sleep(min(_LOOK, self._interval))

    async def _listen(self, connection: Connection) -> None:
        queue = self._session.new_queue(connection)
        binding = keys.from_anyone(keys.DATA, keys.schema_word(self._schema))
        inbox = await connection.subscribe(queue, [binding], self._receive, max_bytes=QUEUE_BYTES)
        try:
            for mirror in self._mirrors.values():
                mirror.due = -math.inf
            self._listening = True
            self.started.set()
            await trio.sleep_forever()
        finally:
            self._listening = False
            connection.unsubscribe(inbox)

    def _survey(self) -> list[_Mirror]:
        """Report changes of liveness. Returns the mirrors that need a snapshot."""
        due, current = [], set()
        for info, run in self._fleet.survey(self._selector):
            # Until discovery ends, "unknown" is no news of an agent that has not been shown.
            early = not self._session.discovered and info.name not in self._states
            if self._schema not in info.schemas or (early and info.state is State.UNKNOWN):
                continue
            first_seen_stopped = info.name not in self._states and info.state is State.STOPPED
            if (
                info.state is not self._states.get(info.name, State.ALIVE)
                and not first_seen_stopped
            ):
                self._show(info.name, info)
            self._states[info.name] = info.state
            if run is None or run.beat is None or info.state is State.STOPPED:
                continue
            current.add(run.stream)
            mirror = self._mirrors.setdefault(run.stream, _Mirror(run))
            # A heartbeat can overtake an update, so being behind counts the second time.
            behind = run.beat.revisions.get(self._schema, 0) > mirror.revision
            wanted = trio.current_time() >= mirror.due or (behind and mirror.behind)
            wanted |= not mirror.served and self._schema not in run.beat.revisions
            mirror.behind = behind
            if wanted and self._listening and info.state is State.ALIVE and not mirror.fetching:
                due.append(mirror)
        for stream in self._mirrors.keys() - current:
            mirror = self._mirrors.pop(stream)
            for identity in list(mirror.records):
                self._remove(mirror, identity)
        return due

    async def _snapshot(self, mirror: _Mirror) -> None:
        run, operations = mirror.run, self._operations
        mirror.due = math.inf
        try:
            async with self._turns:
                versions = await operations.describe(run, self._schema, _TIMEOUT)
                mirror.gauges = {f.name for v in versions for f in v.fields if f.role == "gauge"}
                bound = self._tree and await operations.bind(
                    run, self._schema, self._tree, _TIMEOUT
                )
                mirror.test, mirror.reads = predicate.compile_test(bound)
                began = None
                # A served class has no updates to apply, and may be huge: let the agent choose.
                served = run.beat is not None and self._schema not in run.beat.revisions
                where = bound if served else None
                pages = operations.pages(run, self._schema, self._key, where, _TIMEOUT)
                async with contextlib.aclosing(pages):  # type: ignore[type-var]
                    async for page in pages:
                        if began is None:
                            began = page.clock
                            mirror.revision = max(mirror.revision, page.revision)
                        for row in page.rows:
                            self._apply(mirror, row, page.clock)
            for identity, clock in list(mirror.clocks.items()):
                if began is not None and clock < began:
                    self._remove(mirror, identity)
                    del mirror.clocks[identity]
            mirror.complained = False
            mirror.served = served
            if mirror.gauges or served or self._session.dialect:
                mirror.due = min(mirror.due, trio.current_time() + self._interval)
        except RequestError as error:
            if not mirror.complained and self._session.connection:
                logger.warning("cannot watch %s: %s", run.name, error)
            mirror.complained = True
            await trio.sleep(self._interval)
            mirror.due = -math.inf
        finally:
            mirror.fetching = False

    def _receive(self, incoming: Incoming) -> None:
        update = self._session.read(incoming)
        if not isinstance(update, Update) or update.schema != self._schema:
            return
        mirror = self._mirrors.get(update.stream)
        if mirror is None or mirror.test is None or mirror.run.user != incoming.user:
            return
        if update.revision > mirror.revision + 1:
            mirror.due = -math.inf
        mirror.revision = max(mirror.revision, update.revision)
        for key in update.deleted:
            identity = identity_of(key)
            if mirror.clocks.get(identity, -math.inf) <= update.clock:
                self._remove(mirror, identity)
                mirror.clocks[identity] = update.clock  # so that a page in transit cannot revive it
                if not mirror.fetching:
                    del mirror.clocks[identity]
        for row in update.rows:
            if self._key.items() <= row.key.items():
                self._apply(mirror, row, update.clock, partial=True)

    def _apply(self, mirror: _Mirror, row: Row, clock: float, *, partial: bool = False) -> None:
        identity = identity_of(row.key)
        if mirror.clocks.get(identity, -math.inf) > clock or mirror.run.stream not in self._mirrors:
            return
        old = mirror.records.get(identity)
        if partial and mirror.gauges:
            if old is None:
                mirror.due = -math.inf  # it is shown once it has its gauges
                return
            values = {name: v for name, v in old.values.items() if name in mirror.gauges}
            errors = {name: text for name, text in old.errors.items() if name in mirror.gauges}
            row = row._replace(values={**row.values, **values}, errors={**row.errors, **errors})
        record = mirror.records[identity] = next(records_of(mirror.run, self._schema, [row]))
        mirror.clocks[identity] = clock
        assert mirror.test is not None
        if not (mirror.test(record.values) or not mirror.reads.isdisjoint(record.errors)):
            self._hide(mirror, identity, record)
        elif identity not in mirror.shown or record != old:
            mirror.shown.add(identity)
            self._show((mirror.run.name, identity), record)

    def _remove(self, mirror: _Mirror, identity: bytes) -> None:
        if record := mirror.records.pop(identity, None):
            self._hide(mirror, identity, record)

    def _hide(self, mirror: _Mirror, identity: bytes, record: Record) -> None:
        if identity in mirror.shown:
            mirror.shown.remove(identity)
            self._show((mirror.run.name, identity), dataclasses.replace(record, deleted=True))
