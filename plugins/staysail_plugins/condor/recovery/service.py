"""Safe mode as an object with methods, and as a finding for as long as it is on."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import trio

import staysail

from ...process.lanes import Offload
from ..control import Control
from .override import MARK
from .safe_mode import SafeMode, State
from .tools import Tools

INTERVAL = 10.0
_FINDING = "safe-mode"


class Recovery(staysail.Managed, schema="condor.recovery"):
    """Ways to bring back this host's schedd."""

    safe_mode: bool | None = staysail.prop(default=None, doc="Null until it is known.")

    def __init__(self, agent: staysail.Agent, config: str | None) -> None:
        super().__init__()
        self._agent, self._config = agent, config
        self._turn = threading.Lock()

    @staysail.method
    def safe_mode_on(self) -> dict[str, Any]:
        """Restart the schedd with nothing allowed to run. Running jobs are evicted."""
        return self._do(SafeMode.on)

    @staysail.method
    def safe_mode_off(self) -> dict[str, Any]:
        """Let the schedd run jobs again."""
        return self._do(SafeMode.off)

    @staysail.method
    def safe_mode_status(self) -> dict[str, Any]:
        """What the configuration and the running schedd say."""
        return SafeMode(Tools(self._config)).status()._asdict()

    def _do(self, action: Callable[[SafeMode], State]) -> dict[str, Any]:
        if not self._turn.acquire(timeout=10):
            raise staysail.FailedError("busy", "nothing was done: an earlier call is still at work")
        try:
            return self._show(action(SafeMode(Tools(self._config))))._asdict()
        finally:
            self._turn.release()

    def _look(self) -> None:
        """The command changes the mode too. A schedd in normal times is not bothered."""
        with self._turn, contextlib.suppress(staysail.RequestError):
            tools = Tools(self._config)
            if self.safe_mode is not False or tools.values(MARK)[MARK]:
                self._show(SafeMode(tools).status())

    def _show(self, state: State) -> State:
        if state.on != self.safe_mode:
            self.safe_mode = state.on
        if state.on:
            effect = "but not as configured" if state.problems else "so the schedd runs no job"
            self._agent.raise_finding(
                _FINDING,
                f"safe mode has been on since {state.since}, {effect}",
                evidence=[*filter(None, [state.origin]), *state.problems],
                advice="When the queue is in order, run `staysail condor safe-mode off`.",
            )
        else:
            self._agent.clear_finding(_FINDING)
        return state


async def serve_recovery(agent: staysail.Agent, offload: Offload, control: Control) -> NoReturn:
    """Publish the object whenever the host has a schedd, which a reconfig can change."""
    view, interval = control.view, control.settings.interval or INTERVAL
    while True:
        while "SCHEDD" not in view.subsystems:
            await trio.sleep(1)
        recovery = agent.add(Recovery(agent, control.settings.config))
        try:
            while "SCHEDD" in view.subsystems:
                await offload(recovery._look)
                await trio.sleep(max(interval, 2))
        finally:
            agent.remove(recovery)
            agent.clear_finding(_FINDING)
