"""The stored events, and the subscription's cursor. The two change in one transaction."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any

from ..._protocol.packing import pack
from ..._protocol.sequencer import Position
from ..._schema.model import SEVERITIES
from ...console import EventRecord, Gap
from .database import Database, get_fact, insert, set_fact, used_bytes
from .records import HistoryError

#: A gap's row has this level, and an empty schema.
GAP = len(SEVERITIES)
#: So much of an event's text can be searched.
MAX_TEXT = 32_768
MAX_SCHEMA = 200
_PENDING_BYTES = 8 * 10**6
_LEVELS = {name: level for level, name in enumerate(SEVERITIES)}

_TABLES = """
CREATE TABLE events (
    id INTEGER PRIMARY KEY, at INTEGER, level INTEGER, agent TEXT, schema TEXT,
    received INTEGER, text TEXT, data BLOB
);
CREATE INDEX by_time ON events (at);
CREATE INDEX by_agent ON events (agent, at);
CREATE INDEX by_schema ON events (schema, at);
CREATE INDEX by_level ON events (level, at) WHERE level > 1;
CREATE TABLE positions (
    stream TEXT PRIMARY KEY, agent TEXT, user TEXT, next INTEGER, finished INTEGER,
    doubted_from INTEGER
);
"""
_ADVANCE = """ON CONFLICT (stream) DO UPDATE SET next = excluded.next, user = excluded.user,
    finished = excluded.finished, doubted_from = excluded.doubted_from"""
_MOST = 2**63 - 1  # that SQLite can hold


class EventStore:
    """A console's ``CursorStore``. Opening blocks, and raises ConfigError."""

    since = 0  # a new history takes all that the agents hold

    def __init__(self, path: str) -> None:
        self.recorded = self.gaps = self.lost = self.evicted = 0  # by this process
        self.on_stored: Callable[[], None] = lambda: None
        self._rows: list[list[Any]] = []
        self._bytes = self._gaps = self._lost = 0
        self._undated: dict[str, list[list[Any]]] = {}
        self.database = Database(path, _TABLES, self._load)

    def _load(self, db: sqlite3.Connection) -> None:
        # Its own name, or two servers would share a queue and each get half of it.
        self.subscription: str = get_fact(db, "subscription", f"web-{os.urandom(8).hex()}")
        set_fact(db, "subscription", self.subscription)
        self.positions = [
            Position(stream, agent, user, int(number), bool(finished), int(doubted))
            for stream, agent, user, number, finished, doubted in db.execute(
                "SELECT * FROM positions ORDER BY rowid"
            )
        ]
        self._last_id: int = get_fact(db, "last_id")
        self._first_id = db.execute("SELECT min(id) FROM events").fetchone()[0] or self._last_id + 1

    @property
    def stored(self) -> int:
        return int(self._last_id - self._first_id + 1)

    @property
    def full(self) -> bool:
        """Take no more until these are saved. The broker and the agents keep the rest."""
        return self._bytes >= _PENDING_BYTES

    def add(self, item: EventRecord | Gap, now_ns: int) -> None:
        now = now_ns // 1000
        if isinstance(item, Gap):
            data = pack([item.stream, item.first, item.count, item.reason])
            row = [None, now, GAP, item.agent, "", now_ns // 10**9, "", data]
            self._undated.setdefault(item.stream, []).append(row)
            self._gaps += 1
            self._lost += item.count or 0
            self._bytes += 200 + len(data)
        else:
            agent, stream, seq, time_ns, schema, severity, values, relay = item
            schema = schema[:MAX_SCHEMA] or "?"
            # A clock that is ahead must not pin its events to the top of the timeline.
            at = min(time_ns // 1000, now)
            words = " ".join([f"{name}={value}" for name, value in values.items()])
            text = f"{agent} {schema} {words[:MAX_TEXT]}".casefold()
            data = pack([stream, seq, time_ns, relay, values])
            row = [None, at, _LEVELS[severity], agent, schema, now_ns // 10**9, text, data]
            if self._undated:
                for gap in self._undated.pop(stream, ()):
                    gap[1] = at  # it belongs just before the event that follows it
            self._bytes += 200 + len(data) + len(text)
        self._rows.append(row)

    async def save(self, positions: list[Position]) -> bool:
        """Store what was added, with the place that it reaches. False if neither was stored."""
        if not self._rows and positions == self.positions:
            return True
        rows, size, gaps, lost = self._rows[:], self._bytes, self._gaps, self._lost
        self._undated.clear()
        moved = set(positions).difference(self.positions)
        changed = [
            p._replace(next=min(p.next, _MOST), doubted_from=min(p.doubted_from, _MOST))
            for p in positions
            if p in moved
        ]
        ended = {p.stream for p in self.positions} - {p.stream for p in positions}

        def work(db: sqlite3.Connection) -> None:
            for number, row in enumerate(rows, self._last_id + 1):
                row[0] = number
            insert(db, "INSERT INTO events", rows)
            set_fact(db, "last_id", self._last_id + len(rows))
            insert(db, "INSERT INTO positions", changed, _ADVANCE)
            db.executemany("DELETE FROM positions WHERE stream = ?", [[each] for each in ended])

        try:
            await self.database.write(work)
        except HistoryError:
            return False
        del self._rows[: len(rows)]
        self._bytes, self._gaps, self._lost = (
            self._bytes - size,
            self._gaps - gaps,
            self._lost - lost,
        )
        self._last_id += len(rows)
        self.recorded += len(rows) - gaps
        self.gaps += gaps
        self.lost += lost
        self.positions = positions
        if rows:
            self.on_stored()
        return True

    async def trim(self, age: float, most_bytes: int, now: float) -> None:
        """Delete what arrived first, in short transactions. Raises HistoryError."""

        def work(db: sqlite3.Connection) -> int:
            first, stride = self._first_id, max(1, min(10_000, self.stored // 20))
            last = min(first + stride - 1, self._last_id)
            if used_bytes(db) <= most_bytes:
                old = "SELECT max(id) FROM events WHERE id BETWEEN ? AND ? AND received < ?"
                last = db.execute(old, [first, last, now - age]).fetchone()[0] or 0
            return db.execute("DELETE FROM events WHERE id <= ?", [last]).rowcount

        while True:
            deleted = await self.database.write(work, "trim")
            self._first_id += deleted
            self.evicted += deleted
            if not deleted:
                break
        await self.database.shrink()
