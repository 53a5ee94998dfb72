"""What changed between two readings of an object, and how such changes merge. No I/O.

A sample is ``[begin, end, levels, increases]``, and names only the fields that changed:

- ``levels`` hold from ``end`` on. Each is a number, None once the field has no value, or after a
  merge ``[last, first change, last change]``, then the low, high and mean between the two if they
  differ. A counter's or a histogram's is 0, and says that it exists.
- ``increases`` accrued between ``begin`` and ``end``. Each is a number, or a histogram's
  ``[sum, bounds, counts]``. Resets are dealt with here, so increases can simply be added up.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

MAX_BUCKETS = 256
#: Sums of numbers within this stay finite.
_HUGE = 1e300


class Sample(NamedTuple):
    begin: float
    end: float
    levels: dict[str, Any]
    increases: dict[str, Any]


class Stretch(NamedTuple):
    begin: float
    end: float
    low: float
    high: float
    mean: float


class Spread(NamedTuple):
    """A histogram. ``counts`` is not cumulative, and has one more member than ``bounds``."""

    total: float
    bounds: list[float]
    counts: list[int]


def series_id(agent: str, schema: str, identity: bytes) -> bytes:
    """Objects that are read together get ids that sort together, and so share disk pages."""
    family = f"{schema} {agent}\0".encode()
    return zlib.crc32(family).to_bytes(4) + hashlib.blake2b(family + identity).digest()[:8]


def number_of(value: Any) -> float | None:
    """Whatever its field's type: fields of type ``any`` hold numbers too."""
    kind = type(value)
    if kind is int or (kind is float and -_HUGE < value < _HUGE):
        return value  # type: ignore[no-any-return]
    return value.total_seconds() if kind is timedelta else None


def spread_of(value: Any) -> Spread | None:
    """None unless it is a sound histogram."""
    match value:
        case {"sum": total, "bounds": list() as bounds, "counts": list() as counts} if (
            len(bounds) + 1 == len(counts) <= MAX_BUCKETS + 1
            and all(type(n) in (int, float) and -_HUGE < n < _HUGE for n in (total, *bounds))
            and all(type(count) is int and count >= 0 for count in counts)
            and sorted(set(map(float, bounds))) == list(map(float, bounds))
        ):
            return Spread(float(total), bounds, counts)
    return None


def _growth(old: Spread, new: Spread) -> Spread:
    counts = [now - then for now, then in zip(new.counts, old.counts, strict=False)]
    if new.bounds != old.bounds or min(counts) < 0:
        return new
    return Spread(new.total - old.total, new.bounds, counts)


def compare(
    roles: Mapping[str, str], old: Mapping[str, Any], new: Mapping[str, Any], *, whole: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Levels and increases. With ``whole``, levels that have not changed are given too."""
    levels: dict[str, Any] = {}
    increases: dict[str, Any] = {}
    for name, role in roles.items():
        before, value = old.get(name), new.get(name)
        if value == before and not whole:
            continue
        read = spread_of if role == "histogram" else number_of
        then: Any = read(before)
        now: Any = read(value)
        if now is None:
            if then is not None:
                levels[name] = None
        elif role not in ("counter", "histogram"):
            levels[name] = now
        else:
            if whole or then is None:
                levels[name] = 0
            if then is None or now == then:
                continue
            if role == "histogram":
                increases[name] = _growth(then, now)
            else:
                increases[name] = float(now - then if now > then else max(now, 0))
    return levels, increases


def add(one: Any, other: Any) -> Any:
    """Two increases as one. If they do not fit together, the later is kept."""
    if type(one) is float and type(other) is float:
        return one + other
    if isinstance(one, Sequence) and isinstance(other, Sequence) and one[1] == other[1]:
        counts = [float(a + b) for a, b in zip(one[2], other[2], strict=True)]
        return [one[0] + other[0], one[1], counts]
    return other


def stretches(samples: Iterable[Sample], name: str, until: float) -> Iterator[Stretch]:
    """Where a field had a value, from its first sample to ``until``."""
    level, since = None, 0.0
    for sample in samples:
        if name in sample.levels:
            cell = sample.levels[name]
            last, *summary = cell if type(cell) is list else [cell]
            begin, end = summary[:2] or (sample.end, sample.end)
            if level is not None:
                yield Stretch(since, begin, level, level, level)
            if summary[2:]:
                yield Stretch(*summary)
            level, since = last, end
    if level is not None:
        yield Stretch(since, until, level, level, level)


def summarise(found: Sequence[tuple[float, Stretch]]) -> tuple[float, float, float]:
    """The low, high and mean of stretches, each with its weight."""
    low, high = min(each.low for _, each in found), max(each.high for _, each in found)
    total = sum(weight for weight, _ in found)
    if low == high or total <= 0:
        return low, high, low
    return low, high, sum(weight / total * each.mean for weight, each in found)


def merge(samples: Sequence[Sample]) -> Sample:
    """Several samples, in order, as one that keeps their totals and their extremes."""
    if len(samples) == 1:
        return samples[0]
    cells: dict[str, Any] = {}
    increases: dict[str, Any] = {}
    for sample in samples:
        for name, cell in sample.levels.items():
            cells[name] = cell[:3:2] if type(cell) is list else [cell, sample.end]
        for name, increase in sample.increases.items():
            increases[name] = add(increases.get(name), increase)
    levels = {}
    for name, (last, end) in cells.items():
        found = [(each.end - each.begin, each) for each in stretches(samples, name, end)]
        if found and found[0][1].begin < end:
            levels[name] = [last, found[0][1].begin, end, *summarise(found)]
        else:
            levels[name] = [last, end, end]
    return Sample(samples[0].begin, samples[-1].end, levels, increases)
