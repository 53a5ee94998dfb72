"""Keeps a mirror level with the file.

The schedd only appends, until it compacts: then it renames a new file into place. The old one is
read to its end first. The new one goes into a table of its own, which takes over when it is whole.
Every touch of the disk goes through ``offload``, one at a time, so a hung disk holds one thread.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import trio

from ...process.files import open_regular
from ...process.lanes import Offload
from .mirror import Mirror
from .records import DamageError, Parser
from .table import Change, Stage, Table, differences

PIECE_BYTES = 256 * 1024
_SEAM_BYTES = 256
#: The least time between two looks, however often it is poked.
_REST = 0.02
_RETRY_BYTES_A_SECOND = 2_000_000


class Listener(Protocol):
    async def changed(self, changes: list[Change], inferred: bool = False) -> None:
        """``inferred`` changes were found by comparing two tables. It may take its time."""

    def missed(self, cause: str) -> None:
        """Changes may have come and gone unseen."""

    def level(self) -> None:
        """The mirror has caught up with the file."""

    def failed(self, error: OSError | DamageError) -> None: ...


class Piece(NamedTuple):
    data: bytes
    written: float
    #: The path names another file now.
    replaced: bool
    #: The file is no longer what has been read of it.
    rewritten: bool = False


class Source:
    """One file, read from its start. Its methods block."""

    _descriptor: int | None = None

    def __init__(self, path: str) -> None:
        self._path = path
        self._position, self._head, self._seam = 0, b"", b""
        with open_regular(path) as file:
            self._descriptor = os.dup(file.fileno())

    def read(self) -> Piece:
        descriptor, seam = self._descriptor, self._seam
        assert descriptor is not None
        # Asked first: whatever was appended before the rename is then sure to be read.
        replaced = not os.path.samestat(os.stat(self._path), os.fstat(descriptor))
        data = os.pread(descriptor, len(seam) + PIECE_BYTES, self._position - len(seam))
        written = os.fstat(descriptor).st_mtime
        # A file that is cut or copied over may have grown again since, so sizes prove nothing.
        if not data.startswith(seam) or os.pread(descriptor, len(self._head), 0) != self._head:
            return Piece(b"", written, replaced, rewritten=True)
        self._seam, data = data[-_SEAM_BYTES:], data[len(seam) :]
        self._head += data[: _SEAM_BYTES - len(self._head)]
        self._position += len(data)
        return Piece(data, written, replaced)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    # After a cancellation, only the abandoned thread knows when it is done with the descriptor.
    __del__ = close


async def absorb(
    parser: Parser, table: Table, data: bytes, listener: Listener | None = None
) -> None:
    """Apply the transactions that ``data`` completes. Raises DamageError."""
    for edits in parser.feed(data):
        stage: Stage = {}
        for _ in table.prepare(edits, stage):
            await trio.lowlevel.checkpoint()
        if listener is None:
            table.load(stage)
        elif changes := table.commit(stage):
            await listener.changed(changes)


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Follower:
    def __init__(
        self, mirror: Mirror, offload: Offload, path: str, listener: Listener, interval: float
    ) -> None:
        self._mirror, self._offload, self._path = mirror, offload, path
        self._listener, self._interval = listener, interval
        #: When the disk was asked something that it has not answered yet, on trio's clock.
        self.waiting_since: float | None = None
        # Why the next file may not begin where the last ended, or else the number that it needs.
        self._break: str | None = "the sidecar was not following the queue"
        self._sequence: int | None = None

    async def _disk(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.waiting_since = trio.current_time()
        try:
            return await self._offload(functools.partial(function, *arguments))
        finally:
            self.waiting_since = None

    async def run(self) -> None:
        while True:
            version = await self._disk(_version, self._path)
            try:
                source = await self._disk(Source, self._path)
                try:
                    await self._follow(source)
                except (OSError, DamageError):
                    await self._disk(source.close)
                    raise
                await self._disk(source.close)  # the last close of a large file can be slow
            except (OSError, DamageError) as error:
                self._break = self._break or "the queue could not be read for a time"
                self._listener.failed(error)
                if isinstance(error, DamageError):
                    # The schedd may still be appending, and each try reads from the start.
                    await trio.sleep(version[1] / _RETRY_BYTES_A_SECOND if version else 0)
                    while await self._disk(_version, self._path) == version:
                        await trio.sleep(self._interval)
                else:
                    await self._rest()

    async def _follow(self, source: Source) -> None:
        """Returns when the file has to be opened again."""
        mirror, parser, live = self._mirror, Parser(), False
        table = Table(mirror.table)
        # Unlike the schedd's rename, a copy or a repair can be seen half done.
        settled = self._break is None or not mirror.loaded
        while True:
            mirror.poked = trio.Event()
            piece: Piece = await self._disk(source.read)
            if piece.rewritten:
                self._break = self._break or "the queue's file was cut or written over"
                await trio.sleep(_REST)
                return
            await absorb(parser, table, piece.data, self._listener if live else None)
            if len(piece.data) == PIECE_BYTES:
                continue
            if not parser.recognised:
                raise OSError("there is no record in it")
            if not live and not settled:
                settled = True
                await trio.sleep(self._interval)
                continue
            mirror.written, mirror.checked = piece.written, time.monotonic()
            if not live:
                live = parser.singly = True
                mirror.created = parser.created
                await self._take_over(table, parser.sequence)
            self._listener.level()
            if piece.replaced:
                return
            await self._rest()

    async def _take_over(self, table: Table, sequence: int | None) -> None:
        mirror = self._mirror
        earlier = mirror.table if mirror.loaded else None
        mirror.table, mirror.loaded, table.earlier = table, True, None
        if self._break or sequence is None or sequence - 1 != self._sequence:
            self._listener.missed(self._break or "the queue's file is not the next compaction")
        self._break, self._sequence = None, sequence
        for changes in differences(earlier, table) if earlier else ():
            await self._listener.changed(changes, inferred=True)
            await trio.lowlevel.checkpoint()

    async def _rest(self) -> None:
        with trio.move_on_after(self._interval * (10 if self._mirror.pushed else 1)):
            await trio.sleep(_REST)
            await self._mirror.poked.wait()
