"""The mirror beside a real schedd, while 20,000 jobs are submitted, held, released and removed.

After each step every attribute of every job is compared with condor_q's, and the events counted.
"""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Figure
from staysail.console import Gap, connect
from staysail.testing import Hub
from support.condor_pool import Pool, open_folder
from support.daemons import Daemon
from support.job_queue import Served, disagreements, plugins
from support.waiting import eventually

JOBS = 20_000
_SLOW = 600
_NOTHING_RUNS = {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD", "SCHEDD_INTERVAL": 300}
_QUERY = """
import htcondor2, time
schedd, began = htcondor2.Schedd(), time.perf_counter()
print(len(schedd.query()), time.perf_counter() - began)
"""
_LOAD = """
import sys, time, trio
from staysail_plugins.condor.queue import Mirror, Parser
from staysail_plugins.condor.queue.follower import Source, absorb
async def load():
    began, mirror, parser, source = time.perf_counter(), Mirror(), Parser(), Source(sys.argv[1])
    while data := source.read().data:
        await absorb(parser, mirror.table, data)
    print(sum(mirror.totals().values()), time.perf_counter() - began)
trio.run(load)
"""


def _seconds(pool: Pool, program: str) -> float:
    """The best of three, each in a fresh process, without its imports."""
    command, times = [sys.executable, "-c", program, pool.queue_log], []
    for _ in range(3):
        count, seconds = subprocess.check_output(command, env=pool.environment).split()
        assert int(count) == JOBS
        times.append(float(seconds))
    return min(times)


def _theirs(pool: Pool) -> dict[str, dict[str, object]]:
    found = {}
    for start in range(0, JOBS, 5000):  # each within the pool's patience
        found |= pool.jobs(constraint=f"ProcId >= {start} && ProcId < {start + 5000}")
    return found


def run() -> Iterator[Figure]:
    with (
        open_folder() as folder,
        Pool(Path(folder), _NOTHING_RUNS) as pool,
        Hub() as hub,
        Daemon(hub.url, operators=[hub.user], plugins=plugins(pool.queue_log, interval=1)),
        connect(hub.url) as console,
    ):
        queue = Served(console).await_totals()
        steps = {
            "submitted": (lambda: pool.submit(count=JOBS, timeout=_SLOW), {"idle": JOBS}),
            "held": (lambda: pool.run("condor_hold", "-all", timeout=_SLOW), {"held": JOBS}),
            "released": (lambda: pool.run("condor_release", "-all", timeout=_SLOW), {"idle": JOBS}),
            "removed": (lambda: pool.run("condor_rm", "-all", timeout=_SLOW), {}),
        }
        with console.events(schema="condor.job_changed") as stream:
            for name, (act, totals) in steps.items():
                act()
                began = time.monotonic()
                eventually(lambda totals=totals: queue.totals() == totals, _SLOW)
                if totals:
                    yield Figure(f"{name}: mirror level after", time.monotonic() - began, "s")
                ours = {job["id"]: job["ad"] for job in queue.query()}
                if wrong := disagreements(ours, _theirs(pool)):
                    print(f"  such as {wrong[:3]}")
                yield Figure(f"{name}: differences from the schedd", len(wrong), at_most=0)
                if name == "submitted":
                    query, load = _seconds(pool, _QUERY), _seconds(pool, _LOAD)
                    yield Figure("a full Schedd.query()", query, "s")
                    yield Figure("loading the mirror", load, "s")
                    yield Figure("loading is faster by", query / load, "times", at_least=5)
            seen: Counter[object] = Counter()
            while seen[None] < JOBS and not seen["gap"]:
                event = stream.receive(60)
                seen["gap" if isinstance(event, Gap) else event.values["status"]] += 1
        expected = Counter({"idle": 2 * JOBS, "held": JOBS, "removed": JOBS, None: JOBS})
        wrong_events = (expected - seen).total() + (seen - expected).total()
        yield Figure(f"events missing or extra, of {5 * JOBS:,}", wrong_events, at_most=0)
