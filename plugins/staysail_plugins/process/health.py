"""The tasks that judge one run of a daemon, and its ``stuck-daemon`` finding."""

import contextlib
import time

import trio

import staysail

from . import evidence, procfs
from .identity import Handle
from .lanes import Lane, Offload
from .masking import mask
from .model import Daemon
from .probes import Probe
from .settings import ProbeSettings, WatchSettings
from .stillness import Stillness

_ADVICE = {
    "stopped": "Find out who stopped it, then send it SIGCONT.",
    "traced": "Detach the debugger.",
    "frozen": "Thaw its control group, or unpause its container.",
}
_OTHER_ADVICE = "Check the file, mount or peer that it waits for; a restart may meet the same one."
#: How long a finding waits for its evidence. What comes later is added to the object.
_EVIDENCE_WAIT = 0.25


async def next_beat(period: float) -> None:
    """Tasks with the same period wake together, as waking costs more than most of their work."""
    await trio.sleep_until((trio.current_time() // period + 1) * period + 1e-6)


class Health:
    """It outlives restarts, and so does the bound on what its hung calls hold."""

    def __init__(
        self, agent: staysail.Agent, offload: Offload, daemon: Daemon, settings: WatchSettings
    ) -> None:
        self._agent, self._daemon, self._settings = agent, daemon, settings
        self._probes = [(each, Probe(each, offload)) for each in settings.probe]
        self._describing, self._gathering = Lane(offload), Lane(offload)
        self.period = min([settings.interval, *(p.interval for p in settings.probe if p.interval)])
        #: What is wrong: by probe, and under "" for the process itself.
        self._faults: dict[str, str] = {}
        self._rejudge, self._redescribe = trio.Event(), trio.Event()

    async def run(self, handle: Handle, age: float) -> None:
        """Until it is cancelled, which clears the finding."""
        self._daemon.probes = {each.label: "pending" for each, _ in self._probes}
        grace_ends = trio.current_time() + self._settings.start_grace - age
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._sample, handle)
                nursery.start_soon(self._describe, handle)
                nursery.start_soon(self._report, handle)
                for settings, probe in self._probes:
                    nursery.start_soon(self._probe, settings, probe, grace_ends)
        finally:
            self._faults.clear()
            self._daemon.probes = {}
            self._agent.clear_finding("stuck-daemon", subject=self._daemon.name)

    def _note(self, source: str, fault: str | None) -> None:
        if fault:
            self._faults[source] = fault
        if fault or self._faults.pop(source, None):
            self._rejudge.set()

    async def _sample(self, handle: Handle) -> None:
        stillness = Stillness(handle.pid, self._settings.stuck_after)
        known = None
        while status := handle.status():
            state, fault = stillness.sample(status, time.monotonic())
            if self._daemon.state != state:
                self._daemon.state = state
            self._note("", fault)
            if known != (known := (status.name, status.uid, status.effective_uid)):
                self._redescribe.set()
            await next_beat(self.period)

    async def _describe(self, handle: Handle) -> None:
        """Again after each exec or change of user."""
        daemon = self._daemon
        while status := handle.status():
            self._redescribe = trio.Event()
            with contextlib.suppress(OSError):
                users = await self._describing.run(_names, status.uid, status.effective_uid)
                daemon.user, daemon.effective_user = users
                command = await self._describing.run(lambda: mask(procfs.command(handle.pid)))
                if handle.status():
                    daemon.command = command
            # In the middle of an exec there is no command line yet.
            with trio.move_on_after(float("inf") if daemon.command else self.period):
                await self._redescribe.wait()

    async def _probe(self, settings: ProbeSettings, probe: Probe, grace_ends: float) -> None:
        period, label = settings.interval or self._settings.interval, settings.label
        failures = 0
        while True:
            began = trio.current_time()
            failure = await probe.check(settings.timeout or period / 2)
            if self._daemon.probes[label] != (failure or "ok"):
                self._daemon.probes = {**self._daemon.probes, label: failure or "ok"}
            if not failure:
                failures, grace_ends = 0, began
            elif began >= grace_ends:
                failures += 1
            failed = failures >= settings.failures
            self._note(label, f"fails its probe {label!r}: {failure}" if failed else None)
            await next_beat(period)

    async def _report(self, handle: Handle) -> None:
        name = self._daemon.name
        while True:
            await self._rejudge.wait()
            self._rejudge = trio.Event()
            lines: list[str] = []
            if self._faults:
                with trio.move_on_after(min(_EVIDENCE_WAIT, max(0.1, self.period / 4))) as wait:
                    with contextlib.suppress(OSError):
                        # The list grows line by line, so a hang loses only what comes after it.
                        await self._gathering.run(lines.extend, evidence.gather(handle.pid))
                if wait.cancelled_caught:
                    lines = [*(lines or [f"state: {self._daemon.state}"]), "reading more timed out"]
            if not self._faults:
                self._agent.clear_finding("stuck-daemon", subject=name)
            elif handle.status():  # a probe that fails because of an exit is not news
                faults = [fault for _, fault in sorted(self._faults.items())]
                self._agent.raise_finding(
                    "stuck-daemon",
                    f"{name} (pid {handle.pid}) {faults[0]}",
                    subject=name,
                    severity="error",
                    evidence=[*lines, *(f"it also {fault}" for fault in faults[1:])],
                    advice=_ADVICE.get(self._daemon.state, _OTHER_ADVICE),
                )


def _names(uid: int, effective_uid: int) -> tuple[str, str]:
    return procfs.user_name(uid), procfs.user_name(effective_uid)
