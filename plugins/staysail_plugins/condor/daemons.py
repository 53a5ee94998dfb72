"""Notices this host's daemons start and end, and tells a stop from a death.

It asks no daemon anything, so it works while they are frozen. Processes say that something ended.
The master's log says how, and also names those that came and went between two looks.
"""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import staysail

from ..process import procfs
from ..process.files import tail
from ..process.following import Follower
from ..process.identity import Handle, signal_name
from ..process.lanes import Lane
from . import instance_lock, knobs
from .view import Alarm, Daemon, PoolView

INTERVAL = 0.25
#: How long the master has to say how a daemon ended, before the daemon's own log is believed.
_VERDICT_GRACE = 2.0
_REAPED = re.compile(r"The (\w+) \(pid (\d+)\) ((?:died|exited|was killed) .*)")
#: 99 is how a daemon asks not to be restarted.
_CLEAN = (0, 99)


class DaemonStarted(staysail.Event, schema="condor.daemon_started"):
    """An HTCondor daemon of this host has started."""

    subsystem: str
    pid: int


class DaemonStopped(staysail.Event, schema="condor.daemon_stopped", severity="notice"):
    """An HTCondor daemon of this host has shut down in good order."""

    subsystem: str
    pid: int
    reason: str


class DaemonDied(staysail.Event, schema="condor.daemon_died", severity="error"):
    """An HTCondor daemon of this host has crashed, been killed or exited with an error."""

    subsystem: str
    pid: int
    reason: str


Change = DaemonStarted | DaemonStopped | DaemonDied


class _Tracked(NamedTuple):
    subsystem: str
    handle: Handle


def _ended(subsystem: str, pid: int, reason: str) -> Change:
    status = re.match(r"exited with status (\d+)", reason)
    kind = DaemonStopped if status and int(status[1]) in _CLEAN else DaemonDied
    return kind(subsystem=subsystem, pid=pid, reason=reason[:200])


class _Scanner:
    """It reads files, so it blocks."""

    def __init__(self, view: PoolView) -> None:
        self._view = view
        self._log = Follower(view.config.get("MASTER_LOG", ""))
        self._tracked: dict[int, _Tracked] = {}
        self._gone_since: dict[int, float] = {}
        #: Ends that were reported without the master, which may still get round to them.
        self._judged: deque[int] = deque(maxlen=64)

    def scan(self) -> list[Change]:
        return [*self._read_log(), *self._notice_ends(), *self._notice_starts()]

    def _read_log(self) -> Iterator[Change]:
        for line in self._log.poll():
            if not (found := _REAPED.search(line)):
                continue
            subsystem, pid = found[1], int(found[2])
            if pid in self._judged:
                self._judged.remove(pid)
                continue
            if pid in self._tracked:
                subsystem = self._forget(pid)
            else:
                yield DaemonStarted(subsystem=subsystem, pid=pid)
            yield _ended(subsystem, pid, found[3])

    def _forget(self, pid: int) -> str:
        self._gone_since.pop(pid, None)
        subsystem, handle = self._tracked.pop(pid)
        handle.close()
        return subsystem

    def _notice_ends(self) -> Iterator[Change]:
        now = time.monotonic()
        for pid, (subsystem, handle) in list(self._tracked.items()):
            if handle.status() is None:
                since = self._gone_since.setdefault(pid, now)
                if subsystem == "MASTER" or now - since >= _VERDICT_GRACE:
                    yield self._judge(pid)

    def _judge(self, pid: int) -> Change:
        reason = self._reason(*self._tracked[pid])
        self._judged.append(pid)
        return _ended(self._forget(pid), pid, reason)

    def _reason(self, subsystem: str, handle: Handle) -> str:
        if (status := handle.wait_status()) is not None:
            if (code := os.waitstatus_to_exitcode(status)) < 0:
                return f"died due to signal {-code} ({signal_name(-code)})"
            return f"exited with status {code}"
        path = self._view.config.get(f"{subsystem}_LOG", "")
        for each in (path, f"{path}.old"):
            with contextlib.suppress(OSError):
                words = rf"pid {handle.pid} EXITING WITH STATUS (\d+)"
                if found := re.search(words, "\n".join(tail(each, 200))):
                    return f"exited with status {found[1]}"
        return "ended with no goodbye in its log"

    def _notice_starts(self) -> Iterator[Change]:
        live = {each.subsystem: p for p, each in self._tracked.items() if p not in self._gone_since}
        if not (master := live.get("MASTER") or self._find_master()):
            return
        children: list[int] = []
        with contextlib.suppress(OSError):
            children = procfs.children(master)
        for pid in (master, *children):
            if pid in self._tracked or pid == os.getpid():
                continue
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                handle = stack.enter_context(contextlib.closing(Handle(pid)))
                subsystem = "MASTER" if pid == master else self._identify(pid)
                if subsystem and subsystem not in live and handle.status():
                    stack.pop_all()
                    for old in [p for p, t in self._tracked.items() if t.subsystem == subsystem]:
                        yield self._judge(old)
                    self._tracked[pid], live[subsystem] = _Tracked(subsystem, handle), pid
                    yield DaemonStarted(subsystem=subsystem, pid=pid)

    def _find_master(self) -> int | None:
        try:
            return instance_lock.holder(knobs.instance_lock(self._view.config)) or None
        except PermissionError:
            return self._find_master_by_log()
        except OSError:
            return None

    def _find_master_by_log(self) -> int | None:
        with contextlib.suppress(OSError):
            text = "\n".join(tail(self._view.config.get("MASTER_LOG", ""), 5000))
            for pid in re.findall(r"\*\* PID = (\d+)", text)[-1:]:
                return int(pid) if procfs.status(pid).name == b"condor_master" else None
        return None

    def _identify(self, pid: int) -> str | None:
        words, names = procfs.command(pid), self._view.subsystems[1:]
        if "-local-name" in words[:-1]:
            local = words[words.index("-local-name") + 1].upper()
            if local in names:
                return local
        programs = {os.path.basename(word) for word in words[:2]}  # a script comes second
        for name in (*names, "SHARED_PORT"):  # which the master starts unlisted
            if os.path.basename(self._view.config.get(name, f"condor_{name.lower()}")) in programs:
                return name
        return None

    def close(self) -> None:
        self._log.close()
        for pid in list(self._tracked):
            self._forget(pid)


class DaemonWatcher:
    """Keeps ``view.daemons`` up to date, and calls ``changed`` after each change."""

    def __init__(self, agent: staysail.Agent, view: PoolView, lane: Lane) -> None:
        self._agent, self._view, self._lane = agent, view, lane
        self._alarm = Alarm()
        self._scanner = _Scanner(view)
        agent.declare(DaemonStarted, DaemonStopped, DaemonDied)

    def poke(self) -> None:
        """Look now."""
        self._alarm.ring()

    async def prepare(self) -> None:
        """The first look. What runs already is no news, unless the master started it with us."""
        changes = await self._lane.run(self._scanner.scan)
        together = any(c.subsystem == "MASTER" and c.pid == os.getppid() for c in changes)
        for change in changes:
            self._apply(change, announce=together and await self._lane.run(_is_new, change.pid))

    async def run(self, changed: Callable[[], None]) -> None:
        while True:
            await self._alarm.sleep(INTERVAL)
            for change in await self._lane.run(self._scanner.scan):
                self._apply(change, announce=True)
                changed()

    def close(self) -> None:
        self._scanner.close()

    def _apply(self, change: Change, announce: bool) -> None:
        if isinstance(change, DaemonStarted):
            daemon = Daemon("running", change.pid)
        else:
            daemon = Daemon("dead" if isinstance(change, DaemonDied) else "stopped")
        # The log may tell of an earlier run after its successor has been seen.
        if self._view.pid(change.subsystem) in (None, change.pid):
            self._view.daemons = {**self._view.daemons, change.subsystem: daemon}
        if announce:
            self._agent.emit(change)


def _is_new(pid: int) -> bool:
    try:
        return procfs.stat(pid).age < procfs.stat(os.getpid()).age + 5
    except OSError:
        return False
