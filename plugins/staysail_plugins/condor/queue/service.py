"""Publishes a mirror: its objects, its events, and why it is behind when it is."""

import trio

import staysail

from ...process.lanes import Offload
from .events import Announcer, JobChanged, JobEventsMissed
from .follower import Follower
from .objects import Job, JobServer, Lookups, Submission
from .records import DamageError
from .table import Change

#: A schedd that is starting has no file yet, and a disk may be slow. That is no finding.
PATIENCE = 10.0
_UNREADABLE, _DAMAGED = "unreadable-queue", "damaged-queue"
_ADVICE = {
    _UNREADABLE: "Check the path and its disk, and run the sidecar as root or as the condor user.",
    _DAMAGED: "Keep a copy of the file. A running schedd writes a whole new one when it is stopped "
    "gracefully or compacts; a schedd that starts on this one may refuse it.",
}


class _Publisher:
    def __init__(self, agent: staysail.Agent, path: str, server: JobServer) -> None:
        self._agent, self._path, self._server, self._mirror = agent, path, server, server._mirror
        self._announcer = Announcer(agent)
        self._failing_since: float | None = None

    async def changed(self, changes: list[Change], inferred: bool = False) -> None:
        await self._announcer.announce(changes, inferred)

    def missed(self, cause: str) -> None:
        self._agent.emit(JobEventsMissed(cause=cause, jobs=self._mirror.table.totals.total()))

    def level(self) -> None:
        self._failing_since = None
        self.count()
        self.say(None)

    def count(self) -> None:
        if self._mirror.loaded and (totals := self._mirror.totals()) != self._server.totals:
            self._server.totals = totals

    def failed(self, error: OSError | DamageError) -> None:
        self.count()
        if isinstance(error, DamageError):
            self.say(f"{self._path} is damaged at {error}", _DAMAGED)
            return
        if self._failing_since is None:
            self._failing_since = trio.current_time()
        lasting = trio.current_time() - self._failing_since >= PATIENCE
        problem = f"cannot read {self._path}: {error.strerror or error}"
        self.say(problem, _UNREADABLE if lasting else "")

    def say(self, problem: str | None, finding: str = "") -> None:
        self._mirror.problem = problem
        if problem != self._server.problem:
            self._server.problem = problem
        for code, advice in _ADVICE.items():
            if problem and code == finding:
                self._agent.raise_finding(
                    code, problem, subject=self._path, severity="error", advice=advice
                )
            else:
                self._agent.clear_finding(code, subject=self._path)


async def serve_queue(
    agent: staysail.Agent, offload: Offload, path: str, server: JobServer, *, interval: float = 1.0
) -> None:
    """Follow the file into the server's mirror, and publish the objects, until cancelled.

    It looks every ``interval`` seconds, and at once after ``mirror.poke()``.
    """
    mirror, publisher = server._mirror, _Publisher(agent, path, server)
    follower, lookups = (
        Follower(mirror, offload, path, publisher, interval),
        Lookups(mirror, server._history, server.name),
    )
    server.problem = mirror.problem
    agent.declare(JobChanged, JobEventsMissed)
    agent.serve(Job, lookups.jobs)
    agent.serve(Submission, lookups.submissions)
    agent.add(server)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(follower.run)
            while True:
                await trio.sleep(PATIENCE / 10)
                since = follower.waiting_since
                if since is not None and trio.current_time() - since >= PATIENCE:
                    problem = f"reading {path} has been blocked for over {PATIENCE:g} s"
                    publisher.say(problem, _UNREADABLE)
    finally:
        agent.remove(server)
        agent.serve(Job, None)
        agent.serve(Submission, None)
        publisher.say("the queue is no longer being followed")
