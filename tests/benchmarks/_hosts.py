"""Real processes that embed an agent and exit, for the benchmarks and the tests of exit."""

import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple, Self

from support.brokers import short_folder

NAME = "host"
#: A status that neither Python nor a signal produces.
STATUS = 42
#: A process that is silent for this long has hung.
PATIENCE = 30.0

_PROGRAM = Path(__file__).with_name("_host_program.py")
_SYMPTOMS = ("Traceback", "Fatal Python error", "Exception ignored", "Warning:")


class Ending(NamedTuple):
    """``status`` is None for a process that hung and was killed."""

    status: int | None
    stderr: str

    @property
    def hung(self) -> bool:
        return self.status is None

    @property
    def lost_status(self) -> bool:
        return self.status not in (None, STATUS)

    @property
    def traceback(self) -> bool:
        return any(symptom in self.stderr for symptom in _SYMPTOMS)

    @property
    def clean(self) -> bool:
        return self.status == STATUS and not self.traceback


class Host:
    """One run of the program. Leaving the block kills it if need be."""

    def __init__(self, url: str, state: Path, role: str = "obey", *arguments: float) -> None:
        settings = {"BROKER": url, "STATE_DIR": str(state), "NAME": NAME}
        python = [sys.executable, "-P", "-X", "faulthandler"]
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [*python, _PROGRAM, role, str(STATUS), *map(str, arguments)],
            env=os.environ | {f"STAYSAIL_{name}": value for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._stderr, self._process:
            self._process.kill()

    def await_link(self) -> None:
        """Return once the broker has settled a message from the agent."""
        if self._line() != "True":
            raise RuntimeError(f"the host did not connect:\n{self._errors()}")

    def ask(self, command: str) -> str:
        assert self._process.stdin
        self._process.stdin.write(f"{command}\n".encode())
        if not (answer := self._line()):
            raise RuntimeError(f"the host did not answer {command!r}:\n{self._errors()}")
        return answer

    def exit(self) -> tuple[Ending, float]:
        """Also returns the seconds from the host's ``sys.exit`` until it could be reaped."""
        began = float(self.ask("exit"))  # the monotonic clock is the same in every process
        ending = self.ending()
        return ending, time.monotonic() - began

    def ending(self) -> Ending:
        # The pipe closes as the process dies. `wait` with a timeout would poll, 50 ms at a time.
        status = None if self._line() is None else self._process.wait()
        return Ending(status, self._errors())

    def _line(self) -> str | None:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], PATIENCE)[0]:
            return None
        return self._process.stdout.readline().decode().strip()

    def _errors(self) -> str:
        return os.pread(self._stderr.fileno(), 65536, 0).decode(errors="replace")


@contextmanager
def absent_broker() -> Iterator[str]:
    """The URL of a port that we hold and do not listen on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"amqp://127.0.0.1:{holder.getsockname()[1]}"


def rapid_rounds(url: str, rounds: int, *, seed: int) -> Iterator[tuple[str, Ending]]:
    """Start and end one host after another in one state folder. Yields each plan and its end."""
    rng = Random(seed)
    with short_folder() as state:
        for number in range(rounds):
            role = ("leave", "be_stopped")[number % 2]
            # Even on a log scale, as starting and connecting take only the first milliseconds.
            delay = 0.0 if number < 2 else 0.0002 * 1000 ** rng.random()
            with Host(url, state, role, delay) as host:
                yield f"{role} after {delay * 1000:.2f} ms", host.ending()
