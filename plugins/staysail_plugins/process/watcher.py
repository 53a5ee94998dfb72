"""Watching one daemon, through all its restarts."""

import contextlib
import os
import time
from datetime import UTC, datetime, timedelta

import trio

import staysail

from . import procfs
from .files import explain
from .health import Health, next_beat
from .identity import Handle, signal_name
from .lanes import Lane, Offload
from .locating import Absent, Locate
from .logs import LogWatch
from .model import Daemon, Exited, LogMatch, LogOverflow, Started
from .settings import DaemonSettings, WatchSettings

#: After an exit the looks begin this close together, and slow down to one each period.
_FIRST_PAUSE = 0.02
_LOCATE_DEADLINE = 5.0
#: While its process lives, a pid file is read once in this many intervals. Each takes a thread.
_PID_FILE_EVERY = 6
#: The exit status can be read once the parent has reaped, which a healthy one does at once.
_REAP_WAIT = 0.02
#: How long the watch of one's own child waits, when cancelled, for the last lines of its logs.
_LAST_LINES_WAIT = 0.5


async def watch(
    agent: staysail.Agent, offload: Offload, name: str, settings: WatchSettings, locate: Locate
) -> None:
    """Publish one ``process.daemon`` and run its probes, logs and findings, until cancelled.

    Cancelling withdraws the object and the findings. ``locate`` is called on another thread while
    there is no process, most often after an exit. Only ``DaemonSettings`` bring ``down-daemon``
    and the events for starts and exits: whoever runs a daemon knows those better.
    """
    await _Watcher(agent, offload, name, settings, locate).run()


class _Watcher:
    def __init__(
        self,
        agent: staysail.Agent,
        offload: Offload,
        name: str,
        settings: WatchSettings,
        locate: Locate,
    ) -> None:
        self._agent, self._name, self._settings, self._locate = agent, name, settings, locate
        self._foreign = isinstance(settings, DaemonSettings)
        self._lane = Lane(offload)
        self._daemon = Daemon(name, {log.label: (log.path, Lane(offload)) for log in settings.log})
        self._health = Health(agent, offload, self._daemon, settings)
        self._first_look = True

    async def run(self) -> None:
        agent = self._agent
        agent.declare(Started, Exited, LogMatch, LogOverflow)
        agent.add(self._daemon)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._follow_logs)
                while True:
                    handle, stat = await self._find()
                    with contextlib.closing(handle):
                        await self._accompany(handle, stat)
        finally:
            agent.clear_finding("down-daemon", subject=self._name)
            agent.remove(self._daemon)

    async def _find(self) -> tuple[Handle, procfs.Stat]:
        began, pause = trio.current_time(), _FIRST_PAUSE
        while True:
            try:
                with trio.fail_after(_LOCATE_DEADLINE):
                    return await self._look()
            except (Absent, FileNotFoundError, ProcessLookupError) as error:
                state, reason = "down", explain(error)
            except OSError as error:
                state, reason = "unknown", explain(error)
            except trio.TooSlowError:
                state, reason = (
                    "unknown",
                    f"looking for it has hung for over {_LOCATE_DEADLINE:g} s",
                )
            self._first_look &= state == "unknown"
            self._missing(state, reason, trio.current_time() - began)
            # A child of our own is cheap to ask for, and may be started at any time.
            longest = self._health.period if self._foreign else min(self._health.period, 0.5)
            await (trio.sleep(pause) if pause < longest else next_beat(longest))
            pause = min(pause * 1.5, longest)

    async def _look(self) -> tuple[Handle, procfs.Stat]:
        if (pid := await self._lane.run(self._locate)) is None:
            raise Absent("it is not running")
        with contextlib.ExitStack() as stack:
            handle = stack.enter_context(contextlib.closing(Handle(pid)))
            # Asked again with the handle held, in case the pid has changed hands since.
            again, stat = await self._lane.run(lambda: (self._locate(), procfs.stat(pid)))
            if again != pid or not handle.status():
                raise Absent(f"process {pid} has exited")
            stack.pop_all()
        return handle, stat

    def _missing(self, state: str, reason: str, seconds: float) -> None:
        if self._daemon.state != state:
            self._daemon.state = state
        if isinstance(self._settings, DaemonSettings) and seconds >= self._settings.down_after:
            self._agent.raise_finding(
                "down-daemon",
                f"{self._name} {'is not running' if state == 'down' else 'cannot be looked for'}",
                subject=self._name,
                severity="error",
                evidence=[reason],
                advice="Start it, or correct the pid, pid_file or process that it is watched by.",
            )

    async def _accompany(self, handle: Handle, stat: procfs.Stat) -> None:
        """Until the process exits, or another takes its place."""
        daemon, began = self._daemon, time.monotonic() - stat.age
        self._agent.clear_finding("down-daemon", subject=self._name)
        if daemon.started:
            daemon.restarts.inc()
        daemon.follow((handle.pid, stat.start))
        daemon.pid, daemon.started = handle.pid, datetime.now(UTC) - timedelta(seconds=stat.age)
        if self._foreign and not self._first_look:
            self._agent.emit(Started(daemon=self._name, pid=handle.pid))
        self._first_look = False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._health.run, handle, stat.age)
            if isinstance(self._settings, DaemonSettings) and self._settings.pid_file:
                nursery.start_soon(self._await_successor, handle.pid, nursery.cancel_scope)
            await handle.exited()
            nursery.cancel_scope.cancel()
        daemon.follow(None)
        daemon.pid, daemon.command, daemon.user, daemon.effective_user = None, [], None, None
        if not handle.status():
            daemon.state = "down"
            if self._foreign:
                await self._announce_exit(handle, time.monotonic() - began)

    async def _await_successor(self, pid: int, scope: trio.CancelScope) -> None:
        """An upgrade in place names a new process while the old one finishes its work."""
        while True:
            await next_beat(self._settings.interval * _PID_FILE_EVERY)
            with contextlib.suppress(Absent, OSError):
                if await self._lane.run(self._locate) not in (pid, None):
                    scope.cancel()

    async def _announce_exit(self, handle: Handle, uptime: float) -> None:
        event = Exited(daemon=self._name, pid=handle.pid, uptime=uptime)
        try:
            if handle.wait_status() is None:
                await trio.sleep(_REAP_WAIT)
        finally:
            if (status := handle.wait_status()) is not None:
                code = os.waitstatus_to_exitcode(status)
                event.status, event.signal = (
                    (code, None) if code >= 0 else (None, signal_name(-code))
                )
            self._agent.emit(event, severity="notice" if status == 0 else None)

    async def _follow_logs(self) -> None:
        threads = {
            log.label: LogWatch(self._agent, self._daemon, log, self._health.period)
            for log in self._settings.log
            if log.pattern
        }
        self._daemon.logs = {log.label: "ok" for log in self._settings.log if not log.pattern}
        try:
            while threads:
                for label, thread in threads.items():
                    self._show_log(label, *thread.state())
                if "pending" in self._daemon.logs.values():
                    await trio.sleep(0.1)
                else:
                    await next_beat(self._health.period)
        finally:
            for label, thread in threads.items():
                thread.stop()
                self._agent.clear_finding("unreadable-log", subject=f"{self._name}/{label}")
            with trio.move_on_after(0 if self._foreign else _LAST_LINES_WAIT, shield=True):
                while any(thread.reading for thread in threads.values()):
                    await trio.sleep(0.002)

    def _show_log(self, label: str, state: str, faulty: bool) -> None:
        if self._daemon.logs.get(label) == state:
            return
        self._daemon.logs = {**self._daemon.logs, label: state}
        if faulty:
            self._agent.raise_finding(
                "unreadable-log",
                f"the log {label} of {self._name} cannot be read",
                subject=f"{self._name}/{label}",
                evidence=[state],
                advice="Check its permissions and its mount. Meanwhile it gives no events.",
            )
        else:
            self._agent.clear_finding("unreadable-log", subject=f"{self._name}/{label}")
