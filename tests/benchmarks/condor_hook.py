"""Submitting 20,000 jobs, with the C++ plugin and without.

Two new pools take turns at each cluster of jobs, so that a drift in the machine's speed favours
neither. They have no startd, and no fsync for the plugin's cost to hide behind. The plugin's ring
is drained throughout.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks import Figure
from staysail_plugins.condor import hook
from support.condor_hook import following, loading
from support.condor_pool import Pool, open_folder
from support.waiting import eventually

JOBS, CLUSTERS = 20_000, 100
PAIRS = int(os.environ.get("STAYSAIL_TEST_ROUNDS", 5))


def _pair(plugin: Path) -> tuple[list[float], list[float]]:
    """Seconds passed, and seconds of the schedd's CPU time, each without the plugin and with."""
    with contextlib.ExitStack() as held:
        pools = []
        for config in ({}, loading(plugin)):
            config["DAEMON_LIST"] = "MASTER COLLECTOR SCHEDD"
            pools.append(held.enter_context(Pool(held.enter_context(open_folder()), config)))
        seen = held.enter_context(following(pools[1]))
        seconds = [0.0, 0.0]
        for cluster in range(CLUSTERS):
            for side in (cluster % 2, 1 - cluster % 2):
                began = time.perf_counter()
                pools[side].submit(count=JOBS // CLUSTERS)
                seconds[side] += time.perf_counter() - began
        used = [sum(psutil.Process(pool.pid("schedd")).cpu_times()[:2]) for pool in pools]
        eventually(lambda: hook.QueueChanged() in seen)
        for pool in pools:
            if f"{JOBS} jobs" not in (totals := pool.run("condor_q", "-allusers", "-totals")):
                raise RuntimeError(f"the queue does not hold {JOBS} jobs: {totals}")
    return seconds, used


def _excess(pairs: tuple[list[float], ...]) -> float:
    return 100 * median(loaded / bare - 1 for bare, loaded in pairs)


def run() -> Iterator[Figure]:
    with open_folder() as folder:
        hook.build(plugin := folder / "plugin.so")
        seconds, used = zip(*(_pair(plugin) for _ in range(PAIRS)), strict=True)
    yield Figure("without the plugin, median", median(bare for bare, _ in seconds), "s")
    yield Figure("with the plugin, median", median(loaded for _, loaded in seconds), "s")
    yield Figure(f"slower by, median of {PAIRS} pairs", _excess(seconds), "%", at_most=5)
    yield Figure("more of the schedd's CPU time, median", _excess(used), "%")
