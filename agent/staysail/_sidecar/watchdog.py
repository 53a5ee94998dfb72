"""Expects ``WATCHDOG=1`` from the command."""

from collections.abc import Callable

import trio

from .._bell import Bell
from .._hosting.agent import Agent

_CODE = "stuck-daemon"


class CommandWatchdog:
    """As under systemd, it counts from when the command is ready."""

    def __init__(self, agent: Agent, on_miss: Callable[[], None]) -> None:
        self._agent, self._on_miss = agent, on_miss
        self.reset("", None)

    def reset(self, name: str, interval: float | None) -> None:
        self._name, self._interval = name, interval or 0.0
        self._subject = f"{name}/watchdog"
        self._petted, self._triggered = Bell(), False

    def pet(self) -> None:
        self._petted.ring()

    def notified(self, fields: dict[str, str]) -> None:
        if (interval := fields.get("WATCHDOG_USEC", "")).isdecimal():
            self._interval = min(int(interval), 2**62) / 1e6
        self._triggered |= fields.get("WATCHDOG") == "trigger"
        if interval or "WATCHDOG" in fields:
            self.pet()

    async def watch(self, pid: int) -> None:
        try:
            await self._petted.wait()
            while True:
                if not self._triggered and await self._petted_in_time():
                    continue
                cause = f"has sent no WATCHDOG=1 for {self._interval:g} s"
                self._agent.raise_finding(
                    _CODE,
                    f"{self._name} {'has triggered its watchdog' if self._triggered else cause}",
                    subject=self._subject,
                    severity="error",
                    evidence=[f"pid {pid}"],
                    advice="Restart it, or set watchdog_signal so that the sidecar stops it.",
                )
                self._triggered = False
                self._on_miss()
                await self._petted.wait()
                self._agent.clear_finding(_CODE, subject=self._subject)
        finally:
            self._agent.clear_finding(_CODE, subject=self._subject)

    async def _petted_in_time(self) -> bool:
        # The second wait is for when it was we who were held up, and its message is waiting.
        for seconds in (self._interval or float("inf"), 0.02):
            with trio.move_on_after(seconds):
                await self._petted.wait()
                return True
        return False
