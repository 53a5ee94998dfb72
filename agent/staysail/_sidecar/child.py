"""One run of the command."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import trio

from .inheritance import Inheritance

_LAUNCHER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "launcher.py")
#: What the launcher's own interpreter may need in order to start.
_FOR_PYTHON = ("LD_LIBRARY_PATH", "PYTHONHOME")


class Child:
    """Start it from the main thread, whose end is what kills it. Raises OSError."""

    def __init__(
        self,
        argv: Sequence[str],
        folder: str,
        environment: Mapping[str, str],
        streams: tuple[int, int],
        inherited: Inheritance,
    ) -> None:
        # On a terminal it stays in our group, where it can read the keyboard and job control
        # works. Elsewhere it has its own, so that a signal to our group reaches it only once.
        self._shares_group = inherited.terminal
        wrapped = {f"_STAYSAIL_{name}": value for name, value in environment.items()}
        wrapped |= {name: os.environ[name] for name in _FOR_PYTHON if name in os.environ}
        self._report, writer = os.pipe()
        orders = [str(writer), str(os.getpid()), "ours" if self._shares_group else "own", folder]
        try:
            process = subprocess.Popen(
                [sys.executable, "-sSPB", _LAUNCHER, *orders, *argv],
                env=wrapped,
                stdout=streams[0],
                stderr=streams[1],
                pass_fds=[writer, *inherited.descriptors],
            )
        except OSError:
            os.close(self._report)
            raise
        finally:
            os.close(writer)
        process.returncode = 0  # or else the module would try to reap it
        self.pid = process.pid
        self.group = None if self._shares_group else self.pid
        self.began = time.monotonic()
        #: Its wait status, once it has been reaped.
        self.status: int | None = None

    async def launched(self) -> str:
        """Wait until it has become the command. Returns why it could not, if it could not."""
        try:
            await trio.lowlevel.wait_readable(self._report)
            return os.read(self._report, 4096).decode(errors="replace")
        finally:
            os.close(self._report)

    def signal(self, *numbers: int) -> None:
        """The pid is safe to use until we have reaped it."""
        for number in numbers if self.status is None else ():
            with contextlib.suppress(PermissionError):
                os.kill(self.pid, number)

    def hears_terminal(self) -> bool:
        return self.status is None and os.getpgid(self.pid) == os.getpgrp()
