"""One run of the task tree, on a daemon thread of its own."""

import contextlib
import logging
import threading
import time

import trio

from .._runtime.service import Service
from .._threads import spawn

#: The longest that closing may take. The service's own steps end earlier.
CLOSE_SECONDS = 0.11


class Run:
    def __init__(self, service: Service) -> None:
        self.service = service
        self._thread: threading.Thread | None = None

    @property
    def alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> bool:
        """False if no thread can be had, as during exit on Python 3.12 and later."""
        try:
            self._thread = spawn("agent", self._main)
        except RuntimeError:
            self.service.running.set()
            self.service.journal.claimed.set()
        return self._thread is not None

    def _main(self) -> None:
        try:
            trio.run(self.service.run)
        except Exception as error:
            # Out of descriptors, for one. The ring still takes events, for the next start.
            self.service.running.set()
            self.service.journal.claimed.set()
            text = f"{self.service.name}: the agent has stopped: {error!r}"
            self.service.log.write(logging.ERROR, text)

    def join(self, deadline: float) -> None:
        """Wait for a close that has been ordered, until ``deadline`` on the monotonic clock."""
        if self._thread is None:
            ring = self.service.journal.ring
            ring.seal()
            if not ring.number:
                ring.unlink()
            with contextlib.suppress(BufferError):
                ring.close()
        elif self._thread is not threading.current_thread():
            self._thread.join(max(0, deadline - time.monotonic()))
            self.service.released.wait(max(0, deadline - time.monotonic()))
        self.service.log.stop(deadline - time.monotonic())
