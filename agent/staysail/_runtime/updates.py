"""Publishes the objects that changed. Many changes to one object go out as its latest state.

Each class's updates are numbered, and heartbeats repeat the last number. A console that misses
one asks for a snapshot, so nothing is kept for it here and nothing is resent after an outage.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import trio

from .._amqp.client import Connection
from .._amqp.lanes import OnOutcome
from .._bell import Bell
from .._protocol import keys
from .._protocol.messages import Update, encode
from .._protocol.packing import BATCH_BYTES
from .context import Context
from .heartbeats import Heartbeats
from .registry import Entry
from .rows import STRIDE, pack_row

#: Changes merge while the last are unsettled, but only for this long: one watcher on a frozen node
#: of a cluster must not leave the others with old values.
_WAIT = 1.0


class Updates:
    """Publishes a round of changes whenever ``due`` rings. The counts of rounds are for a flush."""

    def __init__(self, context: Context, heartbeats: Heartbeats) -> None:
        self._context, self._heartbeats = context, heartbeats
        self.due = Bell()
        self.begun = self.settled = 0

    async def keep_publishing(self, connection: Connection) -> None:
        outcomes, unsettled = trio.Semaphore(0), 0
        while True:
            await self.due.wait()
            self.begun += 1
            if self._heartbeats.outdated:
                self._heartbeats.send(connection)
            unsettled += await publish_changes(self._context, lambda _: outcomes.release())
            with trio.move_on_after(_WAIT):
                while unsettled:
                    await outcomes.acquire()
                    unsettled -= 1
                self.settled = self.begun


def _take(context: Context) -> tuple[dict[str, list[Entry]], dict[str, list[Mapping[str, Any]]]]:
    registry = context.registry
    changed, deleted = defaultdict(list), defaultdict(list)
    for _ in range(len(registry.removed)):
        (schema, identity), key = registry.removed.popitem()
        if identity not in registry.tables[schema].entries:  # or it has been replaced since
            deleted[schema].append(key)
    dirty = registry.changes.dirty
    for _ in range(len(dirty)):
        if entry := registry.by_state.get(dirty.popitem()[0]):
            changed[entry.definition.name].append(entry)
    return changed, deleted


def discard_changes(context: Context) -> None:
    """With no link: forget what changed, and leave a hole in the numbers for consoles to find."""
    changed, deleted = _take(context)
    for schema in changed.keys() | deleted.keys():
        context.registry.tables[schema].revision += 1


async def publish_changes(context: Context, on_outcome: OnOutcome | None = None) -> int:
    """Returns the number of messages, for each of which ``on_outcome`` will be called."""
    connection, registry = context.connection, context.registry
    assert connection is not None
    changed, deleted = _take(context)
    unfinished = changed.keys() | deleted.keys()
    sent = 0
    try:
        for schema in sorted(unfinished):
            table, entries, gone = registry.tables[schema], changed[schema], deleted[schema]
            key = keys.key(keys.DATA, keys.schema_word(schema), connection.user)
            while entries or gone:
                await connection.room()
                deletions = [k for k in gone[-STRIDE:] if frozenset(k.items()) not in table.entries]
                del gone[-STRIDE:]
                rows: list[bytes] = []
                size = 0
                while entries and not gone and size < BATCH_BYTES and len(rows) < STRIDE:
                    entry = entries.pop()
                    if entry.state in registry.by_state:
                        rows.append(pack_row(entry, entry.state.snapshot(), {}, context.losses))
                        size += len(rows[-1])
                table.revision += 1
                update = Update(
                    context.name, context.stream, context.clock(), schema, table.revision, deletions
                )
                body = encode(update, rows=rows)
                if len(body) < connection.max_message_bytes - 1024:
                    sent += connection.publish(key, body, on_outcome=on_outcome)
                await trio.lowlevel.cancel_shielded_checkpoint()
            unfinished.remove(schema)
    finally:
        for schema in unfinished:
            registry.tables[schema].revision += 1
    return sent
