"""Filters, sorts and pages objects. It reads only snapshots, so it can run on a thread."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ..._protocol.predicate import Test
from ..history.codec import unpack_trusted
from ..history.records import moment
from .records import SeenObject
from .tables import unpack_row


class Part(NamedTuple):
    """One agent's objects."""

    agent: str
    rows: Sequence[bytes]
    confirmed: float
    stale: bool


class Filter(NamedTuple):
    key: Mapping[str, Any]
    test: Test | None
    reads: set[str]
    text: str


def _rank(value: Any) -> tuple[int, Any]:
    """Any two of these can be compared."""
    kind = type(value)
    if kind is str:
        return 1, value[:200].casefold()
    if kind in (int, float, bool):
        return (0, value) if value == value else (3, 0)
    if kind is timedelta:
        return 0, value.total_seconds()
    if kind is datetime:
        return 0, value.timestamp()
    if kind is dict and type(value.get("count")) is int:
        return 0, value["count"]
    return (3, 0) if value is None else (2, str(value)[:200])


def _matching(part: Part, wanted: Filter) -> Iterator[tuple[bytes, Any, Any]]:
    parts, test, reads, text = wanted
    text = "" if text in part.agent.casefold() else text
    for data in part.rows:
        _, key, values, errors = unpack_trusted(data)
        if parts and any(name not in key or key[name] != parts[name] for name in parts):
            continue
        # As on an agent: one whose gauge failed may match, and is shown with its error.
        if test and not test(values) and reads.isdisjoint(errors):
            continue
        if not text or text in "\n".join(map(str, values.values())).casefold():
            yield data, key, values


def _by_key(part: Part, wanted: Filter) -> list[bytes]:
    found = list(_matching(part, wanted))
    found.sort(key=lambda each: [_rank(value) for value in each[1].values()])
    return [each[0] for each in found]


def page(
    schema: str, parts: list[Part], wanted: Filter, sort: str, descending: bool, span: range
) -> tuple[list[SeenObject], int]:
    """The rows in ``span``, and how many there are in all. Those with no value come last."""
    chosen: list[tuple[Part, bytes]] = []
    if sort in ("", "@agent", "@age"):
        total = 0
        parts = sorted(parts, key=lambda part: -part.confirmed) if sort == "@age" else parts
        for part in parts[::-1] if descending else parts:
            if wanted.key or wanted.test or wanted.text:
                rows = [data for data, _, _ in _matching(part, wanted)]
                part = part._replace(rows=rows)
            if total < span.stop and total + len(part.rows) > span.start:
                rows = _by_key(part, Filter({}, None, set(), ""))[:: -1 if descending else 1]
                shown = rows[max(0, span.start - total) : span.stop - total]
                chosen += [(part, data) for data in shown]
            total += len(part.rows)
    else:
        # Parallel lists: a tuple for each of 100,000 rows would keep the collector busy.
        found: list[bytes] = []
        owners, ranks = [], []
        kinds: list[list[int]] = [[], [], [], []]
        for part in parts:
            for data, _, values in _matching(part, wanted):
                kind, rank = _rank(values.get(sort))
                kinds[kind].append(len(found))
                owners.append(part)
                found.append(data)
                ranks.append(rank)
        order = [
            n for kind in kinds for n in sorted(kind, key=ranks.__getitem__, reverse=descending)
        ]
        chosen, total = [(owners[n], found[n]) for n in order[span.start : span.stop]], len(order)
    return [
        SeenObject(
            agent=part.agent,
            schema=schema,
            received=moment(part.confirmed),
            stale=part.stale,
            **unpack_row(data)._asdict(),
        )
        for part, data in chosen
    ], total
