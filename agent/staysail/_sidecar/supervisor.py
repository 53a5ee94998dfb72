"""Decides when the command runs: by its restart policy, and on operators' orders.

After each of the ``runner``'s runs, the command is ``waiting`` for its restart or ``stopped`` by an
operator, or the sidecar ends.
"""

import os

import trio

from .._errors import FailedError
from .._hosting.agent import Agent
from .command_settings import CommandSettings
from .inheritance import Inheritance
from .notify import Systemd
from .output import MAX_LINES, Output
from .published import Command
from .runner import Runner
from .signals import number_of
from .tree import Tree

#: A run that lasts this long resets the back-off.
_STABLE = 10.0
_LOOPING_AFTER = 5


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
        self._agent, self._output = agent, output
        self._published = Command(self, settings.name)
        self.runner = Runner(agent, settings, self._published, inherited, tree, output, systemd)
        self._wanted = True
        self._asked = False  # an operator waits for a start
        self._short_runs = 0
        agent.add(self._published)

    async def run(self) -> int:
        """Returns the sidecar's exit status."""
        runner = self.runner
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runner.listen)
            while not runner.ending:
                asked, self._asked = self._asked, False
                await runner.run_once(self._end_crash_loop_later)
                if not await self._await_next_start(asked):
                    break
            nursery.cancel_scope.cancel()
        runner.ending = True
        runner.enter("stopped")
        return runner.status

    async def _await_next_start(self, asked: bool) -> bool:
        runner, policy = self.runner, self.runner.settings.restart
        failed = bool(runner.status or runner.stopped_by)
        again = policy == "always" or (policy == "on-failure" and failed)
        # A first start that fails is a mistake in the setup, which waiting would only hide.
        if runner.ending or (runner.failure and runner.attempts == 1):
            return False
        if runner.failure and asked and not again:
            self._wanted = False
        if self._wanted and not self._asked:
            if not again:
                return False
            runner.enter("waiting")
            with trio.move_on_after(self._back_off()):
                await runner.until(lambda: self._asked or runner.ending or not self._wanted)
        if not self._wanted:
            runner.status = 0
            self._end_crash_loop()
            runner.enter("stopped")
            await runner.until(lambda: self._wanted or runner.ending)
        return True

    def _back_off(self) -> float:
        self._short_runs += 1
        settings = self.runner.settings
        if self._short_runs >= _LOOPING_AFTER and self.runner.status:
            self._agent.raise_finding(
                "crash-loop",
                f"{self.runner.name} has ended {self._short_runs} times in a row; the last time it "
                f"{self._published.last_exit}",
                subject=self.runner.name,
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
        self._agent.clear_finding("crash-loop", subject=self.runner.name)

    # For operators.

    def _check_not_ending(self) -> None:
        if self.runner.ending:
            raise FailedError("ending", "the sidecar is ending")

    async def start(self) -> int:
        self._check_not_ending()
        runner = self.runner
        self._wanted, before = True, runner.attempts
        if not runner.alive() or self._published.state == "stopping":
            self._asked = True
            runner.wake()

            def tried() -> bool:
                return runner.attempts > before and not self._asked

            await runner.until(lambda: tried() or runner.ending or not self._wanted)
            self._check_not_ending()
            if runner.failure:
                raise FailedError("cannot-start", runner.failure)
            if not self._wanted:
                raise FailedError("overruled", "another operator has stopped it")
        assert runner.child
        return runner.child.pid

    def _not_running(self) -> FailedError:
        return FailedError("not-running", f"{self.runner.name} is not running")

    async def stop(self) -> str:
        if self._published.state == "stopped" and not self._wanted:
            raise self._not_running()
        self._wanted = self._asked = False
        self.runner.order_stop("operator", number_of(self.runner.settings.stop_signal))
        await self.runner.until(lambda: self._wanted or self._published.state == "stopped")
        if self._wanted:
            raise FailedError("overruled", "another operator has started it again")
        return self._published.last_exit

    async def restart(self) -> int:
        self._check_not_ending()
        self.runner.order_stop("operator", number_of(self.runner.settings.stop_signal))
        return await self.start()

    def signal(self, name: str) -> int:
        try:
            number = number_of(name)
        except ValueError as error:
            raise FailedError("bad-argument", str(error)) from None
        if not (child := self.runner.alive()):
            raise self._not_running()
        try:
            os.kill(child.pid, number)
        except PermissionError:
            raise FailedError("not-permitted", f"pid {child.pid} is another user's") from None
        return child.pid

    def tail(self, lines: int) -> list[str]:
        if not 1 <= lines <= MAX_LINES:
            raise FailedError("bad-argument", f"lines is from 1 to {MAX_LINES}, not {lines}")
        if not self.runner.settings.last_lines:
            raise FailedError("private", "the output is private, as last_lines is 0")
        return self._output.last_lines(lines)
