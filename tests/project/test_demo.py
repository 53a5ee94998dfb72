"""``staysail demo`` passes, notices a broken promise, and leaves nothing behind however it ends."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from staysail._journal.ring import SHARED_MEMORY
from support.brokers import short_folder
from support.surface import parse

DEMO = [sys.executable, "-m", "staysail", "demo"]
PLACES = ("HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME")


def processes_of(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder):
                found.append(process)
    return found


def rings_of(folder):
    """A ring begins with a label that names its state folder."""
    found = []
    for path in Path(SHARED_MEMORY).glob("staysail-*"):
        with suppress(OSError), path.open("rb") as ring:
            if bytes(folder) in ring.read(8192):
                found.append(path)
    return found


@contextmanager
def running(*arguments, **settings):
    """Yields the demo and the one folder that it may write to. Checks that it leaves nothing."""
    with short_folder() as folder:
        env = os.environ | dict.fromkeys(PLACES, str(folder)) | settings
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*DEMO, *arguments], env=env, text=True, **pipes) as demo:
            try:
                yield demo, folder
                demo.wait(60)
            finally:
                demo.terminate()
        assert (processes_of(folder), rings_of(folder), list(folder.iterdir())) == ([], [], [])


def read_until(demo, step):
    steps = {}
    while step not in steps:
        line = json.loads(demo.stdout.readline())
        assert line["ok"], line
        steps[line["step"]] = line
    return steps


def test_the_demo_passes_whatever_the_user_has_set():
    settings = {
        "STAYSAIL_BROKER": "not a URL",
        "STAYSAIL_DISABLED": "1",
        "STAYSAIL_CONNECT_TIMEOUT": "never",
        "STAYSAIL_RING_BYTES": "1",
    }
    with running(**settings) as (demo, _):
        output, errors = demo.communicate()
    assert (demo.returncode, errors) == (0, ""), output
    assert "all 3,000 events from the outage arrived, once and in order" in output
    assert max(map(len, output.splitlines())) < 80

    shown = [shlex.split(line) for line in re.findall(r"\$ staysail (.*)", output)]
    assert {name for name, *_ in shown} == {"hub", "agents", "get", "call", "events"}
    for words in shown:  # each is one that the real command accepts
        parse(words)


def test_json_gives_each_step_with_its_figures():
    with running("--json") as (demo, _):
        steps = read_until(demo, "done")
    assert demo.returncode == 0
    assert " ".join(steps) == "start agents get call freeze stop outage recover events done"
    assert steps["stop"]["status"] == 7
    assert {each["state"] for each in steps["outage"]["agents"]} == {"unknown"}
    assert [each["epoch"] for each in steps["recover"]["agents"]] == [2, 1, 1]
    assert sum(each["received"] for each in steps["events"]["agents"]) == steps["freeze"]["emitted"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_an_interrupted_demo_clears_up_while_the_hub_is_frozen(how):
    with running("--json") as (demo, folder):
        hub = psutil.Process(read_until(demo, "freeze")["start"]["hub"])
        assert hub in processes_of(folder) and rings_of(folder)
        demo.send_signal(how)
        _, errors = demo.communicate()
    assert (demo.returncode, errors.strip()) == (1, "staysail: interrupted")


def test_a_daemon_that_dies_fails_the_demo():
    with running("--json") as (demo, _):
        survivor = read_until(demo, "agents")["agents"]["agents"][-1]
        os.kill(survivor["pid"], signal.SIGKILL)
        last = json.loads(demo.stdout.readlines()[-1])
        errors = demo.stderr.read()
    assert (demo.returncode, last["ok"], last["error"]["code"]) == (1, False, "check-failed")
    assert errors.startswith("staysail: the demo failed")


def test_a_given_broker_is_refused_with_the_reason(hub):
    with running("--broker", hub.url) as (demo, _):
        output, errors = demo.communicate()
    assert (demo.returncode, output) == (2, "")
    assert "freezes its broker" in errors
