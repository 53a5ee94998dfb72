"""The object and the events that consoles see."""

import os
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

import trio

import staysail
from staysail import FailedError

from . import files, procfs
from .lanes import Lane

T = TypeVar("T")
_TAIL_DEADLINE = 5.0


class Daemon(staysail.Managed, schema="process.daemon"):
    """A watched daemon. It stays while the daemon is down, and follows it through restarts."""

    name: str = staysail.key()
    state: str = staysail.prop(
        default="unknown",
        doc="running, sleeping, uninterruptible, stopped, traced, frozen, down or unknown.",
    )
    pid: int | None = None
    started: datetime | None = None
    command: list[str] = staysail.prop(default_factory=list, doc="With passwords masked.")
    user: str | None = None
    effective_user: str | None = None
    probes: dict[str, str] = staysail.prop(default_factory=dict, doc="ok, pending or the failure.")
    logs: dict[str, str] = staysail.prop(default_factory=dict, doc="ok, or why it is not read.")
    restarts: staysail.Counter = staysail.counter()
    suppressed: staysail.Counter = staysail.counter(doc="Log matches over the rate limit.")

    def __init__(self, name: str, logs: dict[str, tuple[str, Lane]]) -> None:
        super().__init__(name=name)
        self._logs = logs
        self._identity: tuple[int, int] | None = None

    def follow(self, identity: tuple[int, int] | None) -> None:
        """Have the gauges read the process with this pid and start time."""
        self._identity = identity

    def _measure(self, read: Callable[[int], T]) -> T | None:
        if not (identity := self._identity):
            return None
        try:
            value = read(identity[0])
            return value if procfs.stat(identity[0]).start == identity[1] else None
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None

    @staysail.gauge(unit="s")
    def cpu(self) -> float | None:
        """User and system time since it started."""
        return self._measure(lambda pid: procfs.stat(pid).cpu)

    @staysail.gauge(unit="bytes")
    def memory(self) -> int | None:
        """Resident memory."""
        return self._measure(lambda pid: procfs.status(pid).memory)

    @staysail.gauge
    def descriptors(self) -> int | None:
        return self._measure(lambda pid: len(os.listdir(f"/proc/{pid}/fd")))

    @staysail.gauge
    def threads(self) -> int | None:
        return self._measure(lambda pid: procfs.status(pid).threads)

    @staysail.gauge
    def children(self) -> list[int] | None:
        """The pids of its direct children."""
        return self._measure(procfs.children)

    @staysail.method
    async def tail(self, log: str = "", lines: int = 50) -> list[str]:
        """The last lines of a configured log, by its name. A lone log needs no name."""
        if not log and len(self._logs) == 1:
            (log,) = self._logs
        if not self._logs:
            raise FailedError("bad-argument", f"no log is configured for {self.name}")
        if log not in self._logs:
            cause = f"there is no log {log!r}" if log else "name a log"
            raise FailedError("bad-argument", f"{cause}; there are: {', '.join(self._logs)}")
        if not 1 <= lines <= files.MAX_TAIL_LINES:
            raise FailedError(
                "bad-argument", f"lines is from 1 to {files.MAX_TAIL_LINES}, not {lines}"
            )
        path, lane = self._logs[log]
        with trio.move_on_after(_TAIL_DEADLINE):
            try:
                return await lane.run(files.tail, path, lines)
            except OSError as error:
                raise FailedError("unreadable-log", files.explain(error)) from None
        raise FailedError("unreadable-log", f"reading {path} took over {_TAIL_DEADLINE:g} s")


class Started(staysail.Event, schema="process.daemon_started"):
    """A daemon that was not running at the last look is running."""

    daemon: str
    pid: int


class Exited(staysail.Event, schema="process.daemon_exited", severity="warning"):
    """A watched daemon has ended. Its status or signal is there if the kernel tells it."""

    daemon: str
    pid: int
    uptime: float = staysail.prop(unit="s")
    status: int | None = None
    signal: str | None = None


class LogMatch(staysail.Event, schema="process.log_match", severity="warning"):
    """A line of a log matched a pattern. The event has the pattern's severity."""

    daemon: str
    log: str
    pattern: str
    line: str
    groups: dict[str, str]


class LogOverflow(staysail.Event, schema="process.log_overflow", severity="warning"):
    """This many matches were over the log's rate limit, and have no event of their own."""

    daemon: str
    log: str
    pattern: str
    count: int
