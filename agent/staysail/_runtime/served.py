"""Asks the owner of a served class for objects, which exist for one request and are never added.

A class has one lookup running at a time, so one that is stuck holds one thread.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import trio

from .._errors import InvalidValueError, RefusedError
from .._schema.text import printable
from .hostcode import Job, Pools
from .registry import Entry, Source, the_one

#: How many objects one lookup is asked for.
LIMIT = 500
DEADLINE = 4.0


async def look_up(
    pools: Pools, source: Source, key: Mapping[str, Any], after: int
) -> tuple[list[Entry], int | None]:
    """Objects whose key has these parts, and where to go on, if anywhere. Raises RefusedError."""
    name = source.entry.definition.name
    if any(isinstance(part, list | dict) for part in key.values()):
        raise RefusedError("bad-key", "a key holds simple values only")
    job = Job(
        lambda: source.lookup(dict(key), after, LIMIT),
        lambda found: _entries(source.entry, found, after),
    )
    with trio.move_on_after(DEADLINE):
        while (earlier := source.running.get(pools)) is not None and not earlier.is_set():
            await earlier.wait()
        source.running[pools] = job.done
        try:
            pools.submit(job, source.lookup, source.entry.owner)
            await job.done.wait()
        finally:
            if job.withdraw():
                job.done.set()
    if job.fault:
        cause = printable(job.fault.message, 1000)
        raise RefusedError(job.fault.code or "exception", f"cannot look up {name}: {cause}")
    if (entries := job.result) is None:
        raise RefusedError("busy", f"the lookup of {name} did not return within {DEADLINE:g} s")
    following = entries[-1].serial if len(entries) == LIMIT else None
    return [entry for entry in entries if key.items() <= entry.key.items()], following


async def find(pools: Pools, source: Source, key: Mapping[str, Any]) -> Entry:
    """The one object that a key names. Raises RefusedError."""
    definition = source.entry.definition
    enough = 1 if key.keys() == definition.keys.keys() else 2
    found, after = await look_up(pools, source, key, 0)
    while after is not None and len(found) < enough:
        more, after = await look_up(pools, source, key, after)
        found += more
    return the_one(definition.name, key, found, more=after is not None)


def _entries(model: Entry, found: Any, after: int) -> list[Entry]:
    """Runs where the lookup did, as a generator's body is the host's code too."""
    entries, cls = [], type(model.target)
    for position, target in itertools.islice(found, LIMIT):
        if type(target) is not cls:
            raise InvalidValueError(f"it gave a {type(target).__name__}, not a {cls.__name__}")
        if type(position) is not int or not after < position < 2**63:
            raise InvalidValueError(f"positions must be integers that rise, from above {after}")
        after, key, state = position, target._staysail_ref().key, target._staysail_state
        entries.append(Entry(position, target, model.definition, key, state, model.owner))
    return entries
