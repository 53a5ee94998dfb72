"""Computes gauges for a page of objects, within a deadline.

Each gauge of each class runs in at most one job at a time for each owner, so one that is stuck
holds one thread.
"""

from collections.abc import Iterator
from typing import Any

import trio

from .._errors import InvalidValueError
from .context import Context
from .hostcode import Fault, Host, Job, Pools, fault_of, is_async
from .registry import Entry, Owner
from .secrets import scrub, secrets_of

DEADLINE = 2.0
_STUCK = Fault(TimeoutError, f"the gauge did not return within {DEADLINE:g} s", "")

#: A gauge's plain value, or why there is none.
Reading = Any | Fault
#: A class, the name of one of its gauges, and who added the objects.
_Which = tuple[type, str, Owner | None]


class _Sweep:
    """One gauge over a run of objects. ``readings`` grows as the host's code returns."""

    def __init__(self, name: str, entries: list[Entry], context: Context) -> None:
        self._name, self._entries, self._context = name, entries, context
        self.readings: list[Reading] = []
        self.abandoned = False
        self.last_progress = context.clock()
        self.function = getattr(type(entries[0].target), name)
        self.job = Job(self._read_async if is_async(self.function) else self._read)

    def _pending(self) -> Iterator[Entry]:
        for entry in self._entries:
            self.last_progress = self._context.clock()
            if self.abandoned:
                return
            yield entry

    def _keep(self, entry: Entry, value: object) -> None:
        try:
            self.readings.append(entry.definition.gauges[self._name].codec.to_plain(value))
        except InvalidValueError as error:
            self.readings.append(Fault(type(error), f"the gauge's value does not fit: {error}", ""))

    def _read(self) -> None:
        for entry in self._pending():
            try:
                self._keep(entry, getattr(entry.target, self._name)())
            except Exception as error:
                self.readings.append(fault_of(error))

    async def _read_async(self) -> None:
        for entry in self._pending():
            try:
                self._keep(entry, await getattr(entry.target, self._name)())
            except Exception as error:
                self.readings.append(fault_of(error))


class Gauges:
    def __init__(self, context: Context, host: Host) -> None:
        self._context = context
        self.pools = Pools("gauge", host)
        self._sweeps: dict[_Which, _Sweep] = {}

    async def read(self, entries: list[Entry]) -> list[tuple[dict[str, Any], dict[str, str]]]:
        """Values and errors for each object. If time runs out the list is shorter, never empty."""
        groups: dict[_Which, list[int]] = {}
        for index, entry in enumerate(entries):
            for name in entry.definition.gauges:
                groups.setdefault((type(entry.target), name, entry.owner), []).append(index)
        results: list[tuple[dict[str, Any], dict[str, str]]] = [({}, {}) for _ in entries]
        complete = len(entries)

        async def read_one(which: _Which, indexes: list[int]) -> None:
            nonlocal complete
            readings = await self._sweep(which, [entries[index] for index in indexes])
            if len(readings) < len(indexes):
                complete = min(complete, indexes[len(readings)])
            for index, reading in zip(indexes, readings, strict=False):
                if isinstance(reading, Fault):
                    results[index][1][which[1]] = self._report(entries[index], which[1], reading)
                else:
                    results[index][0][which[1]] = reading

        async with trio.open_nursery() as nursery:
            for which, indexes in groups.items():
                nursery.start_soon(read_one, which, indexes)
        return results[:complete]

    def _report(self, entry: Entry, name: str, fault: Fault) -> str:
        message, label = (
            scrub(fault.message, secrets_of(entry))[:300],
            f"{entry.definition.name}.{name}",
        )
        self._context.losses.count("gauge_failed", f"{label} failed: {message!r}", kind=label)
        return message

    async def _sweep(self, which: _Which, entries: list[Entry]) -> list[Reading]:
        sweep = None
        with trio.move_on_after(DEADLINE):
            while (earlier := self._sweeps.get(which)) and not earlier.job.done.is_set():
                if self._context.clock() - earlier.last_progress >= DEADLINE:
                    return [_STUCK] * len(entries)
                await earlier.job.done.wait()
            sweep = self._sweeps[which] = _Sweep(which[1], entries, self._context)
            self.pools.submit(sweep.job, sweep.function, entries[0].owner)
            await sweep.job.done.wait()
            if self._sweeps.get(which) is sweep:
                del self._sweeps[which]
        if sweep:
            sweep.abandoned = True
        return (sweep and sweep.readings[:]) or [(sweep and sweep.job.fault) or _STUCK] * len(
            entries
        )

    def stop(self) -> None:
        self.pools.stop()
