"""Prometheus's promtool. ``python -m support.promtool`` finds or installs it, and prints where."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from support.rabbitmq_install import Unavailable


def locate() -> Path:
    """From PATH, or else the user's cache. Blocks while it installs, or raises `Unavailable`."""
    if found := shutil.which("promtool"):
        return Path(found)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    program = cache / "staysail" / "promtool"
    if program.exists():
        return program
    # conda-forge's prometheus has no promtool. Debian's is unpacked rather than installed, which
    # needs no root and starts no server.
    if not shutil.which("apt-get"):
        raise Unavailable("promtool is not on PATH, nor is apt-get, which could fetch it")
    try:
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            run = partial(subprocess.run, cwd=scratch, capture_output=True, timeout=600)
            # Later releases of Debian give it a package of its own.
            if run(["apt-get", "download", "promtool"]).returncode:
                run(["apt-get", "download", "prometheus"], check=True)
            run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), "."], check=True)
            Path(scratch, "usr/bin/promtool").replace(program)
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stderr", None) or b""
        raise Unavailable(
            f"cannot fetch promtool (is `apt-get update` due?): {error} {said[-2000:].decode()}"
        ) from error
    return program


if __name__ == "__main__":
    try:
        print(locate())
    except Unavailable as reason:
        sys.exit(str(reason))
