"""The stored fleet: agents, their schemas and last objects, samples, and marks.

Changes wait in memory and are written together. While the file cannot be written they go on
waiting; samples beyond a limit are dropped, counted, and marked on the charts.
"""

import contextlib
import dataclasses
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgpack
import trio

from ..._protocol.messages import as_map, from_map
from ..._protocol.packing import pack
from ...console import AgentInfo, Schema, State
from . import tiers
from .codec import unpack_trusted
from .database import Database, get_fact, set_fact
from .records import HistoryError

PENDING_BYTES = 16 * 10**6
#: A mark's agent, if it is about us.
US = ""
_ALIVE_INTERVAL = 5.0
_MAX_MARKS = 200_000

_TABLES = f"""
CREATE TABLE agents (name TEXT PRIMARY KEY, data BLOB);
CREATE TABLE schemas (user TEXT, name TEXT, version TEXT, data BLOB,
    PRIMARY KEY (user, name, version));
CREATE TABLE objects (agent TEXT, schema TEXT, confirmed REAL, cut INTEGER, data BLOB,
    PRIMARY KEY (agent, schema));
CREATE TABLE marks (agent TEXT, kind TEXT, start REAL, end REAL);
CREATE INDEX marks_by_agent ON marks (agent, start);
{tiers.TABLES}
"""
_INFO = [field.name for field in dataclasses.fields(AgentInfo)]

SchemaId = tuple[str, str, str]  # its user, name and version


class StoredAgent(NamedTuple):
    info: AgentInfo
    since: float
    classes: dict[str, Sequence[str]]  # the versions of each
    events: dict[str, Sequence[str]]
    served: list[str]


class StoredTable(NamedTuple):
    agent: str
    schema: str
    confirmed: float
    cut: bool
    rows: dict[bytes, bytes]


class FleetStore:
    """Opening blocks, and raises ConfigError. The ``loaded_`` members are for their one reader."""

    def __init__(self, path: str) -> None:
        self.dropped_samples = 0
        self.crowded = False  # too large even with no samples
        #: Grows when samples are lost, after which every level must be stored again.
        self.losses = 0
        self._changes: dict[object, Callable[[sqlite3.Connection], object]] = {}
        self._samples: list[tiers.Row] = []
        self._sample_bytes = 0
        self._dropping = False
        self._written = 0.0
        self._flushing = trio.Lock()
        self.database = Database(path, _TABLES, self._load)

    def _load(self, db: sqlite3.Connection) -> None:
        self.loaded_agents = []
        for (data,) in db.execute("SELECT data FROM agents"):
            fields, *rest = unpack_trusted(data)
            fields |= {"state": State(fields["state"]), "schemas": tuple(fields["schemas"])}
            self.loaded_agents.append(StoredAgent(AgentInfo(**fields), *rest))
        self.loaded_schemas = {
            (user, name, version): (from_map(Schema, unpack_trusted(data)), len(data))
            for user, name, version, data in db.execute("SELECT * FROM schemas")
        }
        self.loaded_tables = [
            StoredTable(agent, schema, at, bool(cut), msgpack.unpackb(data))
            for agent, schema, at, cut, data in db.execute("SELECT * FROM objects")
        ]
        now = time.time()
        if alive := get_fact(db, "alive"):
            _end_marks(db, US, alive)
            db.execute("INSERT INTO marks VALUES (?, 'not-running', ?, ?)", [US, alive, now])
        set_fact(db, "alive", now)

    def remembered(self) -> list[AgentInfo]:
        return [stored.info for stored in self.loaded_agents]

    def _later(self, slot: object, change: Callable[[sqlite3.Connection], object]) -> None:
        self._changes.pop(slot, None)
        self._changes[slot] = change

    def _execute(self, slot: object, statement: str, *values: Any) -> None:
        self._later(slot, lambda db: db.execute(statement, values))

    def put_agent(self, stored: StoredAgent) -> None:
        fields = {name: getattr(stored.info, name) for name in _INFO}
        data = pack([fields | {"state": str(stored.info.state)}, *stored[1:]])
        name = stored.info.name
        self._execute(("agent", name), "REPLACE INTO agents VALUES (?, ?)", name, data)

    def drop_agent(self, name: str) -> None:
        self._execute(("agent", name), "DELETE FROM agents WHERE name = ?", name)
        self._execute(("marks", name), "DELETE FROM marks WHERE agent = ?", name)

    def put_schema(self, identity: SchemaId, schema: Schema) -> int:
        """Returns its size."""
        data = pack(as_map(schema))
        self._execute(identity, "REPLACE INTO schemas VALUES (?, ?, ?, ?)", *identity, data)
        return len(data)

    def drop_schema(self, identity: SchemaId) -> None:
        where = "user = ? AND name = ? AND version = ?"
        self._execute(identity, f"DELETE FROM schemas WHERE {where}", *identity)

    def put_table(self, table: StoredTable) -> None:
        """Its rows must not change afterwards."""
        statement = "REPLACE INTO objects VALUES (?, ?, ?, ?, ?)"
        self._later(
            (table.agent, table.schema, None),
            lambda db: db.execute(statement, [*table[:4], msgpack.packb(table.rows)]),
        )

    def drop_table(self, agent: str, schema: str) -> None:
        statement = "DELETE FROM objects WHERE agent = ? AND schema = ?"
        self._execute((agent, schema, None), statement, agent, schema)

    def mark(self, agent: str, kind: str, start: float, end: float | None = None) -> None:
        self._execute(object(), "INSERT INTO marks VALUES (?, ?, ?, ?)", agent, kind, start, end)

    def end_marks(self, agent: str, end: float, kind: str = "%") -> None:
        self._later(object(), lambda db: _end_marks(db, agent, end, kind))

    def add_samples(self, rows: list[tiers.Row]) -> None:
        if self._sample_bytes < PENDING_BYTES:
            self._samples += rows
            self._sample_bytes += sum(200 + len(row[3]) for row in rows)
        elif rows:
            self.dropped_samples += len(rows)
            if not self._dropping:
                self._dropping = True
                self.mark(US, "not-recorded", time.time())

    async def flush(self, *, last: bool = False) -> None:
        """Write what waits. A failure shows as the database's ``problem``."""
        async with self._flushing:
            changes, samples, size = dict(self._changes), self._samples[:], self._sample_bytes
            now = time.time()
            if not (changes or samples or last or abs(now - self._written) > _ALIVE_INTERVAL):
                return

            def work(db: sqlite3.Connection) -> None:
                for change in changes.values():
                    change(db)
                tiers.append(db, samples)
                set_fact(db, "alive", now)

            with contextlib.suppress(HistoryError):
                await self.database.write(work)
                for slot, change in changes.items():
                    if self._changes.get(slot) is change:
                        del self._changes[slot]
                del self._samples[: len(samples)]
                self._sample_bytes -= size
                self._written = now
                if self._dropping:
                    self._dropping = False
                    self.losses += 1
                    self.end_marks(US, time.time(), "not-recorded")

    async def trim(self, age: float, most_bytes: int, now: float) -> None:
        """Downsample and expire, in short transactions. Raises HistoryError."""

        def drop_marks(db: sqlite3.Connection) -> None:
            db.execute(
                "DELETE FROM marks WHERE end < ? OR (end IS NOT NULL AND "
                "rowid < (SELECT max(rowid) FROM marks) - ?)",
                [now - age, _MAX_MARKS],
            )

        def step(db: sqlite3.Connection) -> bool:
            return tiers.expire(db, now, age, most_bytes) or tiers.downsample(db, now)

        await self.database.write(drop_marks, "trim")
        while await self.database.write(step, "trim"):
            pass
        self.crowded = self.database.size > most_bytes
        await self.database.shrink()


def _end_marks(db: sqlite3.Connection, agent: str, end: float, kind: str = "%") -> None:
    db.execute(
        "UPDATE marks SET end = max(start, ?) WHERE agent = ? AND end IS NULL AND kind LIKE ?",
        [end, agent, kind],
    )
