"""One process of a ``Fleet``. Each line of its input names a method of ``Hosts`` and arguments."""

import itertools
import logging
import os
import random
import sys
import threading
import time

import staysail
from benchmarks._programs import obey
from staysail._journal import journal


class Queue(staysail.Managed, schema="bench.queue"):
    name: str = staysail.key()
    owner: str = "kim"
    limit: int = staysail.prop(default=100, unit="jobs", writable=True)
    handled: staysail.Counter = staysail.counter(unit="jobs")

    @staysail.gauge(unit="jobs")
    def depth(self) -> int:
        return random.randrange(1000)


class RestlessQueue(Queue, schema="bench.queue"):
    @staysail.gauge(unit="jobs")
    def depth(self) -> int:
        self.handled.inc()
        return random.randrange(1000)


class JobDone(staysail.Event, schema="bench.job_done"):
    job: int
    queue: str
    seconds: float


def _settle(agent, patience=600):
    if not agent.flush(patience):
        sys.exit(f"{agent.name} could not deliver its events")


class Hosts:
    def __init__(self):
        self._agents, self._first_queues, self._attempts = [], [], []
        self._jobs = itertools.count(1)
        self._counts = {}
        self._stop = threading.Event()

    def start(self, first, last, url, folder, objects, restless, timers):
        # Hundreds of threads share this GIL. Waking every 5 ms to ask for it would take both cores.
        sys.setswitchinterval(0.5)
        os.nice(10)  # real agents would not take the cores of their broker and consoles
        sys.addaudithook(self._audit)
        journal._UPKEEP = timers.pop("upkeep", journal._UPKEEP)
        logging.getLogger("staysail").setLevel(logging.ERROR)
        kind = RestlessQueue if restless else Queue
        for number in range(first, last):
            agent = staysail.start(
                url,
                name=f"bench-{number:04}",
                labels={"rack": str(number // 40)},
                state_dir=folder,
                ring_bytes=256 * 1024,
                workers=1,
                **timers,
            )
            agent.declare(JobDone)
            queues = [agent.add(kind(name=f"queue-{index}")) for index in range(objects)]
            self._first_queues += queues[:1]
            if number % 50 == 0:
                agent.raise_finding("full-disk", "under 1 GB is free", subject="/var")
            _settle(agent, 30)  # one at a time, or they would all time out together
            self._agents.append(agent)

    def _audit(self, event, _):
        if event == "socket.connect":
            self._attempts.append(time.monotonic())

    def attempts(self):
        return self._attempts[:]

    def _settle_all(self):
        for agent in self._agents:
            _settle(agent)

    def emit(self, count):
        for agent in self._agents:
            for index in range(count):
                job = next(self._jobs)
                event = JobDone(job=job, queue=f"queue-{index % 100}", seconds=random.random())
                agent.emit(event, severity="error" if job % 1000 == 0 else "info")
                if index % 1000 == 999:
                    _settle(agent)  # or the small ring would fill
        self._settle_all()

    def change_one_each(self):
        for queue in self._first_queues:
            queue.limit += 1
        self._settle_all()

    def begin_trickle(self, events, period):
        self._trickling = threading.Thread(target=self._trickle, args=(events, period), daemon=True)
        self._trickling.start()

    def _trickle(self, events, period):
        due = time.monotonic()
        for agent in itertools.cycle(self._agents):
            due += period / len(self._agents)
            if self._stop.wait(due - time.monotonic()):
                return
            for _ in range(events):
                job = self._counts[agent.name] = self._counts.get(agent.name, 0) + 1
                agent.emit(JobDone(job=job, queue="queue-0", seconds=random.random()))

    def end_trickle(self):
        self._stop.set()
        self._trickling.join()
        return self._counts


if __name__ == "__main__":
    obey(Hosts())
