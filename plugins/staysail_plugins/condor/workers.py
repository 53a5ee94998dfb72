"""Worker processes, which make every call into HTCondor's bindings.

The bindings hold the GIL and cannot be interrupted, so only a process can be given a deadline.
Spawning and reaping both happen on the loop's thread: the sidecar reaps orphans on its main
thread, and would take a child whose own thread had ended. ``worker/__main__.py`` has the protocol.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from typing import Any

import trio

import staysail

COMMAND = (sys.executable, "-P", "-m", f"{__package__}.worker")
#: For each daemon. A frozen one then ties up its own workers and nobody else's.
MAX_WORKERS = 8
_PRIVATE = (
    *("CONDOR_PRIVATE_INHERIT", "CONDOR_INHERIT", "STAYSAIL_"),
    *("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_"),
)
_REAP_GRACE = 0.05


def environment(config: str | None) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_PRIVATE)}
    return kept | ({"CONDOR_CONFIG": os.path.abspath(config)} if config else {})


class Worker:
    """One process, which serves one request at a time. After any error it must be closed."""

    def __init__(self, config: str | None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                self.pid = os.posix_spawn(
                    COMMAND[0],
                    COMMAND,
                    environment(config),
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                        (os.POSIX_SPAWN_DUP2, theirs.fileno(), 1),
                    ],
                    setpgroup=0,
                    setsigmask=(),
                )
            except OSError as error:
                ours.close()
                raise staysail.FailedError("no-worker", f"no worker could start: {error}") from None
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        self._buffer = bytearray()
        #: Whether it has been told that it may go to a daemon to change something.
        self.committed = False

    async def ask(self, task: str, **arguments: Any) -> Any:
        """Raises FailedError or OutcomeUnknownError. The caller sets the deadline."""
        items: list[Any] = []
        try:
            await self._send({"task": task, "arguments": arguments})
            while True:
                match await self._receive():
                    case {"item": item}:
                        items.append(item)
                    case {"end": _}:
                        return items
                    case {"result": result}:
                        return result
                    case {"ready": _}:
                        self.committed = True
                        await self._send({})
                    case {"failed": code, "message": message}:
                        raise staysail.FailedError(code, message)
                    case {"unknown": code, "message": message}:
                        raise staysail.OutcomeUnknownError(code, message)
        except (trio.BrokenResourceError, EOFError):
            kind = staysail.OutcomeUnknownError if self.committed else staysail.FailedError
            raise kind("worker-died", "the worker ended with no answer; see the log") from None

    async def _send(self, message: object) -> None:
        await self._stream.send_all(json.dumps(message).encode() + b"\n")

    async def _receive(self) -> Any:
        while (end := self._buffer.find(b"\n")) < 0:
            if not (data := await self._stream.receive_some()):
                raise EOFError
            self._buffer += data
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return json.loads(line)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        self._stream.socket.close()

    def reap(self) -> bool:
        try:
            return os.waitpid(self.pid, os.WNOHANG)[0] != 0
        except ChildProcessError:
            return True


class Workers:
    def __init__(self, config: str | None, timeout: float) -> None:
        self._config, self.timeout = config, timeout
        self._turns: dict[str, trio.Semaphore] = {}
        #: Killed, and perhaps held by a dead mount.
        self._unreaped: list[Worker] = []

    def deadline(self) -> float:
        return trio.current_time() + self.timeout

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Worker]:
        worker = Worker(self._config)
        try:
            yield worker
        finally:
            worker.kill()
            with trio.CancelScope(deadline=trio.current_time() + _REAP_GRACE, shield=True):
                self._unreaped.append(worker)
                while worker in self.reap():
                    await trio.sleep(0.003)

    def reap(self) -> list[Worker]:
        """Returns those that are still there."""
        self._unreaped = [each for each in self._unreaped if not each.reap()]
        return self._unreaped

    async def run(
        self, peer: str, task: str, deadline: float | None = None, /, **arguments: Any
    ) -> Any:
        """Do one task in a new process, which has no rights or sessions left from another.

        ``peer`` names what the task may wait for, such as "the schedd".
        """
        worker = None
        with trio.move_on_at(deadline or self.deadline()):
            turn = self._turns.setdefault(peer, trio.Semaphore(MAX_WORKERS))
            async with turn, self.open() as worker:
                return await worker.ask(task, **arguments)
        silence = f"{peer} did not answer within {self.timeout:g} s"
        if worker is None:
            raise staysail.FailedError("busy", f"nothing was sent: earlier calls wait for {peer}")
        if worker.committed:
            raise staysail.OutcomeUnknownError("timeout", f"{silence}; it may yet act on the call")
        raise staysail.FailedError("timeout", f"{silence}; nothing was changed")
