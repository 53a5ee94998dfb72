"""Queries and watches, on both brokers."""

import threading
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

import pytest

import staysail
from staysail.console import AgentInfo, Record
from support.acme import Mode, Queue
from support.site import health
from support.waiting import PATIENCE, take, until


class Everything(staysail.Managed, schema="acme.everything"):
    flag: bool
    count: int
    ratio: float
    text: str
    blob: bytes
    when: datetime
    span: timedelta
    id: UUID
    mode: Mode
    maybe: int | None
    modes: list[Mode]
    nested: dict[str, list[timedelta | None]]
    queue: Queue
    loose: Any
    latency: staysail.Histogram = staysail.histogram(buckets=[1, 2], unit="s")


def test_every_kind_of_value_arrives_whole_with_or_without_the_class(site):
    agent = site.agent()
    given = {
        "flag": True,
        "count": 2**64 - 1,
        "ratio": float("inf"),
        "text": "naïve \x1b 😀",
        "blob": b"\x00\xff",
        "when": datetime(1969, 7, 20, 20, 17, 40, 123456, UTC),
        "span": timedelta(days=-1, microseconds=1),
        "id": uuid4(),
        "mode": Mode.FAST,
        "maybe": None,
        "modes": [Mode.SAFE],
        "nested": {"a": [None, timedelta(1)]},
        "loose": {"k": [1, "two"]},
    }
    agent.add(Everything(**given, queue=agent.add(Queue(name="inbox")))).latency.observe(1.5)

    [record] = site.console().get("acme.everything").items

    assert record.values == given | {
        "mode": "FAST",
        "modes": ["SAFE"],
        "queue": staysail.Ref("acme.queue", {"name": "inbox"}),
        "latency": {"count": 1, "sum": 1.5, "bounds": [1, 2], "counts": [0, 1, 0]},
    }
    typed = record.to(Everything)
    assert {name: getattr(typed, name) for name in given} == given
    assert (typed.queue.name, typed.latency.count) == ("inbox", 1)


def test_queries_select_by_agent_label_key_and_predicate(site):
    for name, where in (("a", "ams"), ("b", "lon")):
        agent = site.agent(name, labels={"site": where})
        for jobs in (5, 20):
            agent.add(Queue(name=f"q{jobs}", jobs=jobs, token="hunter2"))
    console = site.console()

    def found(**options):
        results = console.get(Queue, **options)
        assert results.failures == {}
        assert "token" not in repr(results)
        return [f"{record.agent}/{record.key['name']}" for record in results.items]

    assert found() == ["a/q5", "a/q20", "b/q5", "b/q20"]
    assert found(agent="b*", where="depth>10") == ["b/q20"]
    assert found(labels={"site": "ams"}, key={"name": "q5"}) == ["a/q5"]
    assert found(where="limit>100") == []
    with pytest.raises(staysail.InvalidValueError, match="no field 'size'"):
        console.get(Queue, where="size>1")
    with pytest.raises(staysail.RefusedError, match=r"did you mean acme\.queue"):
        console.get("acme.queues")
    with pytest.raises(staysail.UnreachableError, match="no agent is named c"):
        console.get(Queue, agent="c")


def test_a_large_class_comes_in_pages_with_each_object_once(site):
    Item = staysail.make_class(staysail.Managed, "t.item", fields={"n": (int, staysail.key())})
    agent = site.agent()
    for n in range(25_000):
        agent.add(Item(n=n))
    console = site.console()
    assert [record.key["n"] for record in console.get(Item).items] == list(range(25_000))
    assert [record.key["n"] for record in console.get(Item, where="n=24999").items] == [24_999]


def test_one_schema_name_can_be_live_in_several_versions(hub_site):
    fields = {"name": (str, staysail.key()), "colour": str}
    Newer = staysail.make_class(staysail.Managed, "acme.queue", fields=fields)
    hub_site.agent("old").add(Queue(name="inbox"))
    both = hub_site.agent("both")
    both.add(Newer(name="painted", colour="red"))
    both.add(Queue(name="plain"))
    console = hub_site.console()

    assert sorted(info.agents for info in console.schemas("acme.queue").items) == [
        ("both",),
        ("both", "old"),
    ]
    assert len({record.version for record in console.get(Queue).items}) == 2
    red = console.get(Queue, where="colour=red")
    assert [record.key["name"] for record in red.items] == ["painted"]
    assert red.failures["old"].code == "bad-predicate"
    with pytest.raises(staysail.InvalidValueError, match="colour: the agent did not publish it"):
        console.get(Queue, agent="old").items[0].to(Newer)


def test_a_gauge_that_fails_or_sticks_spoils_only_its_own_value(hub_site):
    release, calls = threading.Event(), []

    class Disk(staysail.Managed, schema="t.disk"):
        @staysail.gauge
        def stuck(self) -> int:
            calls.append(1)
            release.wait(PATIENCE)
            return 1

        @staysail.gauge
        def broken(self) -> int:
            raise OSError("no such device")

        @staysail.gauge
        async def fine(self) -> int:
            return 3

    hub_site.callback(release.set)
    hub_site.agent().add(Disk())
    console = hub_site.console()
    for _ in range(6):
        [record] = console.get(Disk).items
        assert record.values == {"fine": 3}
        assert record.errors["broken"] == "OSError: no such device"
        assert "did not return" in record.errors["stuck"]
    assert len(calls) == 1


def test_an_oversized_object_goes_out_without_its_large_value(hub_site):
    hub_site.agent().add(Queue(name="inbox", owner="x" * 3_000_000))
    console = hub_site.console()
    [record] = console.get(Queue).items
    assert (record.values["limit"], list(record.errors)) == (100, ["owner"])
    assert health(console)["losses"]["oversized_object"] >= 1


def test_an_object_belongs_to_one_agent_under_one_key(hub_site):
    first, second = hub_site.agent("a"), hub_site.agent("b")
    queue = first.add(Queue(name="inbox"))
    with pytest.raises(staysail.InvalidValueError, match=r"already has acme.queue\(name=inbox\)"):
        first.add(Queue(name="inbox"))
    with pytest.raises(staysail.InvalidValueError, match="added already"):
        second.add(queue)
    first.remove(queue)
    second.add(queue)
    assert [record.agent for record in hub_site.console().get(Queue).items] == ["b"]


def test_a_watch_gives_a_snapshot_then_changes_and_deletions(site):
    agent = site.agent()
    inbox = agent.add(Queue(name="inbox"))
    with site.console().watch(Queue, where="limit>0", interval=0.1) as changes:
        assert take(changes, 1)[0].values["limit"] == 100
        inbox.handled.inc(2)
        until(changes, lambda change: change.values["handled"] == 2)
        inbox.jobs = 7
        until(changes, lambda change: change.values["depth"] == 7)
        outbox = agent.add(Queue(name="outbox"))
        assert (
            until(changes, lambda change: change.key["name"] == "outbox")[-1].values["depth"] == 0
        )
        agent.remove(outbox)
        assert until(changes, lambda change: change.deleted)[-1].key == {"name": "outbox"}
        inbox.limit = 0
        assert until(changes, lambda change: change.deleted)[-1].key == {"name": "inbox"}


def test_a_watch_is_told_of_an_outage_and_catches_up_after_it(site):
    fields = {"n": (int, staysail.key()), "size": (int, 0)}
    Item = staysail.make_class(staysail.Managed, "t.item", fields=fields)
    agent = site.agent()
    kept, dropped = agent.add(Item(n=1)), agent.add(Item(n=2))
    with site.console().watch(Item) as changes:
        take(changes, 2)
        site.broker.kill()
        assert until(changes, lambda change: isinstance(change, AgentInfo))[-1].state == "unknown"
        kept.size = 5
        agent.remove(dropped)
        site.broker.start()
        seen = set()
        while seen != {(1, 5, False), (2, 0, True)}:
            change = until(changes, lambda change: isinstance(change, Record))[-1]
            seen.add((change.key["n"], change.values["size"], change.deleted))
