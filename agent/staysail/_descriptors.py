"""The sockets, locks and mappings that a forked child must let go of.

A child that kept them would hold its parent's connection open and its locks taken. They are
closed in the fork hook, before the host can close them itself and reuse their numbers.
"""

import contextlib
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

import trio

from ._forks import COMPUTES, MAY_HANG, Delicate


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)

_tracked: "weakref.WeakSet[_Closable]" = weakref.WeakSet()


def track(resource: C) -> C:
    """Its ``close`` must take no lock and write nothing, which rules out a buffered file."""
    _tracked.add(resource)
    return resource


def open_tracked(opener: Callable[[], C]) -> C:
    """Open and track a file of which no child has a copy, to keep a ``flock`` on it alive."""
    while True:
        with Delicate(MAY_HANG) as opening:
            resource = track(opener())
        if not opening.overtaken:
            return resource
        resource.close()


def close_inherited() -> None:
    """Call in the child, straight after a fork."""
    for resource in list(_tracked):
        # Nothing may cut the fork hook short, or the child would write to its parent's ring.
        with contextlib.suppress(Exception):
            resource.close()
    _tracked.clear()


class _Loop(trio.abc.Instrument):
    """Stands for the five descriptors of a trio loop, to which trio has no public handle.

    With a trio whose insides differ, a child just keeps them, unused, until it calls ``exec``.
    """

    def __init__(self, whole_turns: bool) -> None:
        self.turn = Delicate(COMPUTES)
        self._whole_turns = whole_turns
        self._runner: Any = None

    def before_run(self) -> None:
        with contextlib.suppress(AttributeError):
            self._runner = trio._core._run.GLOBAL_RUN_CONTEXT.runner
            track(self)

    def before_io_wait(self, timeout: float) -> None:
        self.turn.__exit__()
        if not self._whole_turns:
            # Exit may interrupt such a loop anywhere, and trio logs what an instrument raises.
            trio.lowlevel.remove_instrument(self)

    def after_io_wait(self, timeout: float) -> None:
        self.turn.__enter__()

    def close(self) -> None:
        # A method that forks goes on to report to this loop, whose lock a dead thread may hold.
        entries = self._runner.entry_queue
        entries.lock, entries.done = threading.RLock(), True
        entries.close()
        self._runner.io_manager.close()


def run_loop(main: Callable[..., Awaitable[object]], *args: object, ours: bool = False) -> None:
    """``trio.run``, for a loop that a forked child lets go of.

    ``ours`` promises that no task ever blocks, so that a fork can wait until the loop is at rest.
    """
    loop = _Loop(ours)
    with loop.turn:
        trio.run(main, *args, instruments=[loop])
