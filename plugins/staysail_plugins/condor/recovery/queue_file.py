"""Reads the queue, and replaces it with itself plus one transaction.

The file is never written in place. The backup, the record and the new queue are whole and synced
before one rename, so after a crash the schedd finds either the old queue or the new one. A torn
tail is left out of the new one: the schedd ignores it, but our 106 would commit it.
"""

import contextlib
import errno
import fcntl
import glob
import itertools
import os
import time
from collections.abc import Iterator

from staysail import FailedError, OutcomeUnknownError

from ...process.files import open_regular
from ..queue import DamageError, Mirror, Parser
from ..queue.follower import PIECE_BYTES, absorb
from . import files
from .exclusion import Guard, Lease
from .plans import Plan
from .undoing import SUFFIX, Record


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _pieces(descriptor: int, size: int) -> Iterator[bytes]:
    position = 0
    while position < size:
        if not (piece := os.pread(descriptor, min(PIECE_BYTES, size - position), position)):
            raise OSError(errno.EIO, "the queue has been cut")
        position += len(piece)
        yield piece


class QueueFile:
    """Its methods raise FailedError, which means that the queue is as it was."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.mirror, self.parser = Mirror(), Parser()
        self._read = (0, 0, 0)

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        with open_regular(self.path) as file:
            yield file.fileno()

    async def read(self) -> None:
        try:
            with self._open() as descriptor:
                self._read = _version(os.fstat(descriptor))
                for piece in _pieces(descriptor, self._read[1]):
                    await absorb(self.parser, self.mirror.table, piece)
        except OSError as error:
            raise FailedError("no-queue", f"cannot read {self.path}: {error.strerror}") from None
        except DamageError as error:
            raise FailedError("damaged-queue", f"{self.path} is damaged at {error}") from None
        self.mirror.loaded = True

    def prove(self, guard: Guard) -> None:
        """That a repair could be written now."""
        try:
            guard.prove()
            with self._open() as descriptor:
                Lease(descriptor, self.path)
        except OSError as error:
            raise FailedError("no-access", f"cannot tell if a schedd runs: {error}") from None

    def apply(self, plan: Plan, guard: Guard, backups: str | None = None) -> str:
        """Returns the backup's path. After the rename, errors are OutcomeUnknownError."""
        backup, renamed = self._backup_path(backups), False
        try:
            with guard.held(), self._alone(), self._open() as descriptor:
                lease = Lease(descriptor, self.path)
                self._check(lease)
                new = itertools.chain(_pieces(descriptor, self.parser.offset), [plan.transaction()])
                record = Record(self.path, self.parser.sequence, plan.changes)
                files.write(backup, _pieces(descriptor, self._read[1]), self.path)
                files.write(backup + SUFFIX, [record.encode()], self.path)
                with files.staged(self.path, new, self.path) as temporary:
                    guard.prove()
                    self._check(lease)
                    os.rename(temporary, self.path)
                    renamed = True
                files.sync_folder(self.path)
                # A schedd that got at the old file will compact it over the new one.
                if lease.broken:
                    raise FailedError("schedd-running", "a schedd started at that moment")
                guard.prove()
        except (OSError, FailedError) as error:
            if renamed:
                message = f"the repair was written, but may not last; check the jobs: {error}"
                raise OutcomeUnknownError("unsure", f"{message} (backup: {backup})") from None
            for each in (backup, backup + SUFFIX):
                with contextlib.suppress(OSError):
                    os.unlink(each)
            code = error.code if isinstance(error, FailedError) else "cannot-write"
            raise FailedError(code, f"nothing was changed: {error}") from None
        return backup

    def _check(self, lease: Lease) -> None:
        if lease.broken:
            raise FailedError("schedd-running", "a schedd is opening the queue")
        if _version(os.stat(self.path)) != self._read:
            raise FailedError("queue-changed", "the queue has changed since the dry run")

    def _backup_path(self, folder: str | None) -> str:
        usual, name = os.path.split(self.path)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = f"{name}.repair-{stamp}-{os.urandom(3).hex()}"
        return os.path.join(os.path.abspath(folder or usual), name)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps another repair out, and clears up after one that was killed."""
        folder, name = os.path.split(self.path)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FailedError("busy", "another repair is being written") from None
            for each in glob.glob(f".{glob.escape(name)}*.staysail-*~", root_dir=folder):
                os.unlink(os.path.join(folder, each))
            yield
        finally:
            os.close(descriptor)
