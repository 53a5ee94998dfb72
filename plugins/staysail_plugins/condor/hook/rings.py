"""Drains the daemons' rings. While a daemon is quiet, its reader sleeps in the kernel."""

import fcntl
import mmap
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

import trio

from .compiler import build_id
from .records import Change, Decoder, Lifecycle, Refused

DAEMONS = ("schedd", "collector")
#: How often to look for a ring that nobody writes to.
_LOOK_SECONDS = 1.0
#: The rest after each read. A burst becomes one change, and its writes have nobody to wake.
_REST_SECONDS = 0.02


def ring_path(folder: Path, daemon: str) -> Path:
    return folder / f"staysail-{daemon.upper()}.ring"


async def follow(folder: Path, deliver: Callable[[Change], object]) -> None:
    """Call *deliver* with each change, until cancelled. *folder* is HTCondor's ``LOCK``.

    With no plugin loaded, nothing is ever delivered.
    """
    async with trio.open_nursery() as nursery:
        for daemon in DAEMONS:
            nursery.start_soon(_Reader(ring_path(folder, daemon), daemon, deliver).run)


class _Reader:
    def __init__(self, path: Path, daemon: str, deliver: Callable[[Change], object]) -> None:
        self._path, self._daemon, self._deliver = path, daemon, deliver
        self._decoder = Decoder(daemon, build_id())
        self._refusal: Refused | None = None

    async def run(self) -> NoReturn:
        while True:
            try:
                ring = _open(self._path)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):
                    reason = f"cannot read {self._path}: {error.strerror or error}"
                    self._tell([Refused(self._daemon, reason)])
                await trio.sleep(_LOOK_SECONDS)
                continue
            try:
                await self._drain(ring)
            finally:
                os.close(ring)
            self._tell(self._decoder.end())

    async def _drain(self, ring: int) -> None:
        """Return when there is no writer. The next one may make a new pipe."""
        with trio.move_on_after(_LOOK_SECONDS):
            await trio.lowlevel.wait_readable(ring)
        while True:
            size = fcntl.fcntl(ring, fcntl.F_GETPIPE_SZ)
            try:
                # One read empties it, so a ring that has been full is still full now.
                data = os.read(ring, size)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(ring)
                continue
            if not data:
                return
            self._tell(self._decoder.feed(data, full=len(data) > size - mmap.PAGESIZE))
            await trio.sleep(_REST_SECONDS)

    def _tell(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if isinstance(change, Refused):
                if change == self._refusal:
                    continue
                self._refusal = change
            elif isinstance(change, Lifecycle):
                self._refusal = None
            self._deliver(change)


def _open(path: Path) -> int:
    # The folder is not root's. Look first, as merely opening a device can have effects.
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        found = os.fstat(handle)
        if not stat.S_ISFIFO(found.st_mode) or found.st_mode & 0o077:
            raise OSError("it is not a private pipe; remove it, and restart the daemon")
        if found.st_uid not in (0, os.geteuid(), path.parent.stat().st_uid):
            raise OSError("it is not the daemon's own; remove it, and restart the daemon")
        ring = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
    finally:
        os.close(handle)
    try:
        fcntl.flock(ring, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(ring)
        raise OSError("another sidecar is reading it") from error
    return ring
