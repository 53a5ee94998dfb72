"""A sidecar's command, killed and restarted 1,000 times.

Each run leaves an orphan in a session of its own. The time runs from the SIGKILL to the exit event
in a console's hands, through the hub.
"""

import os
import signal
import time
from collections.abc import Iterator
from statistics import median, mode

import psutil

from benchmarks import Figure
from staysail.testing import Hub
from support.brokers import short_folder
from support.sidecars import EXITED, STARTED, Sidecar, is_gone
from support.site import Site
from support.waiting import eventually

ROUNDS = 1000
CONFIG = """
socket = false
[command]
run = ["sh", "-c", "(setsid sleep 999 & echo $!); exec sleep 999"]
restart = "always"
restart_delay = "1ms"
restart_max_delay = "1ms"
"""


def _descriptors(process: psutil.Process) -> int:
    """The usual count: files are open now and then, and a new run's pidfd comes a little late."""
    counts = []
    for _ in range(60):
        counts.append(process.num_fds())
        time.sleep(0.05)
    return mode(counts)


def run() -> Iterator[Figure]:
    with short_folder() as folder, short_folder() as state, Hub() as hub, Site(hub) as site:
        (config := folder / "side.toml").write_text(CONFIG)
        side = Sidecar(site, "--config", config, env={"STAYSAIL_STATE_DIR": str(state)})
        process, delays, lost = psutil.Process(side.process.pid), [], 0
        pid = side.event(STARTED)["pid"]
        side.call("restart")  # so that both counts follow the same kinds of work
        side.event(EXITED)
        pid, before = side.event(STARTED)["pid"], _descriptors(process)
        for _ in range(ROUNDS):
            orphan = int(eventually(lambda: side.call("tail"))[0])
            began = time.perf_counter()
            os.kill(pid, signal.SIGKILL)
            exited = side.event(EXITED)
            delays.append((time.perf_counter() - began) * 1000)
            lost += (exited["pid"], exited["signal"]) != (pid, "SIGKILL")
            pid = side.event(STARTED)["pid"]
            lost += not is_gone(orphan)
        leaked = _descriptors(process) - before
        strays = len(process.children(recursive=True)) - 2
        side.signal().process.wait()
    yield Figure("death to console, median", median(delays), "ms", at_most=200)
    yield Figure(f"death to console, worst of {ROUNDS:,}", max(delays), "ms", at_most=200)
    yield Figure("lost children and orphans", lost, at_most=0)
    yield Figure("zombies and strays", strays, at_most=0, at_least=0)
    yield Figure("leaked descriptors", leaked, at_most=0)
