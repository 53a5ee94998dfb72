"""Acts on what the plugin in the daemons tells. With no such plugin, it does nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import trio

import staysail

from . import hook
from .daemons import DaemonWatcher
from .polling import AdPoller
from .queue import Mirror
from .view import Alarm

#: The schedd tells of a transaction before it flushes it, and flushes minor ones up to 5 s later.
_ECHOES = (0.05, 0.2, 0.75, 2.0, 2.5)
#: The schedd tells of its ad as it sends it.
_AD_TRAVEL = 0.1
#: A large pool's ads never stop changing. Pushes may keep the collector busy a tenth of the time.
_REST_PER_COST = 10
_REFUSED = "unusable-condor-plugin"


class Pushes:
    def __init__(
        self,
        agent: staysail.Agent,
        mirror: Callable[[], Mirror | None],
        poller: AdPoller,
        watcher: DaemonWatcher,
    ) -> None:
        self._agent, self._mirror, self._poller, self._watcher = agent, mirror, poller, watcher
        self._queue, self._ads = trio.Event(), Alarm()
        self._schedd_pushes = False

    async def run(self, folder: str) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_queue)
            nursery.start_soon(self._read_ads)
            await hook.follow(Path(folder), self._take)

    def _take(self, change: hook.Change) -> None:
        match change:
            case hook.QueueChanged():
                self._queue.set()
            case hook.AdUpdated():
                self._ads.ring()
            case hook.Overflowed():
                self._look_at_everything()
            case hook.Lifecycle():
                self._agent.clear_finding(_REFUSED, subject=change.daemon)
                self._expect(change.daemon, change.pushing)
            case hook.Refused():
                self._agent.raise_finding(
                    _REFUSED,
                    f"the plugin in the {change.daemon} cannot be heard: {change.reason}",
                    subject=change.daemon,
                    advice="Nothing is lost: changes are polled for meanwhile.",
                )
                self._expect(change.daemon, False)

    def _expect(self, daemon: str, pushing: bool) -> None:
        if daemon == "schedd":
            self._schedd_pushes = pushing
        self._look_at_everything()

    def _look_at_everything(self) -> None:
        self._queue.set()
        self._ads.ring()
        self._watcher.poke()

    async def _read_queue(self) -> NoReturn:
        while True:
            await self._queue.wait()
            self._queue = trio.Event()
            self._poke_mirror()
            for delay in _ECHOES:
                with trio.move_on_after(delay):
                    await self._queue.wait()
                    break
                self._poke_mirror()

    def _poke_mirror(self) -> None:
        if mirror := self._mirror():
            mirror.pushed = self._schedd_pushes
            mirror.poke()

    async def _read_ads(self) -> NoReturn:
        while True:
            await self._ads.sleep(float("inf"))
            await trio.sleep(_AD_TRAVEL)
            self._poller.poke()
            await trio.sleep(_REST_PER_COST * self._poller.cost)
