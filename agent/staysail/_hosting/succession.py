"""A host that daemonises: the child takes its parent's place, and that is no crash.

A daemon is told from a worker by its session. Workers stay in their parent's; a daemon leaves it.
"""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from .._journal.slots import Slot
from .._runtime.service import Service
from .._threads import spawn

#: How long a daemon waits for its parent's slot. It is below the time that means a stalled disk.
_SLOT_WAIT = 1.5
#: A parent that is still there this long after the fork did not fork in order to leave.
_LEAVING = 10.0
#: An idle daemon has finished closing descriptors once it has used so little CPU for so long.
_QUIET_CPU, _QUIET = 0.05, 2.0
_WATCH = 30.0
#: A daemon that uses the agent this soon after its fork may not have closed descriptors yet.
_SETTLING = 2.0


def _has_ended(pid: int) -> bool:
    # This opens no descriptor, and unlike a signal it knows a zombie.
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return isinstance(error, FileNotFoundError | ProcessLookupError)
    return False


class Succession:
    """Made in a child, straight after the fork, from the run that it inherited."""

    def __init__(self, inherited: Service, pid: int) -> None:
        self._stream, self._pid = inherited.stream, pid
        self._slot = int(inherited.name.partition("#")[2] or 1)
        self._session, self._holder = os.getsid(0), os.getpid()
        self._forked, self._forked_on = time.monotonic(), time.time()

    def unsettled_for(self) -> float:
        """For how much longer a daemon may be expected to close every descriptor."""
        left = self._forked + _SETTLING - time.monotonic()
        return max(0, left) if os.getsid(0) != self._session else 0

    def await_slot(self, folder: str, closing: Callable[[], bool]) -> None:
        """Give a parent that is on its way out time to free its slot. Blocks."""
        began = time.monotonic()
        if os.getsid(0) == self._session or began > self._forked + _LEAVING:
            return
        with contextlib.suppress(OSError):  # the claim that follows reports it
            while not closing() and time.monotonic() < began + _SLOT_WAIT:
                if slot := Slot.take(folder, self._slot):
                    slot.close()
                    return
                time.sleep(0.01)

    def explains(self, last_run: dict[str, Any]) -> bool:
        """Whether this run, if it said no goodbye, was a parent that left by ``os._exit``."""
        seen = last_run.get("seen")
        soon = isinstance(seen, float) and seen < self._forked_on + _LEAVING
        return soon and last_run.get("stream") == self._stream and os.getsid(0) != self._session

    def forked_again(self, dormant: Callable[[], bool], revive: Callable[[], object]) -> None:
        """After a double fork, bring the agent back even if the daemon never uses it."""
        forker, self._holder = self._holder, os.getpid()
        if os.getsid(0) == forker != self._session:
            with contextlib.suppress(RuntimeError):
                spawn("successor", lambda: self._watch(forker, dormant, revive))

    def _watch(
        self, forker: int, dormant: Callable[[], bool], revive: Callable[[], object]
    ) -> None:
        give_up = time.monotonic() + _WATCH
        while dormant():
            used = time.process_time()
            time.sleep(_QUIET)
            quiet, late = time.process_time() - used < _QUIET_CPU, time.monotonic() > give_up
            if (quiet or late) and _has_ended(forker) and _has_ended(self._pid):
                revive()
                return
            if late:
                return
