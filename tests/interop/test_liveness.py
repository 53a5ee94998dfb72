"""What the operator is told as agents and brokers come and go."""

import os
import signal

import pytest

import staysail
import staysail.console
from support.acme import Queue, Tick
from support.brokers import RabbitBroker
from support.daemons import Daemon
from support.site import Site, await_state, health
from support.waiting import PATIENCE, eventually


def test_an_agent_is_alive_then_stopped_and_its_epoch_counts_starts(site):
    console = site.console()
    for epoch in (1, 2):
        agent = site.agent(labels={"site": "ams"})
        info = await_state(console, "worker", "alive")
        assert (info.epoch, info.pid, info.user) == (epoch, os.getpid(), site.broker.user)
        assert (info.labels, info.problem) == ({"site": "ams"}, "")
        agent.close()
        await_state(console, "worker", "stopped")


def test_a_second_process_under_one_name_gets_the_next_slot(hub_site):
    first, second = hub_site.agent(), hub_site.agent()
    assert [info.name for info in hub_site.console().agents()] == ["worker", "worker#2"]
    first.close()
    assert (hub_site.agent().name, second.name) == ("worker", "worker#2")


def test_a_fleet_query_names_the_agent_that_did_not_answer(site):
    site.agent("well").add(Queue(name="inbox"))
    with Daemon(site.broker.url, name="sick", heartbeat=1) as sick:
        sick.do("agent.add(Queue(name='inbox')); assert agent.flush(40)")
        console = site.console()
        assert len(console.get(Queue).items) == 2
        sick.signal(signal.SIGSTOP)
        results = console.get(Queue, timeout=1)
        assert ([record.agent for record in results.items], list(results.failures)) == (
            ["well"],
            ["sick"],
        )
        await_state(console, "sick", "lost")
        assert console.get(Queue).failures["sick"].code == "lost"
        sick.signal(signal.SIGCONT)
        await_state(console, "sick", "alive")


def test_a_remembered_agent_that_died_unseen_is_lost(hub_site):
    with Daemon(hub_site.broker.url, name="gone") as gone:
        gone.do("assert agent.flush(40)")
        remembered = hub_site.console().agents()
    console = hub_site.console(remembered=remembered)
    assert [(info.name, info.state) for info in console.agents()] == [("gone", "lost")]
    assert (console.forget("g*"), console.agents()) == (["gone"], [])


def test_a_console_that_is_cut_off_calls_nobody_lost(site):
    site.agent(heartbeat=0.2)
    console = site.console()
    await_state(console, "worker", "alive")
    with site.broker.frozen():
        state = eventually(lambda: [i.state for i in console.agents() if i.state != "alive"])
        assert state == ["unknown"]
    await_state(console, "worker", "alive")


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_an_outage_is_logged_once_at_each_end(site, caplog, fault):
    def logged(text):
        return [record for record in caplog.records if f"worker: {text}" in record.getMessage()]

    agent = site.agent(heartbeat=0.2, connect_timeout=2)
    if fault == "killed":
        site.broker.kill()
        assert agent.emit(Tick(n=1))
        assert not agent.flush(1.5)
        site.broker.start()
    else:
        with site.broker.frozen():
            assert agent.emit(Tick(n=1))
            eventually(lambda: logged("no broker"))
            assert not agent.flush(0.1)
    assert agent.flush(PATIENCE)
    eventually(lambda: logged("back on"))
    assert (len(logged("no broker")), len(logged("back on"))) == (1, 1)
    state = health(site.console())
    assert (state["link"], state["backlog"]) == ("up", 0)
    assert state["reconnects"] >= 1
    assert state["last_error"].startswith("amqp")


def test_a_deleted_queue_is_rebuilt_and_none_is_left_behind(rabbitmq):
    def ours():
        return {name for name in rabbitmq.queues() if "subscription-" not in name}

    eventually(lambda: not ours())
    with Site(RabbitBroker(rabbitmq)) as site:
        site.agent().add(Queue(name="inbox"))
        [queue] = ours()
        console = site.console()
        with console.watch(Queue), console.events():
            assert len(ours()) == 4
        eventually(lambda: len(ours()) == 2)
        rabbitmq.delete_queue(queue, "/")
        assert console.call("worker", Queue, "purge", {"older_than": 1}, timeout=PATIENCE) == 1
    eventually(lambda: not ours())


def test_a_console_with_no_broker_says_so_at_once():
    with pytest.raises(staysail.UnreachableError, match="start `staysail hub`"):
        staysail.console.connect()
