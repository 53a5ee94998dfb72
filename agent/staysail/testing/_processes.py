"""Server processes that cannot outlive the process that started them."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

# It watches its parent's id. A pipe would be held open by any forked child of the parent, and
# PR_SET_PDEATHSIG fires as soon as the spawning thread ends. SIGHUP is what the kernel sends to
# an orphaned group that has a stopped member.
_WATCHDOG = """
import os, signal, sys, time
signal.signal(signal.SIGHUP, signal.SIG_IGN)
while os.getppid() == int(sys.argv[1]):
    time.sleep(0.2)
os.killpg(0, signal.SIGKILL)
"""


class ProcessGroup:
    """A process group led by a watchdog, which kills it when this process dies."""

    def __init__(self) -> None:
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._members = [self._watchdog]

    def spawn(
        self, command: Sequence[str | Path], *, env: Mapping[str, str], log: Path
    ) -> subprocess.Popen[bytes]:
        """Start *command* in the folder of *log*, appending its output to that file."""
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._watchdog.pid,
            )
        self._members.append(process)
        return process

    def kill(self) -> None:
        """Kill every member and wait for them. The group cannot be used again."""
        # The watchdog is not reaped before this, so its id cannot belong to anybody else.
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        for process in self._members:
            process.wait()
