"""Finding a daemon by pid, pid file or name. A locator may block, so it is run off the loop."""

import contextlib
import os
import re
import time
from collections.abc import Callable

from . import procfs
from .files import open_regular
from .settings import DaemonSettings

#: Returns the daemon's pid. If there is none it returns None, or raises Absent to say why.
Locate = Callable[[], int | None]

#: File systems round times down, by up to this much.
_CLOCK_SLACK = 2.0
_COMM_LENGTH = 15


class Absent(Exception):
    """The daemon is not running, and the message says how that is known."""


def _living(pid: int) -> procfs.Stat:
    try:
        status, stat = procfs.status(pid), procfs.stat(pid)
    except (FileNotFoundError, ProcessLookupError):
        try:
            os.kill(pid, 0)
        except PermissionError:
            raise PermissionError(f"/proc hides process {pid} from this user") from None
        except ProcessLookupError:
            pass
        raise Absent(f"there is no process {pid}") from None
    if status.dead:
        raise Absent(f"process {pid} is a zombie")
    if status.process != pid:
        raise Absent(f"{pid} is a thread of process {status.process}")
    return stat


class ByPid:
    """The process that has the pid at the first look, and never another."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._start: int | None = None

    def __call__(self) -> int:
        try:
            start = _living(self._pid).start
        except Absent:
            self._start = -1 if self._start is None else self._start
            raise
        if self._start not in (None, start):
            raise Absent(f"pid {self._pid} now belongs to another process")
        self._start = start
        return self._pid


class ByPidFile:
    def __init__(self, path: str) -> None:
        self._path = path
        #: The version of the file that was last believed, and the start time that it meant.
        self._believed: tuple[object, int] = (None, 0)

    def __call__(self) -> int:
        with open_regular(self._path) as file:
            text, info = file.read(4096), os.fstat(file.fileno())
        # PostgreSQL and others put more after the first line.
        match = re.match(rb"(?:\xef\xbb\xbf)?\s*0*([1-9]\d{0,6})(?!\S)", text)
        if not match:
            raise Absent(f"{self._path} does not begin with a pid")
        pid = int(match[1])
        try:
            stat = _living(pid)
        except Absent as reason:
            raise Absent(f"{self._path} is stale: {reason}") from None
        version = (pid, info.st_ino, info.st_mtime_ns)
        if version == self._believed[0]:
            stale = stat.start != self._believed[1]  # which a step of the clock cannot upset
        else:
            stale = time.time() - stat.age > info.st_mtime + _CLOCK_SLACK
        if stale:
            raise Absent(f"{self._path} is stale: process {pid} started after it was written")
        self._believed = version, stat.start
        return pid


class Names:
    """The process table's names. Daemons that are missing at the same time share one scan."""

    def __init__(self) -> None:
        self._table: dict[bytes, list[int]] = {}
        self._good_until = 0.0

    def pids(self, name: bytes) -> list[int]:
        if time.monotonic() >= self._good_until:
            began = time.thread_time()
            table: dict[bytes, list[int]] = {}
            for pid in procfs.pids():
                with contextlib.suppress(OSError):
                    table.setdefault(procfs.read(pid, "comm", 80)[:-1], []).append(pid)
            # However long the table, scanning takes at most 0.5% of a core.
            rest = min(200 * (time.thread_time() - began), 30)
            self._table, self._good_until = table, time.monotonic() + rest
        return self._table.get(name[:_COMM_LENGTH], [])

    def expire(self) -> None:
        self._good_until = 0.0


class ByName:
    """The oldest process of that name, which is the parent where there are workers."""

    def __init__(self, name: str, names: Names) -> None:
        self._name, self._names = name, names
        self._found: tuple[int, int] | None = None

    def __call__(self) -> int:
        if self._found:
            with contextlib.suppress(Absent):
                if _living(self._found[1]).start == self._found[0]:
                    return self._found[1]
            self._found = None
            self._names.expire()
        candidates = []
        for pid in self._names.pids(os.fsencode(self._name)):
            with contextlib.suppress(Absent, OSError):
                if self._matches(pid):
                    candidates.append((_living(pid).start, pid))
        if not candidates:
            raise Absent(f"no process is named {self._name!r}")
        self._found = min(candidates)
        return self._found[1]

    def _matches(self, pid: int) -> bool:
        name = os.fsencode(self._name)
        if procfs.read(pid, "comm", 80)[:-1] != name[:_COMM_LENGTH]:
            return False
        # The kernel cuts names. A script's comes after its interpreter and an option.
        return len(name) <= _COMM_LENGTH or any(
            os.path.basename(word) == self._name for word in procfs.command(pid)[:3]
        )


def locator(settings: DaemonSettings, names: Names) -> Locate:
    if settings.pid is not None:
        return ByPid(settings.pid)
    if settings.pid_file is not None:
        return ByPidFile(settings.pid_file)
    return ByName(str(settings.process), names)
