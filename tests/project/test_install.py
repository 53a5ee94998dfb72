"""A wheel and a git URL each install a Staysail that works away from the checkout.

The new environment borrows this one's dependencies, so nothing is downloaded or compiled.
``make check-wheelhouse`` does the whole install; here it only has to show that it can fail.
"""

import _ssl
import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import staysail

ROOT = Path(__file__).parents[2]
CHECK = ROOT / "tests/project/check_wheelhouse.py"
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]

PROGRAM = """
import json, subprocess, sys, staysail

with staysail.start(sys.argv[1], name="installed") as agent:
    assert agent.flush(30)
    command = [sys.argv[2], "agents", "--json", "--broker", sys.argv[1]]
    print(json.dumps([staysail.__file__, json.loads(subprocess.check_output(command))]))
"""


def run(*command, cwd):
    # In a git hook, GIT_DIR would point our commits at the checkout.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PYTHON"))}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT, cwd=folder)
    [built] = folder.glob("staysail-*-py3-none-any.whl")
    return built


def git_url(folder):
    """A repository of the files as they are now, so that uncommitted work is tested too."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    clone = folder / "repository"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "build", "wheelhouse")
    shutil.copytree(ROOT, clone, ignore=unwanted)
    shutil.copy(ROOT / ".gitignore", clone)
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run("git", *identity, *step, cwd=clone)
    return f"git+{clone.as_uri()}"


def files_of(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(package)) for path in found}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_works_outside_the_checkout(source, tmp_path, hub):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, command = home / "bin/python", home / "bin/staysail"
    [packages] = home.glob("lib/python*/site-packages")
    # A folder named this way has its own .pth files ignored, so the checkout stays out of reach.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [python, "-m", "pip", "install", *OFFLINE, "--ignore-installed"]
    run(*install, source(tmp_path), cwd=tmp_path)

    shipped = files_of(packages / "staysail")
    assert "py.typed" in shipped
    assert shipped == files_of(ROOT / "agent/staysail")
    assert staysail.__version__ in run(command, "--version", cwd=tmp_path)
    origin, listed = json.loads(run(python, "-c", PROGRAM, hub.url, command, cwd=tmp_path))
    assert Path(origin).is_relative_to(packages)
    assert (listed["name"], listed["state"]) == ("installed", "alive")


def test_the_wheelhouse_check_takes_nothing_from_elsewhere(tmp_path, monkeypatch):
    """The one wheel is where pip's own settings would find it, and not in the wheelhouse."""
    wheel(tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    (tmp_path / "empty").mkdir()
    command = [sys.executable, CHECK, tmp_path / "empty", "all"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "No matching distribution found for staysail" in done.stderr


@pytest.mark.skipif(not hasattr(_ssl, "__file__"), reason="this Python has ssl built in")
def test_the_wheelhouse_check_notices_openssl():
    foreign = runpy.run_path(CHECK)["foreign_libraries"](_ssl.__file__)
    assert any(name.startswith("libssl") for name in foreign)
    assert not any(name.startswith("libc.") for name in foreign)
