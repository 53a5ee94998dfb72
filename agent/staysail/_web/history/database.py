"""One SQLite file: its version, its one writer, and its readers, all on worker threads."""

import contextlib
import itertools
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import trio

from ..._errors import ConfigError, InvalidValueError, ProtocolError
from ..._journal.stream import open_private
from .records import HistoryError

T = TypeVar("T")

logger = logging.getLogger("staysail.web")

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Stay")
#: No query runs for longer.
QUERY_SECONDS = 10.0
_ROWS_AT_ONCE = 1024
# SQLite does not checksum its pages, so damage can also show as a value that cannot be decoded.
_UNSOUND = (sqlite3.Error, OSError, ProtocolError, ValueError, TypeError, LookupError)


def insert(
    db: sqlite3.Connection, head: str, rows: Sequence[Sequence[Any]], tail: str = ""
) -> None:
    """Like ``executemany``, which gives up the GIL for each row and so starves by a busy loop."""
    done = 0
    while done < len(rows):
        # Powers of two, so that a few prepared statements serve every count.
        count = min(_ROWS_AT_ONCE, 1 << (len(rows) - done).bit_length() - 1)
        places = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        values = list(itertools.chain.from_iterable(rows[done : done + count]))
        db.execute(f"{head} VALUES {places} {tail}", values)
        done += count


def get_fact(db: sqlite3.Connection, name: str, default: Any = 0) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
    return row[0] if row else default


def set_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])


def used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        int(db.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


class Database:
    """Opening blocks, and raises ConfigError. ``problem`` says why it does not work, if so."""

    def __init__(self, path: str, tables: str, load: Callable[[sqlite3.Connection], None]) -> None:
        self.path = path
        self._failures: dict[str, str] = {}
        self._writing = trio.CapacityLimiter(1)
        self._reading = trio.CapacityLimiter(3)
        with contextlib.ExitStack() as undo:
            try:
                if not os.path.exists(path):
                    open_private(path, os.O_WRONLY | os.O_CREAT).close()
                new = self._check()
                self._db = db = self._connect("rw")
                undo.callback(db.close)
                if new:
                    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("PRAGMA synchronous = FULL")
                db.execute("PRAGMA secure_delete = OFF")
                db.execute("PRAGMA cache_size = -16000")
                db.execute("PRAGMA journal_size_limit = 8000000")
                if new:
                    db.executescript(
                        f"BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                        f"PRAGMA user_version = {VERSION};"
                        f"CREATE TABLE facts (name TEXT PRIMARY KEY, value); {tables} COMMIT;"
                    )
                self._transact(load)
            except ConfigError:
                raise
            except _UNSOUND as error:
                raise ConfigError(self._explain("open", error)) from error
            undo.pop_all()

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"file:{quote(os.fsencode(os.path.abspath(self.path)))}?mode={mode}"
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    def _check(self) -> bool:
        """Whether it is empty. Read-only, so that a file that we refuse stays as it is."""
        with contextlib.closing(self._connect("ro")) as db:
            try:
                owner = db.execute("PRAGMA application_id").fetchone()[0]
            except sqlite3.OperationalError as error:
                # Only a crash while it was being made leaves a rollback journal.
                if error.sqlite_errorname == "SQLITE_READONLY_ROLLBACK":
                    return True
                raise
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if not (owner or version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
                return True
        if owner != APPLICATION_ID:
            raise ConfigError(f"{self.path} is another program's database; choose another folder")
        if version != VERSION:
            raise ConfigError(
                f"{self.path} has format {version} and this release reads {VERSION}; it is "
                "untouched, so upgrade Staysail or choose another folder"
            )
        return False

    def _explain(self, verb: str, error: Exception) -> str:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or not isinstance(
            error, sqlite3.Error | OSError
        ):
            return (
                f"{self.path} is damaged ({error}); with the server stopped, restore it, or move "
                "it away together with its -wal file to begin a new one"
            )
        return f"cannot {verb} {self.path}: {error}"

    def _failed(self, verb: str, job: str, error: Exception) -> HistoryError:
        problem = self._explain(verb, error)
        if problem not in self._failures.values():
            logger.error("%s", problem)
        self._failures[job] = problem
        return HistoryError(problem)

    @property
    def problem(self) -> str:
        return next(iter(self._failures.values()), "")

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        db = self._db
        db.execute("BEGIN IMMEDIATE")
        try:
            result = work(db)
            self.size = used_bytes(db)
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
        return result

    async def write(self, work: Callable[[sqlite3.Connection], T], job: str = "write") -> T:
        """All of it or none; raises HistoryError. Once it has begun, it is not cancelled.

        A failure stays in ``problem`` until the same ``job`` succeeds.
        """
        try:
            result = await trio.to_thread.run_sync(self._transact, work, limiter=self._writing)
        except _UNSOUND as error:
            raise self._failed("write", job, error) from error
        if self._failures.pop(job, "") and not self._failures:
            logger.warning("%s can be written again", self.path)
        return result

    async def shrink(self) -> None:
        """Give some free pages back to the file system."""
        with contextlib.suppress(sqlite3.Error):  # the next write will name the cause
            await trio.to_thread.run_sync(
                self._db.executescript, "PRAGMA incremental_vacuum(4000)", limiter=self._writing
            )

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Work on one snapshot. Raises HistoryError."""

        def run() -> T:
            give_up = time.monotonic() + QUERY_SECONDS
            with contextlib.closing(self._connect("ro")) as db:
                db.set_progress_handler(lambda: time.monotonic() > give_up, 500_000)
                db.execute("BEGIN")
                return work(db)

        try:
            return await trio.to_thread.run_sync(run, limiter=self._reading)
        except InvalidValueError:
            raise
        except _UNSOUND as error:
            problem = self._explain("read", error)
            if "is damaged" in problem:
                raise self._failed("read", "read", error) from error
            raise HistoryError(problem) from error

    def close(self) -> None:
        self._db.close()
