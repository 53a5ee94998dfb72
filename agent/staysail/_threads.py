"""Threads that a host does not notice: daemonic, and deaf to its signals.

Trio's thread cache is not used. A trio host shares that cache, and would inherit our signal mask
with the threads that we put there.
"""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import trio

from ._forks import MAY_HANG, Delicate, keep_for_ever

T = TypeVar("T")

# A blocked fault signal kills the process without running the host's crash handler.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
BLOCKED = signal.valid_signals() - _FAULTS
# The public one turns each signal into an enum, which takes longer than a remote call does.
_sigmask = sys.modules["_signal"].pthread_sigmask
#: These run none of the host's code.
_OWN_CODE = {f"staysail-{name}" for name in ("agent", "console", "journal", "successor", "sweep")}
_PATCHERS = (
    ("gevent.monkey", "is_module_patched", ("threading", "select", "socket", "ssl", "queue")),
    ("eventlet.patcher", "is_monkey_patched", ("thread", "select", "socket")),
)

#: Called before ``host_code`` ends a process.
exit_hooks: list[Callable[[], object]] = []


def patch_problem() -> str:
    """Why threads and sockets are not what trio needs, if they are not."""
    for module, question, parts in _PATCHERS:
        is_patched = getattr(sys.modules.get(module), question, None)
        if is_patched and any(map(is_patched, parts)):
            return (
                f"{module.partition('.')[0]} has monkey-patched this process, so an agent cannot "
                "run inside it; run `staysail sidecar` beside it instead"
            )
    return ""


@contextlib.contextmanager
def signal_mask(blocked: Iterable[int]) -> Iterator[None]:
    """Give the calling thread exactly this mask for the length of the block."""
    before = _sigmask(signal.SIG_BLOCK, ())
    try:
        _sigmask(signal.SIG_SETMASK, blocked)
        yield
    finally:
        _sigmask(signal.SIG_SETMASK, before)


def from_signal_handler(error: BaseException) -> bool:
    """Whether a handler of the host's raised this in the middle of our code, as for a timeout."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # A handler is known by its arguments, among which is the frame that it interrupted.
    for caller, frame in itertools.pairwise(frames):
        for value in frame.f_locals.values():
            if value is caller or (type(value) is tuple and value and value[-1] is caller):
                return True
    return False


def signals_held() -> contextlib.AbstractContextManager[None]:
    """Signals for the calling thread wait until the end of the block."""
    return signal_mask(BLOCKED)


@contextlib.contextmanager
def host_code(mask: Iterable[int]) -> Iterator[None]:
    """Run the host's code on a thread of ours, under its own mask, and swallow what it raises.

    If it forks, the child ends with the block. It would otherwise go on to its parent's next job.
    """
    pid, status = os.getpid(), 0
    try:
        with signal_mask(mask):
            yield
    except _Unwind:
        raise
    except SystemExit as leaving:
        status = leaving.code & 255 if isinstance(leaving.code, int) else int(bool(leaving.code))
    except BaseException:
        status = 1
    if os.getpid() != pid:
        try:
            for hook in exit_hooks:
                hook()
            _flush_output()
        finally:
            os._exit(status)


class _Unwind(SystemExit):
    def __init__(self) -> None:
        # Its traceback may hold a loop that was cut off, whose finalisers would complain.
        keep_for_ever(self)


class _Thread(threading.Thread):
    #: Before and after, it is in threading's own code, which must not be interrupted.
    working = False

    def run(self) -> None:
        with contextlib.suppress(_Unwind):
            try:
                self.working = True
                super().run()
            finally:
                self.working = False

    def _delete(self) -> None:
        # Monkey-patching changes the id under which a running thread looks for itself.
        with contextlib.suppress(KeyError):
            super()._delete()  # type: ignore[misc]


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _hush_unwinding() -> set[int]:
    """From now on, say nothing of an _Unwind that lands in a finaliser, which swallows it.

    The result gathers the threads to which that has happened.
    """
    missed: set[int] = set()
    # The hook outlasts this module's globals.
    hosts, unwind, get_ident = sys.unraisablehook, _Unwind, threading.get_ident

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is unwind:
            missed.add(get_ident())
        else:
            hosts(unraisable)

    sys.unraisablehook = hook
    return missed


def _inside_trio(ident: int) -> bool:
    """There a thread prints nothing, unless an exception wrecks its loop."""
    for frame, _ in traceback.walk_stack(sys._current_frames().get(ident) or sys._getframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package in ("trio", "outcome")
    return False


def unwind_stuck() -> None:
    """At exit, raise SystemExit in the threads of ours that are still in the host's code.

    The interpreter is about to freeze them wherever they are. If that is inside ``print``, it
    cannot flush the stream, and aborts. A thread that is asleep unwinds when it wakes, if ever.
    """
    ours = [t for t in threading.enumerate() if isinstance(t, _Thread) and t.working]
    stuck = [t for t in ours if t.name not in _OWN_CODE and t is not threading.current_thread()]
    if not stuck:
        return
    due = _hush_unwinding()
    due.update(thread.ident or 0 for thread in stuck)
    for _ in range(3):  # one print can be several writes
        for thread in stuck:
            if thread.ident in due and thread.working and not _inside_trio(thread.ident):
                due.remove(thread.ident)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident), ctypes.py_object(_Unwind)
                )
        if not any(thread.working for thread in stuck):
            return
        time.sleep(0.001)
        _flush_output()  # which waits for a write that is under way


def spawn(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a thread. Raises RuntimeError if the process or the interpreter allows no more."""
    if problem := patch_problem():
        raise RuntimeError(problem)  # it would be a greenlet, and block the thread that starts it
    thread = _Thread(target=target, name=f"staysail-{name}", daemon=True)
    # The mask is inherited, so this leaves no moment at which a signal could land on the thread.
    with signals_held():
        thread.start()
    return thread


def post(token: trio.lowlevel.TrioToken, function: Callable[..., object], *args: object) -> bool:
    """Have a trio loop call ``function``, from any thread. False if that loop has ended."""
    try:
        token.run_sync_soon(function, *args)
    except (trio.RunFinishedError, OSError) as error:
        if from_signal_handler(error):
            raise
        return False
    return True


async def wait_for_result(begin: Callable[[Callable[[T], None]], object]) -> T:
    """On trio or asyncio: call ``begin`` with a function, and wait until some thread calls that."""
    results: list[T] = []
    if trio.lowlevel.in_trio_task():
        done: Any = trio.Event()
        wake: Callable[..., object] = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        import asyncio

        done, wake = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def finish(result: T) -> None:
        results.append(result)
        with contextlib.suppress(RuntimeError):  # the waiter's loop has ended
            wake(done.set)

    begin(finish)
    await done.wait()
    return results[0]


class Errands:
    """Runs calls that may hang for ever (name look-ups, files on NFS) on throw-away threads.

    Cancelling abandons the thread. ``limit`` bounds how many abandoned ones can pile up.
    """

    def __init__(self, limit: int = 8) -> None:
        self._slots = trio.Semaphore(limit)

    async def run(self, function: Callable[[], T]) -> T:
        token = trio.lowlevel.current_trio_token()
        done = trio.Event()
        results: list[T] = []
        errors: list[BaseException] = []

        def finish() -> None:
            self._slots.release()
            done.set()

        def work() -> None:
            try:
                with Delicate(MAY_HANG):  # the C library's resolver has locks
                    results.append(function())
            except _Unwind:
                raise
            except BaseException as error:  # sys.exit() too, or the caller would wait for ever
                errors.append(error)
            post(token, finish)

        await self._slots.acquire()
        try:
            spawn("errand", work)
        except RuntimeError as error:
            self._slots.release()
            raise OSError(f"cannot start a thread: {error}") from error
        await done.wait()
        if errors:
            raise errors.pop()
        return results[0]
