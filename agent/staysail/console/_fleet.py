"""Chooses agents by name and label, and says why one cannot be asked."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

import trio

from .._errors import RefusedError, RequestError, UnreachableError
from .._protocol.directory import Run, State
from .._schema.text import printable
from ._records import AgentInfo
from ._session import Session


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def suggestion(wanted: str, known: Iterable[str]) -> str:
    known = sorted(known)
    near = difflib.get_close_matches(wanted, known, 1) or [n for n in known if wanted in n][:1]
    return f"; did you mean {printable(near[0])}?" if near else ""


class Selector(NamedTuple):
    agent: str = "*"
    labels: Mapping[str, str] | None = None

    def takes(self, name: str, labels: Mapping[str, str]) -> bool:
        wanted = self.labels or {}
        return fnmatchcase(name, self.agent) and wanted.items() <= labels.items()


class Fleet:
    """``remembered`` are agents that an earlier console knew. They count as lost until heard."""

    def __init__(self, session: Session, remembered: Iterable[AgentInfo]) -> None:
        self._session, self._directory = session, session.directory
        self._remembered = {info.name: info for info in remembered}
        for info in self._remembered.values():
            self._directory.tie(info.name, info.user)

    def survey(self, selector: Selector) -> list[tuple[AgentInfo, Run | None]]:
        """A name that several live agents share appears once for each."""
        now, found = trio.current_time(), []
        exact = not is_glob(selector.agent)
        for name in (
            [selector.agent] if exact else sorted({*self._directory.names(), *self._remembered})
        ):
            runs = self._directory.runs(name, now)
            candidates: list[tuple[AgentInfo, Run | None]]
            candidates = [(self._describe(run, now), run) for run in runs]
            if not runs and name in self._remembered:
                candidates = [(self._recall(self._remembered[name]), None)]
            found += [each for each in candidates if selector.takes(name, each[0].labels)]
        return found

    def forget(self, pattern: str) -> list[str]:
        gone = [
            info.name
            for info, _ in self.survey(Selector(pattern))
            if info.state not in (State.ALIVE, State.INCOMPATIBLE)
        ]
        for name in gone:
            self._remembered.pop(name, None)
            self._directory.forget(name)
        return gone

    def _recall(self, info: AgentInfo) -> AgentInfo:
        state = State.STOPPED if info.state is State.STOPPED else State.LOST
        entry = self._directory.entry(info.name)
        return dataclasses.replace(
            info,
            state=state if self._session.discovered else State.UNKNOWN,
            problem=entry.impostor if entry else "",
        )

    def _describe(self, run: Run, now: float) -> AgentInfo:
        entry, beat = self._directory.entry(run.name), run.beat
        info = AgentInfo(
            name=run.name,
            state=self._directory.state(run, now),
            user=run.user,
            stream=run.stream,
            last_seen=datetime.now(UTC) - timedelta(seconds=now - run.heard),
            problem=self._directory.conflict(run.name, now) or (entry.impostor if entry else ""),
        )
        if beat is None:
            problem = f"it speaks protocol version {run.version}; upgrade this console"
            return dataclasses.replace(info, problem=problem)
        return dataclasses.replace(
            info,
            epoch=beat.epoch,
            labels=dict(beat.labels),
            host=beat.host,
            pid=beat.pid,
            software=beat.software,
            uptime=beat.clock,
            backlog=beat.backlog,
            schemas=tuple(sorted({*beat.objects, *beat.events})),
        )

    def nobody(self, selector: Selector) -> UnreachableError:
        if is_glob(selector.agent) or selector.labels:
            labels = "".join(f" {name}={text}" for name, text in (selector.labels or {}).items())
            cause = f"no agent matches {selector.agent}{labels}"
        else:
            known = {*self._directory.names(), *self._remembered}
            cause = f"no agent is named {selector.agent}{suggestion(selector.agent, known)}"
        return UnreachableError("no-such-agent", f"{cause} (on {self._session.link.broker})")

    def obstacle(self, info: AgentInfo) -> RequestError | None:
        """Why this agent cannot be asked."""
        if info.state is State.ALIVE:
            return None
        name = printable(info.name)
        if info.state is State.INCOMPATIBLE:
            return RefusedError("incompatible", f"{name}: {info.problem}")
        seen = f"{info.last_seen:%Y-%m-%d %H:%M:%S} UTC" if info.last_seen else "never"
        what = {State.STOPPED: "has stopped", State.LOST: "is lost"}.get(info.state, "is silent")
        problem = f"; {info.problem}" if info.problem else ""
        return UnreachableError(str(info.state), f"{name} {what}, last seen {seen}{problem}")

    def conflict(self, name: str) -> RefusedError | None:
        cause = self._directory.conflict(name, trio.current_time())
        return RefusedError("name-conflict", f"{printable(name)}: {cause}") if cause else None

    async def one(self, name: str, deadline: float) -> Run:
        """The single live run of a name. Raises UnreachableError or RefusedError."""
        while True:
            await self._session.ready(deadline)
            if conflict := self.conflict(name):
                raise conflict
            found = [each for each in self.survey(Selector(name)) if each[0].name == name]
            if not found:
                raise self.nobody(Selector(name))
            info, run = found[0]
            obstacle = self.obstacle(info)
            if run and obstacle is None:
                return run
            assert obstacle is not None
            # After an outage, the agent may still be on its way back.
            if info.state is not State.UNKNOWN or trio.current_time() >= deadline:
                raise obstacle
            await trio.sleep(0.05)
