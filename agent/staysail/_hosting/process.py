"""The hooks that concern the whole process: exit, fork and SIGTERM."""

import atexit
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Protocol

from .._descriptors import close_inherited
from .._errors import ConfigError
from .run import CLOSE_SECONDS


class Guest(Protocol):
    def _order_close(self, *, exiting: bool) -> None: ...
    def _await_close(self, deadline: float) -> None: ...
    def _forked(self) -> None: ...


_guests: dict[Guest, None] = {}
_sigterm_guests: dict[Guest, None] = {}
_hooked = False
_exit_hook_ran = False


def register(guest: Guest) -> None:
    global _hooked
    _guests[guest] = None
    if not _hooked:
        _hooked = True
        # Not threading._register_atexit, which would stop us while the host's workers still run.
        atexit.register(_at_exit)
        os.register_at_fork(after_in_child=_after_fork)


def unregister(guest: Guest) -> None:
    _guests.pop(guest, None)
    _sigterm_guests.pop(guest, None)


def too_late_for_threads() -> bool:
    """Whether exit has begun, so that a hook registered now might never run to join a thread."""
    if _exit_hook_ran or sys.is_finalizing():
        return True
    main = threading.main_thread()
    # Once the main thread has finished, it runs only exit handlers.
    return threading.current_thread() is main and getattr(threading, "_SHUTTING_DOWN", False)


def close_all(guests: list[Guest], *, exiting: bool) -> None:
    """Close side by side, so that two agents take no longer than one."""
    deadline = time.monotonic() + CLOSE_SECONDS
    for guest in guests:
        guest._order_close(exiting=exiting)
    for guest in guests:
        guest._await_close(deadline)


def _at_exit() -> None:
    global _exit_hook_ran
    _exit_hook_ran = True
    close_all(list(_guests), exiting=True)


def _after_fork() -> None:
    close_inherited()
    for guest in list(_guests):
        guest._forked()


def check_sigterm() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise ConfigError("goodbye_on_sigterm needs start() to be called from the main thread")


def say_goodbye_on_sigterm(guest: Guest) -> None:
    """A host that handles or ignores SIGTERM decides for itself, and exit says the goodbye."""
    _sigterm_guests[guest] = None
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    try:
        close_all(list(_sigterm_guests), exiting=True)
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


_inherited: list[object] = []


def keep_for_ever(parents_run: object) -> None:
    """In a forked child, keep the parent's tasks and sockets from ever being finalised.

    Their finalisers would run the parent's cleanup, and close descriptors that are now reused.
    """
    _inherited.append(parents_run)
