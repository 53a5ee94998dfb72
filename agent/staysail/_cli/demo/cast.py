"""The hub and the daemons, as the demo drives them."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any

from ..._amqp.url import hub_path, socket_url
from .stage import CheckFailed, Stage

#: Short, so that the outage is noticed within the demo.
HEARTBEAT = 1.0
#: What a daemon exits with on SIGTERM. Neither Python nor a signal would produce it.
OWN_STATUS = 7


def reply_of(stage: Stage, name: str, process: subprocess.Popen[bytes]) -> Any:
    """The next line of JSON that a process prints."""
    pipe = process.stdout
    assert pipe
    stage.wait_until(lambda: select.select([pipe], [], [], 0)[0], name)
    if not (line := pipe.readline()):
        raise CheckFailed(f"{name} has ended:\n{stage.output(name)}")
    return json.loads(line)


class Hub:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._process = stage.spawn("hub", "-m", "staysail", "hub", tied=True)
        self.pid, self.url = self._process.pid, socket_url(hub_path())
        stage.wait_until(self._listening, "the hub to listen")

    def _listening(self) -> bool:
        if self._process.poll() is not None:
            raise CheckFailed(f"the hub did not start:\n{self._stage.output('hub')}")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(hub_path()) == 0

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)


class Daemon:
    """One run of ``worker.py``. Its first reply says whether it has connected."""

    def __init__(
        self, stage: Stage, name: str, waiting: int, *, first_job: int = 0, agent: bool = True
    ) -> None:
        self._stage, self.name = stage, name
        self._process = stage.spawn(
            name,
            str(Path(__file__).with_name("worker.py")),
            *map(str, (waiting, first_job, OWN_STATUS)),
            STAYSAIL_NAME=name,
            STAYSAIL_HEARTBEAT=str(HEARTBEAT),
            STAYSAIL_DISABLED=str(int(not agent)),
        )
        self.pid = self._process.pid

    def order(self, jobs: int) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `reply` says why it has gone
            os.write(self._process.stdin.fileno(), b"%d\n" % jobs)

    def reply(self) -> Any:
        return reply_of(self._stage, self.name, self._process)

    def stop(self) -> tuple[int, float]:
        """Send SIGTERM. Returns the exit status and the seconds until it was known."""
        self._process.terminate()
        seconds = self._stage.wait_until(
            lambda: self._process.poll() is not None, f"{self.name} to exit", pause=0.001
        )
        return self._process.returncode, seconds
