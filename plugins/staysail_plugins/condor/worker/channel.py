"""The worker's line to the plugin."""

import ctypes
import json
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


class Failure(Exception):
    """The task did not happen, for certain."""

    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


class Channel:
    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # The bindings print, and run commands that the configuration names.
        with open(os.devnull, "r+b") as null:
            os.dup2(null.fileno(), 0)
            os.dup2(null.fileno(), 1)
        self._prctl = ctypes.CDLL(None).prctl
        self.committed = False
        self.die_with_parent()

    def die_with_parent(self) -> None:
        """A call to a frozen schedd never returns. A change of user undoes this."""
        self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)

    def send(self, **message: object) -> None:
        self._output.write(json.dumps(message).encode() + b"\n")
        self._output.flush()

    def receive(self) -> bytes:
        return self._input.readline()

    def commit(self) -> None:
        """Ask for leave to change something."""
        self.send(ready=True)
        if not self.receive():
            sys.exit()
        self.committed = True
