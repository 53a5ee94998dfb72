"""What /proc shows long before any log does: ``stuck-daemon``, ``hang-at-exit``, ``lost-child``."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import trio

from ...process import procfs
from ...process.lanes import Lane, Offload
from ..control import Control
from ..incidents import Finding, Observation
from ..incidents.findings import Recent, span
from ..incidents.messages import daemon_name
from ..queue import Mirror
from .blame import Blame, Scene, blame
from .desk import Desk
from .waits import Wait, Waits

INTERVAL = 0.5
_INSPECT_EVERY, _INSPECT_FOR = 10.0, 2.0
_STATES = {
    "stopped": "stopped by a signal",
    "traced": "stopped by a debugger",
    "frozen": "frozen with its control group",
    "spinning": "computing without a pause",
}


class _Exit(NamedTuple):
    name: str
    line: Observation


class _Survey(NamedTuple):
    stuck: dict[int, Wait]
    lingering: set[int]
    #: The names of the master's children that are dead and not reaped.
    zombies: dict[int, str]


class Vitals:
    def __init__(
        self, offload: Offload, control: Control, mirror: Callable[[], Mirror | None], desk: Desk
    ) -> None:
        self._offload, self._mirror, self._desk = offload, mirror, desk
        self._view, self._limits = control.view, control.settings.thresholds
        self._exits = Recent[int, _Exit](256)
        self._waits: dict[int, Waits] = {}
        self._names = Recent[int, str](256)
        self._dead_since: dict[int, float] = {}
        # A lane for each process, or one that hangs its reader would hide the others.
        self._lanes = Recent[int, Lane](32)
        self._blamed: dict[int, tuple[float, Blame]] = {}

    def exited(self, pid: int, name: str, line: Observation) -> None:
        """The process has logged its exit."""
        self._exits.put(pid, _Exit(name, line))

    def began(self, pid: int) -> None:
        """A master that restarts keeps its pid."""
        self._exits.pop(pid, None)

    async def run(self) -> NoReturn:
        lane = Lane(self._offload)
        while True:
            daemons = {d.pid: name.lower() for name, d in self._view.daemons.items() if d.pid}
            for pid, name in daemons.items():
                self._names.put(pid, name)
            exits = dict(self._exits)
            survey = await lane.run(self._survey, daemons, exits)
            for pid in exits.keys() - survey.lingering:
                self._exits.pop(pid, None)
            for pid in self._blamed.keys() - survey.stuck.keys() - survey.lingering:
                del self._blamed[pid]
            found = self._lost(survey.zombies)
            for pid in survey.lingering:
                if time.time() - exits[pid].line.time > self._limits.exit_grace:
                    found.append(await self._hung(pid, exits[pid]))
            for pid in survey.stuck.keys() - survey.lingering:
                found.append(await self._stuck(pid, daemons[pid], survey.stuck[pid]))
            self._desk.show("processes", found)
            await trio.sleep(INTERVAL)

    def _survey(self, daemons: dict[int, str], exits: dict[int, _Exit]) -> _Survey:
        survey, now = _Survey({}, set(), {}), time.monotonic()
        limit = self._limits.stuck_after
        self._waits = {pid: self._waits.get(pid) or Waits(pid, limit) for pid in daemons}
        for pid, waits in self._waits.items():
            with contextlib.suppress(OSError):
                if wait := waits.sample(now):
                    survey.stuck[pid] = wait
        for pid, (_, line) in exits.items():
            with contextlib.suppress(OSError):
                # A process that is younger than the line only has the same pid.
                if not procfs.status(pid).dead:
                    if procfs.stat(pid).age + 1 >= time.time() - line.time:
                        survey.lingering.add(pid)
        if master := self._view.pid("MASTER"):
            with contextlib.suppress(OSError):
                for pid in procfs.children(master):
                    with contextlib.suppress(OSError):
                        if (status := procfs.status(pid)).dead:
                            survey.zombies[pid] = daemon_name(status.name.decode(errors="replace"))
        return survey

    def _lost(self, zombies: dict[int, str]) -> list[Finding]:
        now, found = time.monotonic(), []
        self._dead_since = {pid: self._dead_since.get(pid, now) for pid in zombies}
        for pid, since in self._dead_since.items():
            if (lasted := now - since) >= self._limits.reap_grace:
                name = self._names.get(pid, zombies[pid])
                summary = (
                    f"the {name} (pid {pid}) has been dead for {span(lasted)}, "
                    "but the master has not noticed"
                )
                master = self._view.pid("MASTER")
                evidence = f"pid {pid} is a zombie, which the master (pid {master}) has not reaped"
                found.append(Finding("lost-child", name, summary, (evidence,), since))
        return found

    async def _hung(self, pid: int, ended: _Exit) -> Finding:
        name, line = ended
        lasted = span(time.time() - line.time)
        summary = f"the {name} (pid {pid}) logged its exit {lasted} ago, and is still there"
        evidence = line.cite(), *(await self._blame(pid, name)).evidence
        return Finding("hang-at-exit", name, summary, evidence, line.time)

    async def _stuck(self, pid: int, name: str, wait: Wait) -> Finding:
        words, evidence = await self._blame(pid, name)
        lasted = span(time.monotonic() - wait.since)
        summary = f"the {name} has been {_STATES.get(wait.how, 'blocked')} for {lasted}"
        if wait.how == "blocked":
            summary += words
        elif wait.how == "stopped":
            summary += f"; kill -CONT {pid} lets it go on"
        return Finding("stuck-daemon", name, summary, (f"pid: {pid}", *evidence), wait.since)

    async def _blame(self, pid: int, name: str) -> Blame:
        if pid not in self._blamed or trio.current_time() >= self._blamed[pid][0]:
            scene = Scene(pid)
            lane = self._lanes.get(pid) or self._lanes.put(pid, Lane(self._offload))
            with trio.move_on_after(_INSPECT_FOR):
                await lane.run(scene.inspect)
            found = await blame(scene, self._mirror() if name == "schedd" else None)
            self._blamed[pid] = trio.current_time() + _INSPECT_EVERY, found
        return self._blamed[pid][1]
