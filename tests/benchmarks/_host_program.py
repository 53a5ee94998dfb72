"""A daemon whose only interest is how it ends. ``_hosts`` runs it."""

import signal
import sys
import time
from collections.abc import Callable

import staysail


class Queue(staysail.Managed, schema="bench.queue"):
    handled: staysail.Counter = staysail.counter()


class JobDone(staysail.Event, schema="bench.job_done"):
    job: int
    detail: str


def work(agent: staysail.Agent, jobs: int) -> int:
    queue = agent.add(Queue())
    queue.handled.inc(jobs)
    return sum(agent.emit(JobDone(job=job, detail="x" * 100)) for job in range(jobs))


def obey(status: int) -> None:
    """Answer each line of input with one of output."""
    agent = staysail.start()
    print(agent.flush(60), flush=True)
    for line in sys.stdin:
        match line.split():
            case ["emit", count]:
                print(work(agent, int(count)), flush=True)
            case ["flush", seconds]:
                print(agent.flush(float(seconds)), flush=True)
            case ["close"]:
                agent.close()
                print("closed", flush=True)
            case ["exit"]:
                print(time.monotonic(), flush=True)
                sys.exit(status)


def leave(status: int, delay: float) -> None:
    """Exit ``delay`` seconds after ``start`` has returned."""
    work(staysail.start(), 20)
    time.sleep(delay)
    sys.exit(status)


def be_stopped(status: int, delay: float) -> None:
    """Exit from a signal handler ``delay`` seconds after ``start`` is called, wherever that is."""
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(status))
    signal.setitimer(signal.ITIMER_REAL, max(delay, 1e-6))  # zero would disarm it
    work(staysail.start(), 20)
    while True:
        time.sleep(0.01)


if __name__ == "__main__":
    roles: dict[str, Callable[..., None]] = {"obey": obey, "leave": leave, "be_stopped": be_stopped}
    roles[sys.argv[1]](int(sys.argv[2]), *map(float, sys.argv[3:]))
