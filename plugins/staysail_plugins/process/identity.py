"""A hold on one process, which a later owner of its pid cannot inherit."""

import contextlib
import fcntl
import os
import signal
import struct

import trio

from . import procfs

# PIDFD_GET_INFO and PIDFD_INFO_EXIT, from Linux 6.15. The wait status ends the 64 bytes.
_GET_INFO, _INFO_EXIT, _INFO = 0xC040FF0B, 8, struct.Struct("Q52xi")
_POLL = 0.25


class Handle:
    """Raises OSError if there is no such process. Only one loop may use it.

    An open file in /proc/PID stays with the process that it was opened on, as a pidfd does. So
    identity holds where pidfds are missing or forbidden, and only the news of an exit is later.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status = os.open(f"/proc/{pid}/status", os.O_RDONLY)
        self._pidfd: int | None = None
        # If the pid changes hands in between, ``status`` finds its process gone.
        with contextlib.suppress(OSError, AttributeError):
            self._pidfd = os.pidfd_open(pid)

    def status(self) -> procfs.Status | None:
        """None once it has exited, whether or not it has been reaped."""
        try:
            # The list of groups, which comes early, can be long.
            data = os.pread(self._status, 8192, 0)
            if len(data) == 8192:
                data = os.pread(self._status, 2**20, 0)
            found = procfs.parse_status(data)
        except (ProcessLookupError, FileNotFoundError):
            return None
        return None if found.dead else found

    async def exited(self) -> None:
        if self._pidfd is not None and self.status():
            await trio.lowlevel.wait_readable(self._pidfd)
            return
        pause = 0.005
        while self.status():
            await trio.sleep(pause := min(pause * 2, _POLL))

    def wait_status(self) -> int | None:
        """How it ended, if the kernel tells others than its parent, and that has reaped it."""
        if self._pidfd is not None:
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(self._pidfd, _GET_INFO, _INFO.pack(_INFO_EXIT, 0))
                told, status = _INFO.unpack(answer)
                return int(status) if told & _INFO_EXIT else None
        return None

    def close(self) -> None:
        os.close(self._status)
        if self._pidfd is not None:
            os.close(self._pidfd)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN{number - signal.SIGRTMIN:+d}"
