"""The demo's daemon, run as a script. It uses the public API alone, as any daemon would.

Each line of input is a number of jobs to handle, and is answered with a line of JSON.
"""

import json
import signal
import sys
import time

import staysail


class Queue(staysail.Managed, schema="acme.queue"):
    """Jobs that are waiting for this worker."""

    name: str = staysail.key()
    handled: staysail.Counter = staysail.counter(unit="jobs")

    def __init__(self, *, name: str, waiting: int) -> None:
        super().__init__(name=name)
        self._ages = [10.0 * place for place in range(waiting)]

    @staysail.gauge
    def depth(self) -> int:
        return len(self._ages)

    @staysail.method
    def purge(self, older_than: float) -> int:
        """Drop old jobs, and return how many."""
        before = len(self._ages)
        self._ages = [age for age in self._ages if age <= older_than]
        return before - len(self._ages)


class JobDone(staysail.Event, schema="acme.job_done"):
    job: int


def main(waiting: int, first_job: int, status: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(status))
    agent = staysail.start()
    queue = agent.add(Queue(name="inbox", waiting=waiting))
    print(json.dumps({"connected": agent.flush(timeout=10)}), flush=True)

    for line in sys.stdin:
        accepted, took = [], []
        for job in range(first_job, first_job + int(line)):
            time.sleep(0.001)  # the job itself
            queue.handled.inc()
            event, began = JobDone(job=job), time.perf_counter()
            kept = agent.emit(event)
            took.append(time.perf_counter() - began)
            if kept:
                accepted.append(job)
        first_job += int(line)
        print(json.dumps({"accepted": accepted, "slowest": max(took)}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
