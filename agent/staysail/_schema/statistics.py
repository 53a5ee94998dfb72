"""Counters and histograms, and the record of an object that its updates go to.

Updates take no lock. CPython switches threads and runs signal handlers only at calls and at
backward jumps, so ``self._value += amount`` on numbers is a single step. Each update marks the
object *before* it changes the number: in a forked child that mark is what zeroes the statistics.
"""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._errors import InvalidValueError
from .values import INT_MAX

DEFAULT_BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 60.0)


class Changes:
    """The objects of one agent that have changed since it last published."""

    __slots__ = ("dirty",)

    def __init__(self, dirty: "dict[ObjectState, None]") -> None:
        self.dirty = dirty

    def call_at_next(self, function: Callable[[], object]) -> None:
        """Call this once, on the thread that makes the next change or calls ``stir``."""
        self.dirty = _Doorbell(self, function)

    def stir(self) -> None:
        """Something has changed that is no object's value."""
        if type(dirty := self.dirty) is _Doorbell:
            dirty.ring()


class _Doorbell(dict["ObjectState", None]):
    """Stands in for the record of changes until the first, so that no later one pays for it."""

    def __init__(self, changes: Changes, function: Callable[[], object]) -> None:
        self._changes, self._real, self._function = changes, changes.dirty, function

    def __setitem__(self, key: "ObjectState", value: None) -> None:
        self._real[key] = None
        self.ring()
        # Ringing lets the agent run, and a statistic changes only after this returns.
        self._real[key] = None

    def ring(self) -> None:
        if self._changes.dirty is self:
            self._changes.dirty = self._real
            self._function()


class _Forgetful(dict["ObjectState", None]):
    def __setitem__(self, key: "ObjectState", value: None) -> None:
        pass


DETACHED = Changes(_Forgetful())


class ObjectState:
    """The published side of one managed object. Its values are plain, and hold no secret."""

    __slots__ = ("changes", "statistics", "values")

    def __init__(self) -> None:
        self.changes = DETACHED
        self.values: dict[str, Any] = {}
        self.statistics: dict[str, Counter | Histogram] = {}

    def snapshot(self) -> dict[str, Any]:
        values = self.values.copy()
        for name, statistic in self.statistics.items():
            values[name] = statistic._plain()
        return values


class Counter:
    """A number that only grows. Safe in any thread and in signal handlers; never blocks."""

    __slots__ = ("_state", "_value")

    def __init__(self, _state: ObjectState | None = None) -> None:
        self._state = _state or ObjectState()
        self._value: float = 0

    def inc(self, amount: float = 1) -> None:
        """Add ``amount``. Raises InvalidValueError if it is negative."""
        if not amount >= 0:
            raise InvalidValueError("a counter only grows; use a property for a value that falls")
        state = self._state
        state.changes.dirty[state] = None
        self._value += amount

    @property
    def value(self) -> float:
        return self._value

    def __repr__(self) -> str:
        return f"Counter({self._value})"

    def _plain(self) -> float:
        value = self._value
        if type(value) is int and value <= INT_MAX:
            return value
        return float(min(value, 1e308))

    def _load(self, value: Any = None) -> None:
        self._value = (value or 0) + 0


class Histogram:
    """Counts observations by bucket. Safe in any thread and in signal handlers; never blocks."""

    __slots__ = ("_bounds", "_counts", "_state", "_sum")

    def __init__(
        self, buckets: Sequence[float] = DEFAULT_BUCKETS, _state: ObjectState | None = None
    ) -> None:
        self._state = _state or ObjectState()
        self._bounds = tuple(buckets)
        self._load()

    def observe(self, value: float) -> None:
        """Record one observation. Raises InvalidValueError for NaN."""
        if value != value:
            raise InvalidValueError("a histogram cannot observe NaN")
        index = bisect_left(self._bounds, value)
        value = float(value)
        state = self._state
        state.changes.dirty[state] = None
        self._counts[index] += 1
        self._sum += value

    @contextlib.contextmanager
    def time(self) -> Iterator[None]:
        """Observe the seconds that a ``with`` block takes, whether or not it raises."""
        began = time.perf_counter()
        try:
            yield
        finally:
            self.observe(time.perf_counter() - began)

    @property
    def count(self) -> int:
        return sum(self._counts)

    @property
    def sum(self) -> float:
        return self._sum

    @property
    def buckets(self) -> dict[float, int]:
        """The observations in each bucket, by its upper bound. They are not cumulative."""
        return dict(zip((*self._bounds, float("inf")), self._counts, strict=True))

    def __repr__(self) -> str:
        return f"Histogram(count={self.count}, sum={self._sum})"

    def _plain(self) -> dict[str, Any]:
        total, counts = self._sum, self._counts[:]
        return {"count": sum(counts), "sum": total, "bounds": list(self._bounds), "counts": counts}

    def _load(self, value: Any = None) -> None:
        if value is None:
            self._counts = [0] * (len(self._bounds) + 1)
            self._sum = 0.0
        else:
            self._bounds = tuple(value["bounds"])
            self._counts = list(value["counts"])
            self._sum = float(value["sum"])
