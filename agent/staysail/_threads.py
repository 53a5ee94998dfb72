"""Threads that a host does not notice: daemonic, and deaf to its signals.

Trio's thread cache is not used. A trio host shares that cache, and would inherit our signal mask
with the threads that we put there.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import trio

T = TypeVar("T")

# A blocked fault signal kills the process without running the host's crash handler.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
_BLOCKED = signal.valid_signals() - _FAULTS


@contextlib.contextmanager
def signal_mask(blocked: Iterable[int]) -> Iterator[None]:
    """Give the calling thread exactly this mask for the length of the block."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def spawn(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a thread. Raises RuntimeError if the process or the interpreter allows no more."""
    thread = threading.Thread(target=target, name=f"staysail-{name}", daemon=True)
    # The mask is inherited, so this leaves no moment at which a signal could land on the thread.
    with signal_mask(_BLOCKED):
        thread.start()
    return thread


def post(token: trio.lowlevel.TrioToken, function: Callable[..., object], *args: object) -> bool:
    """Have a trio loop call ``function``, from any thread. False if that loop has ended."""
    try:
        token.run_sync_soon(function, *args)
    except (trio.RunFinishedError, OSError):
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
        errors: list[Exception] = []

        def finish() -> None:
            self._slots.release()
            done.set()

        def work() -> None:
            try:
                results.append(function())
            except Exception as error:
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
