"""Turns stored samples into a bounded number of points. An outage is a hole, never a zero."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._errors import InvalidValueError
from ...console import Field
from .records import Mark, Series, moment
from .samples import Sample, Stretch, stretches, summarise
from .tiers import fetch

MAX_POINTS = 1000
MAX_MARKS = 500
_QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
_LATEST = 2.5e11  # in the year 9892

_Span = tuple[float, float]
_Lines = dict[str, list[float | None]]


class Question(NamedTuple):
    agent: str
    series: bytes
    field: Field
    start: float
    end: float
    points: int
    known_until: float  # the last reading


class _Axis:
    """Shares spans of time out among the steps, leaving out those in which we were blind."""

    def __init__(self, question: Question, blind: list[_Span]) -> None:
        self.start, self.end, self.count = question.start, question.end, question.points
        self.step = (self.end - self.start) / self.count
        self._open: list[list[_Span]] = [[] for _ in range(self.count)]
        reached = self.start
        for begin, end in [*sorted(blind), (self.end, self.end)]:
            for index in self.steps(reached, begin):
                left = self.start + index * self.step
                self._open[index].append((max(reached, left), min(begin, left + self.step)))
            reached = max(reached, end)

    def steps(self, begin: float, end: float) -> range:
        begin, end = max(begin, self.start), min(end, self.end)
        if begin >= end:
            return range(0)
        last = min(self.count, math.ceil((end - self.start) / self.step))
        return range(int((begin - self.start) / self.step), last)

    def shares(self, begin: float, end: float) -> Iterator[tuple[int, float]]:
        for index in self.steps(begin, end):
            seconds = sum(max(0, min(end, b) - max(begin, a)) for a, b in self._open[index])
            if seconds > 1e-5:
                yield index, seconds


def _gauge(axis: _Axis, samples: Sequence[Sample], question: Question) -> _Lines:
    found: list[list[tuple[float, Stretch]]] = [[] for _ in range(axis.count)]
    # The last reading holds for a moment too, or the newest value would not be drawn.
    for stretch in stretches(samples, question.field.name, question.known_until + 0.001):
        for index, seconds in axis.shares(stretch.begin, stretch.end):
            found[index].append((seconds, stretch))
    cells = [summarise(each) if each else (None, None, None) for each in found]
    low, high, mean = map(list, zip(*cells, strict=True))
    return {"mean": mean, "min": low, "max": high}


def _accrued(axis: _Axis, samples: Sequence[Sample], name: str) -> Iterator[tuple[int, float, Any]]:
    """Each increase, with a step and the part of it that falls there."""
    for begin, end, _, increases in samples:
        if name in increases:
            begin = min(begin, end - 0.001)
            for index, seconds in axis.shares(begin, end):
                yield index, seconds / (end - begin), increases[name]


def _counter(axis: _Axis, samples: Sequence[Sample], question: Question) -> _Lines:
    name, watched, totals = question.field.name, [0.0] * axis.count, [0.0] * axis.count
    for begin, end, *_ in stretches(samples, name, question.known_until):
        for index, seconds in axis.shares(begin, end):
            watched[index] += seconds
    for index, part, increase in _accrued(axis, samples, name):
        totals[index] += part * increase if type(increase) is float else 0
    return {"rate": [n / time if time else None for n, time in zip(totals, watched, strict=True)]}


def quantile(wanted: float, bounds: Sequence[float], counts: Sequence[float]) -> float | None:
    """As Prometheus does it: linear within a bucket, and never above the highest bound."""
    rank = wanted * sum(counts)
    for index, (bound, count) in enumerate(zip(bounds, counts, strict=False)):
        if count and rank <= count:
            lower = bounds[index - 1] if index else min(0, bound)
            return lower + (bound - lower) * rank / count
        rank -= count
    return bounds[-1] if bounds else None


def _histogram(axis: _Axis, samples: Sequence[Sample], question: Question) -> _Lines:
    found: dict[int, tuple[float, list[float], list[float]]] = {}
    for index, part, increase in _accrued(axis, samples, question.field.name):
        if type(increase) is list:
            total, bounds, counts = found.get(index, (0.0, [], []))
            if bounds != increase[1] or not counts:
                total, bounds, counts = 0.0, increase[1], [0.0] * len(increase[2])
            counts = [old + part * new for old, new in zip(counts, increase[2], strict=True)]
            found[index] = total + part * increase[0], bounds, counts
    lines: _Lines = {name: [None] * axis.count for name in ("mean", *_QUANTILES)}
    for index, (total, bounds, counts) in found.items():
        if observed := sum(counts):
            lines["mean"][index] = total / observed
            for name, wanted in _QUANTILES.items():
                lines[name][index] = quantile(wanted, bounds, counts)
    return lines


def draw(db: sqlite3.Connection, question: Question) -> Series:
    """Raises InvalidValueError."""
    agent, series, field, start, end, points, _ = question
    if not 1 <= points <= MAX_POINTS:
        raise InvalidValueError(f"a series has 1 to {MAX_POINTS} points")
    if not 0 <= start <= end - 0.01 <= _LATEST:
        raise InvalidValueError("a series must begin before it ends, and after 1970")
    marks = db.execute(
        """SELECT kind, start, end FROM marks WHERE agent IN ('', ?) AND start <= ?
        AND (end IS NULL OR end >= ?) ORDER BY start DESC LIMIT ?""",
        [agent, end, start, MAX_MARKS],
    ).fetchall()[::-1]
    axis = _Axis(question, [(a, end if b is None else b) for _, a, b in marks if a != b])
    kind = field.role if field.role in ("counter", "histogram") else "gauge"
    trace = {"gauge": _gauge, "counter": _counter, "histogram": _histogram}[kind]
    held = field.type.item or field.type
    unit = "s" if held.kind == "timedelta" else field.unit
    return Series(
        field=field.name,
        kind=kind,
        unit=f"{unit}/s" if kind == "counter" else unit,
        start=moment(start),
        end=moment(end),
        step=axis.step,
        times=[moment(start + (index + 0.5) * axis.step) for index in range(points)],
        lines=trace(axis, fetch(db, series, start, end), question),
        marks=[Mark(kind, moment(a), None if b is None else moment(b)) for kind, a, b in marks],
    )
