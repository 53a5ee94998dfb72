"""Ctrl-C, SIGTERM and time limits for commands that must finish their line before they stop."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

from . import output

#: How often a loop that has nothing to do should look at its ``Stop``.
POLL = 0.1
_STUCK = 1.0


@contextlib.contextmanager
def _handling(handler: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, previous in before.items():
            signal.signal(number, previous)


class Stop:
    """``requested`` is set by a signal or by the time limit, and ``timed_out`` says which.

    Until ``defer`` is called, either of them also raises KeyboardInterrupt.
    """

    def __init__(self) -> None:
        self.requested = self.timed_out = self._deferring = False

    def defer(self) -> None:
        """From now on, the caller looks at ``requested``."""
        self._deferring = True

    def _handle(self, number: int, _: FrameType | None) -> None:
        if not self.requested:
            self.requested, self.timed_out = True, number == signal.SIGALRM
            if not self._deferring:
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, _STUCK, _STUCK)
        elif output.stdout.writing:
            raise BrokenPipeError  # a reader that has stopped reading cannot keep us here


@contextlib.contextmanager
def stoppable(timeout: float | None = None) -> Iterator[Stop]:
    stop = Stop()
    with _handling(stop._handle, signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.setitimer(signal.ITIMER_REAL, timeout or 0)
        yield stop
