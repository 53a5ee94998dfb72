"""A daemon for the web demo, run as a script with the name of its ailment.

It works until its input closes, and uses the public API alone.
"""

import itertools
import math
import random
import select
import sys
from typing import Annotated

import staysail

_TICK = 0.25
_TOO_DEEP = 200


class Queue(staysail.Managed, schema="acme.queue"):
    """Jobs that are waiting for this worker."""

    name: str = staysail.key()
    threads: int = staysail.prop(default=4, writable=True, doc="How many jobs run at once.")
    paused: bool = staysail.prop(default=False, writable=True)
    handled: staysail.Counter = staysail.counter(unit="jobs")
    latency: staysail.Histogram = staysail.histogram(buckets=[0.05, 0.1, 0.25, 0.5, 1, 2], unit="s")

    _waiting = 0

    @staysail.gauge(unit="jobs")
    def depth(self) -> int:
        """Jobs that have not begun."""
        return self._waiting

    @staysail.method
    def purge(self, keep: Annotated[int, staysail.arg(unit="jobs")] = 0) -> int:
        """Drop waiting jobs, and return how many."""
        if keep < 0:
            raise ValueError("cannot keep fewer than no jobs")
        dropped = max(0, self._waiting - keep)
        self._waiting -= dropped
        return dropped

    def work(self, arrivals: int) -> None:
        self._waiting += arrivals
        for _ in range(0 if self.paused else min(self._waiting, 2 * self.threads)):
            self._waiting -= 1
            self.handled.inc()
            self.latency.observe(random.lognormvariate(-2, 0.5))


class JobFailed(staysail.Event, schema="acme.job_failed", severity="warning"):
    job: int
    reason: str


class PoolShrunk(staysail.Event, schema="acme.pool_shrunk", severity="warning"):
    threads: int
    reason: str


class AllocationFailed(staysail.Event, schema="acme.allocation_failed", severity="critical"):
    wanted: str


def _check(agent: staysail.Agent, queue: Queue) -> None:
    if queue._waiting < _TOO_DEEP:
        agent.clear_finding("backed-up", subject=queue.name)
        return
    agent.raise_finding(
        "backed-up",
        f"{queue._waiting:,} jobs are waiting, and more arrive than leave",
        subject=queue.name,
        severity="error",
        evidence=[f"threads = {queue.threads}", f"paused = {queue.paused}"],
        advice="Give the queue more threads, or purge it.",
    )


def main(ailment: str) -> None:
    agent = staysail.start(goodbye_on_sigterm=True)
    queues = [agent.add(Queue(name=name)) for name in ("inbox", "reports", "thumbnails")]
    print(int(agent.flush(timeout=10)), flush=True)
    if ailment == "slow":
        queues[0].threads, queues[0]._waiting = 1, _TOO_DEEP
        agent.emit(PoolShrunk(threads=1, reason="the database refused three connections"))
    elif ailment == "full":
        agent.raise_finding(
            "full-disk",
            "the spool is 93% full",
            subject="spool",
            evidence=["7.1 GB of 100 GB are free"],
            advice="Remove old reports.",
        )
    phase = random.uniform(0, math.tau)
    for tick in itertools.count(1):
        if select.select([sys.stdin], [], [], _TICK)[0]:
            if not sys.stdin.readline():
                return
            agent.emit(AllocationFailed(wanted="2 GiB"))  # any input asks for last words
            print(int(agent.flush(timeout=10)), flush=True)
        for place, queue in enumerate(queues):
            wave = 5 + 3 * math.sin(phase + place + tick / 60)
            queue.work(max(0, round(random.gauss(wave, 1.5))))
            _check(agent, queue)
        if random.random() < 0.005:
            reason = random.choice(["timed out after 30 s", "the input is not valid UTF-8"])
            agent.emit(JobFailed(job=tick, reason=reason))


if __name__ == "__main__":
    main(sys.argv[1])
