"""Exit, cancellation and the journal, with the broker frozen or gone."""

import shlex
import signal
import subprocess
import sys

import pytest
import trio
import trustme

import staysail
from staysail._cli import hub
from staysail._outage import suite
from staysail._outage.daemons import Subject
from staysail._outage.plans import plan_round
from staysail._outage.rounds import Setup
from staysail.console import Gap, connect, open_console
from staysail.testing import Proxy
from support.acme import Queue, Tick
from support.daemons import Daemon
from support.qmf_peers import PROGRAM, TOPIC, Qpidd
from support.waiting import PATIENCE, eventually, until

ROUNDS = 2


def ticks(peer, key, count):
    """A set, as what the broker had taken and not yet settled comes twice."""
    seen = set()
    while len(seen) < count:
        seen |= {event["_values"]["n"] for event in peer.receive(key).body}
    return seen


def test_exit_leaves_a_frozen_broker_and_the_next_start_delivers(qpidd, peer, start, tmp_path):
    key = peer.bind(TOPIC, "agent.ind.event.acme.tick.#")
    with Daemon(qpidd.url, state_dir=tmp_path) as daemon:
        assert daemon.do(f"result = agent.flush({PATIENCE})")
        with qpidd.frozen():
            daemon.do("for n in range(300): agent.emit(Tick(n=n))")
            assert daemon.do("result = agent.flush(0.1)") is False
            assert daemon.end("sys.exit(7)") == 7
        assert "Traceback" not in daemon.stderr
    start(name="worker", state_dir=tmp_path)
    assert ticks(peer, key, 300) == set(range(300))


def test_an_outage_keeps_events_and_deletions_and_is_a_gap_to_a_console(qpidd, peer, start):
    key, data = (peer.bind(TOPIC, f"agent.ind.{kind}.acme.#") for kind in ("event", "data"))
    with Proxy(qpidd.url) as proxy:
        url = proxy.url
        agent = start(doomed := Queue(name="doomed"), url=url)
        with connect(url) as console, console.events() as stream:
            with proxy.severed():
                eventually(lambda: not console.status.connected)
                agent.remove(doomed)
                for n in range(50):
                    agent.emit(Tick(n=n))
                assert not agent.flush(0.2)
            assert ticks(peer, key, 50) == set(range(50))
            gone = peer.receive(data, lambda message: message.body[0]["_delete_ts"])
            assert gone.body[0]["_values"] == {"name": "doomed"}
            gap = until(stream, lambda item: isinstance(item, Gap))[-1]
            assert (gap.count, "no replay" in gap.reason) == (None, True)


def test_a_daemon_passes_rounds_of_the_outage_suite(tmp_path):
    """Those of its checks that need no replay: no hang, crash, wrong status or traceback."""
    code = """if True:
        import signal, sys, time, staysail
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        class Tick(staysail.Event, schema="acme.tick"): pass
        agent = staysail.start()
        while True:
            agent.emit(Tick())
            time.sleep(0.01)"""
    subject = Subject([sys.executable, "-c", code], signal.SIGTERM, [0], PATIENCE, PATIENCE)
    plans = [plan_round(1, number, [], 0.2) for number in range(1, ROUNDS + 1)]
    command = shlex.join([*PROGRAM, "{port}"])
    with suite.open_broker(command, "qmf2://127.0.0.1:{port}", lambda: None) as (broker, url):
        results = list(suite.play(Setup(subject, broker, url), plans, tmp_path))
    assert [result.failures for result in results] == [[]] * ROUNDS


def test_a_locate_has_every_object_published_again(peer, start, monkeypatch):
    monkeypatch.setattr("staysail_plugins.qmf2.agent.REPUBLISH_SECONDS", 0)
    start(Queue(name="inbox", jobs=4))
    data = peer.bind(TOPIC, "agent.ind.data.acme.#")
    peer.ask("console.request.agent_locate", "_agent_locate_request", [], exchange=TOPIC)
    assert peer.receive(data).body[0]["_values"]["depth"] == 4


def test_an_event_that_was_dropped_is_declared(peer, start):
    class Large(staysail.Event, schema="acme.large"):
        text: str

    key = peer.bind(TOPIC, "agent.ind.event.staysail.gap.#")
    agent = start(ring_bytes=2**14)
    assert not agent.emit(Large(text="x" * 2**15))
    agent.emit(Tick(n=1))
    assert peer.receive(key).body[0]["_values"] == {"count": 1}


def test_events_that_a_full_queue_turns_away_are_reported(peer, start, caplog):
    key = peer.bind(TOPIC, "agent.ind.event.acme.tick.#")
    peer.bind(TOPIC, "agent.ind.event.acme.#", link="full")
    agent = start()
    agent.emit(Tick(n=1))
    assert agent.flush(PATIENCE)
    assert ticks(peer, key, 1) == {1}
    eventually(lambda: "rejected_batch" in caplog.text)


def test_a_dialect_is_held_to_the_rules_for_urls():
    with pytest.raises(staysail.ConfigError, match="certificate needs the user"):
        connect("qmf2s://127.0.0.1:1", cert_file="client.pem")
    for url in ("qmf2://127.0.0.1:1", "qmf2s://127.0.0.1:1"):
        with pytest.raises(staysail.ConfigError, match="the hub does not speak QMFv2"):
            hub._addresses(url)


async def test_a_request_can_be_cancelled_while_the_broker_is_frozen(qpidd, start):
    await trio.to_thread.run_sync(start, Queue(name="inbox"))
    async with open_console(qpidd.url) as console:
        while not any("acme.queue" in info.schemas for info in await console.agents()):
            await trio.sleep(0.05)
        with qpidd.frozen(), trio.move_on_after(0.1) as scope:
            await console.get("acme.queue", timeout=PATIENCE)
        assert scope.cancelled_caught
        assert len((await console.get("acme.queue", timeout=PATIENCE)).items) == 1


def test_tls_and_another_domain(start, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with Qpidd(tmp_path / "pem") as qpidd:
        url = qpidd.url.replace("qmf2", "qmf2s")
        start(url=f"{url}/lab", ca_file=ca_file)
        with connect(f"{url}/lab", ca_file=ca_file) as console:
            assert eventually(console.agents)[0].name == "acme.com:worker:one"
        with pytest.raises(staysail.UnreachableError, match=r"not found: qmf\.other\.topic"):
            connect(f"{url}/other", ca_file=ca_file)


def test_a_host_that_does_not_use_a_dialect_loads_none_of_it():
    code = """if True:
        import sys, staysail
        staysail.start("amqp+unix:///nonexistent").close()
        words = ("dialect", "translated", "sliced", "qmf2", "importlib.metadata")
        print([name for name in sys.modules if any(word in name for word in words)])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"[]\n"
