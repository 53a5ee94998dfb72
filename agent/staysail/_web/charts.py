"""The geometry of a chart, which a template draws as SVG.

Positions are percentages of the plot, so it fills any width while its text keeps its size.
"""

import math
from typing import NamedTuple

from . import display
from .model import Series

_TIME_STEPS = (5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800)
_MOST_TICKS = 5
#: Beyond this a sum or a difference could overflow.
_HUGE = 1e300
_MARKS = {
    "restart": "The agent restarted",
    "stopped": "The agent was stopped",
    "lost": "The agent was lost",
    "no-broker": "The console had no broker",
    "not-running": "The console was not running",
    "not-recorded": "Nothing was recorded",
}
#: For each kind of statistic, its main line and the fainter one above it.
_LINES = {"counter": ("rate", ""), "gauge": ("mean", "max"), "histogram": ("mean", "p95")}


class Band(NamedTuple):
    """``style`` is restart, which has no width, outage, or blank for the console's own absence."""

    style: str
    left: float
    width: float
    text: str


class Chart(NamedTuple):
    title: str
    legend: str
    latest: str
    summary: str
    curve: str
    area: str
    upper: str
    levels: list[tuple[float, str]]
    times: list[tuple[float, str]]
    bands: list[Band]


def _round_up(value: float) -> float:
    """The next number whose half is round too."""
    if value < 1e-300:
        return 0.0
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= value)


def _times(start: float, end: float) -> list[tuple[float, str]]:
    length = end - start
    fitting = (step for step in _TIME_STEPS if length / step <= _MOST_TICKS)
    step = next(fitting, 86400 * math.ceil(length / 86400 / _MOST_TICKS))
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86400 else "%b %d"
    moments = range(math.ceil(start / step) * step, int(end) + 1, step)
    return [(moment, display.stamp(moment, form)) for moment in moments]


def _runs(series: Series, line: str) -> list[list[tuple[float, float]]]:
    """The unbroken stretches of a line. Nothing is drawn across a step that has no data."""
    runs: list[list[tuple[float, float]]] = [[]]
    for moment, value in zip(series.times, series.lines.get(line, ()), strict=False):
        if value is None or not abs(value) < _HUGE:
            runs.append([])
        else:
            runs[-1].append((moment.timestamp(), value))
    return [run for run in runs if run]


def plot(series: Series) -> Chart:
    start, end, unit = series.start.timestamp(), series.end.timestamp(), series.unit
    main, faint = _LINES[series.kind]
    runs, above = _runs(series, main), _runs(series, faint)
    values = [value for run in runs for _, value in run]
    every = [0, *values, *(value for run in above for _, value in run)]
    size, suffix = display.scale(max(map(abs, every)), unit)
    low, high = 0 - _round_up(-min(every) / size) * size, _round_up(max(every) / size) * size
    high = high if high > low else size

    def x(moment: float) -> float:
        return round(min(100, max(0, 100 * (moment - start) / (end - start))), 2)

    def y(value: float) -> float:
        return round(100 * (high - value) / (high - low), 2)

    def path(run: list[tuple[float, float]]) -> str:
        return " ".join(f"{x(moment)},{y(value)}" for moment, value in run)

    bands = []
    for kind, began, ended in series.marks:
        left, text = x(began.timestamp()), _MARKS.get(kind, kind)
        if kind == "restart":
            bands.append(Band(kind, left, 0, f"{text} at {display.stamp(began)}"))
            continue
        width = round(max(0.4, x(ended.timestamp() if ended else end) - left), 2)
        text += f" from {display.stamp(began)} to {display.stamp(ended) if ended else 'now'}"
        bands.append(Band("blank" if kind.startswith("not-") else "outage", left, width, text))
    latest, summary = "", "no samples in this period"
    if values:
        least, most, latest = (
            display.quantity(each, unit) for each in (min(values), max(values), values[-1])
        )
        summary = f"between {least} and {most}, last {latest}"
    return Chart(
        title=series.field,
        legend=", ".join(filter(None, (" and ".join(filter(None, (main, faint))), suffix))),
        latest=latest,
        summary=summary,
        curve="".join(f"M{path(run)}h0" for run in runs),  # h0 makes a lone point a dot
        area="".join(f"M{x(run[0][0])},{y(0)} {path(run)}V{y(0)}Z" for run in runs),
        upper="".join(f"M{path(run)}" for run in above),
        levels=[(y(at), display.compact(at / size)) for at in (low, (low + high) / 2, high)],
        times=[(x(moment), text) for moment, text in _times(start, end) if 3 < x(moment) < 95],
        bands=bands,
    )
