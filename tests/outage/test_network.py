"""What networks, resolvers and clocks do never reaches the host, and loses no event."""

import contextlib
import json
import re
from collections import defaultdict
from itertools import pairwise

import pytest

from benchmarks.chaos import judge
from staysail._protocol import backoff
from staysail.testing import Hub, Proxy
from staysail.testing._places import reserve_port
from support.acme import Queue, Tick
from support.brokers import RabbitBroker
from support.churn import CAUSES, Churn
from support.daemons import Daemon
from support.site import Site, await_state, health
from support.tally import TICKS, emit_ticks, history, read_ticks
from support.waiting import PATIENCE, eventually

FLUSH = f"assert agent.flush({PATIENCE})"
HASTY = "from staysail._protocol import backoff; backoff.CAP = 0.02\n"
DAY = 86400


@pytest.fixture
def proxy(hub):
    with Proxy(hub.url) as made:
        yield made


def await_log(daemon, words):
    eventually(lambda: re.search(words, daemon.stderr))


# Name look-up. Each name has a list of loopback ports, "fail" or "hang".
RESOLVER = """
import collections, socket, threading
answers, asked = {}, collections.Counter()
def getaddrinfo(host, *_, **__):
    asked[host] += 1
    answer = answers.get(host, "fail")
    if answer == "hang":
        threading.Event().wait()
    if answer == "fail":
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
    return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in answer]
socket.getaddrinfo = getaddrinfo
from support.waiting import eventually
"""


def test_a_failing_look_up_is_named_and_a_moved_broker_is_found(hub_site):
    with Daemon("amqp://mq.invalid", before=RESOLVER + HASTY) as daemon, reserve_port() as dead:
        assert daemon.do(emit_ticks(0, 10)) == 10
        await_log(daemon, "temporary failure in name resolution while looking up mq.invalid")
        with Hub() as old:
            daemon.do(f"answers['mq.invalid'] = [{old.port}]; {FLUSH}")
            ports = [dead.getsockname()[1], hub_site.broker.port]
            daemon.do(f"answers['mq.invalid'] = {ports}")
        daemon.do(f"{emit_ticks(10, 20)}; {FLUSH}")
        assert history(hub_site.console(), 19) == (list(range(20)), [])


def test_a_look_up_that_never_returns_holds_up_neither_the_host_nor_the_next_broker():
    before = f"{RESOLVER}{HASTY}answers['stuck.invalid'] = 'hang'"
    urls = "amqp://stuck.invalid,amqp://spare.invalid"
    with Daemon(urls, before=before, connect_timeout=0.05) as daemon:
        assert daemon.do(emit_ticks(0, 10)) == 10
        daemon.do("eventually(lambda: asked['spare.invalid'] > 12)")
        assert daemon.do("result = asked['stuck.invalid']") == 8  # threads that are gone for good
        assert daemon.end("sys.exit(7)") == 7
        assert "Traceback" not in daemon.stderr


def test_a_look_up_that_hangs_once_is_named_and_tried_again(hub):
    before = f"{RESOLVER}{HASTY}answers['mq.invalid'] = 'hang'"
    with Daemon("amqp://mq.invalid", before=before, connect_timeout=1) as daemon:
        await_log(daemon, "timed out after 1 s while looking up mq.invalid")
        daemon.do(f"answers['mq.invalid'] = [{hub.port}]; {FLUSH}")


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("silent_drop", "(nothing was heard|it took no message) for 2 s"),
        ("not_reading", "it took no message for 2 s"),
    ],
    ids=["half-open", "written-not-delivered"],
)
def test_a_link_that_only_looks_open_is_dropped_in_two_heartbeats_and_loses_nothing(
    hub_site, proxy, fault, verdict
):
    with Daemon(proxy.url, before=HASTY, heartbeat=1) as daemon:
        daemon.do(FLUSH)
        with hub_site.console().events() as events:
            with getattr(proxy, fault)():
                assert daemon.do(emit_ticks(0, 20_000)) == 20_000
                await_log(daemon, verdict)
            assert read_ticks(events, 19_999) == (list(range(20_000)), [])


def test_a_console_on_a_half_open_link_says_so_blames_no_agent_and_catches_up(hub_site, proxy):
    agent, console = hub_site.agent(heartbeat=0.2), hub_site.console(proxy.url, heartbeat=1)
    await_state(console, "worker", "alive")
    with console.events() as events:
        with proxy.silent_drop():
            agent.emit(Tick(n=0))
            states = set()
            eventually(lambda: states.add(console.agents()[0].state) or "unknown" in states)
            eventually(lambda: "for 2 s" in console.status.last_error)
            assert "lost" not in states
        assert read_ticks(events, 0) == ([0], [])


def test_a_broker_that_withholds_credit_is_noticed_and_loses_nothing(rabbitmq):
    with (
        Site(RabbitBroker(rabbitmq)) as site,
        Daemon(rabbitmq.url(), before=HASTY, heartbeat=1) as daemon,
    ):
        daemon.do(FLUSH)
        with site.console().events() as events:
            with rabbitmq.memory_alarm():
                assert daemon.do(emit_ticks(0, 20_000)) == 20_000
                await_log(daemon, "look for a memory or disk alarm")
                assert daemon.do("result = agent.flush(0.1)") is False
            assert read_ticks(events, 19_999) == (list(range(20_000)), [])


def test_queues_that_are_deleted_under_live_connections_are_rebuilt(rabbitmq):
    others = set(rabbitmq.queues())
    with Site(RabbitBroker(rabbitmq)) as site, Daemon(rabbitmq.url(), operators="guest") as daemon:
        daemon.do(f"agent.add(Queue(name='inbox')); {FLUSH}")
        console = site.console()
        with console.events() as events:
            queues = set(rabbitmq.queues()) - others
            assert len(queues) == 3  # commands, replies and events
            for queue in queues:
                with contextlib.suppress(RuntimeError):  # it went with its sibling's connection
                    rabbitmq.delete_queue(queue)
            daemon.do(emit_ticks(0, 10))
            assert console.call("worker", Queue, "purge", {"older_than": 1}, timeout=PATIENCE) == 1
            assert read_ticks(events, 9) == (list(range(10)), [])
        assert health(console)["reconnects"] == 1


# Reports each back-off, and has it pass a hundred times as fast.
SPY = """
import random, time
from staysail._protocol.backoff import Backoff
random.seed(0)
draw = Backoff.delay
def delay(self, **options):
    seconds = draw(self, **options)
    os.write(2, f"wait {json.dumps([os.getpid(), time.monotonic(), seconds])}\\n".encode())
    return seconds / 100
Backoff.delay = delay
"""
FORK = """
children = []
for _ in range(3):
    if not (child := os.fork()):
        agent.emit(Tick(n=0))
        parent = os.getppid()
        while os.getppid() == parent and not os.path.exists(stop):
            time.sleep(0.05)
        agent.close()
        os._exit(0)
    children.append(child)
"""


def waits_of(daemon):
    found = defaultdict(list)
    for line in re.findall(r"wait (\[.*\])\n", daemon.stderr):
        pid, *wait = json.loads(line)
        found[pid].append(wait)
    return list(found.values())


def test_forked_siblings_back_off_with_full_jitter_from_a_broker_that_hangs_up(proxy, tmp_path):
    with proxy.accept_then_close(), Daemon(proxy.url, before=SPY) as daemon:
        daemon.do(f"stop = {str(tmp_path / 'stop')!r}\n{FORK}")
        eventually(lambda: sum(len(waits) >= 26 for waits in waits_of(daemon)) == 4)
        (tmp_path / "stop").touch()
        assert daemon.end("[os.waitpid(child, 0) for child in children]; sys.exit()") == 0
        siblings = waits_of(daemon)
    drawn = [seconds for waits in siblings for _, seconds in waits]
    assert len(set(drawn)) == len(drawn)
    assert proxy.connections <= len(drawn) + 4
    capped = [seconds for waits in siblings for _, seconds in waits[6:]]
    assert min(capped) < 0.25 * backoff.CAP and 0.75 * backoff.CAP < max(capped) <= backoff.CAP
    for waits in siblings:
        assert all(later - at >= seconds / 100 for (at, seconds), (later, _) in pairwise(waits))


def test_a_broker_that_opens_and_then_drops_each_connection_is_not_hammered(proxy):
    with Daemon(proxy.url, before=SPY) as daemon:
        for _ in range(12):
            daemon.do(f"agent.emit(Tick(n=0)); {FLUSH}")
            with proxy.reset():
                pass
        [waits] = waits_of(daemon)
    assert max(seconds for _, seconds in waits) > 0.25  # the most that a fresh start draws


# Only this process's wall clock steps.
CLOCK = """
import time, staysail._runtime.recorder
step, real_ns = 0, time.time_ns
time.time_ns = staysail._runtime.recorder.time_ns = lambda: real_ns() + step * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


def test_steps_of_an_agents_clock_change_no_deadline_order_or_liveness(hub_site):
    console, url = hub_site.console(), hub_site.broker.url
    with console.events(schema=TICKS) as events:
        with Daemon(url, before=CLOCK) as daemon:
            daemon.do(f"agent.add(Queue(name='inbox')); {FLUSH}")
            await_state(console, "worker", "alive")
            for n, step in enumerate([DAY, -DAY, 0]):
                daemon.do(f"step = {step}; {emit_ticks(n, n + 1)}; {FLUSH}")
                assert console.call("worker", Queue, "purge", {"older_than": 1}) == n + 1
                assert [info.state for info in hub_site.console().agents()] == ["alive"]
            assert health(console)["reconnects"] == 0
            daemon.end()
        for n, step in [(3, -DAY), (4, -2 * DAY)]:  # each run seems older than the one before
            with Daemon(before=f"{CLOCK}step = {step}") as daemon:
                daemon.do(emit_ticks(n, n + 1))
                daemon.end()
        with Daemon(url, before=f"{CLOCK}step = {-3 * DAY}") as daemon:
            daemon.do(emit_ticks(5, 6))
            assert read_ticks(events, 5) == (list(range(6)), [])
            assert history(console, 5) == (list(range(6)), [])
            daemon.end()


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_step_of_a_consoles_clock_neither_skips_events_nor_brings_history(hub_site, proxy, step):
    old = hub_site.agent("old")
    old.emit(Tick(n=-1))
    assert old.flush(PATIENCE)
    old.close()
    with Daemon(before=CLOCK + HASTY, name="subscriber") as daemon:
        daemon.do(f"""
import staysail.console
console = staysail.console.connect({proxy.url!r})
following = console.events(schema=Tick)
events = following.__enter__()
step = {step}
""")
        with proxy.severed():
            agent = hub_site.agent("old", operators=["*"])
            agent.emit(Tick(n=0))
            assert agent.flush(PATIENCE)
        daemon.do("while not console.agents('old'): time.sleep(0.02)")
        agent.emit(Tick(n=1))
        first = daemon.do(f"result = events.receive({PATIENCE}).values")
        assert first == {"n": 0}
        assert daemon.do("result = console.agents('old')[0].state") == "alive"
        daemon.end()


def test_a_step_past_the_age_limit_evicts_nothing_that_is_young(hub_site, proxy):
    before = f"""{CLOCK}{HASTY}
from staysail._journal import journal, store
from support.waiting import eventually
journal._UPKEEP, trims, trim = 0.02, [], store.Store.trim
store.Store.trim = lambda self: (trims.append(step), trim(self))[1]
"""
    with proxy.refused():
        daemon = hub_site.enter_context(Daemon(proxy.url, before=before, sync_interval=0.01))
        daemon.do(
            f"{emit_ticks(0, 10)}; eventually(lambda: agent._run.service.journal.synced >= 10)"
        )
        daemon.do(f"step = {365 * DAY}; eventually(lambda: trims.count(step) > 1)")
        daemon.do(emit_ticks(10, 12))
    daemon.do(FLUSH)
    assert history(hub_site.console(), 11) == (list(range(12)), [])


def test_reconnects_failed_logins_and_failed_tls_leak_nothing():
    with Churn() as churn:
        churn.reconnect(10)
        before = churn.usage()
        churn.reconnect(40)
        after, counts = churn.usage(), churn.counts()
    assert all(counts[name] >= 50 for name in ("reconnects", *CAUSES)), counts
    assert (after["descriptors"], after["threads"]) == (before["descriptors"], before["threads"])
    assert after["objects"] - before["objects"] < 40


def test_the_chaos_benchmarks_judge_sees_each_kind_of_fault():
    sound = [(0, 0), (0, 1), (1, 0), (1, 1)]
    for received, fault in [
        (sound, None),
        ([*sound[:2], (0, 2), *sound[2:]], None),  # accepted just as the run was killed
        (sound[1:], "lost"),
        ([*sound, (0, 1)], "repeated"),
        ([(0, 0), (1, 0), (0, 1), (1, 1)], "out of order"),
        ([*sound, (1, 2)], "never emitted"),
    ]:
        found = {name: count for name, count in judge(received, [2, 2]).items() if count}
        assert found == ({fault: 1} if fault else {})
