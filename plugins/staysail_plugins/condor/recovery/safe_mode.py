"""Starts the schedd with nothing allowed to run, and returns it to normal. It all blocks."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from staysail import FailedError, OutcomeUnknownError

from ..knobs import words
from . import exclusion, override
from .override import LIMITS, MARK
from .tools import Schedd, Tools

WAIT = 30.0
#: The share of the wait in which a schedd has to answer, or to stop, before it counts as wedged.
_PATIENCE = 1 / 6


class State(NamedTuple):
    #: In the configuration, or in the running schedd.
    on: bool
    #: What the schedd itself says, if it does.
    schedd: Literal["safe", "normal", "down", "silent"]
    since: str | None
    #: Where the lines are.
    origin: str | None
    #: Why things are not as the configuration has them.
    problems: list[str]


class SafeMode:
    """Its methods raise FailedError and OutcomeUnknownError."""

    def __init__(self, tools: Tools, wait: float = WAIT) -> None:
        self._tools, self._wait = tools, wait
        self._lock = exclusion.master_lock(tools)

    def _schedd(self) -> Schedd | None:
        master = exclusion.master_pid(self._lock)
        return self._tools.schedd(master) if master else None

    def _pid(self) -> int:
        return schedd.pid if (schedd := self._schedd()) else 0

    def _may_be_running(self) -> bool:
        try:
            return bool(self._pid())
        except FailedError:
            return True

    def status(self) -> State:
        settings = self._tools.settings(MARK, *LIMITS)
        since, origin = settings[MARK]
        problems = override.leaks(settings) if since else []
        state = State(bool(since), "down", since or None, origin if since else None, problems)
        if not self._may_be_running():
            return state
        live = self._tools.live_settings(MARK, *LIMITS, timeout=self._wait * _PATIENCE)
        if live is None:
            return state._replace(schedd="silent")
        safe = bool(live[MARK].value) and not override.leaks(live)
        if since and not safe:
            problems += [f"in the running schedd, {each}" for each in override.leaks(live)]
        elif live[MARK].value and not since:
            problems.append("the configuration is normal, but the schedd has not read it yet")
            state = state._replace(on=True, since=live[MARK].value)
        return state._replace(schedd="safe" if safe else "normal")

    def on(self) -> State:
        """Restart the schedd in safe mode. With no master, that holds from its next start."""
        lists = self._tools.values("DAEMON_LIST", "MASTER_HA_LIST", master=True)
        if "SCHEDD" not in words(" ".join(lists.values()).upper()):
            raise FailedError("no-schedd", "this host's DAEMON_LIST has no SCHEDD")
        schedd = self._schedd()
        changed = override.install(self._tools)
        if schedd is None or (not changed and self.status().schedd == "safe"):
            return self.status()
        try:
            # A reconfig would leave local, scheduler and grid jobs running.
            self._stop()
            self._tools.order("condor_on", "-daemon", "schedd")
            state = self._answer(lambda state: state.schedd in ("safe", "normal"))
            if state.schedd == "normal":
                self._stop()
                cause = f"{'; '.join(state.problems)}, so it has been stopped again"
                raise FailedError("no-safe-mode", cause)
        except FailedError as error:
            raise FailedError(error.code, f"safe mode is configured, but {error}") from None
        if state.schedd != "safe":
            what = "has not started" if state.schedd == "down" else "does not answer"
            raise OutcomeUnknownError(
                "timeout",
                f"safe mode is configured, but after {self._wait:g} s the schedd {what}; see its "
                "log, and if a job's log has wedged it again, `staysail condor repair --help`",
            )
        return state

    def off(self) -> State:
        """A schedd that is down stays down."""
        override.remove(self._tools)
        state = self.status()
        if state.schedd != "down" and (state.on or state.schedd == "silent"):
            # A signal waits for a wedged schedd, where condor_reconfig would give up.
            self._signal(signal.SIGHUP)
            state = self._answer(lambda state: not state.on and state.schedd != "silent")
            if state.on or state.schedd == "silent":
                message = "the configuration is normal again, but the schedd has not confirmed it"
                raise OutcomeUnknownError("timeout", message)
        return state

    def _answer(self, wanted: Callable[[State], bool]) -> State:
        give_up = time.monotonic() + self._wait
        while not wanted(state := self.status()) and time.monotonic() < give_up:
            time.sleep(0.1)
        return state

    def _is_gone_within(self, seconds: float) -> bool:
        give_up = time.monotonic() + seconds
        while (pid := self._pid()) and time.monotonic() < give_up:
            time.sleep(0.1)
        return not pid

    def _stop(self) -> None:
        self._tools.order("condor_off", "-fast", "-daemon", "schedd")
        if not self._is_gone_within(self._wait * _PATIENCE):
            self._signal(signal.SIGKILL)
            if not self._is_gone_within(WAIT):
                message = f"the schedd (pid {self._pid()}) outlives SIGKILL; look for a dead mount"
                raise FailedError("unkillable", message)

    def _signal(self, number: int) -> None:
        """The master has just named the pid, which is not free until the master has reaped it."""
        if pid := self._pid():
            try:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            except PermissionError:
                message = f"only root may signal the schedd (pid {pid})"
                raise FailedError("no-access", message) from None
