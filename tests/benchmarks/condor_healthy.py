"""A healthy pool raises nothing, live or from its logs, with default settings.

Ten minutes of submits, holds, removals and evictions, with a reconfig a third of the way through
and a restart at two thirds. STAYSAIL_TEST_SECONDS and STAYSAIL_TEST_SEED change the run.
"""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks import Figure
from staysail.testing import Hub
from support.incidents import Stage, logged
from support.site import Site
from support.waiting import eventually

#: Longer than any default threshold that could still turn the last action into a finding.
QUIET = 25


def _act(pool, rng: random.Random, done: Counter[str]) -> None:
    by_status = {1: [], 2: [], 5: []}
    for job, ad in pool.jobs("JobStatus").items():
        by_status.get(ad["JobStatus"], []).append(job)
    idle, running, held = by_status.values()
    if len(idle) < 2:
        files = {"log": "jobs.log", "output": "out.$(Cluster).$(Process)"}
        pool.submit(count=rng.randint(1, 4), arguments=rng.choice([1, 3, 8, 20]), **files)
        done["submits"] += 1
    choices = {
        "holds": ("condor_hold", idle + running),
        "releases": ("condor_release", held),
        "removals": ("condor_rm", idle + running + held),
        "evictions": ("condor_vacate_job", running),
    }
    if possible := [name for name, (_, jobs) in choices.items() if jobs]:
        tool, jobs = choices[name := min(possible, key=done.__getitem__)]
        # The job may have ended meanwhile, and the tool then says nothing on its output.
        done[name] += bool(pool.run(tool, rng.choice(jobs), check=False))


def _reconfigure(pool) -> None:
    pool.run("condor_reconfig")
    eventually(lambda: logged(pool, "schedd", "Got SIGHUP"))


def _restart(pool) -> None:
    pool.run("condor_restart", "-master")
    eventually(lambda: logged(pool, "schedd", "STARTING UP") == 2)
    pool.start()


def run() -> Iterator[Figure]:
    seconds = float(os.environ.get("STAYSAIL_TEST_SECONDS", 600))
    rng, done = random.Random(int(os.environ.get("STAYSAIL_TEST_SEED", 1))), Counter()
    with Hub() as hub, Site(hub) as site, Stage(site) as stage:
        pool = stage.pool({})
        pool.start()
        watch, began = stage.watch(pool), time.monotonic()
        for third, then in enumerate((_reconfigure, _restart, None), 1):
            while time.monotonic() < began + seconds * third / 3:
                _act(pool, rng, done)
                time.sleep(rng.uniform(0.5, 2))
            if then:
                then(pool)
        time.sleep(QUIET)
        command = [sys.executable, "-m", "staysail", "condor", "diagnose", "--json", pool.log]
        diagnosis = subprocess.run(command, capture_output=True, text=True)
        # Events come in order, so this one marks the end. It also shows that the logs were read.
        pool.stop()
        watch.event("condor.stop_ordered", sender_pid=os.getpid())
    if watch.codes or diagnosis.returncode:
        print(*watch.codes, diagnosis.stdout, diagnosis.stderr, file=sys.stderr)
    yield Figure("time under load", seconds / 60, "min")
    for name in ("submits", "holds", "releases", "removals", "evictions"):
        yield Figure(name, done[name], at_least=seconds // 60)
    yield Figure("kinds of finding raised live", len(watch.codes), at_most=0)
    yield Figure("exit status of condor diagnose", diagnosis.returncode, at_most=0, at_least=0)
