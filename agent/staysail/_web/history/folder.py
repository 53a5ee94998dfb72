"""A history's folder: its lock, its two files, and their upkeep.

Events have a file to themselves, so that downsampling never delays them and a flood of either kind
cannot evict the other.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator

import trio

from ..._errors import ConfigError
from ..._journal.stream import make_private, open_private
from .events import EventStore
from .fleet import FleetStore
from .records import HistoryError

FLUSH_INTERVAL = 1.0
TRIM_INTERVAL = 30.0


class History:
    """Opening blocks, and raises ConfigError."""

    def __init__(self, folder: str, age: float, most_bytes: int) -> None:
        self._age, self._share = age, most_bytes // 2
        with contextlib.ExitStack() as stack:
            try:
                make_private(folder)
                lock = open_private(os.path.join(folder, "lock"), os.O_WRONLY | os.O_CREAT)
                stack.enter_context(lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(
                    f"another staysail web keeps its history in {folder}; "
                    "stop it, or choose another folder"
                ) from None
            except OSError as error:
                raise ConfigError(f"cannot keep the history in {folder}: {error}") from None
            self.events = EventStore(os.path.join(folder, "events.sqlite"))
            stack.callback(self.events.database.close)
            self.fleet = FleetStore(os.path.join(folder, "fleet.sqlite"))
            stack.callback(self.fleet.database.close)
            self.close = stack.pop_all().close

    @property
    def size(self) -> int:
        return self.events.database.size + self.fleet.database.size

    def problems(self) -> list[str]:
        found = [self.events.database.problem, self.fleet.database.problem]
        if self.fleet.crowded:
            found.append(
                f"the agents and their objects alone take over {self._share:,} bytes, half of the "
                "history's limit, so charts are not kept; raise the limit"
            )
        return [problem for problem in found if problem]

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_trim, self.events)
            nursery.start_soon(self._keep_trim, self.fleet)
            while True:
                await trio.sleep(FLUSH_INTERVAL)
                await self.fleet.flush()

    async def _keep_trim(self, store: EventStore | FleetStore) -> None:
        while True:
            with contextlib.suppress(HistoryError):  # it shows in ``problems``
                await store.trim(self._age, self._share, time.time())
            with trio.move_on_after(TRIM_INTERVAL):
                await trio.sleep(0.5)
                while store.database.size <= self._share:
                    await trio.sleep(0.5)


@contextlib.asynccontextmanager
async def open_history(folder: str, age: float, most_bytes: int) -> AsyncIterator[History]:
    history = await trio.to_thread.run_sync(History, folder, age, most_bytes)
    try:
        yield history
    finally:
        with trio.CancelScope(shield=True):
            await history.fleet.flush(last=True)
            await trio.to_thread.run_sync(history.close)
