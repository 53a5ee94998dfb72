"""Events reach a subscriber once and in order, whatever the broker and the subscriber do."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import staysail
from staysail._amqp.client import Connection
from staysail._journal.journal import Journal
from staysail.console import Gap
from staysail.console import _events as event_feed
from support.acme import JobFailed, Queue, Tick
from support.daemons import Daemon
from support.site import await_state, health
from support.tally import TICKS, emit_ticks, history, missing, read_ticks
from support.waiting import PATIENCE, eventually, take

NO_SHARED_MEMORY = "import staysail._journal.ring as r; r.SHARED_MEMORY = '/nonexistent'"


def emit(agent, start, stop):
    assert all([agent.emit(Tick(n=n)) for n in range(start, stop)])  # noqa: C419


def test_a_follower_gets_new_events_with_their_identity_and_no_history(site):
    agent, other = site.agent(), site.agent("other")
    emit(agent, 0, 3)
    assert agent.flush(PATIENCE)
    console = site.console()
    with console.events(agent="work*", schema=JobFailed) as events:
        other.emit(JobFailed(job="elsewhere"))
        emit(agent, 3, 4)
        agent.emit(JobFailed(job="7.0"))
        [event] = take(events, 1)
    assert (event.agent, event.seq, event.severity) == ("worker", 5, "error")
    assert event.stream == console.agents("worker")[0].stream
    assert event.to(JobFailed) == JobFailed(job="7.0")


def test_events_outlive_a_broker_crash(site):
    agent = site.agent()
    with site.console().events() as events:
        emit(agent, 0, 1000)
        site.broker.kill()
        emit(agent, 1000, 30_000)
        site.broker.start()
        assert read_ticks(events, 29_999) == (list(range(30_000)), [])


FOLLOWER = """
import os, sys, staysail.console
with staysail.console.connect(sys.argv[1]) as console:
    with console.events(schema="acme.tick", subscription=sys.argv[2] or None) as events:
        print("ready", flush=True)
        for event in events:
            print(event.values["n"], flush=True)
            if event.values["n"] == int(sys.argv[3]):
                os._exit(1) if sys.argv[2] else sys.exit()
"""


def follower(url, subscription, last):
    command = [sys.executable, "-c", FOLLOWER, url, subscription, str(last)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "ready\n"
    return process


def test_what_the_broker_took_and_lost_is_replayed_even_at_the_very_end(hub_site):
    """The console is the last to come back, and nothing is emitted after it does."""
    hub, agent = hub_site.broker, hub_site.agent()
    with follower(hub.url, "", 1999) as process:
        try:
            process.send_signal(signal.SIGSTOP)
            emit(agent, 0, 1000)
            assert agent.flush(PATIENCE)
            hub.restart()
            emit(agent, 1000, 1500)
            agent.close()
            emit(agent := hub_site.agent(), 1500, 2000)
            assert agent.flush(PATIENCE)
        finally:
            process.send_signal(signal.SIGCONT)
        assert list(map(int, process.communicate(timeout=PATIENCE)[0].split())) == list(range(2000))


def test_an_outage_during_a_replay_gives_no_gap_and_no_duplicate(hub_site):
    agent = hub_site.agent(ring_bytes=2**25)
    emit(agent, 0, 400_000)
    assert agent.flush(PATIENCE)
    console = hub_site.console()
    with console.events(from_start=True) as events:
        early, _ = read_ticks(events, 1000)
        assert health(console)["link"] == "up"
        hub_site.broker.kill()
        hub_site.broker.start()
        late, gaps = read_ticks(events, 399_999)
    assert (early + late, gaps) == (list(range(400_000)), [])


def test_a_slow_reader_overflows_its_queue_and_loses_nothing(site, monkeypatch):
    monkeypatch.setattr(event_feed, "QUEUE_BYTES", 300_000)
    monkeypatch.setattr(event_feed, "_UNREAD_BYTES", 100_000)
    monkeypatch.setattr(event_feed, "_CREDIT", 2)
    agent = site.agent()
    agent.add(Queue(name="inbox"))
    console = site.console()
    with console.events() as events:
        emit(agent, 0, 100_000)
        assert agent.flush(PATIENCE)
        assert console.call("worker", Queue, "purge", {"older_than": 1}) == 1
        assert read_ticks(events, 99_999) == (list(range(100_000)), [])


def test_a_batch_is_not_lost_to_replies_that_fill_the_outbox_while_it_is_read(
    hub_site, monkeypatch
):
    read, publish, room, full = Journal.read, Connection.publish, Connection.room, []

    async def read_slowly(self, *arguments):
        full.append(True)
        return await read(self, *arguments)

    async def make_room(self):
        full.clear()
        await room(self)

    def refuse(self, key, body, **options):
        return not (full and options.get("durable")) and publish(self, key, body, **options)

    monkeypatch.setattr(Journal, "read", read_slowly)
    monkeypatch.setattr(Connection, "room", make_room)
    monkeypatch.setattr(Connection, "publish", refuse)
    emit(agent := hub_site.agent(publish_interval=60), 0, 1)
    assert agent.flush(PATIENCE)


def test_a_poison_event_is_a_gap_of_one_and_holds_up_nothing(hub_site, caplog):
    agent, console = hub_site.agent(), hub_site.console()
    with console.events() as events:
        for bad in (JobFailed(job=7), JobFailed(job="x" * 2_000_000), "text", JobFailed):
            assert agent.emit(bad) is False
        assert agent.emit(JobFailed(job="caf\udce9"))
        emit(agent, 0, 1)
        ticks, gaps = read_ticks(events, 0)
    assert (ticks, missing(gaps)) == ([0], 4)
    assert health(console)["losses"] == {"invalid_event": 3, "oversized_event": 1}
    agent.close()
    assert "a JobFailed event was dropped: job: expected str, got int" in caplog.text


def test_an_event_over_the_brokers_own_limit_holds_up_nothing(rabbitmq):
    def limit(size):
        rabbitmq.ctl("eval", f"persistent_term:put(max_message_size, {size}).")

    limit(20_000)
    try:
        with (
            staysail.start(rabbitmq.url(), name="worker") as agent,
            staysail.console.connect(rabbitmq.url()) as console,
            console.events() as events,
        ):
            emit(agent, 0, 5000)
            assert agent.emit(JobFailed(job="x" * 30_000))
            emit(agent, 5000, 5001)
            ticks, gaps = read_ticks(events, 5000)
            assert (ticks, missing(gaps)) == (list(range(5001)), 1)
            assert health(console)["reconnects"] == 0
    finally:
        limit(16 * 2**20)


def test_a_subscription_resumes_and_gets_agents_that_came_and_went(site):
    name, console = f"resume-{site.broker.kind}", site.console()
    agent = site.agent()
    with console.events(subscription=name) as events:
        emit(agent, 0, 10)
        assert read_ticks(events, 3)[0] == [0, 1, 2, 3]
        with (
            pytest.raises(staysail.ConfigError, match="another process is reading"),
            console.events(subscription=name),
        ):
            pass
    emit(agent, 10, 20)
    assert agent.flush(PATIENCE)
    agent.close()
    for start in (20, 30):
        with site.agent() as visitor:
            emit(visitor, start, start + 10)
            assert visitor.flush(PATIENCE)
    if site.broker.kind == "rabbitmq":
        site.broker.restart()
    with site.console().events(subscription=name) as events:
        assert read_ticks(events, 39) == (list(range(4, 40)), [])
    with site.console().events(subscription=name) as events:
        emit(site.agent(), 40, 41)
        assert read_ticks(events, 40) == ([40], [])
    if site.broker.kind == "rabbitmq":
        site.broker.node.delete_queue(f"staysail.subscription-{name}.guest", "/")


def test_a_subscribers_crash_repeats_its_latest_events_and_skips_none(hub_site):
    agent = hub_site.agent()
    with follower(hub_site.broker.url, "crashy", 500) as process:
        emit(agent, 0, 1000)
        assert list(map(int, process.communicate(timeout=PATIENCE)[0].split())) == list(range(501))
    with hub_site.console().events(subscription="crashy") as events:
        ticks, gaps = read_ticks(events, 999)
    assert ticks[0] <= 500
    assert (ticks, gaps) == (list(range(ticks[0], 1000)), [])


def test_a_crashed_agent_with_no_journal_ends_in_a_gap_of_unknown_size(hub_site):
    console = hub_site.console()
    with console.events(schema=TICKS, patience=0.5) as events:
        with Daemon(hub_site.broker.url, state_dir="/proc/nowhere", heartbeat=0.2) as daemon:
            daemon.do(emit_ticks(0, 5))
            assert read_ticks(events, 4) == (list(range(5)), [])
        await_state(console, "worker", "lost")
        [gap] = take(events, 1)
    assert isinstance(gap, Gap)
    assert (gap.first, gap.count) == (6, None)


def test_a_clean_stop_after_a_gap_of_unknown_size_does_not_repeat_it(hub_site):
    console = hub_site.console()
    with console.events(schema=TICKS, subscription="doubt") as events:
        with Daemon(hub_site.broker.url, before=NO_SHARED_MEMORY) as daemon:
            assert daemon.do(emit_ticks(0, 1) + "; result = agent.flush(40)")
        emit(hub_site.agent(), 1, 2)
        _, gap = take(events, 2)
    assert (gap.first, gap.count) == (2, None)
    with console.events(schema=TICKS, subscription="doubt") as events:
        assert read_ticks(events, 1) == ([1], [])


def test_a_survivor_delivers_what_a_dead_sibling_left(hub_site):
    hub_site.agent()
    with Daemon() as sibling:
        eventually(lambda: list(Path(os.environ["XDG_STATE_HOME"]).glob("*/worker/2/run")))
        sibling.do(emit_ticks(0, 100))
    console = hub_site.console()
    with console.events(from_start=True) as events:
        first = take(events, 1)[0]
    assert (first.agent, first.relay) == ("worker#2", "worker")
    assert history(console, 99) == (list(range(100)), [])
    assert [info.name for info in console.agents()] == ["worker"]
