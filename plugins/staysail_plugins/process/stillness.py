"""Decides from samples of /proc whether a process has stopped moving."""

import contextlib

from . import procfs
from .evidence import wait_channel

#: Where the threads of a frozen control group wait, in versions 2 and 1.
_FREEZERS = ("do_freezer_trap", "__refrigerator")


class Stillness:
    def __init__(self, pid: int, stuck_after: float) -> None:
        self._pid, self._stuck_after = pid, stuck_after
        #: Threads in uninterruptible sleep: their context switches, and since when.
        self._waiting: dict[int, tuple[int, float]] = {}
        self._switches = -1
        self._next_survey = 0.0

    def sample(self, status: procfs.Status, now: float) -> tuple[str, str | None]:
        """The state to show, and what is wrong, if anything."""
        moved, self._switches = status.switches != self._switches, status.switches
        stuck = self._stuck(status, now)
        if status.state == "stopped":
            return "stopped", "is stopped by a signal"
        # Under strace a process stops at every call, and still gets on.
        if status.state == "traced" and not moved:
            return "traced", "is stopped by a debugger"
        if status.state != "running" and wait_channel(self._pid, self._pid) in _FREEZERS:
            return "frozen", "is frozen with its control group"
        return "running" if status.state == "zombie" else status.state, stuck

    def _stuck(self, status: procfs.Status, now: float) -> str | None:
        threads = {self._pid: status}
        if status.threads > 1 and now >= self._next_survey:
            # There may be hundreds, so only those that were found waiting are read each time.
            self._next_survey = now + self._stuck_after
            with contextlib.suppress(OSError):
                threads |= procfs.thread_states(self._pid)
        for thread in self._waiting.keys() - threads.keys():
            with contextlib.suppress(OSError):
                threads[thread] = procfs.status(f"{self._pid}/task/{thread}")
        before, self._waiting = self._waiting, {}
        for thread, each in threads.items():
            if each.state == "uninterruptible":
                switches, since = before.get(thread, (-1, now))
                self._waiting[thread] = each.switches, since if switches == each.switches else now
        longest = now - min((since for _, since in self._waiting.values()), default=now)
        if longest < self._stuck_after:
            return None
        return f"has been in uninterruptible sleep for {longest:.0f} s"
