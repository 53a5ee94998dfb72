"""Keeps a mirror level with the file.

The schedd only appends, until it compacts: then it renames a new file into place. A new file is
read into a table of its own, which replaces the old one only when it is whole. Every touch of the
disk goes through ``offload``, one at a time, so a hung disk holds one thread and nothing else.
"""

import os
import stat
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

import trio

from .mirror import Mirror
from .records import DamageError, Parser
from .table import Change, Stage, Table

Offload = Callable[..., Awaitable[Any]]
#: Is given changes, and whether they were found by comparing two tables. It may take its time.
Report = Callable[[Iterable[Change], bool], Awaitable[None]]

PIECE_BYTES = 256 * 1024
_SEAM_BYTES = 256


class Piece(NamedTuple):
    data: bytes
    written: float
    #: The path names another file now, or this one is no longer what was read so far.
    superseded: bool


class Source:
    """One file, read from its start. Its methods block."""

    def __init__(self, path: str) -> None:
        self._path = path
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        self._file: BinaryIO = open(  # noqa: SIM115
            path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        )
        self._position, self._head, self._seam = 0, b"", b""
        if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            self.close()
            raise OSError("it is not a regular file")

    def read(self) -> Piece:
        descriptor, seam = self._file.fileno(), self._seam
        # Asked first: whatever was appended before the rename is then sure to be read.
        replaced = not os.path.samestat(os.stat(self._path), os.fstat(descriptor))
        data = os.pread(descriptor, len(seam) + PIECE_BYTES, self._position - len(seam))
        written = os.fstat(descriptor).st_mtime
        # A file that is cut or copied over may have grown again since, so sizes prove nothing.
        if not data.startswith(seam) or os.pread(descriptor, len(self._head), 0) != self._head:
            return Piece(b"", written, True)
        self._seam, data = data[-_SEAM_BYTES:], data[len(seam) :]
        self._head += data[: _SEAM_BYTES - len(self._head)]
        self._position += len(data)
        return Piece(data, written, replaced and not data)

    def version(self) -> tuple[int, int, int]:
        status = os.stat(self._path)
        return status.st_ino, status.st_size, status.st_ctime_ns

    def close(self) -> None:
        self._file.close()

    __del__ = lambda self: hasattr(self, "_file") and self.close()  # noqa: E731


async def absorb(parser: Parser, table: Table, data: bytes, report: Report | None = None) -> None:
    """Apply the transactions that ``data`` completes. Raises DamageError."""
    for edits in parser.feed(data):
        stage: Stage = {}
        for _ in table.prepare(edits, stage):
            await trio.lowlevel.checkpoint()
        if (changes := table.commit(stage)) and report:
            await report(changes, False)
