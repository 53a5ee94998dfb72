"""Logging that cannot hold up the agent or ``emit``.

Handlers are the host's code: they can block on a full pipe, or emit an event themselves. So
records wait in a bounded queue, and a thread that lives only while there are some passes them on.
"""

import contextlib
import logging
import threading
from collections import deque

from .._threads import spawn

logger = logging.getLogger("staysail")


class Log:
    def __init__(self) -> None:
        self._records: deque[tuple[int, str]] = deque(maxlen=1000)
        self._busy = threading.Lock()
        self._stopped = False

    def note(self, level: int, text: str) -> None:
        """Queue a record. Safe anywhere, even in a signal handler."""
        self._records.append((level, text))

    def write(self, level: int, text: str) -> None:
        self.note(level, text)
        self.pump()

    def pump(self) -> None:
        """Start passing on what is queued."""
        if self._records and not self._stopped and self._busy.acquire(blocking=False):
            try:
                spawn("log", self._serve)
            except RuntimeError:
                self._busy.release()

    def _serve(self) -> None:
        while True:
            try:
                self._drain()
            finally:
                self._busy.release()
            if not self._records or self._stopped or not self._busy.acquire(blocking=False):
                return

    def _drain(self) -> None:
        while self._records:
            level, text = self._records.popleft()
            with contextlib.suppress(Exception):  # there is nowhere left to report it
                logger.log(level, "%s", text)

    def stop(self, timeout: float) -> None:
        """Pass on the rest from the calling thread, unless a handler is stuck.

        A daemon thread that is writing to stderr when the interpreter ends aborts the process.
        """
        self._stopped = True
        if self._busy.acquire(timeout=max(0, timeout)):
            try:
                self._drain()
            finally:
                self._busy.release()
