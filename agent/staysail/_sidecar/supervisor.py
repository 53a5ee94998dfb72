"""Starts, stops and restarts the command. It all runs on the main thread's loop.

    starting ─ running ─ stopping ─┬─ waiting (to restart) ─ starting
                                   ├─ stopped (by an operator)
                                   └─ the sidecar ends

No run begins while a process of the last one is left.
"""

import math
import os
import shlex
import signal
import time
from collections.abc import Callable

import trio

from staysail_plugins.process.masking import mask

from .._errors import FailedError
from .._hosting.agent import Agent
from .._runtime.log import logger
from .child import Child
from .command_settings import CommandSettings
from .inheritance import Inheritance
from .notify import Listener, Systemd
from .output import MAX_LINES, Output
from .published import Command, Exited, Started
from .signals import Received, name_of, number_of
from .tree import Tree
from .watchdog import CommandWatchdog

#: A run that lasts this long resets the back-off.
_STABLE = 10.0
_LOOPING_AFTER = 5
#: How long SIGKILL may take before that is a finding.
_KILL_PATIENCE = 5.0
_KILL_PAUSE = 0.05


class Supervisor:
    def __init__(
        self,
        agent: Agent,
        settings: CommandSettings,
        inherited: Inheritance,
        tree: Tree,
        output: Output,
        systemd: Systemd,
    ) -> None:
        self._agent, self._inherited, self._tree = agent, inherited, tree
        self._output, self._systemd = output, systemd
        #: Replaced by a reload.
        self.settings = settings
        #: Added to the command's environment.
        self.variables: dict[str, str] = {}
        self._listener = Listener(tree)
        self._watchdog = CommandWatchdog(agent, self._watchdog_missed)
        self._child: Child | None = None
        self._changed = trio.Event()
        self._wanted = True
        self._asked = False  # an operator waits for a start
        self._ending = self._killed = False
        self._stopped_by = self._failure = ""
        self._kill_at = math.inf
        self._attempts = self._short_runs = self._status = 0
        agent.declare(Started, Exited)
        self.published = agent.add(Command(self, settings.name))

    def pid(self) -> int | None:
        """Any thread may ask."""
        return self.published.pid

    async def run(self) -> int:
        """Returns the sidecar's exit status."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._listener.listen, self._notified)
            while not self._ending:
                asked, self._asked = self._asked, False
                await self._run_once()
                if not await self._await_next_start(asked):
                    break
            nursery.cancel_scope.cancel()
        self._ending = True
        self._enter("stopped")
        return self._status

    async def _await_next_start(self, asked: bool) -> bool:
        policy = self.settings.restart
        again = policy == "always" or (
            policy == "on-failure" and bool(self._status or self._stopped_by)
        )
        # A first start that fails is a mistake in the setup, which waiting would only hide.
        if self._ending or (self._failure and self._attempts == 1):
            return False
        if self._failure and asked and not again:
            self._wanted = False
        if self._wanted and not self._asked:
            if not again:
                return False
            self._enter("waiting")
            with trio.move_on_after(self._back_off()):
                await self._until(lambda: self._asked or self._ending or not self._wanted)
        if not self._wanted:
            self._status = 0
            self._end_crash_loop()
            self._enter("stopped")
            await self._until(lambda: self._wanted or self._ending)
        return True

    def _back_off(self) -> float:
        self._short_runs += 1
        settings = self.settings
        if self._short_runs >= _LOOPING_AFTER and self._status:
            self._agent.raise_finding(
                "crash-loop",
                f"{settings.name} has ended {self._short_runs} times in a row; the last time it "
                f"{self.published.last_exit}",
                subject=self.published.name,
                severity="error",
                evidence=self._output.last_lines(settings.last_lines),
                advice="Read the events staysail.command_exited.",
            )
        delay = settings.restart_delay * 2.0 ** min(self._short_runs - 1, 40)
        return min(delay, max(settings.restart_delay, settings.restart_max_delay))

    async def _end_crash_loop_later(self) -> None:
        await trio.sleep(_STABLE)
        self._end_crash_loop()

    def _end_crash_loop(self) -> None:
        self._short_runs = 0
        self._agent.clear_finding("crash-loop", subject=self.published.name)

    def _spawn(self) -> Child:
        settings, added = self.settings, {"NOTIFY_SOCKET": self._listener.address}
        if settings.watchdog:
            added |= {"WATCHDOG_USEC": str(round(settings.watchdog * 1e6)), "WATCHDOG_PID": "self"}
        added |= self.variables | {name: str(value) for name, value in settings.env.items()}
        environment = self._inherited.for_command(settings.pass_env, added)
        self.published.command = shlex.join(mask(settings.argv))[:8000]
        self._output.begin_run()
        return Child(
            settings.argv, settings.cwd, environment, self._output.writers, self._inherited
        )

    async def _run_once(self) -> None:
        self._stopped_by, self._kill_at, self._killed = "", math.inf, False
        self.published.status = ""
        self._watchdog.reset(self.published.name, self.settings.watchdog)
        try:
            child = self._child = self._spawn()
        except OSError as error:
            self._attempted(f"cannot start a process: {error.strerror}")
            self._report(None, 126 << 8)
            return
        self._enter("starting")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._escalate, child, nursery.cancel_scope)
            self._attempted(await child.launched())
            async with trio.open_nursery() as running:
                if not self._failure:
                    self._announce(child)
                    running.start_soon(self._end_crash_loop_later)
                    running.start_soon(self._watchdog.watch, child.pid)
                await self._until(lambda: child.status is not None)
                running.cancel_scope.cancel()
            self._report(child, child.status or 0)
            await self._clear_tree(child)
            nursery.cancel_scope.cancel()
        if self._tree.is_empty():
            self._agent.clear_finding("unkillable-process", subject=self.published.name)

    def _attempted(self, failure: str) -> None:
        self._failure = failure
        self._attempts += 1
        self._wake()

    def _announce(self, child: Child) -> None:
        shown = self.published
        shown.pid = child.pid
        shown.starts.inc()
        self._agent.emit(Started(name=shown.name, pid=child.pid, command=shown.command))
        if not self.settings.notify:
            self._ready()

    def _ready(self) -> None:
        if self.published.state == "starting":
            self._watchdog.pet()
            self._enter("running")
            self._systemd.ready()

    def _report(self, child: Child | None, waited: int) -> None:
        code, core = os.waitstatus_to_exitcode(waited), os.WCOREDUMP(waited)
        self._status = code if code >= 0 else 128 - code
        summary = f"exited with status {code}" if code >= 0 else f"died of {name_of(-code)}"
        summary += " (core dumped)" * core
        if self._failure:
            logger.warning("%s", self._failure)
            summary = f"did not start: {self._failure}"
        self.published.pid, self.published.last_exit = None, summary
        event = Exited(
            name=self.published.name,
            pid=child.pid if child and not self._failure else None,
            summary=summary,
            status=code if code >= 0 else None,
            signal=name_of(-code) if code < 0 else None,
            core_dumped=core,
            runtime=time.monotonic() - child.began if child else 0.0,
            stopped_by=self._stopped_by,
            killed=self._killed,
            last_lines=self._output.last_lines(self.settings.last_lines, final=True),
        )
        ordered = self._stopped_by in ("signal", "operator")
        crashed = -code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
        severity = "error" if crashed or (code and not ordered) else "info"
        self._agent.emit(event, severity="warning" if self._killed else severity)

    async def _clear_tree(self, child: Child) -> None:
        if self._tree.is_empty():
            return
        if not (self._stopped_by or self._status):
            logger.warning(
                "%s has ended and left processes behind, which are being stopped; "
                "a daemon must stay in the foreground",
                self.published.name,
            )
        self._begin_stopping()
        self._tree.signal_all(child.group, signal.SIGTERM, signal.SIGCONT)
        await self._until(self._tree.is_empty)

    async def _escalate(self, child: Child, run: trio.CancelScope) -> None:
        await self._until(lambda: self._kill_at < math.inf)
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
            f"processes of {self.published.name} have outlived SIGKILL by {_KILL_PATIENCE:g} s",
            subject=self.published.name,
            severity="error",
            evidence=[f"pid {pid}" for pid in self._tree.members()],
            advice="Look for a dead mount, or a process that has become another user.",
        )
        while not self._ending:
            self._tree.signal_all(child.group, signal.SIGKILL)
            await trio.sleep(1)
        if child.status is None:
            self._status = 128 + signal.SIGKILL
        run.cancel()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _enter(self, state: str) -> None:
        self.published.state = state
        said = self.published.status if self._alive() else self.published.last_exit
        self._systemd.tell(STATUS=f"{self.published.name} is {state}" + f": {said}" * bool(said))
        self._wake()

    def _begin_stopping(self) -> None:
        self._kill_at = min(self._kill_at, trio.current_time() + self.settings.stop_timeout)
        self._enter("stopping")

    def _order_stop(self, by: str, number: int | None) -> None:
        if child := self._alive():
            self._stopped_by = self._stopped_by or by
            self._begin_stopping()
            # A stopped process would not act on the signal.
            child.signal(*([number] if number else []), signal.SIGCONT)
        self._wake()

    def _alive(self) -> Child | None:
        return self._child if self._child and self._child.status is None else None

    def _watchdog_missed(self) -> None:
        if self.settings.watchdog_signal and not self._stopped_by:
            self._order_stop("watchdog", number_of(self.settings.watchdog_signal))

    def _notified(self, fields: dict[str, str]) -> None:
        if not self._alive():
            return
        if "STATUS" in fields:
            self.published.status = fields["STATUS"][:500]
            self._enter(self.published.state)
        if fields.get("READY") == "1":
            self._ready()
        self._watchdog.notified(fields)

    # For the sidecar's own signals.

    def reaped(self, pid: int, status: int) -> None:
        if (child := self._alive()) and child.pid == pid:
            child.status = status
        self._wake()

    def forward(self, got: Received) -> None:
        if (child := self._alive()) and not (got.typed and child.hears_terminal()):
            child.signal(got.number)

    def end(self, got: Received) -> None:
        self._ending = True
        if got.number == signal.SIGTERM:
            got = got._replace(number=number_of(self.settings.stop_signal))
        self.forward(got)
        self._order_stop("signal", None)

    # For operators.

    def _check_not_ending(self) -> None:
        if self._ending:
            raise FailedError("ending", "the sidecar is ending")

    async def start(self) -> int:
        self._check_not_ending()
        self._wanted, before = True, self._attempts
        if not (self._alive() and self.published.state != "stopping"):
            self._asked = True
            self._wake()
            await self._until(
                lambda: (
                    (self._attempts > before and not self._asked)
                    or self._ending
                    or not self._wanted
                )
            )
            self._check_not_ending()
            if self._failure:
                raise FailedError("cannot-start", self._failure)
            if not self._wanted:
                raise FailedError("overruled", "another operator has stopped it")
        assert self._child
        return self._child.pid

    def _not_running(self) -> FailedError:
        return FailedError("not-running", f"{self.published.name} is not running")

    async def stop(self) -> str:
        if self.published.state == "stopped" and not self._wanted:
            raise self._not_running()
        self._wanted = self._asked = False
        self._order_stop("operator", number_of(self.settings.stop_signal))
        await self._until(lambda: self._wanted or self.published.state == "stopped")
        if self._wanted:
            raise FailedError("overruled", "another operator has started it again")
        return self.published.last_exit

    async def restart(self) -> int:
        self._check_not_ending()
        self._order_stop("operator", number_of(self.settings.stop_signal))
        return await self.start()

    def signal(self, name: str) -> int:
        try:
            number = number_of(name)
        except ValueError as error:
            raise FailedError("bad-argument", str(error)) from None
        if not (child := self._alive()):
            raise self._not_running()
        try:
            os.kill(child.pid, number)
        except PermissionError:
            raise FailedError("not-permitted", f"pid {child.pid} is another user's") from None
        return child.pid

    def tail(self, lines: int) -> list[str]:
        if not 1 <= lines <= MAX_LINES:
            raise FailedError("bad-argument", f"lines must be from 1 to {MAX_LINES:,}")
        if not self.settings.last_lines:
            raise FailedError("private", "the output is private, as last_lines is 0")
        return self._output.last_lines(lines)
