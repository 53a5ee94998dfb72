"""Bridges to the host's own event loop, trio or asyncio."""

import contextlib
import sys
from collections.abc import Callable, Coroutine
from typing import Any

import trio

Task = Callable[[], Coroutine[Any, Any, None]]


class HostLoop:
    """Runs async methods and gauges on the loop that is current when it is made."""

    def __init__(self) -> None:
        self._cancels: set[Callable[[], object]] = set()
        self._closed = False
        self._on_trio = trio.lowlevel.in_trio_task()
        if self._on_trio:
            self._post: Callable[..., object] = trio.lowlevel.current_trio_token().run_sync_soon
        else:
            self._post = sys.modules["asyncio"].get_running_loop().call_soon_threadsafe

    def submit(self, task: Task) -> None:
        """Callable from any thread. Raises RuntimeError if the loop has ended."""
        self._post(self._spawn, task)

    def _spawn(self, task: Task) -> None:
        if self._closed:
            return
        if self._on_trio:
            # Not in a nursery, which would wrap the host's own exceptions in a group and wait
            # for a stuck method at the end of the block.
            with contextlib.suppress(RuntimeError):
                trio.lowlevel.spawn_system_task(self._on_trio_loop, task)
        else:
            running = sys.modules["asyncio"].ensure_future(task())
            self._cancels.add(running.cancel)
            running.add_done_callback(lambda done: self._cancels.discard(done.cancel))

    async def _on_trio_loop(self, task: Task) -> None:
        with trio.CancelScope() as scope:
            self._cancels.add(scope.cancel)
            try:
                await task()
            except (SystemExit, KeyboardInterrupt):
                pass  # the caller has been told; from a system task it would wreck the loop
            finally:
                self._cancels.discard(scope.cancel)

    def close(self) -> None:
        self._closed = True
        for cancel in list(self._cancels):
            cancel()
