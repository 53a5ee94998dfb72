"""The daemon whose costs are measured. ``_programs`` drives it."""

import os
import sys
import time

import staysail
from benchmarks._programs import obey

#: Emitted between two flushes, so that a host at full speed never overruns the default ring.
BURST_BYTES = 4 * 2**20
#: A step of the spinning loop takes a few microseconds. One longer than this was interrupted.
INTERRUPTED = 25e-6


class Queue(staysail.Managed, schema="bench.queue"):
    name: str = staysail.key()
    depth: int = 0
    handled: staysail.Counter = staysail.counter()

    @staysail.method
    def echo(self, number: int) -> int:
        return number


class JobDone(staysail.Event, schema="bench.job_done"):
    job: str
    attempt: int
    seconds: float
    ok: bool


class Daemon:
    def start(self, url: str | None, name: str, options: dict | None = None) -> None:
        """With no ``url`` the agent is disabled, and has no thread."""
        if url is None:
            os.environ["STAYSAIL_DISABLED"] = "1"
        self.agent = staysail.start(url, name=name, operators=["guest"], **options or {})
        self.queues = []
        self.flush()

    def flush(self) -> None:
        if not self.agent.flush(50):
            raise RuntimeError("the agent did not catch up")

    def hold(self, count: int) -> None:
        self.queues += [self.agent.add(Queue(name=f"q{n}")) for n in range(len(self.queues), count)]
        self.flush()

    def idle(self, seconds: float) -> float:
        """The share of a core that the whole process takes."""
        before = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - before) / seconds

    def change(self, count: int) -> float:
        """The CPU seconds of all other threads, for publishing so many changed objects."""
        before = time.process_time() - time.thread_time()
        for queue in self.queues[:: len(self.queues) // count] if count else ():
            queue.depth += 1
        self.flush()
        return time.process_time() - time.thread_time() - before

    def pour(self, count: int, values: dict) -> float:
        """Emit at full speed. Returns when that began."""
        values = {sys.intern(name): value for name, value in values.items()}  # as keywords are
        fields = {name: type(value) for name, value in values.items()}
        kind = staysail.make_class(staysail.Event, f"bench.of_{len(fields)}", fields=fields)
        emit, burst = self.agent.emit, BURST_BYTES // (len(repr(values)) + 48)
        began = time.monotonic()
        for done in range(0, count, burst):
            if done:
                self.flush()
            for _ in range(min(burst, count - done)):
                if not emit(kind(**values)):
                    raise RuntimeError("an event was dropped")
        return began

    def spin(self, seconds: float, rate: float) -> dict:
        """Compute with no system call, emit on schedule, and account for the time."""
        emit, clock = self.agent.emit, time.perf_counter
        steps = emitted = backlog = 0
        lost = emitting = longest = 0.0
        elsewhere = time.process_time() - time.thread_time()
        began = before = due = clock()
        while before < began + seconds:
            total = 0
            for number in range(100):
                total += number
            steps += 1
            now = clock()
            if now - before > INTERRUPTED:
                lost += now - before
                longest = max(longest, now - before)
            before = now
            if now >= due:
                due += 1 / rate
                emitted += emit(JobDone(job="7.0", attempt=1, seconds=0.5, ok=True))
                before = clock()
                emitting += before - now
                longest = max(longest, before - now)
        elapsed = clock() - began
        if run := self.agent._run:
            journal = run.service.journal
            backlog = journal.ring.number - journal.holdings.own.sent
        return {
            "speed": steps / elapsed,
            "lost": (lost + emitting) / elapsed,
            "emitting": emitting / elapsed,
            "elsewhere": (time.process_time() - time.thread_time() - elsewhere) / elapsed,
            "longest": longest,
            "emitted": emitted,
            "backlog": backlog,
        }


if __name__ == "__main__":
    obey(Daemon())
