"""An agent that mirrors 200,000 jobs: memory, time and heartbeats.

The queues are copies of the records of one job that a real schedd held. In one, clusters have 100
jobs. In the other every job is a cluster of its own, with all its attributes. Memory is the whole
process's peak, over loading, queries and a compaction.
"""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Figure
from benchmarks._memory import peak_megabytes
from staysail.console import connect
from staysail.testing import Hub
from support.condor_pool import Pool, open_folder
from support.daemons import Daemon
from support.job_queue import Served, append, change, header, plugins
from support.waiting import eventually

JOBS = 200_000
_HEARTBEAT = 1.0
_SLOW = 600


def _templates(folder: Path) -> tuple[str, str]:
    with Pool(folder, {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD"}) as pool:
        pool.submit(hold=True)
        lines = pool.queue_log.read_text().splitlines(keepends=True)
    cluster, job = ("".join(x for x in lines if f" {key} " in x[:10]) for key in ("01.-1", "1.0"))
    return cluster.replace(" 01.-1 ", " 0@C.-1 "), job.replace(" 1.0 ", " @C.@P ")


def _write(path: Path, templates: tuple[str, str], jobs: int, per_cluster: int) -> None:
    cluster, job = templates
    cluster = re.sub(r" (QDate|EnteredCurrentStatus|ClusterId) \d+", r" \1 @C", cluster)
    job = re.sub(r" ProcId \d+", " ProcId @P", job).replace("#1.0#", "#@C.@P#")
    job += change("@C.@P", Args='"input-@C-@P"', Out='"out.@C.@P"', Err='"err.@C.@P"')
    with path.open("w") as file:
        file.write(header())
        for number in range(1, jobs // per_cluster + 1):
            procs = "".join(job.replace("@P", str(proc)) for proc in range(per_cluster))
            file.write((cluster + procs).replace("@C", str(number)))


class _Silence(threading.Thread):
    """The longest that the console went without hearing from the agent."""

    def __init__(self, url: str) -> None:
        super().__init__(daemon=True)
        self._url, self.done, self.longest = url, threading.Event(), 0.0

    def run(self) -> None:
        with connect(self._url) as console:
            while not self.done.wait(0.05):
                for info in console.agents("worker"):
                    if info.last_seen and info.state != "stopped":
                        silence = time.time() - info.last_seen.timestamp()
                        self.longest = max(self.longest, silence)


def _mirror(path: Path, jobs: int, label: str, thorough: bool) -> Iterator[Figure]:
    options = {"heartbeat": _HEARTBEAT, "plugins": plugins(path, interval=1)}
    with (
        Hub() as hub,
        connect(hub.url) as console,
        Daemon(hub.url, operators=[hub.user], **options) as daemon,
    ):
        began, silence = time.monotonic(), _Silence(hub.url)
        silence.start()
        queue = Served(console)
        eventually(lambda: time.sleep(0.2) or queue.totals() == {"held": jobs}, _SLOW)
        yield Figure(f"{label}: {jobs:,} jobs load in", time.monotonic() - began, "s")
        yield Figure(f"{label}: processor time", daemon.do("result = os.times().user"), "s")
        if thorough:
            for name, ask in {
                "one job by its key": lambda: queue.get("condor.job", key={"id": "1999.0"}),
                "one submission": lambda: queue.get("condor.submission", key={"name": "schedd#7"}),
                "a scan by constraint": lambda: [*queue.query(constraint="ClusterId == 1999")],
                "a scan by predicate": lambda: queue.get("condor.job", where="cluster_id=1999"),
            }.items():
                began = time.monotonic()
                assert ask()
                yield Figure(f"{label}: {name}", time.monotonic() - began, "s")
            append(compacted := Path(shutil.copy(path, path.with_suffix(".tmp"))), "102 1.0\n")
            compacted.rename(path)
            eventually(lambda: time.sleep(0.2) or queue.totals() == {"held": jobs - 1}, _SLOW)
            peak = peak_megabytes(daemon.process.pid)
            yield Figure(f"{label}: memory at its peak", peak, "MB", at_most=400)
            yield Figure(f"{label}: longest silence", silence.longest / _HEARTBEAT, "beats", 2)
        silence.done.set()
        silence.join()


def run() -> Iterator[Figure]:
    with open_folder() as folder:
        templates, path = _templates(folder / "pool"), folder / "job_queue.log"
        for label, per_cluster in (("100 a cluster", 100), ("1 a cluster", 1)):
            costs = []
            for jobs in (JOBS // 4, JOBS):
                _write(path, templates, jobs, per_cluster)
                for figure in _mirror(path, jobs, label, thorough=jobs == JOBS):
                    if figure.name.endswith("processor time"):
                        costs.append(figure.value)
                    yield figure
            yield Figure(f"{label}: 4 times the jobs cost", costs[1] / costs[0], "times", 5)
