"""On a three-node RabbitMQ cluster, one node's trouble is nobody else's.

Node 0 starts first and so leads the cluster's metadata. Only node 2 is frozen by itself, as the
election after a frozen leader is slow; the `cluster` benchmark strikes every node both ways.
"""

import contextlib
from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks._cluster_consoles import Operator, judge
from benchmarks._cluster_hosts import Hosts
from staysail._amqp import client
from staysail.console import Record
from support.acme import JobFailed, Queue, Tick
from support.rabbitmq import Unavailable
from support.rabbitmq_cluster import Cluster
from support.services import go_without
from support.site import Site, await_schema
from support.waiting import eventually, until

#: Less than the 45 s after which the other nodes may give up on a frozen one, and so hide a fault.
BEFORE_THE_CLUSTER_NOTICES = 35


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    try:
        made = Cluster(tmp_path_factory.mktemp("cluster"))
    except Unavailable as reason:
        go_without("RabbitMQ", reason)
    with made:
        yield made


@pytest.fixture
def cluster(started):
    started.start()
    return started


@pytest.fixture
def site(cluster):
    with Site(SimpleNamespace(url=cluster.nodes[0].url(), user="guest")) as made:
        yield made


def test_a_console_on_a_frozen_node_holds_up_no_agent_and_no_other_console(cluster, site):
    frozen = cluster.nodes[2]
    agent = site.agent(heartbeat=1)
    queue = agent.add(Queue(name="inbox"))
    console = site.console(cluster.nodes[1].url())
    stranded = site.console(frozen.url(), heartbeat=60)
    await_schema(console, "acme.queue")
    site.enter_context(stranded.events())
    site.enter_context(stranded.watch(Queue))
    events = site.enter_context(console.events(schema=Tick))
    changes = site.enter_context(console.watch(Queue, interval=3600))
    until(changes, lambda item: isinstance(item, Record))
    # Before the freeze: a connection's first message for another node can hang inside RabbitMQ.
    quiet = site.agent("quiet", heartbeat=1)
    reconnects = [each._health.reconnects for each in (agent, quiet)]

    with frozen.frozen():
        # Nothing that this one sends is settled, for longer than it would bear under an alarm.
        quiet.emit(JobFailed(job="7.0"))
        assert not quiet.flush(3)
        for limit in (1, 2, 3):
            queue.limit = limit
            while changes.receive(10).values["limit"] != limit:
                pass
        # Far more batches than one link has credit for, and none of them is settled.
        for n in range(400):
            agent.emit(Tick(n=n))
            agent.flush(0.001)  # which sends it at once
            assert events.receive(10).values == {"n": n}
        assert not agent.flush(0.1)
        assert console.call("worker", Queue, "purge", {"older_than": 1.0}) == 1
        assert [each._health.reconnects for each in (agent, quiet)] == reconnects


def test_an_agent_leaves_a_node_that_has_lost_the_others(cluster, site, monkeypatch):
    monkeypatch.setattr(client, "OVERDUE", 1.0)
    site.console(cluster.nodes[2].url(), heartbeat=60)
    agent = site.agent(heartbeat=1)
    with cluster.nodes[1].frozen(), cluster.nodes[2].frozen():
        eventually(lambda: agent._health.link == "down", BEFORE_THE_CLUSTER_NOTICES)


def test_agents_and_consoles_fail_over_with_no_event_lost_and_no_method_run_twice(cluster):
    quick = {"heartbeat": 1, "connect_timeout": 5}
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(Hosts(cluster.urls(), agents=6, **quick))
        # The subscription's queue is made on node 0, which is killed.
        operators = [
            stack.enter_context(Operator(urls, hosts.names, subscription=name, **quick))
            for urls, name in ((cluster.urls(1), None), (cluster.urls(0), "audit"))
        ]
        hosts.start_emitting()

        def all_are_served_without(node):
            def served():
                return not {None, node.port} & set(hosts.links().values()) and all(
                    each.call(name, 2) == "done" for each in operators for name in hosts.names
                )

            eventually(served, BEFORE_THE_CLUSTER_NOTICES)
            so_far = hosts.accepted()
            eventually(lambda: all(each.has(so_far) for each in operators))

        assert cluster.nodes[2].port in hosts.links().values()
        with cluster.nodes[2].frozen():
            all_are_served_without(cluster.nodes[2])
        assert cluster.nodes[0].port in hosts.links().values()
        cluster.nodes[0].kill()
        all_are_served_without(cluster.nodes[0])

        hosts.stop_emitting()
        accepted = hosts.accepted()
        for operator in operators:
            operator.stop_calling()
        eventually(lambda: all(each.has(accepted) for each in operators))
        assert min(accepted.values()) > 0
        faults = judge(operators, accepted, hosts.ran())
        assert faults == dict.fromkeys(faults, 0)


def test_the_judge_sees_each_kind_of_fault():
    seen = SimpleNamespace(
        received={"a": [0, 2, 1, 1, 9]}, gaps=["gap"], calls={1: "done", 2: "not run", 3: "unknown"}
    )
    faults = judge([seen], {"a": 4}, Counter({2: 1, 3: 2}))
    assert list(faults.values()) == [1] * 8
