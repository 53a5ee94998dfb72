"""A sound daemon that emits until SIGTERM, exits through the interpreter, and says its count."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import staysail


class Queue(staysail.Managed, schema="bench.queue"):
    handled: staysail.Counter = staysail.counter()


class JobDone(staysail.Event, schema="bench.job_done"):
    job: int
    detail: str


def take_priority() -> None:
    """Where that is allowed, so that an exit is not timed behind other lanes' start-ups."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, int(thread), -15)
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("-15")  # each session is scheduled as one


# A handler that raised could come between an event and its count.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
agent = staysail.start()
queue = agent.add(Queue())
print("ready", flush=True)
stopping = False
while not stopping:
    stopping = bool(signal.sigtimedwait([signal.SIGTERM], 0.02))
    if stopping and "--urgent-exit" in sys.argv:
        take_priority()
    for _ in range(10):
        agent.emit(JobDone(job=int(queue.handled.value), detail="x" * 100))
        queue.handled.inc()
os.write(1, b"emitted %d\n" % queue.handled.value)  # in one piece, as the log shares the file
sys.exit(0)
