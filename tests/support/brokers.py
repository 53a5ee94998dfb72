"""The two brokers behind one interface, so that a test can run against both. Every call blocks."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol, Self

from support.processes import ProcessGroup
from support.rabbitmq import RabbitMQ

_TIMEOUT = 60.0


class Broker(Protocol):
    """The addresses stay the same across a restart."""

    kind: str  # "hub" or "rabbitmq"
    url: str  # logs in as `user`
    user: str
    anonymous_url: str

    def frozen(self) -> AbstractContextManager[None]:
        """Hold the broker under SIGSTOP."""

    def kill(self) -> None:
        """End it with SIGKILL."""

    def start(self) -> None:
        """Return once it serves, starting it unless it is running."""

    def restart(self) -> None:
        """Stop it in good order if it is running, then start it."""


@contextmanager
def short_folder() -> Iterator[Path]:
    """A private folder whose path leaves room for a socket's name, which pytest's do not."""
    folder = tempfile.mkdtemp(prefix="ss-", dir="/tmp")
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class HubProcess:
    """A hub on a socket in *folder* and on a loopback port. Entering starts it."""

    kind = "hub"

    def __init__(self, folder: Path) -> None:
        self.path = folder / "hub.sock"
        self.log = folder / "hub.log"
        # Bound and not listening, this keeps others from taking the port while the hub is down.
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port: int = self._reservation.getsockname()[1]
        self.url = f"amqp+unix://{self.path}"
        self.anonymous_url = f"amqp://127.0.0.1:{self.port}"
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
        self._reservation.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._running().pid

    def output(self) -> str:
        """All that the hub has printed, over all its starts."""
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def start(self) -> None:
        if self.running:
            return
        self.kill()
        before = len(self.output())
        self._group = ProcessGroup()
        command = [sys.executable, "-m", "staysail._hub", str(self.path), str(self.port)]
        self._process = self._group.spawn(command, env=os.environ, log=self.log)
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
        if self._group is not None:
            self._group.kill()
        self._group = self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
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


class RabbitBroker:
    """A RabbitMQ node as a `Broker`. `node` has the rest."""

    kind = "rabbitmq"
    user = "guest"

    def __init__(self, node: RabbitMQ) -> None:
        self.node = node
        self.url = node.url()
        self.anonymous_url = node.url(None)
        self.frozen, self.kill = node.frozen, node.kill
        self.start, self.restart = node.start, node.restart
