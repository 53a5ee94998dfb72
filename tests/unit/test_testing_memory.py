"""The in-memory agent shows a managed class as a console would."""

import asyncio
import os
import socket
from pathlib import Path

import pytest
import trio

import staysail
from staysail.testing import MemoryAgent
from support.acme import JobFailed, Mode, Queue, Tick


class Pump(staysail.Managed, schema="acme.pump"):
    @staysail.gauge
    def pressure(self) -> float:
        raise OSError("the sensor is gone")

    @staysail.gauge
    async def loop(self) -> int:
        return self.current_loop()

    @staysail.method
    async def prime(self) -> int:
        return self.current_loop()


def test_it_shows_what_a_real_console_shows(hub_site, staysail_agent):
    for agent in (hub_site.agent("test"), staysail_agent):
        agent.add(Queue(name="inbox", jobs=3, token="hush")).handled.inc(2)
    records = staysail_agent.get(Queue)
    assert records == hub_site.console().get(Queue).items
    assert records[0].values == {
        "name": "inbox",
        "limit": 100,
        "mode": "SAFE",
        "owner": None,
        "handled": 2,
        "depth": 3,
    }


def test_it_needs_no_connection_and_writes_nothing(monkeypatch):
    for verb in ("bind", "connect"):
        monkeypatch.setattr(socket.socket, verb, lambda *_: pytest.fail("it used the network"))
    with MemoryAgent("worker") as agent:
        agent.add(Queue(name="inbox"))
        assert agent.emit(Tick(n=1))
        assert agent.call(Queue, "purge", {"older_than": 1}) == 1
        assert agent.flush()
    assert not agent.emit(Tick(n=2))
    assert agent.events(Tick) == [Tick(n=1)]
    assert not list(Path(os.environ["XDG_STATE_HOME"]).iterdir())


def test_objects_come_and_go_and_fill_more_than_a_page(staysail_agent):
    queues = [staysail_agent.add(Queue(name=str(n))) for n in range(1200)]
    staysail_agent.remove(queues[0])
    assert [r.key["name"] for r in staysail_agent.get(Queue)] == [q.name for q in queues[1:]]
    assert len(staysail_agent.get("acme.queue", key={"name": "7"})) == 1
    with pytest.raises(staysail.InvalidValueError, match="already has"):
        staysail_agent.add(Queue(name="7"))


@pytest.mark.parametrize(
    ("method", "arguments", "code"),
    [
        ("purge", {"older_than": "long"}, "bad-argument"),
        ("purge", {}, "bad-argument"),
        ("depth", {}, "no-such-method"),
    ],
)
def test_a_bad_call_is_refused_before_the_method_runs(staysail_agent, method, arguments, code):
    queue = staysail_agent.add(Queue(name="inbox"))
    with pytest.raises(staysail.RefusedError) as caught:
        staysail_agent.call(Queue, method, arguments)
    assert (caught.value.code, queue.purges) == (code, [])
    assert [e.values["outcome"] for e in staysail_agent.events("staysail.audit")] == ["refused"]


def test_a_method_that_raises_fails_without_its_secret_and_logs_its_trace(staysail_agent, caplog):
    staysail_agent.add(Queue(name="inbox"))
    with pytest.raises(staysail.FailedError, match="'<secret>' does not match"):
        staysail_agent.call(Queue, "log_in", {"password": "sesame"})
    assert "in log_in" in caplog.text


def test_a_stuck_method_does_not_hang_the_test():
    agent = MemoryAgent(timeout=0.5)
    queue = agent.add(Queue(name="inbox"))
    with pytest.raises((staysail.OutcomeUnknownError, staysail.RefusedError)):
        agent.call(Queue, "block")
    queue.release.set()


def test_a_write_sets_every_property_or_none(staysail_agent):
    queue = staysail_agent.add(Queue(name="inbox"))
    staysail_agent.set(Queue, {"limit": 5, "mode": "FAST"}, key={"name": "inbox"})
    with pytest.raises(staysail.RefusedError, match="owner is not writable"):
        staysail_agent.set(Queue, {"limit": 6, "owner": "kim"})
    assert (queue.limit, queue.mode) == (5, Mode.FAST)


def test_a_bad_event_is_dropped_counted_and_explained(staysail_agent, caplog):
    assert not staysail_agent.emit(JobFailed(job=7))
    assert staysail_agent.emit(JobFailed(job="7.0"))
    assert staysail_agent.events(JobFailed) == [JobFailed(job="7.0")]
    assert [(e.seq, e.severity) for e in staysail_agent.events()] == [(2, "error")]
    assert staysail_agent.losses == {"invalid_event": 1}
    assert "job: expected str, got int" in caplog.text


def test_findings_are_objects_and_events(staysail_agent):
    staysail_agent.raise_finding("disk-full", "no room is left")
    assert [r.values["code"] for r in staysail_agent.get("staysail.finding")] == ["disk-full"]
    assert [e.values["code"] for e in staysail_agent.events()] == ["disk-full"]


@pytest.mark.parametrize(
    ("run", "current"),
    [
        (trio.run, trio.lowlevel.current_trio_token),
        (lambda main: asyncio.run(main()), asyncio.get_running_loop),
    ],
    ids=["trio", "asyncio"],
)
def test_async_code_runs_on_the_tests_own_loop(staysail_agent, run, current):
    pump = staysail_agent.add(Pump())
    pump.current_loop = lambda: id(current())

    async def main():
        assert await staysail_agent.acall(Pump, "prime") == id(current())
        [record] = await staysail_agent.aget(Pump)
        assert record.values == {"loop": id(current())}
        assert record.errors == {"pressure": "OSError: the sensor is gone"}

    run(main)


async def test_the_blocking_calls_work_in_a_trio_test_too(staysail_agent):
    staysail_agent.add(Queue(name="inbox"))
    assert staysail_agent.call(Queue, "purge", {"older_than": 1}) == 1
