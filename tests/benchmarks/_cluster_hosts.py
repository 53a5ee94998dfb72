"""Host processes for a cluster: many agents in each, emitting steadily and counting their calls.

The hosts keep their own record, which owes nothing to the journal or the ledger of calls.
"""

import contextlib
import itertools
import json
import logging
import sys
import tempfile
import threading
import time
from collections import Counter

import staysail
from benchmarks._programs import spawn
from staysail._journal.orphans import discard_rings

#: Each agent emits ``BURST`` events every ``PERIOD`` seconds.
BURST, PERIOD = 10, 2.0


class Step(staysail.Event, schema="bench.step"):
    n: int


class Tally(staysail.Managed, schema="bench.tally"):
    def __init__(self, ran):
        super().__init__()
        self.ran = ran

    @staysail.method
    def count(self, call: int) -> int:
        self.ran.append(call)
        return call


class Hosts(contextlib.ExitStack):
    """Entering waits until all are connected. The agents get each order of the URLs in turn."""

    def __init__(self, urls, *, agents, to_a_process=10, **options):
        super().__init__()
        self.names = [f"bench-{number:04}" for number in range(agents)]
        self._lists = list(zip(self.names, itertools.cycle(itertools.permutations(urls))))
        self._options, self._to_a_process = options, to_a_process
        self._processes = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # In memory, as real agents would not share one disk with three brokers.
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
            stack.callback(discard_rings, folder)
            for first in range(0, len(self._lists), self._to_a_process):
                lists = dict(self._lists[first : first + self._to_a_process])
                order = json.dumps([lists, {"state_dir": folder, **self._options}])
                process = spawn("_cluster_hosts", order, text=True)
                self._processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            self.links()
            self.push(stack.pop_all())
        return self

    def _ask(self, question):
        for process in self._processes:
            print(question, file=process.stdin, flush=True)
        lines = [process.stdout.readline() for process in self._processes]
        if not all(lines):
            raise RuntimeError("a host has ended")
        return [json.loads(line) for line in lines]

    def _by_agent(self, question):
        return {name: value for part in self._ask(question) for name, value in part.items()}

    def links(self):
        """The port that each agent is connected to, or None."""
        return self._by_agent("links")

    def reconnects(self):
        return self._by_agent("reconnects")

    def accepted(self):
        """How many events ``emit()`` has accepted from each agent. They are numbered from 0."""
        return self._by_agent("accepted")

    def refused(self):
        return sum(self._ask("refused"))

    def losses(self):
        """What the agents themselves count as dropped, by reason."""
        return sum(map(Counter, self._by_agent("losses").values()), Counter())

    def ran(self):
        """How often each call has run."""
        return Counter(itertools.chain.from_iterable(self._ask("ran")))

    def start_emitting(self):
        self._ask("start")

    def stop_emitting(self):
        self._ask("stop")


class _Host:
    """Its public methods are the questions that it answers."""

    def __init__(self, lists, options):
        self._ran, self._refused, self._accepted = [], 0, dict.fromkeys(lists, 0)
        self._agents = {}
        self._stop, self._emitter = threading.Event(), threading.Thread(target=self._emit)
        for name, urls in lists.items():
            agent = self._agents[name] = staysail.start(
                urls, name=name, operators=["guest"], ring_bytes=256 * 1024, workers=1, **options
            )
            agent.add(Tally(self._ran))
            if not agent.flush(60):
                sys.exit(f"{name} could not connect")

    def _emit(self):
        due = time.monotonic()
        for name, agent in itertools.cycle(self._agents.items()):
            due += PERIOD / len(self._agents)
            if self._stop.wait(due - time.monotonic()):
                return
            for _ in range(BURST):
                taken = agent.emit(Step(n=self._accepted[name]))
                self._accepted[name] += taken
                self._refused += not taken

    def start(self):
        self._emitter.daemon = True
        self._emitter.start()

    def stop(self):
        self._stop.set()
        self._emitter.join()

    def links(self):
        health = {name: agent._health for name, agent in self._agents.items()}
        return {
            name: int(each.broker.rpartition(":")[2]) if each.link == "up" else None
            for name, each in health.items()
        }

    def reconnects(self):
        return {name: agent._health.reconnects for name, agent in self._agents.items()}

    def losses(self):
        return {name: dict(agent._health.losses) for name, agent in self._agents.items()}

    def accepted(self):
        return dict(self._accepted)

    def refused(self):
        return self._refused

    def ran(self):
        return list(self._ran)


if __name__ == "__main__":
    logging.getLogger("staysail").setLevel(logging.ERROR)
    host = _Host(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(getattr(host, line.strip())()), flush=True)
