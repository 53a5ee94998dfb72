"""``staysail get --watch``: a live table on a terminal, and a line for each change elsewhere."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from rich.live import Live
from rich.text import Text

from .._errors import RequestError
from ..console import AgentInfo, BlockingConsole, BlockingStream, Record, State
from ..console._watch import identity_of
from . import output, wording
from .connection import connected
from .exits import Exit, report_failures
from .objects import Versions, json_record
from .stopping import POLL, Stop, stoppable
from .tables import Cell, Column, Row, as_text, fold, lay_out, terminal

_REDRAW = 0.25


class Query(NamedTuple):
    schema: str
    agent: str
    labels: dict[str, str]
    where: str | None
    interval: float
    timeout: float


class _View:
    """The objects as last heard of, and the agents that are not alive."""

    def __init__(self, console: BlockingConsole, query: Query, versions: Versions) -> None:
        self.console, self.query, self.versions = console, query, versions
        self.records: dict[str, dict[bytes, Record]] = {}
        self.absent: dict[str, AgentInfo] = {}
        self._asked: set[str] = set()

    def apply(self, item: Record | AgentInfo) -> list[Record]:
        """Returns the objects that have changed, or whose freshness has."""
        if isinstance(item, AgentInfo):
            self.absent.pop(item.name, None)
            if item.state is not State.ALIVE:
                self.absent[item.name] = item
            held = self.records.get(item.name, {})
            return [] if item.state is State.STOPPED else list(held.values())
        if item.version not in self.versions and item.version not in self._asked:
            self._asked.add(item.version)
            with contextlib.suppress(RequestError):  # it is then shown without units
                self.versions.learn(self.console.schemas(item.schema, agent=item.agent).items)
        if not self.versions.takes(item):
            return []
        held, identity = self.records.setdefault(item.agent, {}), identity_of(item.key)
        if item.deleted:
            held.pop(identity, None)
        else:
            held[identity] = item
        return [item]

    def staleness(self, agent: str) -> str:
        info = self.absent.get(agent)
        return f"{info.state}, seen {wording.ago(info.last_seen)}" if info else ""


def _print_changes(
    view: _View, changes: Iterator[Record | AgentInfo | None], as_json: bool
) -> None:
    for item in filter(None, changes):
        # An agent's objects are repeated when its state changes, so every line is an object.
        for record in view.apply(item):
            info, now = view.absent.get(record.agent), datetime.now(UTC)
            if as_json:
                age = (now - (info.last_seen or record.received)).total_seconds() if info else 0
                more = {"deleted": record.deleted, "state": info.state if info else State.ALIVE}
                output.json_line({**json_record(record), **more, "age": max(0, round(age, 3))})
                continue
            if record.deleted:
                text = f"{wording.assignments(record.key)} (gone)".lstrip()
            else:
                stale = f" (stale: {view.staleness(record.agent)})" if info else ""
                text = view.versions.phrase(record) + stale
            output.line(f"{now:%Y-%m-%dT%H:%M:%SZ} {record.agent} {text}")
        if isinstance(item, AgentInfo):
            output.notice(f"{item.name}: {view.staleness(item.name) or 'alive again'}")


class _Screen(logging.Handler):
    """Draws the view. It takes the library's log too, which would otherwise tear the table."""

    def __init__(self, view: _View) -> None:
        super().__init__(logging.WARNING)
        self._view = view
        self._warning, self._warned = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._warning, self._warned = record.getMessage(), time.monotonic()

    def _notes(self) -> list[Cell]:
        view, link = self._view, self._view.console.status
        if not link.connected:
            return [Cell(f"CUT OFF: all of this is stale. {link.last_error}", "bold red")]
        unseen = [name for name in sorted(view.absent) if not view.records.get(name)]
        notes = [Cell(f"{name}: {view.staleness(name)}", "yellow") for name in unseen[:3]]
        if len(unseen) > 3:
            notes.append(Cell(f"and {len(unseen) - 3} more that are not alive", "yellow"))
        if time.monotonic() - self._warned < 10 and self._warning:
            notes.append(Cell(self._warning, "yellow"))
        return notes

    def _table(self, records: list[Record], width: int) -> list[Text]:
        view, versions = self._view, self._view.versions
        names, marked = versions.names(records), any(r.agent in view.absent for r in records)
        rows: list[Row] = []
        for record in records:
            cells = [Cell(record.agent), *(versions.cell(record, name) for name in names)]
            if info := view.absent.get(record.agent):
                age = wording.ago(info.last_seen).removesuffix(" ago")
                cells = [Cell(f"{info.state} {age}", "red"), *(Cell(c.text, "dim") for c in cells)]
            rows.append([""] * (marked and not info) + [*cells])
        columns = [Column("stale", identifies=True)] * marked + versions.columns(names)
        return [as_text(line) for line in lay_out(columns, rows, width)]

    def draw(self, width: int, height: int) -> Text:
        view = self._view
        total = sum(map(len, view.records.values()))
        stale = sum(len(view.records.get(name, ())) for name in view.absent)
        title = f"{view.query.schema}: {wording.counted(total, 'object')}"
        title += f"{f', {stale:,} stale' if stale else ''}, {time.strftime('%H:%M:%S')}"
        lines = [
            Text(part, style)
            for text, style in (Cell(title, "bold"), *self._notes())
            for part in fold(output.escape(text), width)
        ]
        every = (r for _, held in sorted(view.records.items()) for r in held.values())
        room, table = max(1, height - len(lines) - 2), list[Text]()
        records = list(itertools.islice(every, room))
        # Fewer rows rather than a cut, which would take whole columns from a split table.
        while records and len(table := self._table(records, width)) > room:
            if len(records) == 1:
                break
            del records[max(1, min(len(records) - 1, len(records) * room // len(table))) :]
        lines += table[:room]
        if len(records) < total or len(table) > room:
            advice = (
                f"Room for {len(records)} of {total:,}; narrow it with --where, --key or --agent."
            )
            lines.append(Text(advice, "yellow"))
        return Text("\n").join(lines)


def _draw_changes(view: _View, changes: Iterator[Record | AgentInfo | None]) -> None:
    screen, console, logger = _Screen(view), terminal(), logging.getLogger("staysail")
    handlers, logger.handlers, due = logger.handlers, [screen], 0.0
    try:
        with Live(
            console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        ) as live:
            for item in changes:
                if item:
                    view.apply(item)
                if time.monotonic() >= due:
                    live.update(screen.draw(*console.size), refresh=True)
                    due = time.monotonic() + _REDRAW
    finally:
        logger.handlers = handlers


def _until_stopped(
    stream: BlockingStream[Record | AgentInfo], stop: Stop
) -> Iterator[Record | AgentInfo | None]:
    stop.defer()
    while not (stop.requested or output.stdout.closed):
        try:
            yield stream.receive(POLL)
        except TimeoutError:
            if not output.stdout.abandoned():
                yield None


def follow(broker: str | None, query: Query, versions: Versions, as_json: bool) -> Exit:
    """Returns at Ctrl-C or SIGTERM, with the status of the view as it is then."""
    schema, agent, labels, where, interval, timeout = query
    with stoppable() as stop, connected(broker) as console:
        described = console.schemas(schema, agent=agent, labels=labels, timeout=timeout)
        versions.learn(described.items)
        # The others that failed are reported by the view, for as long as they are absent.
        refused = {n: e for n, e in described.failures.items() if e.code == "name-conflict"}
        status = report_failures(refused | versions.misfits)
        view = _View(console, query, versions)
        with console.watch(
            schema,
            agent=agent,
            labels=labels,
            key=versions.common_key,
            where=where,
            interval=interval,
        ) as stream:
            if as_json or not terminal().is_interactive or not output.stdout.isatty():
                _print_changes(view, _until_stopped(stream, stop), as_json)
            else:
                _draw_changes(view, _until_stopped(stream, stop))
        stale = any(info.state is not State.STOPPED for info in view.absent.values())
        return Exit.UNREACHED if stale or not console.status.connected else status
