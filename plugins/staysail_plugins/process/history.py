"""A short memory of the process table, because whoever sent a signal is often gone at once.

Everything here reads ``/proc``, which can hang, so call it on a thread that can be abandoned.
"""

import contextlib
import os
import threading
import time
from collections import deque
from typing import NamedTuple

_MAX_ARGV_BYTES = 8192
_MAX_DEPARTED = 4096
_KEEP_SECONDS = 300.0
_MAX_ANCESTORS = 8


class Sighting(NamedTuple):
    """``argv`` is as the process has it. Mask it before it is shown."""

    pid: int
    parent: int
    uid: int
    started: float  # seconds after boot
    argv: tuple[str, ...]


def _read(pid: int) -> tuple[Sighting, bool] | None:
    """The process, and whether it still has its arguments. A zombie has only its name."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(4096).rpartition(b")")
        with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            uid = int(file.read(4096).partition(b"\nUid:")[2].split()[0])
        with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            line = file.read(_MAX_ARGV_BYTES)
        fields = tail.split()
        parent, started = int(fields[1]), int(fields[19]) / os.sysconf("SC_CLK_TCK")
    except (OSError, IndexError, ValueError):
        return None
    words = line.rstrip(b"\0").split(b"\0") if line else [b"[%s]" % head.partition(b"(")[2]]
    return Sighting(pid, parent, uid, started, tuple(map(os.fsdecode, words))), bool(line)


class History:
    """Call ``sample`` about once a second. Any thread may use it.

    It keeps up to 4,096 departed processes for five minutes. One that lives between two samples
    is never seen.
    """

    def __init__(self) -> None:
        self._present: dict[int, Sighting] = {}
        self._fresh: set[int] = set()
        self._departed: deque[tuple[float, Sighting]] = deque(maxlen=_MAX_DEPARTED)
        self._lock = threading.Lock()

    def sample(self) -> None:
        """One listing of ``/proc``, and a read of only the processes that are new."""
        pids: set[int] = set()
        with contextlib.suppress(OSError):
            pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        with self._lock:
            new = pids - self._present.keys()
            # Read twice: the first look may have come between its fork and its exec.
            due, self._fresh = new | (self._fresh & pids), new
        seen = [sighting for pid in due if (sighting := self._look(pid))]
        now = time.monotonic()
        with self._lock:
            for pid in self._present.keys() - pids:
                self._departed.append((now, self._present.pop(pid)))
            self._present.update((sighting.pid, sighting) for sighting in seen)
            while self._departed and self._departed[0][0] < now - _KEEP_SECONDS:
                self._departed.popleft()

    def _look(self, pid: int) -> Sighting | None:
        if (found := _read(pid)) is None:
            return None
        sighting, whole = found
        known = self._present.get(pid)
        return known if known and not whole and known.started == sighting.started else sighting

    def _remembered(self) -> list[Sighting]:
        with self._lock:
            known = [*self._present.values(), *(sighting for _, sighting in self._departed)]
        return sorted(known, key=lambda sighting: (sighting.started, sighting.pid), reverse=True)

    def identify(self, pid: int, uid: int | None = None) -> Sighting | None:
        """Who has this pid, or else who had it last with the real user id ``uid``."""
        return self._look(pid) or next(
            (each for each in self._remembered() if each.pid == pid and uid in (None, each.uid)),
            None,
        )

    def ancestors(self, sighting: Sighting) -> list[Sighting]:
        """Its parent first."""
        found: list[Sighting] = []
        while sighting.parent and len(found) < _MAX_ANCESTORS:
            parent = self.identify(sighting.parent)
            if parent is None or parent.started > sighting.started:  # the pid has been reused
                break
            found.append(sighting := parent)
        return found

    def newest(self, uid: int, count: int = 5) -> list[Sighting]:
        """The user's latest processes, dead or alive: the suspects, if a sender was never seen."""
        own = os.getpid()
        return [
            each
            for each in self._remembered()
            if each.uid == uid and own not in (each.pid, each.parent) and each.argv[0][:1] != "["
        ][:count]
