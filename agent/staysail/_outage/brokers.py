"""What the suite needs of a broker, and a broker that is run by a shell command."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import psutil

from .._amqp.url import Broker as Address
from .._errors import ConfigError
from ..testing._places import LOOPBACK, reserve_port
from .trees import Tree, send
from .verdicts import describe_status, tail

DEFAULT_URL = f"amqp://{LOOPBACK}:{{port}}"
_START_SECONDS, _STOP_SECONDS, _FREEZE_SECONDS = 120.0, 30.0, 5.0


class Broker(Protocol):
    """Every call blocks until it has taken effect. ``start`` leaves a running broker alone."""

    def start(self) -> None: ...
    def stop(self) -> object: ...
    def kill(self) -> None: ...
    def frozen(self) -> contextlib.AbstractContextManager[None]: ...


def _is_frozen(process: psutil.Process) -> bool:
    with contextlib.suppress(OSError):
        stats = [path.read_bytes() for path in Path(f"/proc/{process.pid}/task").glob("*/stat")]
        return all(stat.rpartition(b")")[2][1:2] in b"TtZX" for stat in stats)
    return not process.is_running()


class CommandBroker:
    """``{port}`` in ``command`` and ``url`` is a free port, unless ``url`` has one of its own.

    ``check`` is called while it waits, and may raise to give up.
    """

    def __init__(self, command: str, url: str, log: Path, check: Callable[[], None]) -> None:
        with contextlib.ExitStack() as held:
            if "{port}" in url:
                if "{port}" not in command:
                    raise ConfigError(
                        "the broker's command has no {port}; add it, or give the port that it "
                        f"listens on with --broker amqp://{LOOPBACK}:PORT"
                    )
                # Not held: only a listener that sets SO_REUSEADDR could share it.
                port = held.enter_context(reserve_port()).getsockname()[1]
                url = url.replace("{port}", str(port))
        self.url, self._address = url, Address(url)
        if self._address.tls or self._address.path:
            raise ConfigError(
                "the suite follows the handshake on a TCP port, so it takes neither TLS nor a "
                f"socket; give a URL such as {DEFAULT_URL}"
            )
        self._command = command.replace("{port}", str(self._address.port))
        self._log, self._check = log, check
        self._tree: Tree | None = None

    def _is_listening(self) -> bool:
        with contextlib.suppress(OSError):
            socket.create_connection((self._address.host, self._address.port), 1).close()
            return True
        return False

    def start(self) -> None:
        if self._tree:
            self._tree.poll()
            if not self._tree.empty:
                return
        self.kill()
        place = self._address.place
        if self._is_listening():
            raise ConfigError(f"something that the suite cannot stop already listens on {place}")
        tree = self._tree = Tree(["/bin/sh", "-c", self._command], os.environ, self._log)
        give_up = time.monotonic() + _START_SECONDS
        while not self._is_listening():
            self._check()
            if tree.empty or time.monotonic() > give_up:
                ending = tree.endings.get(tree.pid) if tree.empty else None
                how = describe_status(ending.status) if ending else f"ran for {_START_SECONDS:g} s"
                said = " | ".join(tail(self._log)[-5:]) or "nothing"
                raise ConfigError(
                    f"the broker's command {how} and did not listen on {place}; it said: {said}"
                )
            tree.poll(0.02)

    def stop(self) -> None:
        if tree := self._tree:
            send(tree.members(), signal.SIGTERM)
            give_up = time.monotonic() + _STOP_SECONDS
            while not tree.empty and time.monotonic() < give_up:
                self._check()
                tree.poll(0.02)
                if not self._is_listening():  # a helper that ignores SIGTERM is not waited for
                    give_up = min(give_up, time.monotonic() + 5)
        self.kill()

    def kill(self) -> None:
        if self._tree:
            self._tree.kill()
        self._tree = None

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        tree = self._tree
        assert tree
        try:
            # Again and again, as a process may fork between our look and its signal.
            give_up = time.monotonic() + _FREEZE_SECONDS
            while awake := [each for each in tree.members() if not _is_frozen(each)]:
                send(awake, signal.SIGSTOP)
                if time.monotonic() > give_up:
                    raise ConfigError(
                        f"SIGSTOP does not stop the broker's pid {awake[0].pid}; run the broker "
                        "as the same user as the suite"
                    )
            yield
        finally:
            send(reversed(tree.members()), signal.SIGCONT)
