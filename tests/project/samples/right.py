"""A user's program that strict mypy must accept. It is checked, and never run."""

from typing import assert_type

import staysail
from staysail.console import EventRecord, Gap, connect, open_console


class Queue(staysail.Managed, schema="acme.queue"):
    """Docstrings become the schema's descriptions."""

    name: str = staysail.key()
    limit: int = staysail.prop(default=100, writable=True)
    handled: staysail.Counter = staysail.counter(unit="jobs")

    @staysail.gauge
    def depth(self) -> int:
        return 0

    @staysail.method
    def purge(self, older_than: float) -> int:
        return 0

    @staysail.method
    async def drain(self, *, reason: str) -> list[str]:
        return []


class JobFailed(staysail.Event, schema="acme.job_failed", severity="error"):
    job: str


def daemon() -> None:
    agent = staysail.start(
        "amqp://user:secret@broker",
        name="worker@{host}",
        labels={"site": "ams"},
        state_dir="state",
        operators=["ops"],
    )
    queue = assert_type(agent.add(Queue(name="inbox")), Queue)
    queue.handled.inc()
    queue.limit = 50
    assert_type(queue.purge(60.0), int)
    assert_type(agent.emit(JobFailed(job="7.0")), bool)
    assert_type(agent.flush(timeout=5), bool)
    agent.remove(queue)
    agent.close()


async def async_daemon() -> None:
    async with staysail.open_agent(name="worker") as agent:
        assert_type(agent, staysail.Agent)
        assert_type(await agent.aflush(), bool)


def operator() -> None:
    with connect("amqp://ops@broker", password_file="password") as console:
        for record in console.get(Queue, where="depth>10").items:
            assert_type(record.to(Queue).limit, int)
        inbox = console.remote("worker@ams", Queue, key={"name": "inbox"})
        assert_type(inbox.call(Queue.purge, 60.0), int)
        assert_type(inbox.call(Queue.drain, reason="upgrade"), list[str])
        with console.events(schema=JobFailed) as events:
            for item in events:
                if isinstance(item, Gap):
                    assert_type(item.count, int | None)
                else:
                    assert_type(item.to(JobFailed).job, str)


async def async_operator() -> None:
    async with open_console() as console:
        inbox = console.remote("worker@ams", Queue)
        assert_type(await inbox.call(Queue.purge, older_than=60.0), int)
        assert_type(await inbox.call(Queue.drain, reason="upgrade"), list[str])
        async with console.events() as events:
            async for item in events:
                assert_type(item, EventRecord | Gap)
