"""The hooks that concern the whole process: exit, fork and SIGTERM."""

import atexit
import codecs
import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from .. import _forks, _threads
from .._descriptors import close_inherited
from .._errors import ConfigError
from .run import CLOSE_SECONDS


class Guest(Protocol):
    def _order_close(self, *, exiting: bool) -> None: ...
    def _await_close(self, deadline: float) -> None: ...
    def _forked(self) -> None: ...


_guests: dict[Guest, None] = {}
_sigterm_guests: dict[Guest, None] = {}
_deferred: list[Callable[[], object]] = []
#: The threads that are closing agents, each with whether a SIGTERM is waiting for that.
_closing: dict[int, bool] = {}
_hooked = False
_exit_hook_ran = False


def register(guest: Guest) -> None:
    global _hooked
    _guests[guest] = None
    if not _hooked:
        _hooked = True
        # Not threading._register_atexit, which would stop us while the host's workers still run.
        atexit.register(_at_exit)
        os.register_at_fork(
            before=_forks.before_fork,
            after_in_parent=_forks.after_fork_in_parent,
            after_in_child=_after_fork,
        )
        _threads.exit_hooks.append(_at_exit)
        # Our threads would import these later, and a child inherits half an import as a held lock.
        for codec in ("idna", "utf-8-sig", "utf-16"):
            with contextlib.suppress(LookupError):  # nothing can be imported late in exit
                codecs.lookup(codec)


def unregister(guest: Guest) -> None:
    _guests.pop(guest, None)
    _sigterm_guests.pop(guest, None)


def _threads_that_exit_awaits() -> list[threading.Thread]:
    main = threading.main_thread()
    return [t for t in threading.enumerate() if not t.daemon and t is not main and t.is_alive()]


def too_late_for_threads() -> bool:
    """Whether exit has begun, so that a hook registered now might never run to join a thread."""
    if _exit_hook_ran or sys.is_finalizing():
        return True
    # The main thread counts as ended while it waits for the others, and then runs exit handlers.
    return not (threading.main_thread().is_alive() or _threads_that_exit_awaits())


def _insist(step: Callable[[], object], deadline: float, raised: list[BaseException]) -> None:
    """Take a step that can be repeated, whatever a signal handler raises in the middle of it."""
    while True:
        try:
            step()
            return
        except BaseException as error:
            raised.append(error)
            if time.monotonic() > deadline:
                return


def close_all(guests: list[Guest], *, exiting: bool) -> None:
    """Close side by side, so that two agents take no longer than one.

    A KeyboardInterrupt is put off until they are closed, or a thread would be left to race exit.
    """
    deadline = time.monotonic() + CLOSE_SECONDS
    raised: list[BaseException] = []

    def close() -> None:
        for guest in guests:
            guest._order_close(exiting=exiting)
        for guest in guests:
            guest._await_close(deadline)

    me = threading.get_ident()
    outermost = me not in _closing
    try:
        _closing.setdefault(me, False)
        _insist(close, deadline, raised)
    finally:
        if outermost and _closing.pop(me, False):
            _on_sigterm(signal.SIGTERM, None)
    if raised:
        raise raised[0]


def _at_exit() -> None:
    global _exit_hook_ran
    _exit_hook_ran = True
    # The process is ending, which is all that these ask for.
    with contextlib.suppress(KeyboardInterrupt, SystemExit):
        try:
            close_all(list(_guests), exiting=True)
        finally:
            _insist(_threads.unwind_stuck, time.monotonic() + CLOSE_SECONDS, [])


def cover_multiprocessing() -> None:
    """Its children leave by ``os._exit``, and run its own finalisers rather than our exit hook."""
    if util := sys.modules.get("multiprocessing.util"):
        _finalise_child(util)
        _finalise_later_children(util)


@functools.cache
def _finalise_later_children(util: Any) -> None:
    # A fork server's child imports the main module first, and then forgets all finalisers.
    util.register_after_fork(util, _finalise_child)


def _finalise_child(util: Any) -> None:
    if util.process.parent_process() is not None:
        util.Finalize(None, _exit_after_threads, exitpriority=-1000)


def _exit_after_threads() -> None:
    """Before Python 3.13, the finalisers run while the child's other threads are still at work."""

    def others() -> list[threading.Thread]:
        return [t for t in _threads_that_exit_awaits() if t.name != "staysail-exit"]

    def wait_and_exit() -> None:
        while threads := others():
            threads[0].join()
        _at_exit()

    if others():
        with contextlib.suppress(RuntimeError), _threads.signals_held():
            threading.Thread(target=wait_and_exit, name="staysail-exit", daemon=False).start()
            return
    _at_exit()


def defer(function: Callable[..., object], *args: object, **named: object) -> bool:
    """In a child that still has its parent's ring, put a call off until our fork hook has run."""
    if early := _forks.in_unprepared_child():
        _deferred.append(functools.partial(function, *args, **named))
    return early


def _after_fork() -> None:
    close_inherited()
    _closing.clear()
    _forks.after_fork_in_child()
    for guest in list(_guests):
        guest._forked()
    while _deferred:
        _deferred.pop(0)()


def check_sigterm() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise ConfigError("goodbye_on_sigterm needs start() to be called from the main thread")


def say_goodbye_on_sigterm(guest: Guest) -> None:
    """A host that handles or ignores SIGTERM decides for itself, and exit says the goodbye."""
    _sigterm_guests[guest] = None
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if (me := threading.get_ident()) in _closing:
        _closing[me] = True  # the code that we interrupted may hold a lock that closing needs
        return
    try:
        close_all(list(_sigterm_guests), exiting=True)
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
