"""Find RabbitMQ 4 on this machine, or install it in the user's cache."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

_OVERRIDE = "STAYSAIL_TEST_RABBITMQ"
_PACKAGE = "rabbitmq-server>=4,<5"
_INSTALL_TIMEOUT = 600.0


class Unavailable(Exception):
    """RabbitMQ 4 is not installed and cannot be. The message says why."""


def locate() -> Path:
    """Return the folder of RabbitMQ 4's scripts, or raise `Unavailable`.

    Tries $STAYSAIL_TEST_RABBITMQ (that folder, or an installation's root), then PATH, then
    the user's cache. Blocks while it, or another process, installs into the cache.
    """
    if chosen := os.environ.get(_OVERRIDE):
        if scripts := _scripts_under(Path(chosen)):
            return scripts
        raise Unavailable(f"{_OVERRIDE} names {chosen}, which holds no RabbitMQ 4 or later")

    server = shutil.which("rabbitmq-server")
    if server and (scripts := _scripts_under(Path(server).resolve().parent.parent)):
        return scripts

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache.absolute() / "staysail" / "rabbitmq"
    try:
        return _cached(prefix)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot install RabbitMQ in {prefix}: {error}") from error


def erlang_programs(scripts: Path) -> Path:
    """Return the folder of the `erl` that came with *scripts*, or else of the one on PATH."""
    if scripts.match("lib/rabbitmq/sbin"):
        bundled = scripts.parents[1] / "erlang" / "bin"
        if (bundled / "erl").exists():
            return bundled
    if erl := shutil.which("erl"):
        return Path(erl).resolve().parent
    raise Unavailable(f"the RabbitMQ in {scripts} needs Erlang, and erl is not on PATH")


def _scripts_under(root: Path) -> Path | None:
    # Packages put wrappers on PATH that switch to the system's user and data folder. The real
    # scripts are those beside rabbitmq-env.
    for place in (".", "sbin", "lib/rabbitmq/sbin", "lib/rabbitmq/bin"):
        landmark = root / place / "rabbitmq-env"
        if not landmark.is_file():
            continue
        scripts = landmark.resolve().parent
        for plugin in scripts.parent.glob("plugins/rabbit_common-*"):
            major = re.match(r"rabbit_common-(\d+)", plugin.name)
            if major and int(major[1]) >= 4:
                return scripts
    return None


def _cached(prefix: Path) -> Path:
    # A conda prefix has its own path compiled in, so it cannot be built aside and renamed.
    # A marker stands beside it for as long as it is incomplete.
    unfinished = prefix.with_suffix(".unfinished")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not unfinished.exists() and (scripts := _scripts_under(prefix)):
            return scripts

        micromamba = shutil.which("micromamba")
        if micromamba is None:
            raise Unavailable(
                "RabbitMQ 4 is not installed, and neither is micromamba, which could install it. "
                f"Put either on PATH, or set {_OVERRIDE} to a RabbitMQ 4 installation."
            )
        unfinished.touch()
        if prefix.exists():
            shutil.rmtree(prefix)
        channel = ["--override-channels", "-c", "conda-forge"]
        result = subprocess.run(
            [micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, _PACKAGE],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_INSTALL_TIMEOUT,
            # If we are killed, the installer keeps the next process out until it ends.
            pass_fds=[lock.fileno()],
        )
        if result.returncode != 0 or not (scripts := _scripts_under(prefix)):
            raise Unavailable(f"micromamba could not install {_PACKAGE}: {result.stdout[-2000:]}")
        unfinished.unlink()
        return scripts
