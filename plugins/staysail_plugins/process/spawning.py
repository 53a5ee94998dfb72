"""Running a command from a plugin's loop, and leaving nothing of it behind.

Spawning and reaping both happen on the loop's thread. The sidecar reaps orphans on its main
thread, and would take a child whose own thread had ended.
"""

import contextlib
import os
import signal
from collections.abc import Sequence
from typing import NamedTuple

import trio

from . import procfs
from .identity import Handle

MAX_OUTPUT = 4096
#: posix_spawn waits for the exec, which can hang on a dead mount. So a shell does the real one.
_TRAMPOLINE = ("/bin/sh", "-c", 'exec "$@"', "sh")
_RESET = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
#: Our credentials, and our line to the service manager.
_PRIVATE = ("STAYSAIL_PASSWORD", "STAYSAIL_BROKER", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")
_REAP_GRACE = 0.05


class Outcome(NamedTuple):
    #: The exit status, or minus the signal.
    code: int
    #: The end of its standard output and error.
    output: bytes


class Spawner:
    """Runs one command at a time. If one cannot be killed, the next waits until it has gone."""

    def __init__(self) -> None:
        self._unreaped: int | None = None

    async def run(self, argv: Sequence[str]) -> Outcome:
        """Cancelling kills the command's tree, and so does its own end. Raises OSError."""
        await self._reap()
        reader, writer = os.pipe()
        try:
            try:
                self._unreaped = pid = _spawn(argv, writer)
            finally:
                os.close(writer)
            output = bytearray()
            try:
                os.set_blocking(reader, False)
                with contextlib.closing(Handle(pid)) as handle:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(_collect, reader, output)
                        await handle.exited()
                        nursery.cancel_scope.cancel()
                _drain(reader, output)
            except BaseException:
                _kill_tree(pid)
                with trio.CancelScope(deadline=trio.current_time() + _REAP_GRACE, shield=True):
                    await self._reap()
                raise
            _kill_tree(pid)
            return Outcome(await self._reap(), bytes(output))
        finally:
            os.close(reader)

    async def _reap(self) -> int:
        pause = 0.001
        while self._unreaped:
            try:
                pid, status = os.waitpid(self._unreaped, os.WNOHANG)
            except ChildProcessError:
                self._unreaped = None
                raise OSError(
                    "its status was lost: this process reaps or ignores children"
                ) from None
            if pid:
                self._unreaped = None
                return os.waitstatus_to_exitcode(status)
            await trio.sleep(pause := min(pause * 2, 1))
        return 0


def _spawn(argv: Sequence[str], output: int) -> int:
    return os.posix_spawn(
        _TRAMPOLINE[0],
        [*_TRAMPOLINE, *argv],
        {name: value for name, value in os.environ.items() if not name.startswith(_PRIVATE)},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_DUP2, output, 2),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ],
        setpgroup=0,
        setsigmask=(),
        setsigdef=_RESET,
    )


def _drain(reader: int, output: bytearray) -> bool:
    """False at the end of the output."""
    try:
        data = os.read(reader, 65536)
    except BlockingIOError:
        return True
    output += data
    del output[:-MAX_OUTPUT]
    return bool(data)


async def _collect(reader: int, output: bytearray) -> None:
    while _drain(reader, output):
        await trio.lowlevel.wait_readable(reader)


def _kill_tree(pid: int) -> None:
    """Before the reaping, while no other process can have this pid or group."""
    tree = [pid]
    for member in tree:
        # A stopped process neither forks nor reaps, so its children stay put.
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGSTOP)
            tree += procfs.children(member)
    for target in (-pid, *reversed(tree)):
        with contextlib.suppress(OSError):
            os.kill(target, signal.SIGKILL)
