"""The ``staysail`` command as a real process.

It starts at once, and is waited for only when its result is read. Most of a command's time is the
roll call, so a test that starts several before reading any pays for that once.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import termios
import threading
from pathlib import Path

from support.waiting import PATIENCE, eventually

# A shell's background job inherits an ignored SIGINT, which would make Ctrl-C untestable.
_PROGRAM = ["env", "--default-signal=INT", str(Path(sys.executable).with_name("staysail"))]


class Command(contextlib.ExitStack):
    """With ``terminal=(rows, columns)`` all three streams are a terminal, read as ``out``."""

    def __init__(self, *arguments, terminal=None, stdin="", stdout=None, env=None):
        super().__init__()
        self._in, self._out, self._err = (
            self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            for _ in range(3)
        )
        os.pwrite(self._in.fileno(), stdin.encode(), 0)
        streams = self._in, self._out if stdout is None else stdout, self._err
        environment = {**os.environ, "TERM": "xterm", **(env or {})}
        for name in ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_INTERACTIVE"):
            environment.pop(name, None)
        self._reader = None
        if terminal:
            self._master, slave = os.openpty()
            self.callback(os.close, self._master)
            termios.tcsetwinsize(slave, terminal)
            streams = (slave,) * 3
        self.process = subprocess.Popen(
            [*_PROGRAM, *map(str, arguments)],
            **dict(zip(("stdin", "stdout", "stderr"), streams, strict=True)),
            env=environment,
            start_new_session=True,
        )
        if terminal:
            os.close(slave)
            self._reader = threading.Thread(target=self._copy_screen)
            self._reader.start()
        self.callback(self._kill)

    def _copy_screen(self):
        with contextlib.suppress(OSError):  # EIO, once the command has ended
            while data := os.read(self._master, 65536):
                self._out.write(data)

    def _kill(self):
        self.process.kill()
        self._wait()

    def _wait(self):
        self.process.wait(PATIENCE)
        if self._reader:
            self._reader.join()
        return self

    @staticmethod
    def _text(file):
        return os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def so_far(self):
        """Both streams, without waiting."""
        return self._text(self._out) + self._text(self._err)

    @property
    def status(self):
        return self._wait().process.returncode

    @property
    def out(self):
        return self._wait()._text(self._out)

    @property
    def err(self):
        return self._wait()._text(self._err)

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def ends(self, status, *texts):
        """Assert the exit status, and that each text was printed on either stream."""
        assert self.status == status, f"exit status {self.status}:\n{self.so_far}"
        for text in texts:
            assert text in self.so_far, f"no {text!r} in:\n{self.so_far}"
        return self

    def await_text(self, text):
        def printed():
            ended = self.process.poll() is not None and self._wait()
            assert text in self.so_far or not ended, f"no {text!r} in:\n{self.so_far}"
            return text in self.so_far

        eventually(printed)
        return self

    def type(self, text):
        os.write(self._master, text.encode())
        return self

    def signal(self, number):
        self.process.send_signal(number)
        return self
