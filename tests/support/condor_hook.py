"""Loads the C++ plugin into a pool, and listens to it."""

import contextlib
import threading

import trio

from staysail_plugins.condor import hook


def loading(plugin):
    return {"SCHEDD.PLUGINS": plugin, "COLLECTOR.PLUGINS": plugin}


@contextlib.contextmanager
def following(pool):
    """A list that grows with each change."""
    seen, done = [], threading.Event()

    async def run():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hook.follow, pool.folder / "lock", seen.append)
            await trio.to_thread.run_sync(done.wait)
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=trio.run, args=[run])
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()
