"""Calls that may hang for ever, at the price of one thread each and no more."""

import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

import trio

T = TypeVar("T")


class Offload(Protocol):
    """``Plugin.offload``."""

    def __call__(self, function: Callable[[], T], /) -> Awaitable[T]: ...


class Lane:
    """Runs one call at a time. After one is abandoned, the next waits until it has returned."""

    def __init__(self, offload: Offload) -> None:
        self._offload = offload
        self._turn = trio.Lock()
        self._busy = threading.Lock()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        def work() -> T:
            # Taken on the thread, since a call can be cancelled before it has one.
            with self._busy:
                return function(*args)

        async with self._turn:
            pause = 0.01
            while self._busy.locked():
                await trio.sleep(pause := min(pause * 2, 1))
            return await self._offload(work)
