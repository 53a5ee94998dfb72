"""Feeds the rules of ``staysail condor diagnose`` from the logs as they grow."""

import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import trio

import staysail

from ...process.history import History
from ...process.lanes import Lane, Offload
from ..control import Control
from ..incidents import Finding, Observation, Rules
from ..incidents.messages import classify, daemon_name
from ..queue import Mirror, Status
from ..secrets import scrub
from ..view import Alarm
from . import past
from .desk import Desk
from .logs import Logs
from .senders import StopOrdered, name_sender
from .vitals import Vitals

INTERVAL = 0.25
_UNREADABLE = "unreadable-condor-log"
#: A master that is killed logs no end to these, and they do not outlive it.
_OF_A_MASTER = "lost-child", "stuck-daemon", "hang-at-exit", "stale-ha-lock", "split-brain"
_SAMPLED_JOBS = 1000


class Reader:
    def __init__(
        self,
        agent: staysail.Agent,
        offload: Offload,
        control: Control,
        mirror: Callable[[], Mirror | None],
        desk: Desk,
        vitals: Vitals,
    ) -> None:
        self._agent, self._mirror, self._desk, self._vitals = agent, mirror, desk, vitals
        settings, self._view, self._workers = control
        self._limits = settings.thresholds
        self._rules, self._logs, self._history = Rules(self._limits), Logs(self._view), History()
        self._files, self._table, self._names = Lane(offload), Lane(offload), Lane(offload)
        self._held: past.Open = {}
        self._unreadable: dict[str, str] = {}
        self._stop: StopOrdered | None = None
        self._stopped_at = -math.inf
        self._unmatched = Alarm()
        agent.declare(StopOrdered)

    async def run(self) -> None:
        try:
            lines = await self._files.run(self._logs.history)
            self._held, last_run = await self._files.run(
                past.replay, self._rules, lines, time.time()
            )
            for line in lines:
                await self._notice(line, new=False)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._remember_processes)
                nursery.start_soon(self._count_slots)
                if self._view.pid("MASTER") == os.getppid():
                    nursery.start_soon(self._tell_of_last_run, last_run)
                await self._follow()
        finally:
            self._logs.close()

    async def _tell_of_last_run(self, findings: list[Finding]) -> None:
        self._desk.show("last run", findings)
        await trio.sleep(self._limits.settled_after)
        self._desk.show("last run", ())

    async def _remember_processes(self) -> NoReturn:
        while True:
            await self._table.run(self._history.sample)
            await trio.sleep(1)

    async def _follow(self) -> NoReturn:
        try:
            while True:
                await self._catch_up()
                self._desk.show("logs", self._findings())
                self._complain()
                await trio.sleep(INTERVAL)
        except trio.Cancelled:
            # The master may be stopping us for the very signal that is to be reported.
            with trio.CancelScope(deadline=trio.current_time() + 0.08, shield=True):
                await self._catch_up()
            raise

    async def _catch_up(self) -> None:
        now = time.time()
        for count, line in enumerate(await self._files.run(self._logs.poll), 1):
            past.apply(self._rules.feed(line), self._held)
            await self._notice(line, new=True)
            if count % 500 == 0:
                await trio.lowlevel.checkpoint()
        past.apply(self._rules.tick(now), self._held)

    async def _notice(self, line: Observation, *, new: bool) -> None:
        """What needs more than the logs to be judged."""
        if not (message := classify(" ".join(line.text.split()))):
            return
        kind, parts = message.kind, message.parts
        if kind == "exiting" and parts["pid"] and line.daemon != "shadow":
            self._vitals.exited(int(parts["pid"]), daemon_name(parts["name"]), line)
        elif kind == "own_pid":
            self._vitals.began(int(parts["pid"]))
        elif kind == "negotiated" and parts["matched"] == "0" and new:
            self._unmatched.ring()
        elif kind == "banner" and line.daemon == "master":
            self._stopped_at = -math.inf
        elif kind in ("caught", "got") and line.daemon == "master" and new:
            if line.time - self._stopped_at > 2:  # both lines tell of one signal
                self._stopped_at = line.time
                self._stop = await self._sender(**parts.groupdict())
                self._agent.emit(self._stop)

    async def _sender(self, signal: str, pid: str = "", uid: str = "") -> StopOrdered:
        if not pid or int(pid) == self._view.pid("MASTER"):
            return StopOrdered(signal=signal, evidence=[])
        with trio.move_on_after(2):
            return await self._names.run(name_sender, self._history, signal, int(pid), int(uid))
        return StopOrdered(signal=signal, sender_pid=int(pid), sender_user=uid, evidence=[])

    async def _count_slots(self) -> NoReturn:
        """The collector is asked only while cycles match nothing."""
        while True:
            await self._unmatched.sleep(math.inf)
            free = None
            with contextlib.suppress(staysail.RequestError):
                free = await self._workers.run("the collector", "pool.free_slots")
            self._rules.count_slots(free)
            # Soon enough that no drought is judged by a count from before it began.
            await trio.sleep(max(self._limits.dry_for / 2, 1))

    def _findings(self) -> Iterator[Finding]:
        master = self._view.daemons.get("MASTER")
        for name, found in list(self._held.items()):
            if found.code in _OF_A_MASTER and not (master and master.pid):
                del self._held[name]
            elif found.code == "early-stop":
                yield self._with_sender(found)
            elif found.code == "pool-dry":
                yield from self._with_jobs(found)
            else:
                yield found

    def _with_sender(self, found: Finding) -> Finding:
        stop = self._stop
        if not stop or f"pid {stop.sender_pid} " not in found.summary:
            return found
        summary = found.summary + f", which was {stop.sender_command}" * bool(stop.sender_command)
        evidence = (*found.evidence, *stop.evidence)
        return dataclasses.replace(found, summary=summary, evidence=evidence)

    def _with_jobs(self, found: Finding) -> Iterator[Finding]:
        """No line says that the last idle job has gone, but the queue does."""
        mirror = self._mirror()
        if mirror is None or mirror.problem:
            yield found
        elif idle := mirror.totals()["idle"]:
            notes = [f"idle jobs in the queue: {idle:,}"]
            for job in itertools.islice(mirror.jobs(), _SAMPLED_JOBS):
                if job.status is Status.idle and (why := job.string("LastRejMatchReason")):
                    notes.append(f"LastRejMatchReason of job {job.id}: {scrub(why).strip()}")
                    break
            yield dataclasses.replace(found, evidence=(*found.evidence, *notes))
        else:
            del self._held[found.code, found.subject]

    def _complain(self) -> None:
        before, self._unreadable = self._unreadable, self._logs.problems
        for path in before.keys() - self._unreadable.keys():
            self._agent.clear_finding(_UNREADABLE, subject=path)
        for path, problem in self._unreadable.items() - before.items():
            self._agent.raise_finding(
                _UNREADABLE,
                f"incidents in this log go unnoticed: {problem}",
                subject=path,
                advice="Check the file, and run the sidecar as root or as the condor user.",
            )
