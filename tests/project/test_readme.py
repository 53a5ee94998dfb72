"""The README's example and commands, run as they are written."""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from staysail.testing._processes import ProcessGroup

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def commands(block):
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def test_the_set_up_commands_exist():
    *makes, install = commands(blocks("sh")[0])
    assert install == ["pip", "install", "."]  # test_install.py builds and installs the same
    for make, target in makes:
        subprocess.run([make, "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


def test_the_wheelhouse_commands_exist():
    page = (ROOT / "docs/installing.md").read_text()
    for make, target in commands(re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]):
        subprocess.run([make, "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


def test_the_example_is_managed_by_the_commands_shown(tmp_path):
    [program], [_, session] = blocks("python"), blocks("sh")
    (tmp_path / "worker.py").write_text(program)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    log = tmp_path / "background.log"

    def run(command):
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    with ExitStack() as stack:
        group = ProcessGroup()
        stack.callback(group.kill)
        lines = commands(session)
        servers = [group.spawn(line[:-1], env=env, log=log) for line in lines if line[-1] == "&"]
        for server in servers:  # SIGKILL alone would leave the daemon's ring in shared memory
            stack.callback(server.wait, 30)
            stack.callback(server.terminate)

        give_up = time.monotonic() + 30
        while "alive" not in (listing := run(["staysail", "agents"])).stdout:
            assert time.monotonic() < give_up, listing
            assert all(server.poll() is None for server in servers), log.read_text()
        shown = {}
        for line in (line for line in lines if line[-1] != "&"):
            done = run(line)
            assert done.returncode == 0, done
            shown[line[1]] = done.stdout

    assert "worker" in shown["agents"]
    assert "inbox" in shown["get"]
    assert "paused after" in shown["call"]
    assert "acme.job_done" in shown["events"]
    assert "Traceback" not in log.read_text()
