"""Wedges a real schedd on a user's log, which has become a FIFO that nobody reads."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from support.condor_pool import USER
from support.waiting import eventually


class Wedge(NamedTuple):
    cluster: int
    log: Path
    pid: int


def blocked_pid(pool):
    """The schedd's pid while it waits in open() for the other end of a FIFO, or else None."""
    pid = pool.pid("schedd")
    with contextlib.suppress(OSError):
        if Path(f"/proc/{pid}/wchan").read_text() in ("wait_for_partner", "fifo_open"):
            return pid
    return None


def wedge(pool, name="k.log", user=USER, count=2):
    """Returns once the schedd is blocked. It blocks again after each restart, so use a pool of
    the test's own, and ``pool.kill()`` rather than ``pool.stop()``.
    """
    log = pool.home(user) / name
    cluster = pool.submit(count=count, user=user, log=log, requirements="false")
    owner = log.stat()
    log.unlink()
    os.mkfifo(log)
    os.chown(log, owner.st_uid, owner.st_gid)
    # The schedd may block before it answers.
    command = ["condor_rm", str(cluster)]
    with subprocess.Popen(command, env=pool.environment, stdout=subprocess.DEVNULL) as removal:
        try:
            return Wedge(cluster, log, eventually(lambda: blocked_pid(pool)))
        finally:
            removal.kill()
