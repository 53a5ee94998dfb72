"""A command together with everything that it spawns."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from .._errors import ConfigError

_KEEPER = Path(__file__).with_name("keeper.py")
#: A process in an uninterruptible sleep outlives SIGKILL, and must not hold us too.
_KILL_SECONDS = 10.0


class Ending(NamedTuple):
    """``status`` is minus the signal for a death by one. ``at`` is on the monotonic clock."""

    status: int
    at: float


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has exited shows as a zombie while the others run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def describe(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return f"pid {process.pid} ({' '.join(process.cmdline())[:200] or process.name()})"
    return f"pid {process.pid}"


class Tree:
    """Starts ``command`` under a keeper, with its output added to ``log``. Raises ConfigError.

    ``endings`` has the command itself, and each process that outlived its parent.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        if not command[0]:
            raise ConfigError("cannot start a command whose name is empty")
        with log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, *command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )
        assert self._keeper.stdin and self._keeper.stdout
        self._leash, self._news = self._keeper.stdin, self._keeper.stdout
        self._root = psutil.Process(self._keeper.pid)
        self.endings: dict[int, Ending] = {}
        self.empty = False
        word, _, number = self._news.readline().decode().partition(" ")
        if word != "started":
            self.kill()
            cause = os.strerror(int(number)) if word else log.read_text(errors="replace")[-500:]
            raise ConfigError(f"cannot start {command[0]}: {cause}")
        self.pid = int(number)

    def poll(self, timeout: float = 0) -> None:
        """Wait this long for some process to end, and take note of all that have."""
        if self.empty:
            return time.sleep(timeout)
        while not self.empty and select.select([self._news], [], [], timeout)[0]:
            timeout = 0
            if words := self._news.readline().split():
                self.endings[int(words[1])] = Ending(int(words[2]), float(words[3]))
            else:
                self.empty = True

    def members(self, *, recursive: bool = True) -> list[psutil.Process]:
        """The living, parents first. Unless ``recursive``, only those with no living parent."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return [] if self.empty else list(filter(is_alive, self._root.children(recursive)))
        return []

    def kill(self) -> None:
        self._leash.close()
        give_up = time.monotonic() + _KILL_SECONDS
        while not self.empty and time.monotonic() < give_up:
            self.poll(0.05)
        if not self.empty:
            send([*self.members(), self._root], signal.SIGKILL)
        self._keeper.wait()
        self._news.close()
        self.empty = True
