"""Keeps a host's forks and our threads out of each other's way.

A child gets whatever our threads had in hand: a descriptor that is not tracked yet, a lock of
OpenSSL's, half an import. So such work is done inside a ``Delicate``, and a fork waits for that.
Neither side waits without limit, and there is no lock, which a signal handler might find held.
"""

import ctypes
import os
from _thread import get_ident
from time import monotonic, sleep

#: For work that may hang, on a disk or a name server, and for work that only computes.
MAY_HANG, COMPUTES = 0.05, 1.0
_POLL = 0.0002

#: The threads that are between the two halves of a fork, each with the parent's pid.
forking: dict[int, int] = {}
_under_way: dict["Delicate", tuple[int, float]] = {}


class Delicate:
    """Holds forks back, for up to ``seconds`` after it was entered."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        #: Whether a fork may have happened meanwhile.
        self.overtaken = False

    def __enter__(self) -> "Delicate":
        me = get_ident()
        if forking and me not in forking and all(me != t for t, _ in _under_way.copy().values()):
            give_up = monotonic() + COMPUTES
            while forking and monotonic() < give_up:
                sleep(_POLL)
        _under_way[self] = me, monotonic() + self._seconds
        self.overtaken = bool(forking)
        return self

    def __exit__(self, *_: object) -> None:
        _under_way.pop(self, None)


def before_fork() -> None:
    me = get_ident()
    forking[me] = os.getpid()
    while any(t != me and monotonic() < end for t, end in _under_way.copy().values()):
        sleep(_POLL)
    for work in _under_way.copy():
        work.overtaken = True


def after_fork_in_parent() -> None:
    forking.pop(get_ident(), None)


def after_fork_in_child() -> None:
    forking.clear()
    _under_way.clear()


def in_unprepared_child() -> bool:
    """Whether this is a child in which our hook has yet to run.

    The finalisers of dead threads' data come before it, and so do hooks that were registered first.
    """
    return any(pid != os.getpid() for pid in forking.copy().values())


def keep_for_ever(thing: object) -> None:
    """Never finalise this, not even when the interpreter clears its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
