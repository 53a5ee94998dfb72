"""An environment for each supported Python, in which a host can import this checkout.

``python -m support.pythons`` prepares them all, and prints their interpreters.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version as installed
from pathlib import Path

VERSIONS = ("3.11", "3.12", "3.13")
CURRENT = "{}.{}".format(*sys.version_info)
_DEPENDENCIES = ("trio", "python-qpid-proton", "msgpack")
_CHECKOUT = Path(__file__).resolve().parents[2]
_STEP_TIMEOUT = 600.0
# Proton compiles from source, and a free-threaded build is refused by the agent.
_PROBE = """
import ensurepip, os, ssl, sys, sysconfig
assert os.path.exists(sysconfig.get_path("include") + "/Python.h")
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print("%d.%d" % sys.version_info[:2])
"""


class Unavailable(Exception):
    """That Python is not installed and cannot be. The message says why."""


def search_path() -> str:
    """The PYTHONPATH for these interpreters. Checkouts share the cache, so it is not stored."""
    return os.pathsep.join(str(_CHECKOUT / folder) for folder in ("agent", "plugins", "tests"))


@functools.cache
def interpreter(version: str) -> Path:
    """Raises `Unavailable`. Blocks while it, or another process, builds the environment."""
    if version == CURRENT:
        return Path(sys.executable)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache.absolute() / "staysail" / f"python{version}"
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _environment(version, home, lock)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot prepare Python {version} in {home}: {error}") from error


def _environment(version, home, lock):
    # An environment has its own path written into it, so it cannot be built aside and renamed.
    # The list of what it holds is written last.
    python, contents = home / "env" / "bin" / "python", home / "contents"
    wanted = [f"{name}=={installed(name)}" for name in _DEPENDENCIES]
    if python.exists() and contents.exists() and contents.read_text().split() == wanted:
        return python
    contents.unlink(missing_ok=True)
    base = _find(version) or _install(version, home / "conda", lock)
    _run(lock, base, "-m", "venv", "--clear", home / "env")
    _run(lock, python, "-m", "pip", "install", "--quiet", *wanted)
    contents.write_text("\n".join(wanted))
    return python


def _find(version):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = [Path(folder, f"python{version}") for folder in os.get_exec_path()]
    for candidate in (*on_path, *sorted(pyenv.glob(f"versions/{version}.*/bin/python"))):
        if os.access(candidate, os.X_OK):
            # A pyenv shim exists for every version, and fails for those that are not selected.
            probe = subprocess.run(
                [candidate, "-I", "-c", _PROBE], capture_output=True, text=True, timeout=60
            )
            if probe.stdout.strip() == version:
                return candidate
    return None


def _install(version, prefix, lock):
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise Unavailable(
            f"Python {version} with its headers is neither on PATH nor in pyenv, "
            "and micromamba, which could install it, is not on PATH"
        )
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "-c", "conda-forge"]
    packages = [f"python={version}", "python-gil"]
    _run(lock, micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages)
    return prefix / "bin" / "python"


def _run(lock, *command):
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_STEP_TIMEOUT,
        # If we are killed, the installer keeps the next process out until it ends.
        pass_fds=[lock.fileno()],
    )
    if result.returncode != 0:
        raise Unavailable(f"{' '.join(map(str, command))} failed: {result.stdout[-2000:]}")


if __name__ == "__main__":
    try:
        with ThreadPoolExecutor() as pool:
            print(*pool.map(interpreter, VERSIONS), sep="\n")
    except Unavailable as reason:
        sys.exit(str(reason))
