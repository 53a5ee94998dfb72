"""Moves events from a named subscription into the history.

The feed asks the store to save, with the place that has been read, and acknowledges to the broker
only if that succeeds. Taking an event and adding it to the store happen with no wait between, so
the place and the rows always agree.
"""

import contextlib
import time
from collections.abc import AsyncIterator

import trio

from ...console import EventRecord
from ...console._engine import Engine
from ...console._events import EventFeed, EventOptions
from ...console._fleet import Selector
from ..history.folder import History
from .changes import Changes

PATIENCE = 60.0
_SLICE = 500


class Recorder:
    def __init__(self, engine: Engine, history: History, changes: Changes) -> None:
        self._engine, self._store = engine, history.events
        store = self._store
        options = EventOptions(Selector(), "*", True, store.subscription, None, PATIENCE, store)
        self._feed = EventFeed(engine.session, options)
        store.on_stored = changes.note

    @contextlib.asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        await self._engine.open(lambda: self._feed)
        try:
            yield
        finally:
            await self._engine.shut(self._feed)

    async def run(self) -> None:
        while True:
            if self._store.full:
                await trio.sleep(0.02)
            elif self._take_some():
                await trio.lowlevel.checkpoint()
            elif not await self._feed.wait():
                await self._engine.shut(self._feed)  # which raises what ended it
                return

    def _take_some(self) -> bool:
        """Whether there may be more."""
        feed, store, now, taken = self._feed, self._store, time.time_ns(), 0
        while (item := feed.take()) is not None:
            store.add(item, now)
            taken += 1
            # Never stop at a gap: the place does not record one that stands for forgotten runs.
            if (taken >= _SLICE or store.full) and isinstance(item, EventRecord):
                feed.commit()
                return True
        return False
