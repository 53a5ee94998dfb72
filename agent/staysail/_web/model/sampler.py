"""Keeps each agent's tables fresh, and stores how their numbers change.

We pull, and so set the pace: a busy fleet cannot swamp us, nor we an agent. Each agent has at most
one question of ours in hand. A class with gauges is read at each interval, since they are computed
only when asked for. One without is read only after a heartbeat has shown that it changed.
"""

import contextlib
import math
import time
import zlib
from collections.abc import Mapping

import trio

from ..._amqp.client import Connection
from ..._amqp.inbox import Incoming
from ..._errors import RefusedError, RequestError
from ..._protocol import keys
from ..._protocol.directory import Run
from ..._protocol.messages import Update
from ...console._engine import Engine
from ...console._session import QUEUE_BYTES
from ..history import tiers
from ..history.folder import History
from ..history.samples import Sample, compare, series_id
from .changes import Changes
from .findings import FINDING
from .records import Settings
from .roster import Member, Roster
from .tables import OVERHEAD, Table, identity_of, pack_row, unpack_row

#: The interval grows so that no more objects than this are read in a second.
OBJECTS_PER_SECOND = 3000
MAX_ROWS = 200_000
TIMEOUT = 10.0
#: The least interval for a class that somebody is looking at.
WATCHED_INTERVAL = 2.0
FINDING_BYTES = 10**6
_SMALL_BYTES = 4000
_QUERY_COST = 20  # in objects
_READ_SECONDS = 120.0
_AT_ONCE = 24
_WAITING = 200


class _Plan:
    """When one run's classes are to be read. Times are on trio's clock."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.began: dict[str, float] = {}
        self.due: dict[str, float] = {}
        self.urgent: dict[str, float] = {}
        self.listed: object = None
        self.describe_at = 0.0
        self.busy = False
        self.finished: dict[str, float] = {}  # when the last finished reading began


class Sampler:
    def __init__(
        self, engine: Engine, roster: Roster, history: History, settings: Settings, changes: Changes
    ) -> None:
        self._engine, self._roster, self._store = engine, roster, history.fleet
        self._settings, self._changes = settings, changes
        self._plans: dict[str, _Plan] = {}
        self._turns = trio.CapacityLimiter(_AT_ONCE)
        self._visits = self._used_bytes = 0
        self._growing: dict[_Plan, int] = {}  # bytes that readings under way will add
        self._woken = trio.Event()
        self.interval = settings.sample_interval
        self.cut = 0

    def problems(self) -> list[str]:
        if not self.cut:
            return []
        return [
            f"{self.cut} classes have more objects than fit in memory ({MAX_ROWS:,} each, "
            f"{self._settings.object_bytes:,} bytes in all); the rest have no charts or metrics"
        ]

    def fresh(self, member: Member, schema: str) -> bool:
        """Whether a table is from the live run, and no older than we mean to let it get."""
        run, table = member.run, member.tables.get(schema)
        if not (run and table and table.stream == run.stream and self._engine.session.connection):
            return False
        return time.time() - table.confirmed < 3 * max(self.interval, run.interval) + TIMEOUT

    def watch(self, agent: str, schema: str) -> None:
        """Somebody is looking, so read it soon, at a pace that suits its size."""
        plan, member = self._plans.get(agent), self._roster.members.get(agent)
        if plan and member and (table := member.tables.get(schema)):
            pause = max(WATCHED_INTERVAL, len(table.rows) / 500)
            self._hurry(plan, schema, plan.began.get(schema, 0.0) + pause)

    def _hurry(self, plan: _Plan, schema: str, when: float) -> None:
        plan.urgent[schema] = min(when, plan.urgent.get(schema, math.inf))

    async def refresh(self, agent: str, schema: str) -> None:
        plan, member = self._plans.get(agent), self._roster.members.get(agent)
        if plan and member and schema in member.classes and schema not in member.served:
            asked = trio.current_time()
            self._hurry(plan, schema, asked)
            self._woken.set()
            with trio.move_on_after(2):
                while plan.finished.get(schema, -math.inf) < asked:
                    await trio.sleep(0.02)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._engine.session.with_each_connection, self._listen)
            while True:
                self._woken = trio.Event()
                self._look(nursery)
                with trio.move_on_after(min(1.0, max(0.1, len(self._plans) / 2000))):
                    await self._woken.wait()

    async def _listen(self, connection: Connection) -> None:
        """Findings cannot wait for a heartbeat."""
        session = self._engine.session

        def hear(incoming: Incoming) -> None:
            update = session.read(incoming)
            if isinstance(update, Update) and (plan := self._plans.get(update.agent)):
                self._hurry(plan, FINDING, plan.began.get(FINDING, 0.0) + 0.5)

        queue = keys.queue_name(f"{session.id}-{session.new_id()}", connection.user)
        binding = keys.from_anyone(keys.DATA, keys.schema_word(FINDING))
        await connection.subscribe(queue, [binding], hear, max_bytes=QUEUE_BYTES)

    def _look(self, nursery: trio.Nursery) -> None:
        now, members, plans = trio.current_time(), self._roster.members, {}
        tables = [table for member in members.values() for table in member.tables.values()]
        self._used_bytes = sum(table.size for table in tables)
        self.cut = sum(table.cut for table in tables)
        cost, waiting = 0, []
        for name, member in members.items():
            if (run := member.run) is None:
                continue
            plan = self._plans.get(name)
            plan = plans[name] = plan if plan and plan.run is run else _Plan(run)
            cost += sum(len(t.rows) + _QUERY_COST for t in member.tables.values() if t.rows)
            if not plan.busy:
                due = self._due(member, plan, now)
                if due or (plan.listed is not member.listed and now >= plan.describe_at):
                    waiting.append((min(due.values(), default=0.0), name, list(due)))
        self._plans = plans
        self.interval = max(self._settings.sample_interval, cost / OBJECTS_PER_SECOND)
        for when, name, schemas in sorted(waiting):
            hurried = when == -math.inf
            if self._visits < _WAITING * (1 + hurried):
                self._visits += 1
                plans[name].busy = True
                nursery.start_soon(self._visit, members[name], plans[name], schemas, hurried)

    def _due(self, member: Member, plan: _Plan, now: float) -> dict[str, float]:
        due, beat = {}, plan.run.beat
        assert beat is not None
        heard, period = time.time() - (now - plan.run.heard), self._period()
        for schema in member.classes.keys() - member.served:
            table = member.tables.get(schema)
            same = False
            if table and table.stream == beat.stream and not table.polled:
                same = beat.revisions.get(schema, math.inf) <= table.revision
                if same:
                    table.confirmed = max(table.confirmed, heard)
                elif schema == FINDING and schema not in member.failures:
                    self._hurry(plan, schema, plan.began.get(schema, 0.0) + WATCHED_INTERVAL)
                same = same and (table.restated == period or not table.rows)
                same = same and schema not in member.failures  # only a reading clears one
            if now >= plan.urgent.get(schema, math.inf):
                due[schema] = -math.inf
            elif not same and now >= (when := plan.due.get(schema, 0.0)):
                due[schema] = when
        return dict(sorted(due.items(), key=lambda item: (item[1], item[0] != FINDING)))

    def _period(self) -> tuple[float, int]:
        return time.time() // tiers.RESTATE, self._store.losses

    async def _visit(self, member: Member, plan: _Plan, schemas: list[str], hurried: bool) -> None:
        try:
            async with contextlib.nullcontext() if hurried else self._turns:
                for schema in schemas:
                    if member.run is plan.run and not await self._try(member, plan, schema):
                        break
                if plan.listed is not member.listed and trio.current_time() >= plan.describe_at:
                    listed, plan.describe_at = member.listed, trio.current_time() + self.interval
                    with contextlib.suppress(RequestError):
                        for name in [*member.classes, *member.events]:
                            await self._roles(member, plan, name)
                        plan.listed, plan.describe_at = listed, 0.0
                        self._changes.note()
        finally:
            self._visits -= 1
            plan.busy = False

    async def _try(self, member: Member, plan: _Plan, schema: str) -> bool:
        """False if the agent does not answer."""
        first, began = schema not in plan.began, trio.current_time()
        plan.began[schema] = began
        plan.urgent.pop(schema, None)
        failure, answered = f"it took over {_READ_SECONDS:g} s to list them", True
        with trio.move_on_after(_READ_SECONDS):
            try:
                await self._read(member, plan, schema)
                failure = ""
            except RequestError as error:
                failure, answered = str(error), isinstance(error, RefusedError)
        self._growing.pop(plan, None)
        if failure:
            member.failures[schema] = failure
        else:
            member.failures.pop(schema, None)
        # The first pause differs between agents, so that they do not all fall due together.
        share = 0.5 + zlib.crc32(plan.run.name.encode()) / 2**32 if first else 1.0
        plan.due[schema] = max(
            began + share * self.interval, trio.current_time() + self.interval / 4
        )
        plan.finished[schema] = began
        self._changes.note()
        return answered

    async def _roles(self, member: Member, plan: _Plan, name: str) -> dict[str, str]:
        roster, run = self._roster, plan.run
        if not all(map(roster.described, member.versions(name))):
            for each in await self._engine.operations.describe(run, name, TIMEOUT):
                if not roster.learn(run.user, each):
                    raise RefusedError("no-room", "the console has no room for more schemas")
        schema = roster.schema(name, [member])
        fields = schema.fields if schema else ()
        return {f.name: f.role for f in fields if f.role != "key" and not f.secret}

    def _room(self, plan: _Plan, schema: str, old: Table | None) -> int:
        """Findings and small tables always fit, so that a huge class cannot hide them."""
        if schema == FINDING:
            return FINDING_BYTES
        taken = self._used_bytes + sum(self._growing.values()) - self._growing.get(plan, 0)
        return max(self._settings.object_bytes - taken + (old.size if old else 0), _SMALL_BYTES)

    async def _read(self, member: Member, plan: _Plan, schema: str) -> None:
        run, old = plan.run, member.tables.get(schema)
        roles = await self._roles(member, plan, schema)
        rows: dict[bytes, bytes] = {}
        period, samples = self._period(), []
        # What came from the disk may be older than the samples, and is no base for an increase.
        before = old.rows if old and old.stream else {}
        whole = not old or old.restated != period
        since = old.confirmed if old else 0.0
        at, revision, cut, size = time.time(), None, False, 0

        def note(identity: bytes, then: bytes | None, values: Mapping[str, object]) -> None:
            past = unpack_row(then).values if then else {}
            levels, increases = compare(roles, past, values, whole=whole)
            if levels or increases:
                sample = Sample(min(since, at) if then else at, at, levels, increases)
                samples.append(tiers.row_of(series_id(run.name, schema, identity), sample))

        pages = self._engine.operations.pages(run, schema, {}, None, TIMEOUT)
        async with contextlib.aclosing(pages):  # type: ignore[type-var]
            async for page in pages:
                if revision is None:
                    at, revision = time.time(), page.revision
                room = self._room(plan, schema, old)
                for row in page.rows:
                    identity, data = identity_of(row.key), pack_row(row)
                    size += len(identity) + len(data) + OVERHEAD
                    if cut := size > room or len(rows) >= MAX_ROWS:
                        break
                    then = before.get(identity)
                    if (whole or then != data) and identity not in rows:
                        note(identity, then, row.values)
                    rows[identity] = data
                if cut:
                    break
                self._growing[plan] = max(0, size - (old.size if old else 0))
        if member.run is not run or schema not in member.classes or schema in member.served:
            return
        for count, identity in enumerate(old.rows.keys() - rows.keys() if old else (), 1):
            note(identity, old and old.rows[identity], {})  # type: ignore[arg-type]
            if count % 1000 == 0:
                await trio.lowlevel.checkpoint()
        table = member.tables[schema] = Table(
            rows=rows, confirmed=at, cut=cut, stream=run.stream, revision=revision or 0
        )
        table.restated, table.polled = period, "gauge" in roles.values()
        self._used_bytes += table.size - (old.size if old else 0)
        self._store.add_samples(samples)
        if not old or old.stream != run.stream or (schema == FINDING and old.rows != rows):
            self._roster.save_table(member, schema)
