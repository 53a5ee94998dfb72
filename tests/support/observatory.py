"""The web console's model, for tests. As a program, it records a broker's events until killed."""

import inspect
import sys

import trio

from staysail._web.model import Settings, open_observatory
from support.waiting import PATIENCE


def observe(broker, folder, **settings):
    chosen = Settings(**{"sample_interval": 0.1} | settings)
    return open_observatory(broker.url, folder / "history", chosen)


async def soon(condition):
    """The first truthy result of a function, sync or async."""
    give_up = trio.current_time() + PATIENCE
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert trio.current_time() < give_up, f"still {result!r} after {PATIENCE} s"
        await trio.sleep(0.02)


async def rows_of(seen, schema, count, **query):
    """Wait until just so many objects match."""

    async def page():
        found = await seen.objects(schema, **query)
        return found.total == count and found

    return (await soon(page)).rows


async def _record(url, folder):
    async with open_observatory(url, folder):
        await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(_record, *sys.argv[1:])
