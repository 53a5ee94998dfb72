"""Agents and consoles on a three-node RabbitMQ cluster, while each node is killed and frozen.

Every client has all three URLs and Staysail's default timeouts. RabbitMQ's `net_ticktime` is 10 s,
as a new connection can hang until the cluster has given up on a frozen node. Two consoles, a plain
follower and a named subscription, begin on node 0 and so are driven from each faulted node to the
next. Two more take the nodes in the opposite order, and mostly look on.

A fault lasts until every agent is on a sound node, and then until each has answered a call (the
consoles share them out) and every console has read what they had emitted by then.

STAYSAIL_TEST_AGENTS sets the number of agents, and STAYSAIL_TEST_NET_TICKTIME that setting.
"""

import contextlib
import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks import Figure
from benchmarks._cluster_consoles import Operator, judge
from benchmarks._cluster_hosts import BURST, PERIOD, Hosts
from support.brokers import short_folder
from support.rabbitmq_cluster import Cluster, Node

AGENTS = int(os.environ.get("STAYSAIL_TEST_AGENTS", 100))
NET_TICKTIME = int(os.environ.get("STAYSAIL_TEST_NET_TICKTIME", 10))
_LONGEST_FAULT, _RECOVERY = NET_TICKTIME + 50.0, 120.0
#: Twice the time in which a client notices silence, so that a late reconnect would show.
_SHORTEST_FREEZE = 20.0


class Episode(NamedTuple):
    """The times are from the start of the fault."""

    moved: int
    stranded: int
    failed_over: float
    served: float
    #: Agents of the other nodes that lost their link.
    disturbed: int


def wait_until(condition: Callable[[], object], deadline: float) -> None:
    """Gives up quietly, as what is then amiss is counted."""
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def _serve_all(operators: list[Operator], hosts: Hosts, deadline: float) -> None:
    accepted, began = hosts.accepted(), time.monotonic()

    def reach(agent: str, operator: Operator) -> None:
        wait_until(lambda: time.monotonic() > deadline or operator.call(agent) == "done", deadline)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(reach, hosts.names, itertools.cycle(operators)))
    answered = time.monotonic()
    wait_until(lambda: all(each.has(accepted) for each in operators), deadline)
    waits = (
        f"answers took {answered - began:.1f} s, events {time.monotonic() - answered:.1f} s more"
    )
    print(waits, file=sys.stderr)


def strike(node: Node, fault, hosts: Hosts, operators: list[Operator], at_least=0.0) -> Episode:
    before, reconnects = hosts.links(), hosts.reconnects()
    victims = {name for name, port in before.items() if port == node.port}

    def stranded() -> int:
        links = hosts.links()
        return sum(links[name] in (None, node.port) for name in victims)

    began = time.monotonic()
    with fault():
        wait_until(lambda: not stranded(), began + _LONGEST_FAULT)
        left, failed_over = stranded(), time.monotonic() - began
        _serve_all(operators, hosts, began + _LONGEST_FAULT)
        served = time.monotonic() - began
        time.sleep(max(0.0, at_least - served))
        links, after = hosts.links(), hosts.reconnects()
    others = set(hosts.names) - victims
    disturbed = sum(after[name] > reconnects[name] or not links[name] for name in others)
    return Episode(len(victims), left, failed_over, served, disturbed)


def run() -> Iterator[Figure]:
    episodes: dict[str, list[Episode]] = {"kill": [], "freeze": []}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(short_folder())
        cluster = stack.enter_context(Cluster(folder, net_ticktime=NET_TICKTIME))
        hosts = stack.enter_context(Hosts(cluster.urls(), agents=AGENTS))
        operators = [
            stack.enter_context(Operator(urls, hosts.names, subscription=name))
            for word, urls in (("driven", cluster.urls()), ("onlooker", cluster.urls()[::-1]))
            for name in (None, word)
        ]
        began = time.monotonic()
        hosts.start_emitting()
        for how, played in episodes.items():
            for node in cluster.nodes:
                wait_until(lambda: all(hosts.links().values()), time.monotonic() + _RECOVERY)
                _serve_all(operators, hosts, time.monotonic() + _RECOVERY)
                if how == "kill":
                    played.append(strike(node, node.killed, hosts, operators))
                else:
                    played.append(strike(node, node.frozen, hosts, operators, _SHORTEST_FREEZE))
                print(f"{how} {node.name}: {played[-1]}", file=sys.stderr)
                cluster.start()
        hosts.stop_emitting()
        seconds, accepted, refused = time.monotonic() - began, hosts.accepted(), hosts.refused()
        for operator in operators:
            operator.stop_calling()
        wait_until(lambda: all(o.has(accepted) for o in operators), time.monotonic() + _RECOVERY)
        time.sleep(3)  # for late repeats to show
        faults, losses = judge(operators, accepted, hosts.ran()), hosts.losses()

    yield Figure("agents", AGENTS)
    yield Figure("duration", seconds, "s")
    # Or an emitter that had died would leave nothing to lose.
    load = 0.9 * AGENTS * BURST * seconds / PERIOD
    yield Figure("accepted by emit()", sum(accepted.values()), "events", at_least=int(load))
    yield Figure("refused by emit()", refused, "events", at_most=0)
    outcomes = Counter(outcome for each in operators for outcome in each.calls.values())
    for outcome in ("done", "not run", "unknown"):
        yield Figure(f"calls reported {outcome}", outcomes[outcome])
    for fault, count in faults.items():
        yield Figure(fault, count, at_most=0)
    for reason, count in sorted(losses.items()):
        yield Figure(f"counted by agents as {reason}", count)
    for how, played in episodes.items():
        moved, stranded, failed_over, served, disturbed = zip(*played, strict=True)
        yield Figure(f"{how}: fewest agents on the node", min(moved), at_least=1)
        yield Figure(f"{how}: agents that did not fail over", sum(stranded), at_most=0)
        yield Figure(f"{how}: slowest fail-over", max(failed_over), "s")
        yield Figure(f"{how}: all served again after", max(served), "s", at_most=_LONGEST_FAULT)
        yield Figure(f"{how}: other agents that reconnected", sum(disturbed))
