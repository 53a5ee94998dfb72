"""Tells a daemon that is blocked from one that has nothing to do.

An idle daemon waits in select() or poll(). It has one thread, so while it waits anywhere else it
answers nobody.
"""

import os
import re
from typing import NamedTuple

from ...process import procfs
from ...process.evidence import wait_channel
from ...process.stillness import Stillness

_IDLE = re.compile(r"select|poll")
_YIELDS = re.compile(rb"\nvoluntary_ctxt_switches:\s(\d+)")
#: A signal wakes a blocked daemon, which goes straight back. More wakings than this are work.
_STIRS = 3
#: Reading a large queue keeps a healthy schedd computing for a while.
_SPIN_FACTOR = 4


class Wait(NamedTuple):
    #: stopped, traced, frozen, blocked or spinning.
    how: str
    since: float


class Waits:
    def __init__(self, pid: int, stuck_after: float) -> None:
        self._pid, self._stuck_after = pid, stuck_after
        self._stillness = Stillness(pid, stuck_after)
        self._place: tuple[str, str] | None = None
        self._since, self._yields, self._cpu = 0.0, 0, 0.0

    def sample(self, now: float) -> Wait | None:
        """How it is stuck, if it has been for long enough. Raises OSError once it has gone."""
        status = procfs.parse_status(data := procfs.read(self._pid, "status"))
        yields = int(found[1]) if (found := _YIELDS.search(data)) else 0
        woken, self._yields = yields - self._yields, yields
        place = self._where(status, now)
        spinning = place is not None and place[0] == "spinning"
        if place != self._place or woken > (0 if spinning else _STIRS):
            self._place, self._since = place, now
            self._cpu = procfs.stat(self._pid).cpu if spinning else 0
        if place is None or now - self._since < self._stuck_after:
            return None
        # By its own clock, since on a busy host it may only be waiting for its turn.
        if spinning and procfs.stat(self._pid).cpu - self._cpu < _SPIN_FACTOR * self._stuck_after:
            return None
        return Wait(place[0], self._since)

    def _where(self, status: procfs.Status, now: float) -> tuple[str, str] | None:
        state, _ = self._stillness.sample(status, now)
        if state in ("stopped", "traced", "frozen"):
            return state, ""
        if status.dead or not status.name.startswith(b"condor_"):  # others may idle anywhere
            return None
        if state == "running":
            return "spinning", ""
        if channel := wait_channel(self._pid, self._pid):
            return None if _IDLE.search(channel) else ("blocked", channel)
        # The kernel tells only root. But no daemon rests under the id of a job's owner.
        as_owner = os.geteuid() != 0 and status.effective_uid not in (0, os.geteuid())
        return ("blocked", "") if as_owner or state == "uninterruptible" else None
