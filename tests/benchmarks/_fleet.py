"""A fleet of real agents, many to a process, with small rings.

    with Fleet(hub.url, agents=1000, objects=100) as fleet:
        fleet.emit(1_000_000)

``_fleet_program.py`` is each process. Each agent has ``objects`` of ``bench.queue``.
"""

import contextlib
import json
import tempfile

import psutil

from benchmarks._programs import spawn
from staysail._journal.orphans import discard_rings

#: With the default timers, a thousand agents overload two cores.
SLOW_TIMERS = {"heartbeat": 20, "publish_interval": 20, "sync_interval": 20, "upkeep": 600}
_TO_A_PROCESS = 100


class Fleet(contextlib.ExitStack):
    """The agents are named ``bench-0000`` and so on. Entering waits until all are connected.

    ``restless`` objects change whenever their gauge is read. ``timers`` are options of ``start()``,
    and ``upkeep``, the seconds between an idle journal's visits to the disk.
    """

    def __init__(self, url, *, agents, objects=0, restless=False, **timers):
        super().__init__()
        # In memory, as real agents would not share one disk with what is being measured.
        self._folder = self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        self._settings = [url, self._folder, objects, restless, timers]
        self._agents = agents
        self._processes = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(discard_rings, self._folder)
            for first in range(0, self._agents, _TO_A_PROCESS):
                process = spawn("_fleet_program", text=True)
                self._processes.append(stack.enter_context(process))
                stack.callback(process.kill)
                last = min(self._agents, first + _TO_A_PROCESS)
                _tell(process, "start", first, last, *self._settings)
                _answer(process)
            self.push(stack.pop_all())
        return self

    def _ask(self, *order):
        for process in self._processes:
            _tell(process, *order)
        return [_answer(process) for process in self._processes]

    def emit(self, count):
        """Share events out evenly. Returns how many, once the broker has them all."""
        self._ask("emit", count // self._agents)
        return count // self._agents * self._agents

    def begin_trickle(self, events, period):
        """Have each agent emit so many events every ``period`` seconds, numbered from 1."""
        self._ask("begin_trickle", events, period)

    def end_trickle(self):
        """Returns how often each agent's host has called ``emit()``."""
        return {name: n for counts in self._ask("end_trickle") for name, n in counts.items()}

    def change_one_each(self):
        """Returns once the broker has each agent's update."""
        self._ask("change_one_each")

    def cpu(self):
        """The seconds that all its processes have used."""
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in self._processes)

    def attempts(self):
        """When, by ``time.monotonic()``, any agent has tried to connect."""
        return sorted(moment for moments in self._ask("attempts") for moment in moments)


def _tell(process, *order):
    print(json.dumps(order), file=process.stdin, flush=True)


def _answer(process):
    if not (line := process.stdout.readline()):
        raise RuntimeError("a process of the fleet has ended")
    return json.loads(line)
