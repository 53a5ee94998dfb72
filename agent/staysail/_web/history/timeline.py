"""Finds stored events, newest first.

Each query walks indexes that are in the timeline's own order, so nothing is sorted. Filters that no
index serves are applied to one stretch at a time, until the page is full or its time is used up.
"""

import re
import sqlite3
import time
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from ..._errors import InvalidValueError
from ..._schema.model import SEVERITIES, severity_number
from ...console import EventRecord, Gap
from ...console._fleet import is_glob
from .codec import unpack_trusted
from .events import GAP
from .records import EventPage, StoredEvent

MAX_LIMIT = 1000
MAX_FILTER = 300
SEARCH_SECONDS = 0.6
STRETCH = 25_000
_PAGE_BYTES = 4 * 10**6
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)

_Place = tuple[int, int]  # a time and an id


class Search(NamedTuple):
    agent: str = ""
    literal: bool = False  # the agent's name only looks like a glob
    schema: str = ""
    severity: str = ""
    text: str = ""
    start: datetime | None = None
    end: datetime | None = None
    before: str = ""
    limit: int = 100


def _micros(when: datetime) -> int:
    return ((when if when.tzinfo else when.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def _plan(search: Search) -> tuple[list[str], str, dict[str, Any]]:
    """The ranges of indexes to walk, the test of each row, and the values of both."""
    values: dict[str, Any] = {}
    for name in ("agent", "schema", "text"):
        if len(given := getattr(search, name)) > MAX_FILTER:
            raise InvalidValueError(f"a filter's {name} is at most {MAX_FILTER} characters")
        values[name] = given.encode(errors="backslashreplace").decode()
    level = severity_number(search.severity) if search.severity else 0
    values["text"] = values["text"].casefold()
    tests = [f"level >= {level}"] if level else []
    if search.text:
        tests.append("instr(text, :text)")
    if search.schema:
        values["schemas"] = values["schema"].replace("[!", "[^")
        tests.append("schema GLOB :schemas")
    test = f"(level = {GAP} OR {' AND '.join(tests)})" if tests else "1"
    if search.agent and (search.literal or not is_glob(search.agent)):
        return ["by_agent WHERE agent = :agent"], test, values
    if search.agent:
        values["agents"] = values["agent"].replace("[!", "[^")
        test += " AND agent GLOB :agents"
    if search.schema and not is_glob(search.schema):
        return ["by_schema WHERE schema = :schema", "by_schema WHERE schema = ''"], test, values
    if level > 1:
        walks = [f"by_level WHERE level > 1 AND level = {n}" for n in range(level, GAP + 1)]
        return walks, test, values
    return ["by_time WHERE 1"], test, values


def _walk(
    db: sqlite3.Connection, walk: str, values: dict[str, Any], top: _Place, floor: _Place, rest: str
) -> list[_Place]:
    """Places below ``top``, down to and including ``floor``."""
    query = f"""SELECT group_concat(at || ' ' || id) FROM (
        SELECT at, id FROM events INDEXED BY {walk} AND at BETWEEN {floor[0]} AND {top[0]}
        AND (at, id) < {top} AND (at, id) >= {floor} {rest})"""
    # One row for all: each row that is fetched has to win the GIL back.
    found = db.execute(query, values).fetchone()[0]
    return [(int(at), int(number)) for at, number in re.findall(r"(\d+) (\d+)", found or "")]


def find(db: sqlite3.Connection, search: Search) -> EventPage:
    """Raises InvalidValueError."""
    if not 1 <= search.limit <= MAX_LIMIT:
        raise InvalidValueError(f"a page has 1 to {MAX_LIMIT} events")
    walks, test, values = _plan(search)
    top = (_micros(search.end) + 1 if search.end else 2**62, 0)
    bottom = (_micros(search.start) if search.start else 0, 0)
    if search.before:
        if not (match := re.fullmatch(r"([0-9]{1,17})-([0-9]{1,18})", search.before)):
            raise InvalidValueError("`before` is not a place that an earlier page gave")
        top = min(top, (int(match[1]), int(match[2])))
    found: list[_Place] = []
    give_up, newest = time.monotonic() + SEARCH_SECONDS, "ORDER BY at DESC, id DESC LIMIT"
    while True:
        floor = bottom
        for walk in walks if test != "1" else ():
            edge = _walk(db, walk, values, top, floor, f"{newest} 1 OFFSET {STRETCH}")
            floor = max([floor, *edge])
        for walk in walks:
            found += _walk(db, walk, values, top, floor, f"AND {test} {newest} {search.limit + 1}")
        top = floor
        if len(found) > search.limit or floor == bottom or time.monotonic() > give_up:
            break
    found.sort(reverse=True)
    rows = _load(db, found[: search.limit])
    if len(rows) < len(found):
        return EventPage(rows=rows, older="{}-{}".format(*found[len(rows) - 1]))
    if floor == bottom:
        return EventPage(rows=rows, older="")
    reached = _EPOCH + floor[0] * _MICROSECOND
    return EventPage(rows=rows, older="{}-{}".format(*floor), searched_to=reached)


def _load(db: sqlite3.Connection, places: list[_Place]) -> list[StoredEvent]:
    rows: list[StoredEvent] = []
    room = _PAGE_BYTES
    for at, number in places:
        query = "SELECT level, agent, schema, data FROM events WHERE id = ?"
        level, agent, schema, data = db.execute(query, [number]).fetchone()
        item: EventRecord | Gap
        if level == GAP:
            item = Gap(agent, *unpack_trusted(data))
        else:
            stream, seq, time_ns, relay, values = unpack_trusted(data)
            item = EventRecord(
                agent, stream, seq, time_ns, schema, SEVERITIES[level], values, relay
            )
        rows.append(StoredEvent(number, _EPOCH + at * _MICROSECOND, item))
        if (room := room - len(data)) < 0:
            break
    return rows
