"""The live picture of the fleet, with real agents on the hub."""

from datetime import UTC, datetime
from typing import Any

import pytest
import trio

import staysail
from staysail._protocol.messages import Heartbeat
from staysail._web.model import Settings, queries
from support.acme import JobFailed, Queue
from support.observatory import observe, rows_of, soon


class Order(staysail.Managed, schema="acme.order"):
    number: int = staysail.key()
    item: str


class Loose(staysail.Managed, schema="acme.loose"):
    name: str = staysail.key()
    value: Any = None
    hits: staysail.Counter = staysail.counter()


class Dial(staysail.Managed, schema="acme.dial"):
    _level = 1

    @staysail.gauge
    def level(self) -> int:
        return self._level


def state(seen, name="worker"):
    return seen.agent(name) and seen.agent(name).state


async def test_objects_are_sorted_filtered_paged_and_counted(hub_site, tmp_path):
    one, two = hub_site.agent("one"), hub_site.agent("two")
    for number in (10, 9, 2):
        one.add(Queue(name=f"a{number}", jobs=number, owner="Kim" if number > 5 else None))
    two.add(Queue(name="b", jobs=5, token="hunter2"))
    for number, value in enumerate([2, "x", None, float("nan"), [1], -1.5]):
        two.add(Loose(name=str(number), value=value))
    async with observe(hub_site.broker, tmp_path) as seen:

        async def names(schema="acme.queue", **query):
            return [row.key["name"] for row in (await seen.objects(schema, **query)).rows]

        rows = await rows_of(seen, "acme.queue", 4)
        await rows_of(seen, "acme.loose", 6)
        assert not any(row.stale or "token" in row.values for row in rows)
        assert await names() == ["a10", "a2", "a9", "b"]
        assert await names(descending=True, offset=1, limit=2) == ["a9", "a2"]
        assert await names(sort="depth") == ["a2", "b", "a9", "a10"]
        assert await names(sort="owner", descending=True) == ["a10", "a9", "a2", "b"]
        assert await names(where="depth>4", agent="one") == ["a10", "a9"]
        assert await names(text="kIM") == ["a10", "a9"]
        assert await names("acme.loose", sort="value") == ["5", "0", "1", "4", "2", "3"]
        assert (await seen.object("two", "acme.queue", {"name": "b"})).values["depth"] == 5
        assert await seen.object("two", "acme.queue", {}) is None
        assert {(c.name, c.count, c.agents) for c in seen.classes()} > {("acme.queue", 4, 2)}
        for bad in ({"where": "nope>1"}, {"where": "(("}, {"sort": "nope"}, {"offset": -1}):
            with pytest.raises(staysail.InvalidValueError):
                await names(**bad)


async def test_statistics_are_charted_whatever_their_declared_type(hub_site, tmp_path):
    loose = hub_site.agent(heartbeat=0.2).add(Loose(name="x", value=7))
    start = datetime.now(UTC)
    async with observe(hub_site.broker, tmp_path) as seen:
        [row] = await rows_of(seen, "acme.loose", 1)
        assert seen.statistics(row) == ["value", "hits"]
        loose.hits.inc(30)
        loose.value = 9.5
        await rows_of(seen, "acme.loose", 1, where="hits==30 and value==9.5")
        [last] = await rows_of(seen, "acme.loose", 1)
        where = "worker", "acme.loose", {"name": "x"}
        value = await seen.series(*where, "value", start=start, points=1)
        assert (value.lines["min"], value.lines["max"]) == ([7], [9.5])
        hits = await seen.series(*where, "hits", start=row.received, end=last.received, points=1)
        assert hits.lines["rate"][0] * hits.step == pytest.approx(30, rel=0.01)


async def test_findings_come_and_go_and_wake_those_who_wait(hub_site, tmp_path):
    agent = hub_site.agent()
    agent.raise_finding("slow", "it is slow")
    async with observe(hub_site.broker, tmp_path, sample_interval=3600) as seen:
        await soon(seen.findings)
        assert seen.findings()[0] is seen.findings()[0]  # not unpacked for each page
        version = seen.changes.version
        agent.raise_finding("full-disk", "no room", subject="/var", severity="critical")
        with trio.fail_after(40):
            while len(seen.findings()) < 2:
                await seen.changes.wait(version)
                version = seen.changes.version
        assert [(f.code, f.subject) for f in seen.findings()] == [
            ("full-disk", "/var"),
            ("slow", ""),
        ]
        agent.clear_finding("slow")
        await soon(lambda: len(seen.findings()) == 1)
        agent.close()
        await soon(lambda: state(seen) == "stopped")
        assert seen.findings() == []


async def test_what_is_gone_stays_visible_across_a_restart_until_it_expires(hub_site, tmp_path):
    agent, start = hub_site.agent(), datetime.now(UTC)
    agent.add(Queue(name="inbox", jobs=3))
    agent.declare(JobFailed)
    async with observe(hub_site.broker, tmp_path) as seen:
        await rows_of(seen, "acme.queue", 1)
        await soon(lambda: seen.schema("acme.job_failed"))
        agent.close()
        await soon(lambda: state(seen) == "stopped")
        since = seen.agent("worker").since
    async with observe(hub_site.broker, tmp_path) as seen:
        await soon(lambda: seen.status.ready)
        assert (state(seen), seen.agent("worker").since) == ("stopped", since)
        [row] = (await seen.objects("acme.queue")).rows
        assert row.stale and row.values["depth"] == 3
        assert {"acme.queue", "acme.job_failed"} < {each.name for each in seen.schemas("worker")}
        with hub_site.agent():
            await soon(lambda: state(seen) == "alive")
            await rows_of(seen, "staysail.process", 1)
            series = await seen.series("worker", "staysail.process", {}, "pid", start=start)
        assert [mark.kind for mark in series.marks] == ["stopped", "not-running", "restart"]
        assert all(mark.end for mark in series.marks)
        await soon(lambda: state(seen) == "stopped")
    async with observe(hub_site.broker, tmp_path, forget_after=1) as seen:
        await soon(lambda: not seen.agents())
    async with observe(hub_site.broker, tmp_path) as seen:
        assert (seen.agents(), seen.classes()) == ([], [])


async def test_a_served_class_is_asked_only_for_a_page_and_all_is_kept_without_a_broker(
    hub_site, tmp_path, monkeypatch
):
    monkeypatch.setattr(queries, "SERVED_ROWS", 20)
    agent, asked, start = hub_site.agent(), [], datetime.now(UTC)

    def lookup(key, after, limit):
        asked.append(key)
        numbers = [key["number"]] if key else range(after + 1, after + 1 + limit)
        return [(number, Order(number=number, item="x")) for number in numbers]

    agent.serve(Order, lookup)
    agent.add(Queue(name="inbox"))
    agent.raise_finding("slow", "it is slow")
    async with observe(hub_site.broker, tmp_path) as seen:
        await rows_of(seen, "acme.queue", 1)
        await soon(lambda: seen.schema("acme.order") and seen.findings())
        assert asked == []
        page = await seen.objects("acme.order", sort="number", descending=True, limit=1)
        assert (page.total, page.truncated, page.rows[0].key) == (20, True, {"number": 20})
        assert await seen.object("worker", "acme.order", {"number": 10**6})
        hub_site.broker.kill()
        await soon(lambda: state(seen) == "unknown")
        assert not seen.status.connected and seen.findings()[0].stale
        for schema, total in (("acme.order", 20), ("acme.queue", 1)):
            page = await seen.objects(schema)
            assert (page.total, page.rows[0].stale, list(page.failures)) == (
                total,
                True,
                ["worker"],
            )
        series = await seen.series("worker", "acme.queue", {"name": "inbox"}, "depth", start=start)
        assert [(mark.kind, mark.end) for mark in series.marks] == [("no-broker", None)]


async def test_gauges_are_read_again_after_an_outage(hub_site, tmp_path):
    dial = hub_site.agent(heartbeat=0.5).add(Dial())
    async with observe(hub_site.broker, tmp_path) as seen:
        await rows_of(seen, "acme.dial", 1)
        hub_site.broker.kill()
        await soon(lambda: state(seen) == "unknown" and not seen.sampler._plans)
        dial._level = 2  # which no heartbeat shows
        await trio.to_thread.run_sync(hub_site.broker.start)
        await rows_of(seen, "acme.dial", 1, where="level==2")


async def test_a_failed_reading_is_tried_again_though_nothing_changed(
    hub_site, tmp_path, monkeypatch
):
    def silence(*_):
        raise staysail.UnreachableError("no-answer", "it did not answer")

    hub_site.agent().raise_finding("slow", "it is slow")
    async with observe(hub_site.broker, tmp_path) as seen:
        await soon(seen.findings)
        with monkeypatch.context() as patch:
            patch.setattr(seen.console._engine.operations, "pages", silence)
            await seen.refresh("worker", "staysail.finding")
            await soon(lambda: seen.findings()[0].stale)
        await soon(lambda: not seen.findings()[0].stale)


async def test_a_class_too_large_for_memory_says_so_and_can_still_be_searched(hub_site, tmp_path):
    agent = hub_site.agent()
    for number in range(100):
        agent.add(Order(number=number, item="x"))
    async with observe(hub_site.broker, tmp_path, object_bytes=1) as seen:
        [problem] = await soon(lambda: seen.status.problems)
        assert "fit in memory" in problem
        assert (await seen.objects("acme.order")).truncated
        assert (await seen.objects("acme.order", where="number>97")).total == 2


@pytest.mark.parametrize("clock", [-1e300, 1e300])
async def test_an_agent_with_a_wild_clock_is_shown(hub_site, tmp_path, clock):
    async with observe(hub_site.broker, tmp_path) as seen:
        beat = Heartbeat("worker", "s", clock, 0, 60.0)
        seen.console._engine.session.directory.hear(beat, "", trio.current_time())
        assert (await soon(lambda: seen.agent("worker"))).since <= datetime.now(UTC)


@pytest.mark.parametrize("value", [0, float("nan"), float("inf")])
def test_a_bad_setting_is_named(value):
    with pytest.raises(staysail.ConfigError, match="--history-age"):
        Settings(history_age=value)
