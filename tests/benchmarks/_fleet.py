"""A fleet of real agents, many to a process, with small rings.

    with Fleet(hub.url, agents=1000, objects=100) as fleet:
        fleet.emit(1_000_000)

Each agent has ``objects`` of ``bench.queue``, whose counters and gauges change at every reading.
Their timers tick every 20 s, so that a thousand leave some of two cores for what is being measured.
"""

import contextlib
import logging
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import staysail
from staysail._journal import journal
from staysail._journal.orphans import discard_rings


class Queue(staysail.Managed, schema="bench.queue"):
    name: str = staysail.key()
    owner: str = "kim"
    limit: int = staysail.prop(default=100, unit="jobs", writable=True)
    handled: staysail.Counter = staysail.counter(unit="jobs")

    @staysail.gauge(unit="jobs")
    def depth(self) -> int:
        self.handled.inc()
        return random.randrange(1000)


class JobDone(staysail.Event, schema="bench.job_done"):
    job: int
    queue: str
    seconds: float


class Fleet(contextlib.ExitStack):
    """The agents are named ``bench-0000`` and so on. Entering waits until all are connected."""

    def __init__(self, url, *, agents, objects=0, to_a_process=100):
        super().__init__()
        # In memory, as real agents would not share one disk with what is being measured.
        self._folder = self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        starts = range(0, agents, to_a_process)
        self._commands = [
            [url, self._folder, first, min(agents, first + to_a_process), objects]
            for first in starts
        ]
        self._agents = agents
        self.processes = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(discard_rings, self._folder)
            for arguments in self._commands:
                process = subprocess.Popen(
                    [sys.executable, "-m", "benchmarks._fleet", *map(str, arguments)],
                    cwd=Path(__file__).parents[1],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                self.processes.append(stack.enter_context(process))
                stack.callback(process.kill)
                self._await(process)
            self.push(stack.pop_all())
        return self

    def _await(self, process):
        if process.stdout.readline() != "done\n":
            raise RuntimeError("a process of the fleet has ended")

    def emit(self, count):
        """Share events out evenly. Returns how many, once the broker has them all."""
        for process in self.processes:
            print(count // self._agents, file=process.stdin, flush=True)
        for process in self.processes:
            self._await(process)
        return count // self._agents * self._agents


def _settle(agent):
    if not agent.flush(600):
        sys.exit(f"{agent.name} could not deliver its events")


def _serve(url, folder, first, last, objects):
    # Hundreds of threads share this GIL. Waking every 5 ms to ask for it would take both cores.
    sys.setswitchinterval(0.5)
    journal._UPKEEP = 600.0  # or a thousand journals would each visit the disk every 5 s
    logging.getLogger("staysail").setLevel(logging.ERROR)
    agents, job = [], 0
    for number in range(int(first), int(last)):
        agent = staysail.start(
            url,
            name=f"bench-{number:04}",
            labels={"rack": str(number // 40)},
            state_dir=folder,
            ring_bytes=256 * 1024,
            workers=1,
            heartbeat=20,
            publish_interval=20,
            sync_interval=20,
        )
        agent.declare(JobDone)
        for index in range(int(objects)):
            agent.add(Queue(name=f"queue-{index}"))
        if number % 50 == 0:
            agent.raise_finding("full-disk", "under 1 GB is free", subject="/var")
        _settle(agent)  # one at a time, or they would all time out together
        agents.append(agent)
    print("done", flush=True)
    for line in sys.stdin:
        for agent in agents:
            for index in range(int(line)):
                job += 1
                event = JobDone(job=job, queue=f"queue-{index % 100}", seconds=random.random())
                agent.emit(event, severity="error" if job % 1000 == 0 else "info")
                if index % 1000 == 999:
                    _settle(agent)  # or the small ring would fill
        for agent in agents:
            _settle(agent)
        print("done", flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
