"""``staysail run`` loads the agent into a daemon that knows nothing of it."""

import json
import os
import signal
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support.site import await_schema, await_state
from support.waiting import PATIENCE, take

RUN = [sys.executable, "-m", "staysail", "run"]
SELF_PORTRAIT = """
import json, logging, os, signal, sys
logging.basicConfig(format="own format: %(message)s")
logging.warning("hello")
print(json.dumps({
    "argv": sys.argv, "orig_argv": sys.orig_argv, "path": sys.path, "environ": dict(os.environ),
    "handlers": [repr(signal.getsignal(number)) for number in signal.Signals],
    "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
    "site": getattr(sys.modules.get("sitecustomize"), "__file__", None),
    "runs": getattr(sys, "runs", 0),
}))
sys.exit(7)
"""
SERVER = "import logging, sys; logging.info('quiet'); logging.error('job %d', 7); sys.stdin.read()"


def finish(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


@pytest.mark.parametrize("own_site", [False, True])
def test_the_daemon_sees_no_difference(tmp_path, monkeypatch, own_site):
    (script := tmp_path / "daemon.py").write_text(SELF_PORTRAIT)
    if own_site:
        (tmp_path / "sitecustomize.py").write_text(
            "import sys; sys.runs = vars(sys).get('runs', 0) + 1"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-W", "error", str(script), "--broker", "-I", "a b"]
    plain, loaded = finish(command), finish([*RUN, "--log-events", "info", "--", *command])
    assert json.loads(loaded.stdout) == json.loads(plain.stdout)
    assert json.loads(plain.stdout)["runs"] == own_site
    assert loaded.returncode == 7
    assert "own format: hello" in loaded.stderr
    assert "without an agent" not in loaded.stderr


def test_it_is_managed_under_its_modules_name_with_plugins_and_log_events(hub_site, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    flags = ["--broker", hub_site.broker.url, "--log-events", "warning"]
    flags += ["--plugin", "support.sample_plugins:Good"]
    name, console = f"server@{socket.gethostname()}", hub_site.console()
    with subprocess.Popen(
        [*RUN, *flags, "--", sys.executable, "-um", "server"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        stdin=subprocess.PIPE,
    ) as daemon:
        await_state(console, name, "alive")
        assert console.get("staysail.process").items[0].values["pid"] == daemon.pid
        await_schema(console, "acme.lamp")
        with console.events(schema="staysail.log", from_start=True) as events:
            assert take(events, 1)[0].values["message"] == "job 7"
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(PATIENCE) == -signal.SIGTERM


def test_an_environment_without_staysail_borrows_ours(tmp_path):
    venv.create(tmp_path / "bare")
    program = "import threading; print([thread.name for thread in threading.enumerate()])"
    assert "staysail-agent" in finish([*RUN, tmp_path / "bare/bin/python", "-c", program]).stdout


def test_disabled_loads_nothing(monkeypatch):
    monkeypatch.setenv("STAYSAIL_DISABLED", "1")
    program = "import sys; print('staysail' in sys.modules)"
    assert finish([*RUN, "--", sys.executable, "-c", program]).stdout == "False\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", sys.executable, "-W", "error", "-uI", "x.py"], "-I keeps the agent from loading"),
        (["--", "no-such-program"], "no-such-program is not a program"),
        (["--plugin", "nope", "--", sys.executable], "no plugin 'nope' is installed"),
        (["--broker", "http://x", "--", sys.executable], "broker"),
    ],
)
def test_a_mistake_is_named_before_the_daemon_starts(arguments, cause):
    result = finish([*RUN, *arguments], stdin=subprocess.DEVNULL)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
