"""Everything that a page may ask. Plain methods read memory; async ones may use a thread."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import trio

from ..._errors import InvalidValueError
from ...console import Console, Schema, open_console
from ..history import charts, timeline
from ..history.folder import History, open_history
from ..history.records import EventPage, Series, moment
from ..history.samples import number_of, series_id
from .changes import Changes
from .findings import open_findings
from .queries import Queries
from .recorder import Recorder
from .records import Agent, ClassCount, Finding, ObjectPage, SeenObject, Settings, Status
from .roster import Roster
from .sampler import Sampler
from .tables import identity_of


class Observatory:
    """``console`` is for calls, and ``changes`` for waiting until there is news.

    Bad arguments raise InvalidValueError, and a history that cannot be read HistoryError.
    """

    def __init__(self, console: Console, history: History, settings: Settings) -> None:
        self.console, self.history, self.settings = console, history, settings
        self.changes = Changes()
        engine = console._engine
        self.roster = Roster(engine, history, settings, self.changes)
        self.sampler = Sampler(engine, self.roster, history, settings, self.changes)
        self.recorder = Recorder(engine, history, self.changes)
        self._queries = Queries(engine, self.roster, self.sampler)
        self.scraping = trio.CapacityLimiter(1)

    @property
    def status(self) -> Status:
        link = self.console.status
        return Status(
            connected=link.connected,
            ready=link.connected and self.roster.ready,
            since=moment(self.roster.link_since),
            broker=link.broker,
            user=link.user,
            last_error=link.last_error,
            problems=(*self.history.problems(), *self.sampler.problems()),
            stored_events=self.history.events.stored,
            stored_bytes=self.history.size,
            sample_interval=self.sampler.interval,
        )

    def agents(self) -> list[Agent]:
        """One for each name, by name. Those that are gone stay until ``forget_after``."""
        return [member.agent for _, member in sorted(self.roster.members.items())]

    def agent(self, name: str) -> Agent | None:
        member = self.roster.members.get(name)
        return member.agent if member else None

    def findings(self, agent: str | None = None) -> list[Finding]:
        """The gravest first, then the newest."""
        return open_findings(self.roster, agent)

    def schemas(self, agent: str | None = None) -> list[Schema]:
        """The classes and events of one agent or of all, gone or not: one for each name."""
        return self.roster.schemas(agent)

    def schema(self, name: str, agent: str | None = None) -> Schema | None:
        """If several versions are in use, the result has the members of them all."""
        return self.roster.schema(name, self.roster.chosen(agent))

    def classes(self, agent: str | None = None) -> list[ClassCount]:
        """The classes of objects of one agent or of all, by name."""
        return self._queries.classes(agent)

    async def objects(
        self,
        schema: str,
        *,
        agent: str | None = None,
        key: Mapping[str, Any] | None = None,
        where: str = "",
        text: str = "",
        sort: str = "",
        descending: bool = False,
        offset: int = 0,
        limit: int = 50,
    ) -> ObjectPage:
        """Objects of the agent with exactly this name, or of all.

        ``where`` is a predicate, and ``text`` is looked for in the agent's name and all values.
        ``sort`` is a field, or ``@agent`` or ``@age``; the default is by agent and key. ``limit``
        is at most 100,000. Asking about one agent has it read again soon. A served class is
        queried now, for its first 5,000 matches.
        """
        return await self._queries.objects(
            schema, agent, key or {}, where, text, sort, descending, offset, limit
        )

    async def object(self, agent: str, schema: str, key: Mapping[str, Any]) -> SeenObject | None:
        """The object with this whole key, whose parts have their fields' types."""
        page = await self.objects(schema, agent=agent, key=key, limit=1)
        return next((row for row in page.rows if row.key == key), None)

    async def refresh(self, agent: str, schema: str) -> None:
        """Read a class again, as after a call. Waits at most 2 s, and raises nothing."""
        self._queries.forget(agent, schema)
        await self.sampler.refresh(agent, schema)

    def statistics(self, record: SeenObject) -> list[str]:
        """The fields of an object that ``series`` can draw."""
        schema = self.schema(record.schema, record.agent)
        member = self.roster.members.get(record.agent)
        if schema is None or member is None or record.schema in member.served:
            return []
        return [
            field.name
            for field in schema.fields
            if field.role in ("counter", "histogram")
            or (field.role != "key" and number_of(record.values.get(field.name)) is not None)
        ]

    async def series(
        self,
        agent: str,
        schema: str,
        key: Mapping[str, Any],
        field: str,
        *,
        start: datetime,
        end: datetime | None = None,
        points: int = 120,
    ) -> Series:
        """One statistic of one object, in at most ``points`` steps (up to 1,000)."""
        described, member = self.schema(schema, agent), self.roster.members.get(agent)
        found = next((f for f in described.fields if f.name == field), None) if described else None
        if found is None or member is None:
            raise InvalidValueError(f"{agent} has no {schema} with a field {field}")
        table = member.tables.get(schema)
        question = charts.Question(
            agent=agent,
            series=series_id(agent, schema, identity_of(key)),
            field=found,
            start=start.timestamp(),
            end=end.timestamp() if end else time.time(),
            points=points,
            known_until=table.confirmed if table else 0.0,
        )
        await self.history.fleet.flush()
        return await self.history.fleet.database.read(lambda db: charts.draw(db, question))

    async def events(
        self,
        *,
        agent: str = "",
        schema: str = "",
        severity: str = "",
        text: str = "",
        start: datetime | None = None,
        end: datetime | None = None,
        before: str = "",
        limit: int = 100,
    ) -> EventPage:
        """Stored events, newest first; at most 1,000.

        ``agent`` and ``schema`` are names or globs, and ``severity`` is the least. Only ``agent``
        and the times leave gaps out, since a lost event might have matched the rest.
        """
        exact = agent in self.roster.members
        search = timeline.Search(agent, exact, schema, severity, text, start, end, before, limit)
        return await self.history.events.database.read(lambda db: timeline.find(db, search))


@contextlib.asynccontextmanager
async def open_observatory(
    broker: str | Sequence[str] | None,
    folder: str | os.PathLike[str],
    settings: Settings | None = None,
) -> AsyncIterator[Observatory]:
    """Follow a broker's fleet, and keep its history in ``folder``. It opens with no broker too.

    Raises ConfigError for a bad option, or a folder that is in use, damaged or from a newer
    release.
    """
    settings = settings or Settings()
    failure: Exception | None = None
    async with (
        open_history(os.fspath(folder), settings.history_age, settings.history_bytes) as history,
        open_console(broker, remembered=history.fleet.remembered(), allow_offline=True) as console,
    ):
        seen = Observatory(console, history, settings)
        try:
            async with seen.recorder.recording(), trio.open_nursery() as nursery:
                for task in (history.run, seen.roster.run, seen.sampler.run, seen.recorder.run):
                    nursery.start_soon(task)
                try:
                    yield seen
                except Exception as error:
                    failure = error  # or the nursery would wrap the caller's own in a group
                nursery.cancel_scope.cancel()
        finally:
            seen.roster.save_all()
    if failure:
        raise failure
