"""One run of the task tree, on a daemon thread of its own."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable

import trio

from .._descriptors import run_loop
from .._forks import keep_for_ever
from .._runtime.service import Service
from .._threads import patch_problem, spawn
from .succession import Succession

#: The longest that closing may take. The service's own steps end earlier.
CLOSE_SECONDS = 0.11
_PATCH_POLL = 1.0


class Run:
    def __init__(self, service: Service, succession: Succession | None = None) -> None:
        self.service, self.pid = service, os.getpid()
        self._thread: threading.Thread | None = None
        #: Whether a thread has the ring, or is about to. If not, the next start delivers it.
        self.threaded = False
        self._closing = False
        self._ended = threading.Event()
        self._settled = threading.Event()
        self._settled_by = 0.0
        if succession and (unsettled := succession.unsettled_for()):
            self._settled_by = time.monotonic() + unsettled
            service.journal.ring.shed_descriptors()
        if succession:
            journal = service.journal
            folder = journal.ring.label["folder"]
            journal.before_claim = lambda: succession.await_slot(folder, lambda: service.closing)
            journal.handed_over = succession.explains

    @property
    def alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, then: Callable[[], None], *, exiting: bool) -> bool:
        """False if it has to do without a thread. The ring still takes events.

        ``then`` is called once descriptors may be opened, which in a new daemon is not at once.
        """
        self.threaded = not (exiting or self._closing)
        try:
            if self.threaded:
                held = bool(self._settled_by)
                self._thread = spawn("agent", lambda: self._main(then if held else None))
                if not held:
                    then()
        except RuntimeError as error:
            self.threaded = False
            if threading.main_thread().is_alive():  # or else it is exit, on Python 3.12
                self._say(f"the agent cannot run, and events wait for its next start: {error}")
        if not self.threaded:
            keep_for_ever(self.service.journal.ring)  # it is in use until the very end
            self._release_waiters()
        return self.threaded

    def _release_waiters(self) -> None:
        self.service.running.set()
        self.service.journal.claimed.set()

    def _say(self, text: str) -> None:
        """Log an error from this thread, when no other can be had."""
        self.service.log.note(logging.ERROR, f"{self.service.name}: {text}")
        self.service.log.stop(0)

    def hasten(self) -> None:
        """The host is waiting for the agent, so it has finished daemonising."""
        if self._settled_by:
            self._settled.set()

    def _await_settling(self) -> None:
        ring = self.service.journal.ring
        while time.monotonic() < self._settled_by and ring.head < ring.capacity // 4:
            if self.service.closing or self._settled.wait(0.005):
                return

    def _main(self, once_settled: Callable[[], None] | None) -> None:
        try:
            if once_settled:
                self._await_settling()
                if not self.service.closing:
                    once_settled()
            run_loop(self._serve, ours=True)
        except Exception as error:
            # Out of descriptors, for one. The ring still takes events, for the next start.
            keep_for_ever(self.service.journal.ring)
            self._release_waiters()
            self._say(f"the agent has stopped: {patch_problem() or repr(error)}")
        finally:
            self._ended.set()

    async def _serve(self) -> None:
        if self.service.settings.publish_interval <= _PATCH_POLL:
            self.service.on_tick = self._notice_patching  # a timer is much of what idling costs
        else:
            trio.lowlevel.spawn_system_task(self._poll_for_patching)
        self._notice_patching()
        await self.service.run()

    async def _poll_for_patching(self) -> None:
        while True:
            await trio.sleep(_PATCH_POLL)
            self._notice_patching()

    def _notice_patching(self) -> None:
        if not self.service.closing and (problem := patch_problem()):
            self._say(f"the agent has stopped, and drops all events from now on: {problem}")
            self.service.order_close()

    def join(self, deadline: float) -> None:
        """Wait for a close that has been ordered, until ``deadline`` on the monotonic clock."""
        self._closing = True
        if not self.threaded:
            ring = self.service.journal.ring
            ring.seal()
            if not ring.number:
                ring.unlink()
            with contextlib.suppress(BufferError):
                ring.close()
        elif self._thread is not threading.current_thread():
            # Before Python 3.13, a join that is interrupted takes the thread for ended.
            if self._ended.wait(max(0, deadline - time.monotonic())) and self._thread:
                self._thread.join(max(0, deadline - time.monotonic()))
            self.service.released.wait(max(0, deadline - time.monotonic()))
        self.service.log.stop(deadline - time.monotonic())
