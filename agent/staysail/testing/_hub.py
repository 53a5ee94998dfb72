"""The hub as a real process."""

import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from .._amqp.url import socket_url
from ._places import LOOPBACK, reserve_port, short_folder
from ._processes import ProcessGroup

_TIMEOUT = 60.0


class Hub:
    """A hub process that cannot outlive this one. Entering starts it. Every call blocks.

    Its addresses stay the same across restarts. `url` is a private socket, on which clients are
    `user`; `anonymous_url` is a loopback port.
    """

    def __init__(self) -> None:
        self._held = ExitStack()
        folder = self._held.enter_context(short_folder())
        self.path = folder / "hub.sock"
        self._log = folder / "hub.log"
        self.port: int = self._held.enter_context(reserve_port()).getsockname()[1]
        self.url = socket_url(str(self.path))
        self.anonymous_url = f"amqp://{LOOPBACK}:{self.port}"
        try:
            self.user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            self.user = str(os.geteuid())
        self._group: ProcessGroup | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.kill()
        self._held.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._running().pid

    def output(self) -> str:
        """All that the hub has printed, over all its starts."""
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def start(self) -> None:
        """Return once it serves, starting it unless it is running."""
        if self.running:
            return
        self.kill()
        before = len(self.output())
        self._group = ProcessGroup()
        command = [sys.executable, "-m", "staysail._hub", str(self.path), str(self.port)]
        self._process = self._group.spawn(command, env=os.environ, log=self._log)
        deadline = time.monotonic() + _TIMEOUT
        while self.anonymous_url not in self.output()[before:]:
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the hub did not start:\n{self.output()[before:]}")
            time.sleep(0.01)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Shut down in good order. Returns the exit status, if it was running."""
        try:
            if not self.running:
                return None
            process = self._running()
            process.send_signal(how)
            process.send_signal(signal.SIGCONT)
            return process.wait(_TIMEOUT)
        finally:
            self.kill()

    def kill(self) -> None:
        """End it with SIGKILL."""
        if self._group is not None:
            self._group.kill()
        self._group = self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold it under SIGSTOP: the kernel still accepts connections, and nothing answers."""
        process = self._running()
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or not self.running:
            raise RuntimeError("the hub is not running")
        return self._process
