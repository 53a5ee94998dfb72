"""``staysail sidecar`` as a real process, and a console that follows it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.waiting import PATIENCE, eventually

STAYSAIL = str(Path(sys.executable).with_name("staysail"))
COMMAND = "staysail.command"
STARTED, EXITED = "staysail.command_started", "staysail.command_exited"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Sidecar(contextlib.ExitStack):
    """Leaving the block kills it and all that it has started."""

    def __init__(self, site, *arguments, name="side", before=(), env=(), **options):
        super().__init__()
        self.name, self._site = name, site
        self._output = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        defaults = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": self._output}
        variables = {"STAYSAIL_BROKER": site.broker.url, "STAYSAIL_NAME": name}
        variables |= {"STAYSAIL_RING_BYTES": "256KiB", **dict(env)}  # a killed one leaves its ring
        self.process = subprocess.Popen(
            [*before, STAYSAIL, "sidecar", *map(str, arguments)],
            env=os.environ | variables,
            start_new_session=True,
            **defaults | options,
        )
        self.enter_context(self.process)
        self.callback(self._kill)
        self._console = self._events = None
        self._unread = []
        site.enter_context(self)

    def _kill(self):
        if self.process.poll() is None:
            for each in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            self.process.kill()
        assert "Traceback" not in self.output, self.output

    @property
    def output(self):
        return os.pread(self._output.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def status(self):
        return self.process.wait(PATIENCE)

    @property
    def console(self):
        if self._console is None:
            self._console = self._site.console()
        return self._console

    def await_text(self, text, count=1):
        eventually(lambda: self.output.count(text) >= count or self.process.poll() is not None)
        assert self.output.count(text) >= count, self.output

    def record(self, schema):
        """The next event of this class that has not been asked for."""
        if self._events is None:
            following = self.console.events(agent=self.name, from_start=True)
            self._events = self._site.enter_context(following)
        while not (found := [e for e in self._unread if getattr(e, "schema", "") == schema]):
            self._unread.append(self._events.receive(PATIENCE))
        self._unread.remove(found[0])
        return found[0]

    def event(self, schema):
        return self.record(schema).values

    def call(self, method, **arguments):
        return self.console.call(self.name, COMMAND, method, arguments, timeout=PATIENCE)

    def objects(self, schema):
        eventually(lambda: any(schema in each.schemas for each in self.console.agents(self.name)))
        return [item.values for item in self.console.get(schema, agent=self.name).items]

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self

    def revive(self):
        """Start a bare sidecar under the same name, which serves this one's journal.

        A starved broker is taken for a frozen one, so the last events may not have left.
        """
        self.process.wait(PATIENCE)
        Sidecar(self._site, name=self.name)
        return self
