"""A real process with an agent in it, which runs the Python that a test gives it."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.waiting import PATIENCE

_PROGRAM = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import staysail
from support.acme import *
exec(sys.argv[1])
agent = staysail.start(sys.argv[2], **json.loads(sys.argv[3]))
print("null", flush=True)
for line in sys.stdin:
    result = None
    exec(json.loads(line))
    print(json.dumps(result), flush=True)
"""
NO_BROKER = "amqp+unix:///nonexistent/hub.sock"


class Daemon:
    """Leaving the block kills it. ``before`` runs ahead of ``start``."""

    def __init__(self, url=NO_BROKER, *, before="", name="worker", **options):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        options = json.dumps({"name": name, **options}, default=str)
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, before, url, options],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self.result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self._errors.close()

    @property
    def stderr(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def send(self, code):
        self.process.stdin.write(json.dumps(code) + "\n")
        self.process.stdin.flush()

    def result(self):
        ready, _, _ = select.select([self.process.stdout], [], [], 2 * PATIENCE)
        line = self.process.stdout.readline() if ready else ""
        assert line, f"the daemon did not answer:\n{self.stderr}"
        return json.loads(line)

    def do(self, code):
        """Run statements, and return what they leave in ``result``."""
        self.send(code)
        return self.result()

    def signal(self, number):
        self.process.send_signal(number)
        if number == signal.SIGSTOP:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)

    def end(self, code="sys.exit()"):
        """Run statements that end the process, and return its status."""
        self.send(code)
        return self.process.wait(PATIENCE)
