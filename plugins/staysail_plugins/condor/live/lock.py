"""This host's schedd and its high-availability lock: ``stale-ha-lock``.

The lock is an empty file whose mtime is its expiry. It does not name its holder, so a host takes it
for its own only if it is the file that was there while its schedd ran.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import trio

from ...process.lanes import Lane
from .. import knobs
from ..control import Control
from ..incidents import Finding
from ..incidents.findings import span
from .desk import Desk
from .shared import Paths, ScheddHost

_INTERVAL, _STAT_TIMEOUT = 0.5, 2.0
_TROUBLES = {"lost-child": "lost", "stuck-daemon": "stuck", "hang-at-exit": "stuck"}


class _Held(NamedTuple):
    inode: int
    expiry: float


def _look(path: str) -> _Held | None:
    with contextlib.suppress(OSError):
        if (info := os.stat(path)).st_mtime > time.time():
            return _Held(info.st_ino % 2**63, info.st_mtime)
    return None


class LockWatcher:
    def __init__(
        self, lane: Lane, control: Control, name: Callable[[], str], paths: Paths, desk: Desk
    ) -> None:
        self._lane, self._name, self._paths, self._desk = lane, name, paths, desk
        self._view, self._limits = control.view, control.settings.thresholds
        self._held: _Held | None = None
        self._ours: _Held | None = None
        self._looked = self._ran = trio.current_time()
        #: The other hosts of this lock, as they have just answered.
        self.partners: list[ScheddHost] = []

    def _trouble(self) -> Finding | None:
        return next(filter(None, (self._desk.find(code, "schedd") for code in _TROUBLES)), None)

    def describe(self) -> ScheddHost:
        view, trouble = self._view, self._trouble()
        pid = view.pid("SCHEDD")
        return ScheddHost(
            name=self._name(),
            pool=view.config.get("COLLECTOR_HOST", ""),
            host=view.host,
            state=_TROUBLES[trouble.code] if trouble else "working" if pid else "absent",
            pid=pid,
            lock=knobs.ha_lock(view.config),
            lock_inode=self._held.inode if self._held else None,
            paths_version=self._paths.version,
            paths_omitted=self._paths.omitted,
            age=round(trio.current_time() - self._looked, 1),
        )

    async def lookup(self, _: dict[str, Any], after: int, __: int) -> list[tuple[int, ScheddHost]]:
        return [(1, self.describe())][after:]

    async def run(self) -> NoReturn:
        while True:
            held = None
            if path := knobs.ha_lock(self._view.config):
                with trio.move_on_after(_STAT_TIMEOUT):  # it is on a file server
                    held = await self._lane.run(_look, path)
            self._held, self._looked = held, trio.current_time()
            if self._view.pid("SCHEDD"):
                self._ours, self._ran = held or self._ours, self._looked
            self._desk.show("lock", self._judge(path))
            await trio.sleep(_INTERVAL)

    def _judge(self, path: str | None) -> Iterator[Finding]:
        held, ours = self._held, self._ours
        if not held or not ours or held.inode != ours.inode:
            return
        if any(each.state == "working" for each in self.partners):
            return
        if trouble := self._trouble():
            cause = trouble.summary.partition(";")[0]
        elif held == ours and (gone := self._looked - self._ran) >= self._limits.reap_grace:
            # An inode can be used again, but a new holder would also set a new expiry.
            cause = f"its schedd has been gone for {span(gone)}"
        else:
            return
        expiry = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(held.expiry))
        evidence = [f"{path} expires at {expiry}, unless the master refreshes it"]
        evidence += (
            f"{each.host} shares it, and its schedd is {each.state}" for each in self.partners
        )
        summary = f"this host holds the HA lock, so no standby can take over, though {cause}"
        yield Finding("stale-ha-lock", "schedd", summary, tuple(evidence), self._ran)
