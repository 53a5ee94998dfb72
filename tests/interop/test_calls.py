"""Methods and writes: who may, what comes back, and where the host's code runs."""

import asyncio
import queue as queues
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

import staysail
import staysail.console
from support.acme import Mode, Queue
from support.site import await_state, health
from support.waiting import PATIENCE, eventually, take


def audits(console, count):
    with console.events(schema="staysail.audit", from_start=True) as events:
        return [event.values for event in take(events, count)]


def test_a_call_runs_with_checked_arguments_and_is_audited(site):
    inbox = site.agent().add(Queue(name="inbox"))
    console = site.console()

    assert console.call("worker", "acme.queue", "purge", {"older_than": 60}) == 1
    assert console.remote("worker", Queue, key={"name": "inbox"}).call(Queue.purge, 1.5) == 2

    assert [(type(age), age) for age in inbox.purges] == [(float, 60), (float, 1.5)]
    started, done = audits(console, 2)
    assert (started["outcome"], done["outcome"]) == ("started", "done")
    assert done["caller"] == site.broker.user
    assert (done["member"], done["key"]) == ("purge", {"name": "inbox"})
    assert done["arguments"] == {"older_than": 60}


def test_a_bad_call_is_refused_with_its_cause_and_audited(hub_site):
    agent = hub_site.agent()
    made = [agent.add(Queue(name=name)) for name in "ab"]
    console = hub_site.console()
    cases = [
        ("purge", {}, {"name": "a"}, "bad-argument", r"needs older_than \(float\)"),
        ("purge", {"older_than": "x"}, {"name": "a"}, "bad-argument", "expected float, got str"),
        ("purge", {"older": 1}, {"name": "a"}, "bad-argument", "there are: older_than"),
        ("depth", {}, {"name": "a"}, "no-such-method", "it has purge, block"),
        ("__init__", {}, {"name": "a"}, "no-such-method", "no method __init__"),
        ("purge", {}, {"name": "c"}, "no-such-object", r"acme.queue\(name=c\)"),
        ("purge", {}, {}, "ambiguous-object", r"2 objects .* by its key \(name\)"),
    ]
    for method, arguments, key, code, message in cases:
        with pytest.raises(staysail.RefusedError, match=message) as caught:
            console.call("worker", Queue, method, arguments, key=key)
        assert caught.value.code == code
    assert [each.purges for each in made] == [[], []]
    recorded = [(audit["outcome"], audit["code"]) for audit in audits(console, len(cases))]
    assert recorded == [("refused", case[3]) for case in cases]


def test_a_write_sets_every_property_or_none(site):
    inbox = site.agent().add(Queue(name="inbox"))
    console = site.console()
    console.set("worker", Queue, {"limit": 5, "mode": Mode.FAST, "token": "hunter2"})
    for values, code in [
        ({"limit": 6, "mode": "SLOW"}, "bad-argument"),
        ({"limit": 6, "owner": "kim"}, "read-only"),
        ({"limit": 6, "name": "other"}, "read-only"),
        ({"limit": 6, "jobs": 1}, "bad-argument"),
    ]:
        with pytest.raises(staysail.RefusedError) as caught:
            console.set("worker", Queue, values)
        assert caught.value.code == code
    assert (inbox.limit, inbox.mode, inbox.token) == (5, Mode.FAST, "hunter2")
    assert audits(console, 1)[0]["arguments"] == {"limit": 5, "mode": "FAST", "token": "<secret>"}


def test_operators_can_be_limited_method_by_method(rabbitmq):
    with (
        staysail.start(rabbitmq.url(), name="w", operators={"guest": ["acme.queue.purge"]}) as w,
        staysail.start(rabbitmq.url(), name="closed") as closed,
    ):
        for agent in (w, closed):
            agent.add(Queue(name="inbox"))
            assert agent.flush(PATIENCE)
        with staysail.console.connect(rabbitmq.url()) as console:
            assert console.call("w", Queue, "purge", {"older_than": 1}) == 1
            with pytest.raises(
                staysail.RefusedError, match=r"guest may not use acme\.queue\.limit"
            ):
                console.set("w", Queue, {"limit": 1})
            with pytest.raises(staysail.RefusedError, match="list it in the agent's operators"):
                console.call("closed", Queue, "purge", {"older_than": 1})


def test_on_the_hub_its_owner_may_act_and_strangers_only_by_opt_out(hub_site):
    hub_site.agent("closed", operators=[]).add(Queue(name="inbox"))
    hub_site.agent("open", operators=["*"]).add(Queue(name="inbox"))
    owner, stranger = hub_site.console(), hub_site.console(hub_site.broker.anonymous_url)
    assert owner.call("closed", Queue, "purge", {"older_than": 1}) == 1
    assert stranger.call("open", Queue, "purge", {"older_than": 1}) == 1
    with pytest.raises(staysail.RefusedError, match="an anonymous caller"):
        stranger.call("closed", Queue, "purge", {"older_than": 1})


def test_an_exception_becomes_a_remote_error_that_holds_no_secret(hub_site, caplog, tmp_path):
    agent = hub_site.agent(state_dir=tmp_path)
    agent.add(Queue(name="inbox", token="s3cret-token"))
    console = hub_site.console()
    with pytest.raises(staysail.FailedError) as caught:
        console.call("worker", Queue, "log_in", {"password": "hunter2\n'é"})
    with pytest.raises(staysail.RefusedError):
        console.call("worker", Queue, "log_in", {"passwrod": "hunter2"})
    assert str(caught.value) == 'PermissionError: "<secret>" does not match <secret>'
    agent.close()
    assert "acme.queue.log_in failed" in caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"log_in" in stored
    for secret in ("hunter2", "s3cret-token"):
        assert secret not in caplog.text
        assert secret.encode() not in stored


class Odd(staysail.Managed, schema="t.odd"):
    @staysail.method
    def leave(self) -> None:
        sys.exit(3)

    @staysail.method
    def wrong(self) -> int:
        return "text"

    @staysail.method
    def huge(self) -> bytes:
        return bytes(2_000_000)

    @staysail.method
    def name_of(self, queue: Queue) -> str:
        return f"{queue.name} with {queue.jobs}"

    @staysail.method
    def child_mask(self) -> str:
        return subprocess.check_output(["grep", "SigBlk", "/proc/self/status"], text=True)

    @staysail.method
    def thread(self) -> int:
        return threading.get_ident()

    @staysail.method
    async def loop_thread(self) -> int:
        await (trio.sleep(0) if trio.lowlevel.in_trio_task() else asyncio.sleep(0))
        return threading.get_ident()


def test_odd_endings_are_failures_and_the_agent_goes_on(hub_site):
    agent = hub_site.agent(workers=1)
    agent.add(Odd())
    inbox = agent.add(Queue(name="inbox", jobs=3))
    remote = hub_site.console().remote("worker", Odd)
    for method, message in [
        (Odd.leave, "SystemExit: 3"),
        (Odd.wrong, "ran, but its result cannot be sent: expected int, got str"),
        (Odd.huge, "over 1048576 bytes"),
    ]:
        with pytest.raises(staysail.FailedError, match=message):
            remote.call(method)
    assert remote.call(Odd.name_of, inbox) == "inbox with 3"
    assert remote.call(Odd.loop_thread) != threading.get_ident()


def test_host_code_runs_with_the_hosts_signal_mask(hub_site):
    before = signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
    try:
        hub_site.agent().add(Odd())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    mask = hub_site.console().call("worker", Odd, "child_mask").split()[1]
    assert int(mask, 16) == 1 << (signal.SIGUSR1 - 1)


def test_a_dispatcher_gets_the_hosts_code(hub_site):
    work = queues.SimpleQueue()
    hub_site.agent(dispatcher=work.put).add(Odd())
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(hub_site.console().call, "worker", Odd, "thread")
        work.get(timeout=PATIENCE)()
        assert answer.result() == threading.get_ident()


def test_not_run_and_unknown_are_told_apart_behind_a_stuck_method(site):
    inbox = site.agent(workers=1, heartbeat=0.5).add(Queue(name="inbox"))
    site.callback(inbox.release.set)
    console = site.console()
    console.agents()
    with pytest.raises(staysail.OutcomeUnknownError, match="may have run"):
        console.call("worker", Queue, "block", timeout=1)
    assert inbox.entered.is_set()
    with pytest.raises(staysail.RefusedError, match="deadline passed") as caught:
        console.call("worker", Queue, "purge", {"older_than": 1}, timeout=1)
    assert caught.value.code == "expired"
    assert console.get(Queue).items[0].values["depth"] == 0
    inbox.release.set()
    assert console.call("worker", Queue, "purge", {"older_than": 2}) == 1
    assert inbox.purges == [2]


def test_a_call_outlives_a_broker_restart_and_runs_once(site):
    class Slow(Queue):
        def block(self):
            self.purges.append("ran")
            super().block()

    inbox = site.agent().add(Slow(name="inbox"))
    site.callback(inbox.release.set)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(site.console().call, "worker", Queue, "block", timeout=90)
        assert inbox.entered.wait(PATIENCE)
        site.broker.kill()
        inbox.release.set()
        site.broker.start()
        assert answer.result() is None
    assert inbox.purges == ["ran"]


def test_two_live_agents_with_one_name_are_reported_and_not_called(site, tmp_path: Path):
    twins = [site.agent(state_dir=tmp_path / host) for host in "ab"]
    made = [twin.add(Queue(name="inbox")) for twin in twins]
    console = site.console()
    assert ["2 live agents" in info.problem for info in console.agents()] == [True, True]
    with pytest.raises(staysail.RefusedError, match="2 live agents have this name"):
        console.call("worker", Queue, "purge", {"older_than": 1})
    assert console.get(Queue).failures["worker"].code == "name-conflict"
    twins[0].close()
    eventually(lambda: len(console.agents()) == 1)
    assert console.call("worker", Queue, "purge", {"older_than": 1}) == 1
    assert [each.purges for each in made] == [[], [1]]


def test_a_call_to_a_stopped_agent_is_not_sent(hub_site):
    agent, console = hub_site.agent(), hub_site.console()
    assert health(console)["link"] == "up"
    agent.close()
    await_state(console, "worker", "stopped")
    with pytest.raises(staysail.UnreachableError, match="worker has stopped"):
        console.call("worker", Queue, "purge")


async def on_the_hosts_loop(url):
    async with staysail.open_agent(url, name="worker") as agent:
        agent.add(Odd())
        assert await agent.aflush(PATIENCE)
        async with staysail.console.open_console(url) as console, console.events() as events:
            assert (
                await console.remote("worker", Odd).call(Odd.loop_thread) == threading.get_ident()
            )
            assert await console.call("worker", Odd, "thread") != threading.get_ident()
            async for event in events:
                assert event.values["member"] == "loop_thread"
                raise KeyError("the host's own error comes out as it is")


@pytest.mark.parametrize(
    "run", [trio.run, lambda main, url: asyncio.run(main(url))], ids=["trio", "asyncio"]
)
def test_async_hosts_run_async_methods_on_their_own_loop(hub, run):
    with pytest.raises(KeyError, match="as it is"):
        run(on_the_hosts_loop, hub.url)
    eventually(lambda: not [t for t in threading.enumerate() if t.name.startswith("staysail")])


@pytest.mark.parametrize("kind", [staysail.FailedError, staysail.OutcomeUnknownError])
def test_a_method_can_answer_with_its_own_code(hub_site, kind):
    def act(self) -> None:
        raise kind("no-paper", "the tray is empty")

    functions = {"act": staysail.method(act)}
    hub_site.agent().add(staysail.make_class(staysail.Managed, "acme.tray", functions=functions)())
    with pytest.raises(kind, match="the tray is empty") as caught:
        hub_site.console().call("worker", "acme.tray", "act")
    assert caught.value.code == "no-paper"
