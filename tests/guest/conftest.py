"""Runs a program as a host, and then looks at what an operator would see of it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import staysail
import staysail.console
from staysail.testing import Hub
from support import pythons
from support.services import go_without
from support.waiting import PATIENCE, eventually

# Python 3.12 and later warn of any fork beside threads. All else is an error, or is printed.
_WARNINGS = "error,ignore:This process:DeprecationWarning"


class Host:
    """Its agent takes the broker, the name and the state folder from the environment."""

    def __init__(self, hub, folder, closing):
        self.hub, self.folder, self.python = hub, folder, sys.executable
        self.name = f"host-{os.urandom(4).hex()}"
        self.state = folder / "state"
        self._closing = closing
        self.console = closing.enter_context(staysail.console.connect(hub.url))

    def spawn(self, program, *, before="", command=("program.py",)):
        """``before`` runs ahead of the import of staysail."""
        parts = (before, "from support.guest import *", program)
        (self.folder / "program.py").write_text("\n".join(map(textwrap.dedent, parts)))
        environment = {
            **os.environ,
            "PYTHONPATH": pythons.search_path(),
            "PYTHONWARNINGS": _WARNINGS,
            "GUEST_FACTS": str(self.folder / "facts"),
            "STAYSAIL_BROKER": self.hub.url,
            "STAYSAIL_NAME": self.name,
            "STAYSAIL_STATE_DIR": str(self.state),
            "STAYSAIL_OPERATORS": self.hub.user,
        }
        environment.pop("PYTHONUNBUFFERED", None)
        with (self.folder / "stderr").open("a") as errors:
            self.process = subprocess.Popen(
                [self.python, *command],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                process_group=0,
            )
        self._closing.callback(self._kill, self.process)

    @staticmethod
    def _kill(process):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        process.wait()

    def finish(self, status=0, *, quiet=True):
        """Close its input, and expect it to end with this status and nothing on stderr."""
        self.process.stdin.close()
        eventually(self._has_ended)
        os.killpg(self.process.pid, signal.SIGKILL)  # children that it left
        assert self.process.wait() == status, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        assert not (quiet and self.stderr), self.stderr

    def _has_ended(self):
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def run(self, program, *, before="", status=0):
        self.spawn(program, before=before)
        self.finish(status)

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def told(self, key):
        """Every value that has been told under this key."""
        path = self.folder / "facts"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [facts[key] for facts in map(json.loads, lines) if key in facts]

    def await_fact(self, key):
        def told():
            assert "Traceback" not in self.stderr
            return self.told(key)

        return eventually(told)[0]

    def states(self):
        return {info.name: info.state for info in self.console.agents(f"{self.name}*")}

    def await_all_stopped(self, count):
        eventually(lambda: list(self.states().values()) == ["stopped"] * count)

    def events(self, count, *, restart=True):
        """This many ticks, by way of the next start, with no gap among them."""
        ticks = []
        with contextlib.ExitStack() as stack:
            if restart:
                agent = staysail.start(self.hub.url, name=self.name, state_dir=self.state)
                assert stack.enter_context(agent).flush(PATIENCE)
            with self.console.events(agent=f"{self.name}*", from_start=True) as events:
                while len(ticks) < count:
                    item = events.receive(PATIENCE)
                    assert isinstance(item, staysail.console.EventRecord), item
                    if item.schema == "acme.tick":
                        ticks.append(item)
        return ticks

    def numbers(self, count, *, restart=True):
        return [tick.values["n"] for tick in self.events(count, restart=restart)]


@pytest.fixture(scope="module")
def shared_hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def host(shared_hub, tmp_path):
    with contextlib.ExitStack() as closing:
        yield Host(shared_hub, tmp_path, closing)


@pytest.fixture(params=pythons.VERSIONS)
def each_python(request, host):
    """Run the test's host on each supported Python in turn."""
    try:
        host.python = pythons.interpreter(request.param)
    except pythons.Unavailable as reason:
        go_without("a version of Python", reason)
