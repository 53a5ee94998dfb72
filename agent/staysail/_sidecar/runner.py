"""Takes the command through one run at a time, and reports it. For the main thread's loop.

    starting ─ running ─ stopping

A run is over when its last process has gone. ``supervisor`` decides whether another follows.
"""

import math
import os
import shlex
import signal
import time
from collections.abc import Awaitable, Callable

import trio

from staysail_plugins.process.masking import mask

from .._hosting.agent import Agent
from .._runtime.log import logger
from .child import Child
from .command_settings import CommandSettings
from .inheritance import Inheritance
from .notify import Listener, Systemd
from .output import Output
from .published import Command, Exited, Started
from .signals import Received, name_of, number_of
from .tree import Tree
from .watchdog import CommandWatchdog

#: How long SIGKILL may take before that is a finding.
_KILL_PATIENCE = 5.0
_KILL_PAUSE = 0.05


class Runner:
    def __init__(
        self,
        agent: Agent,
        settings: CommandSettings,
        published: Command,
        inherited: Inheritance,
        tree: Tree,
        output: Output,
        systemd: Systemd,
    ) -> None:
        self._agent, self._inherited, self._tree = agent, inherited, tree
        self._published, self._output, self._systemd = published, output, systemd
        self.name = published.name
        #: Replaced by a reload.
        self.settings = settings
        #: Added to the command's environment.
        self.variables: dict[str, str] = {}
        #: The sidecar is on its way out, so no run may begin.
        self.ending = False
        self.attempts = 0
        # Of the latest run:
        self.child: Child | None = None
        self.failure = ""  # why it did not start
        self.stopped_by = ""
        self.status = 0  # as a shell would give it
        self._kill_at, self._killed = math.inf, False
        self._listener = Listener(tree)
        self._watchdog = CommandWatchdog(agent, self._watchdog_missed)
        self._changed = trio.Event()
        agent.declare(Started, Exited)

    def pid(self) -> int | None:
        """Any thread may ask."""
        return self._published.pid

    async def listen(self) -> None:
        """Take the command's sd_notify messages, until cancelled."""
        await self._listener.listen(self._notified)

    async def run_once(self, meanwhile: Callable[[], Awaitable[None]]) -> None:
        """``meanwhile`` runs for as long as the main process does."""
        self.stopped_by, self._kill_at, self._killed = "", math.inf, False
        self._published.status = ""
        self._watchdog.reset(self.name, self.settings.watchdog)
        try:
            child = self.child = self._spawn()
        except OSError as error:
            self._attempted(f"cannot start a process: {error.strerror}")
            self._report(None, 126 << 8)
            return
        self.enter("starting")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._escalate, child, nursery.cancel_scope)
            self._attempted(await child.launched())
            async with trio.open_nursery() as running:
                if not self.failure:
                    self._announce(child)
                    running.start_soon(meanwhile)
                    running.start_soon(self._watchdog.watch, child.pid)
                await self.until(lambda: child.status is not None)
                running.cancel_scope.cancel()
            self._report(child, child.status or 0)
            await self._clear_tree(child)
            nursery.cancel_scope.cancel()
        if self._tree.is_empty():
            self._agent.clear_finding("unkillable-process", subject=self.name)

    def _spawn(self) -> Child:
        settings, added = self.settings, {"NOTIFY_SOCKET": self._listener.address}
        if settings.watchdog:
            added |= {"WATCHDOG_USEC": str(round(settings.watchdog * 1e6)), "WATCHDOG_PID": "self"}
        added |= self.variables | {name: str(value) for name, value in settings.env.items()}
        environment = self._inherited.for_command(settings.pass_env, added)
        self._published.command = shlex.join(mask(settings.argv))[:8000]
        self._output.begin_run()
        return Child(
            settings.argv, settings.cwd, environment, self._output.writers, self._inherited
        )

    def _attempted(self, failure: str) -> None:
        self.failure = failure
        self.attempts += 1
        self.wake()

    def _announce(self, child: Child) -> None:
        shown = self._published
        shown.pid = child.pid
        shown.starts.inc()
        self._agent.emit(Started(name=self.name, pid=child.pid, command=shown.command))
        if not self.settings.notify:
            self._ready()

    def _ready(self) -> None:
        if self._published.state == "starting":
            self._watchdog.pet()
            self.enter("running")
            self._systemd.ready()

    def _report(self, child: Child | None, waited: int) -> None:
        code, core = os.waitstatus_to_exitcode(waited), os.WCOREDUMP(waited)
        self.status = code if code >= 0 else 128 - code
        summary = f"exited with status {code}" if code >= 0 else f"died of {name_of(-code)}"
        summary += " (core dumped)" * core
        if self.failure:
            logger.warning("%s", self.failure)
            summary = f"did not start: {self.failure}"
        self._published.pid, self._published.last_exit = None, summary
        event = Exited(
            name=self.name,
            pid=child.pid if child and not self.failure else None,
            summary=summary,
            status=code if code >= 0 else None,
            signal=name_of(-code) if code < 0 else None,
            core_dumped=core,
            uptime=time.monotonic() - child.began if child else 0.0,
            stopped_by=self.stopped_by,
            killed=self._killed,
            last_lines=self._output.last_lines(self.settings.last_lines, final=True),
        )
        ordered = self.stopped_by in ("signal", "operator")
        crashed = -code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
        severity = "error" if crashed or (code and not ordered) else "info"
        self._agent.emit(event, severity="warning" if self._killed else severity)

    async def _clear_tree(self, child: Child) -> None:
        if self._tree.is_empty():
            return
        if not (self.stopped_by or self.status):
            logger.warning(
                "%s has ended and left processes behind, which are being stopped; "
                "a daemon must stay in the foreground",
                self.name,
            )
        self._begin_stopping()
        self._tree.signal_all(child.group, signal.SIGTERM, signal.SIGCONT)
        await self.until(self._tree.is_empty)

    async def _escalate(self, child: Child, run: trio.CancelScope) -> None:
        await self.until(lambda: self._kill_at < math.inf)
        await trio.sleep_until(self._kill_at)
        self._killed = True
        # Again and again, since a process may fork between our look and our signal. Rounds are
        # counted and not seconds, of which many may pass while we ourselves are paused.
        for _ in range(round(_KILL_PATIENCE / _KILL_PAUSE)):
            child.signal(signal.SIGKILL)
            self._tree.signal_all(child.group, signal.SIGKILL)
            await trio.sleep(_KILL_PAUSE)
        self._agent.raise_finding(
            "unkillable-process",
            f"processes of {self.name} have outlived SIGKILL by {_KILL_PATIENCE:g} s",
            subject=self.name,
            severity="error",
            evidence=[f"pid {pid}" for pid in self._tree.members()],
            advice="Look for a dead mount, or a process that has become another user.",
        )
        while not self.ending:
            self._tree.signal_all(child.group, signal.SIGKILL)
            await trio.sleep(1)
        if child.status is None:
            self.status = 128 + signal.SIGKILL
        run.cancel()

    def wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Whoever changes what a condition reads must call ``wake``."""
        while not condition():
            await self._changed.wait()

    def enter(self, state: str) -> None:
        self._published.state = state
        said = self._published.status if self.alive() else self._published.last_exit
        self._systemd.tell(STATUS=f"{self.name} is {state}" + f": {said}" * bool(said))
        self.wake()

    def _begin_stopping(self) -> None:
        self._kill_at = min(self._kill_at, trio.current_time() + self.settings.stop_timeout)
        self.enter("stopping")

    def order_stop(self, by: str, number: int | None) -> None:
        if child := self.alive():
            self.stopped_by = self.stopped_by or by
            self._begin_stopping()
            # A stopped process would not act on the signal.
            child.signal(*([number] if number else []), signal.SIGCONT)
        self.wake()

    def alive(self) -> Child | None:
        return self.child if self.child and self.child.status is None else None

    def _watchdog_missed(self) -> None:
        if self.settings.watchdog_signal and not self.stopped_by:
            self.order_stop("watchdog", number_of(self.settings.watchdog_signal))

    def _notified(self, fields: dict[str, str]) -> None:
        if not self.alive():
            return
        if "STATUS" in fields:
            self._published.status = fields["STATUS"][:500]
            self.enter(self._published.state)
        if fields.get("READY") == "1":
            self._ready()
        self._watchdog.notified(fields)

    # For the sidecar's own signals.

    def reaped(self, pid: int, status: int) -> None:
        if (child := self.alive()) and child.pid == pid:
            child.status = status
        self.wake()

    def forward(self, got: Received) -> None:
        if (child := self.alive()) and not (got.typed and child.hears_terminal()):
            child.signal(got.number)

    def end(self, got: Received) -> None:
        self.ending = True
        if got.number == signal.SIGTERM:
            got = got._replace(number=number_of(self.settings.stop_signal))
        self.forward(got)
        self.order_stop("signal", None)
