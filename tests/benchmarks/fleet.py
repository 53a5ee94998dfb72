"""1,000 agents with 100,000 objects on one RabbitMQ: finding, querying, and a restart.

Each agent has its own connection, and each object a gauge that every query computes. The agents,
the broker and the consoles share this machine, so these are not the defaults: agents run 100 to a
process at nice 10, with a GIL switch interval of 0.5 s, 256 KiB rings and state in memory;
heartbeats, publishing and syncing come every 20 s, and a journal's upkeep every 600 s.
Back-off and the consoles' settings are the defaults.

Finding runs from ``connect()`` in a new process until ``agents()`` returns. The bystander is a
queue bound to every key that agents broadcast on.

For the restart, the broker gets SIGTERM and is started as soon as it has ended. Times run from
when its port accepts again, and an agent is back when a listener hears its heartbeat. Throughout,
each host emits 5 numbered events every 30 s. The subscriber has no durable queue, so what it
misses must be replayed from the journals.
"""

import collections
import itertools
import socket
import statistics
import time
from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import Figure
from benchmarks import _fleet_consoles as consoles
from benchmarks._fleet import SLOW_TIMERS, Fleet
from benchmarks._plots import plot
from staysail.console import connect
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ
from support.waiting import eventually

AGENTS, OBJECTS = 1000, 100
HEARTBEAT = SLOW_TIMERS["heartbeat"]
BURST, PERIOD = 5, 30
PATIENCE = 60


def _cpu(node):
    return sum(psutil.Process(node.pid).cpu_times()[:2])


def _resident(node):
    return psutil.Process(node.pid).memory_info().rss


def _unit_costs(node, bare):
    sockets = psutil.Process(node.pid).net_connections()
    clients = sum(each.laddr.port == node.port and each.status == "ESTABLISHED" for each in sockets)
    yield Figure("connections for each agent", clients / AGENTS)
    yield Figure("queues for each agent", len(node.queues()) / AGENTS)
    yield Figure("broker's memory, with no agent", bare / 1e6, "MB")
    yield Figure("  for each agent", (_resident(node) - bare) / AGENTS / 1e3, "kB")

    with connect(node.url()) as console:
        console.agents()
        before = time.process_time(), _cpu(node)
        time.sleep(HEARTBEAT)  # in which each agent beats once
        for_console, for_broker = time.process_time() - before[0], _cpu(node) - before[1]
    yield Figure("broker's idle CPU for each heartbeat", 1e6 * for_broker / AGENTS, "µs")
    yield Figure("console's idle CPU for each heartbeat", 1e6 * for_console / AGENTS, "µs")
    for_agents, for_a_row = consoles.in_new_process(consoles.memory_to_hold, node.url())
    yield Figure("console's memory for each agent", for_agents / AGENTS / 1e3, "kB")
    yield Figure("  for each object", for_a_row / 1e3, "kB")


def _new_consoles(node, fleet):
    before = _cpu(node), fleet.cpu()
    rounds = [consoles.in_new_process(consoles.survey, node.url()) for _ in range(3)]
    spent = (_cpu(node) - before[0]) / 3, (fleet.cpu() - before[1]) / 3

    def each(name):
        return [result[name] for result in rounds]

    yield Figure("agents found, fewest of 3 consoles", min(each("agents")), at_least=AGENTS)
    yield Figure("  slowest", max(each("finding")), "s", at_most=3)
    yield Figure("objects returned, fewest", min(each("objects")), at_least=AGENTS * OBJECTS)
    yield Figure("  slowest", max(each("querying")), "s", at_most=5)
    cpu = statistics.median(each("query_cpu"))
    yield Figure("  console's CPU", cpu, "s")
    yield Figure("  broker's CPU, with the finding", spent[0], "s")
    yield Figure("  agents' CPU, with the finding", spent[1], "s")


def _rows(messages):
    updates = (m for _, m in messages if m["type"] == "update" and m["schema"] == consoles.QUEUE)
    return sum(len(update["rows"]) for update in updates)


def _bystander(node, fleet):
    began = time.monotonic()
    with consoles.overheard(node.url()) as messages:
        consoles.in_new_process(consoles.look_at_everything, node.url(), AGENTS * OBJECTS)
        fleet.emit(0)  # which publishes whatever is waiting for its timer
        seconds = time.monotonic() - began
    yield Figure("a new console: rows to a bystander", _rows(messages), at_most=0)
    beats = [(size, m["agent"]) for size, m in messages if m["type"] == "heartbeat"]
    most = max(collections.Counter(agent for _, agent in beats).values())
    yield Figure("  most heartbeats from one agent", most, at_most=seconds // HEARTBEAT + 1)
    yield Figure("  other messages", len(messages) - len(beats))
    with consoles.overheard(node.url()) as messages:
        fleet.change_one_each()
    yield Figure("  control: rows once each changes one", _rows(messages), "", AGENTS, AGENTS)
    yield Figure("a heartbeat's body", statistics.median(size for size, _ in beats), "bytes")


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _busiest_second(moments):
    return max(bisect_left(moments, moment + 1) - index for index, moment in enumerate(moments))


def _restart(node, fleet, console):
    stopped = time.monotonic()
    node.stop()
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(node.start)
        eventually(lambda: _accepts(node.port), PATIENCE)
        opened, before = time.monotonic(), (_cpu(node), fleet.cpu())
        back = [at - opened for at in consoles.first_heartbeats(node.url(), AGENTS, PATIENCE)]
        starting.result()
    spent = _cpu(node) - before[0], fleet.cpu() - before[1]
    eventually(lambda: consoles.alive(console) == AGENTS, PATIENCE)
    shown = time.monotonic() - opened
    attempts = [moment - opened for moment in fleet.attempts() if moment >= stopped]
    later = [moment for moment in attempts if moment >= 0]

    yield Figure("restart: the broker's downtime", opened - stopped, "s")
    yield Figure("  agents back", len(back), at_least=AGENTS)
    yield Figure("  the last, after its port opened", back[-1], "s", at_most=20)
    yield Figure("  all alive to a console that was cut off", shown, "s", at_most=20)
    yield Figure("  attempts for each agent", len(attempts) / AGENTS)
    yield Figure("  most in a second while it was down", _busiest_second(attempts[: -len(later)]))
    yield Figure("  most in a second once it was up", _busiest_second(later), at_most=AGENTS / 2)
    yield Figure("  most agents back in a second", _busiest_second(back))
    yield Figure("  broker's CPU until then", spent[0], "s")
    yield Figure("  agents' CPU until then", spent[1], "s")
    _draw(stopped - opened, attempts, back)


def _draw(stopped, attempts, back):
    seconds = range(int(stopped) - 1, int(back[-1]) + 3)
    with plot("fleet-restart", rows=2, inches=(6.5, 3.8), sharex=True) as (above, below):
        moments = [seconds[0] + step / 5 for step in range(5 * len(seconds) - 4)]
        above.plot(moments, [bisect_left(back, moment) for moment in moments])
        above.set(ylabel="Agents back")
        below.hist(attempts, seconds, histtype="stepfilled", color="tab:orange")
        below.set(ylabel="Connection\nattempts (1/s)", xlabel="Time since the broker is back (s)")
        for axes in (above, below):
            down = axes.axvspan(stopped, 0, color="0.92", zorder=0)
        above.legend([down], ["Broker down"], loc="lower right")


def _events_across_a_restart(node, fleet):
    with consoles.Subscriber(node.url()) as subscriber:
        fleet.begin_trickle(BURST, PERIOD)
        time.sleep(PERIOD / 2)
        yield from _restart(node, fleet, subscriber.console)
        time.sleep(PERIOD / 2)
        counts, numbers = fleet.end_trickle(), subscriber.numbers
        give_up = time.monotonic() + PATIENCE
        while any(n not in numbers[name] for name, n in counts.items()):
            if time.monotonic() > give_up:
                break
            time.sleep(0.5)
    lost = sum(len(set(range(1, n + 1)) - set(numbers[name])) for name, n in counts.items())
    repeated = sum(len(got) - len(set(got)) for got in numbers.values())
    reordered = sum(a > b for got in numbers.values() for a, b in itertools.pairwise(got))
    yield Figure("events emitted", sum(counts.values()), at_least=BURST * AGENTS)
    yield Figure("  lost", lost, at_most=0)
    yield Figure("  repeated", repeated, at_most=0)
    yield Figure("  out of order", reordered, at_most=0)
    yield Figure("  gaps declared", subscriber.gaps, at_most=0)


def run() -> Iterator[Figure]:
    with short_folder() as folder, RabbitMQ(folder) as node:
        bare = _resident(node)
        with Fleet(node.url(), agents=AGENTS, objects=OBJECTS, **SLOW_TIMERS) as fleet:
            yield from _unit_costs(node, bare)
            yield from _new_consoles(node, fleet)
            yield from _bystander(node, fleet)
            yield from _events_across_a_restart(node, fleet)
