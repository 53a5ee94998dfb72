"""Turns the bytes of a ring into changes. No I/O.

The sidecar may be root and the writer is not, so nothing here is trusted. A record holds only
numbers, and the most that one can bring about is a fresh look at the queue or the collector.
"""

import struct
from collections import deque
from dataclasses import dataclass
from typing import Literal

#: Build, number, pid, kind and command, as in plugin.cpp.
RECORD = struct.Struct("=IIiHH")
STARTED, STOPPED, QUEUE, AD = range(1, 5)

# HTCondor's commands that update, merge and invalidate each type of ad.
_COMMANDS = {
    "Machine": (0, 13, 60, 73),
    "Scheduler": (1, 14),
    "DaemonMaster": (2, 15),
    "Submitter": (11, 18, 80),
    "Collector": (19, 21),
    "Negotiator": (49, 51),
    "Grid": (70, 72),
}
_AD_TYPES = {command: name for name, commands in _COMMANDS.items() for command in commands}

State = Literal["started", "found", "stopped", "died", "gone"]


@dataclass(frozen=True)
class Lifecycle:
    """``found`` is a daemon whose start was not seen, and ``gone`` one whose end was not."""

    daemon: str
    state: State
    pid: int

    @property
    def pushing(self) -> bool:
        """Whether the daemon's changes will be told from now on."""
        return self.state in ("started", "found")


@dataclass(frozen=True)
class QueueChanged:
    """A transaction was committed. The schedd may not have flushed it to job_queue.log yet."""


@dataclass(frozen=True)
class AdUpdated:
    """The schedd sent an ad whose MyType is ``type``, or the collector took or dropped one."""

    daemon: str
    type: str


@dataclass(frozen=True)
class Overflowed:
    """Changes were missed: look at everything again."""

    daemon: str


@dataclass(frozen=True)
class Refused:
    """The ring cannot be used, so poll. A later `Lifecycle` that is pushing ends that."""

    daemon: str
    reason: str


Change = Lifecycle | QueueChanged | AdUpdated | Overflowed | Refused


class Decoder:
    """Follows one daemon's ring through the daemon's restarts."""

    def __init__(self, daemon: str, build: int) -> None:
        self._daemon, self._build = daemon, build
        self._pid: int | None = None
        self._number = 0
        self._running = False
        self._saw_all = True

    def feed(self, data: bytes, *, full: bool = False) -> list[Change]:
        """Decode all that the ring held. Like changes merge, so the list is short whatever it was.

        A ``full`` ring may have turned records away, with none after them to show the gap.
        """
        if len(data) % RECORD.size:
            return self._refuse()
        # No daemon restarts this often between two reads.
        lives: deque[Change] = deque(maxlen=16)
        commands = set()
        missed, queue = full, False
        for build, number, pid, kind, command in RECORD.iter_unpack(data):
            if build != self._build or not STARTED <= kind <= AD or pid <= 0:
                return self._refuse()
            if pid != self._pid or kind == STARTED:
                lives += self.end()
                self._pid, self._running = pid, True
                lives.append(
                    Lifecycle(self._daemon, "started" if kind == STARTED else "found", pid)
                )
            missed |= number != (self._number + 1) % 2**32
            self._number, self._saw_all = number, True
            if kind == QUEUE:
                queue = True
            elif kind == AD:
                commands.add(command)
            elif kind == STOPPED and self._running:
                self._running = False
                lives.append(Lifecycle(self._daemon, "stopped", pid))
        self._saw_all = not full
        found = [*lives, *[Overflowed(self._daemon)] * missed, *[QueueChanged()] * queue]
        types = {_AD_TYPES[command] for command in commands & _AD_TYPES.keys()}
        return found + [AdUpdated(self._daemon, name) for name in sorted(types)]

    def end(self) -> list[Change]:
        """Nobody has the ring open for writing any more."""
        pid, running = self._pid, self._running
        self._pid, self._number, self._running = None, 0, False
        if pid is None or not running:
            return []
        return [Lifecycle(self._daemon, "died" if self._saw_all else "gone", pid)]

    def _refuse(self) -> list[Change]:
        self.end()
        reason = (
            "its records are not of this build of Staysail; "
            f"run 'staysail condor build-plugin' again, and restart the {self._daemon}"
        )
        return [Refused(self._daemon, reason)]
