"""Who is there and who was, with their schemas and their last objects."""

import dataclasses
import glob
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import trio

from ..._protocol.directory import Run
from ...console import AgentInfo, Field, Method, Schema, State
from ...console._engine import Engine
from ...console._fleet import Selector
from ..history.fleet import US, SchemaId, StoredAgent, StoredTable
from ..history.folder import History
from ..history.records import moment
from .changes import Changes
from .records import Agent, Settings
from .tables import Table

N = TypeVar("N", Field, Method)

#: Classes of one agent, and as many events.
MAX_SCHEMAS = 1000
MAX_VERSIONS = 16
SCHEMA_BYTES = 16 * 10**6
SAVE_INTERVAL = 300.0
_GONE = (State.LOST, State.STOPPED)


def _bounded(listed: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    names = [name for name in listed if len(name) <= 100][:MAX_SCHEMAS]
    return {name: [v for v in listed[name][:MAX_VERSIONS] if len(v) <= 200] for name in names}


def _start_of(info: AgentInfo, now: float) -> float:
    return min(now, max(0.0, now - info.uptime))  # whatever its clock says


def _union(groups: Iterable[Sequence[N]]) -> tuple[N, ...]:
    return tuple({member.name: member for group in groups for member in group}.values())


class Member:
    """One name. ``known`` is its last state that was not ``unknown``, held since ``since``."""

    def __init__(self, stored: StoredAgent) -> None:
        info, self.since, self.classes, self.events, served = stored
        self.served = set(served)
        self.known = info.state
        state = info.state if info.state in _GONE else State.UNKNOWN
        self.agent = Agent(**vars(dataclasses.replace(info, state=state)), since=moment(self.since))
        self.run: Run | None = None  # while it can be asked
        self.tables: dict[str, Table] = {}
        self.failures: dict[str, str] = {}
        self.saved = 0.0
        self.listed: object = None
        self.beat: object = None

    def versions(self, name: str) -> list[SchemaId]:
        versions = self.classes.get(name) or self.events.get(name, ())
        return [(self.agent.user, name, version) for version in versions]


class Roster:
    def __init__(self, engine: Engine, history: History, settings: Settings, changes: Changes):
        self._engine, self._store = engine, history.fleet
        self._settings, self._changes = settings, changes
        self.members = {each.info.name: Member(each) for each in self._store.loaded_agents}
        self._schemas = self._store.loaded_schemas
        self._schema_bytes = sum(size for _, size in self._schemas.values())
        for agent, schema, confirmed, cut, rows in self._store.loaded_tables:
            if member := self.members.get(agent):
                member.tables[schema] = Table(rows=rows, confirmed=confirmed, cut=cut)
        self._store.loaded_tables, self._store.loaded_agents = [], []
        self.link_since = self._swept = time.time()
        self.ready = False
        self._connected: bool | None = None

    def chosen(self, agent: str | None) -> list[Member]:
        if agent is None:
            return [member for _, member in sorted(self.members.items())]
        return [self.members[agent]] if agent in self.members else []

    def described(self, identity: SchemaId) -> Schema | None:
        return self._schemas.get(identity, (None,))[0]

    def learn(self, user: str, schema: Schema) -> bool:
        """False if there is no room for it."""
        identity = user, schema.name, schema.version
        if identity not in self._schemas and self._schema_bytes < SCHEMA_BYTES:
            size = self._store.put_schema(identity, schema)
            self._schemas[identity] = schema, size
            self._schema_bytes += size
        return identity in self._schemas

    def schema(self, name: str, members: Iterable[Member]) -> Schema | None:
        wanted = dict.fromkeys(each for member in members for each in member.versions(name))
        found = [schema for each in wanted if (schema := self.described(each))]
        if len(found) < 2:
            return next(iter(found), None)
        return found[-1]._replace(
            fields=_union(s.fields for s in found), methods=_union(s.methods for s in found)
        )

    def schemas(self, agent: str | None) -> list[Schema]:
        having: dict[str, list[Member]] = {}
        for member in self.chosen(agent):
            for name in {*member.classes, *member.events}:
                having.setdefault(name, []).append(member)
        return [schema for name in sorted(having) if (schema := self.schema(name, having[name]))]

    def versions_in_use(self, agent: str | None) -> list[tuple[Schema, list[str]]]:
        """Each version of each schema, with the agents that have it."""
        found: dict[tuple[str, str], tuple[Schema, list[str]]] = {}
        for member in self.chosen(agent):
            for name in {*member.classes, *member.events}:
                for schema in filter(None, map(self.described, member.versions(name))):
                    _, agents = found.setdefault((name, schema.version), (schema, []))
                    agents.append(member.agent.name)
        return [found[identity] for identity in sorted(found)]

    async def run(self) -> None:
        while True:
            self._watch_link()
            self._survey()
            await trio.sleep(min(2.0, max(0.1, len(self.members) / 1000)))

    def _watch_link(self) -> None:
        session, now = self._engine.session, time.time()
        connected = bool(session.connection)
        if (connected, session.discovered) != (self._connected, self.ready):
            self._changes.note()
        if connected != self._connected:
            self.link_since = now
            if connected:
                self._store.end_marks(US, now, "no-broker")
            else:
                self._store.mark(US, "no-broker", now)
        self._connected, self.ready = connected, session.discovered

    def _survey(self) -> None:
        now = time.time()
        # Of two live runs under one name, the same one is followed each time.
        found = {info.name: (info, run) for info, run in self._engine.fleet.survey(Selector())}
        for name, (info, run) in found.items():
            member = self.members.get(name)
            if member is None:
                began = _start_of(info, now) if info.state is State.ALIVE else now
                member = Member(StoredAgent(info, began, {}, {}, []))
                self.members[name] = member
                if info.state in _GONE:
                    self._store.mark(name, str(info.state), now)
            self._update(member, info, run, now)
        for name, member in list(self.members.items()):
            expired = member.known in _GONE and now - member.since > self._settings.forget_after
            if name not in found or (expired and member.agent.state in _GONE):
                self._forget(member)
        if abs(now - self._swept) > SAVE_INTERVAL:
            self._swept = now
            used = {
                v for m in self.members.values() for n in m.agent.schemas for v in m.versions(n)
            }
            for identity in self._schemas.keys() - used:
                self._schema_bytes -= self._schemas.pop(identity)[1]
                self._store.drop_schema(identity)

    def _update(self, member: Member, info: AgentInfo, run: Run | None, now: float) -> None:
        old, name = member.agent, info.name
        member.run = run if info.state is State.ALIVE else None
        beat = run.beat if run else None
        if beat is member.beat and (info.state, info.problem) == (old.state, old.problem):
            return
        member.beat = beat
        began, news = _start_of(info, now), False
        if restarted := info.stream != old.stream:
            began = min(now, max(began, old.last_seen.timestamp() if old.last_seen else 0))
            self._store.mark(name, "restart", began, began)
        if info.state is not State.UNKNOWN and (info.state is not member.known or restarted):
            heard = info.last_seen.timestamp() if info.last_seen else now
            member.since = heard if info.state in _GONE else began if restarted else now
            member.known, news = info.state, True
            self._store.end_marks(name, min(member.since, began) if restarted else member.since)
            if info.state in _GONE:
                self._store.mark(name, str(info.state), member.since)
        if beat and member.listed != (listed := (beat.objects, beat.events, set(beat.revisions))):
            member.listed, news = listed, True
            member.classes, member.events = _bounded(beat.objects), _bounded(beat.events)
            # An agent that lists no revisions at all publishes no updates, and is simply polled.
            member.served = member.classes.keys() - beat.revisions if beat.revisions else set()
            for schema in member.tables.keys() - (member.classes.keys() - member.served):
                del member.tables[schema]
                self._store.drop_table(name, schema)
        since = self.link_since if info.state is State.UNKNOWN else member.since
        member.agent = Agent(**vars(info), since=moment(since))
        if news or (info.state, info.problem) != (old.state, old.problem):
            self._changes.note()
        if news or abs(now - member.saved) > SAVE_INTERVAL:
            self._save(member, now)

    def _save(self, member: Member, now: float) -> None:
        member.saved = now
        info = dataclasses.replace(member.agent, state=member.known)
        served = sorted(member.served)
        self._store.put_agent(
            StoredAgent(info, member.since, member.classes, member.events, served)
        )
        for schema, table in member.tables.items():
            if table.stream and table.saved != table.confirmed:
                self.save_table(member, schema)

    def save_table(self, member: Member, schema: str) -> None:
        table = member.tables[schema]
        table.saved = table.confirmed
        stored = StoredTable(member.agent.name, schema, table.confirmed, table.cut, table.rows)
        self._store.put_table(stored)

    def save_all(self) -> None:
        for member in self.members.values():
            self._save(member, time.time())

    def _forget(self, member: Member) -> None:
        name = member.agent.name
        self._engine.fleet.forget(glob.escape(name))
        del self.members[name]
        member.run = None
        self._store.drop_agent(name)
        for schema in member.tables:
            self._store.drop_table(name, schema)
        self._changes.note()
