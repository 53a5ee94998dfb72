"""What history is asked, and what it answers. Times are aware, and in UTC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ..._errors import StaysailError
from ...console import EventRecord, Gap


class HistoryError(StaysailError):
    """A file of the history cannot be read or written. The message names it, and the cause."""


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class StoredEvent(NamedTuple):
    """A row of the timeline. ``time`` is the agent's, but never later than the event's arrival."""

    id: int
    time: datetime
    item: EventRecord | Gap


@dataclass(frozen=True, kw_only=True)
class EventPage:
    """Newest first. Give ``older`` as ``before`` for the next page; it is empty on the last.

    ``searched_to`` is set if the search ran out of time at that moment, so that a short page
    does not mean that nothing older matches.
    """

    rows: list[StoredEvent]
    older: str
    searched_to: datetime | None = None


class Mark(NamedTuple):
    """Something to draw over a chart. ``end`` is None while it lasts.

    ``kind`` is the agent's ``restart`` (an instant), ``stopped`` or ``lost``, or our own
    ``no-broker``, ``not-running`` or ``not-recorded``.
    """

    kind: str
    start: datetime
    end: datetime | None


@dataclass(frozen=True, kw_only=True)
class Series:
    """One statistic in equal steps. ``times`` are their middles, and None is no data.

    | ``kind``  | ``lines``           | ``unit``            |
    |-----------|---------------------|---------------------|
    | gauge     | mean, min, max      | the field's         |
    | counter   | rate                | the field's, per s  |
    | histogram | mean, p50, p95, p99 | the field's         |
    """

    field: str
    kind: str
    unit: str
    start: datetime
    end: datetime
    step: float
    times: Sequence[datetime]
    lines: Mapping[str, Sequence[float | None]]
    marks: Sequence[Mark]
