"""Classes whose objects are made on demand."""

import threading

import pytest

import staysail
from staysail._runtime import served
from support.waiting import PATIENCE, eventually, take


class Order(staysail.Managed, schema="acme.order"):
    shop: str = staysail.key()
    number: int = staysail.key()
    item: str

    @staysail.gauge
    def letters(self) -> int:
        return len(self.item)

    @staysail.method
    def describe(self) -> str:
        return f"{self.number}: {self.item}"


class Note(staysail.Managed, schema="acme.note"):
    number: int = staysail.key()
    text: str


def orders(items, threads=None):
    """A lookup that ignores the key, which it may."""

    def lookup(key, after, limit):
        if threads is not None:
            threads.add(threading.current_thread())
        for number, item in enumerate(items[after : after + limit], after + 1):
            yield number, Order(shop="north", number=number, item=item)

    return lookup


class Notes(staysail.Plugin):
    fail = threading.Event()

    async def run(self, agent):
        home = threading.current_thread()

        async def lookup(key, after, limit):
            return [(1, Note(number=1, text=f"at home: {threading.current_thread() is home}"))]

        agent.serve(Note, lookup)
        await self.offload(self.fail.wait, PATIENCE)
        raise RuntimeError("no more notes")


def test_queries_keys_gauges_and_methods_work_across_pages(hub_site):
    agent, threads = hub_site.agent(), set()
    items = [f"{'x' * 400}{number}" for number in range(1, 1201)]
    agent.serve(Order, orders(items, threads))
    console = hub_site.console()
    eventually(lambda: "acme.order" in console.agents()[0].schemas)

    def get(**options):
        return [r.values for r in console.get("acme.order", timeout=PATIENCE, **options).items]

    assert [values["item"] for values in get()] == items
    assert [values["number"] for values in get(where="letters=404 and number<1002")] == [1000, 1001]
    assert [values["letters"] for values in get(key={"number": 777})] == [403]
    assert get(key={"shop": "south"}) == []
    answer = console.call("worker", "acme.order", "describe", {}, key={"number": 1100})
    assert answer == f"1100: {items[1099]}"
    for key, code in (({"shop": "north"}, "ambiguous-object"), ({"number": 0}, "no-such-object")):
        with pytest.raises(staysail.RefusedError) as refusal:
            console.call("worker", "acme.order", "describe", {}, key=key)
        assert refusal.value.code == code
    assert threads and agent._run._thread not in threads


def test_a_watch_polls_a_served_class_that_has_no_gauge(hub_site):
    agent, texts = hub_site.agent(), {1: "keep", 2: "skip"}
    agent.declare(Note)
    agent.serve(Note, lambda *_: [(n, Note(number=n, text=t)) for n, t in texts.copy().items()])
    with hub_site.console().watch("acme.note", where="text=keep", interval=0.05) as stream:
        assert take(stream, 1)[0].key == {"number": 1}
        texts.update({1: "skip", 2: "keep"})
        assert {(r.key["number"], r.deleted) for r in take(stream, 2)} == {(1, True), (2, False)}


def test_a_lookup_that_fails_or_hangs_is_named_and_stalls_nothing(hub_site, monkeypatch):
    agent, release, calls = hub_site.agent(), threading.Event(), []
    agent.serve(Note, lambda *_: [(2, Note(number=2, text="")), (1, Note(number=1, text=""))])
    console = hub_site.console()
    eventually(lambda: "acme.note" in console.agents()[0].schemas)

    def failure():
        return console.get("acme.note", timeout=PATIENCE).failures["worker"]

    assert "positions must be integers that rise" in failure().message
    agent.serve(Note, lambda *_: 1 / 0)
    assert "ZeroDivisionError" in failure().message

    monkeypatch.setattr(served, "DEADLINE", 0.05)
    agent.serve(Note, lambda *_: (calls.append(1), release.wait(PATIENCE), [])[-1])
    try:
        eventually(lambda: failure().code == "busy" and calls)
        assert failure().code == "busy" and calls == [1]
        assert console.get("staysail.process").items
    finally:
        release.set()
    eventually(lambda: not console.get("acme.note").failures)


def test_a_plugin_looks_up_on_its_own_loop_until_it_fails(hub_site, caplog):
    Notes.fail.clear()
    hub_site.agent(plugins=[f"{__name__}:Notes"])
    console = hub_site.console()
    eventually(lambda: "acme.note" in console.agents()[0].schemas)
    assert eventually(lambda: console.get("acme.note").items)[0].values["text"] == "at home: True"
    Notes.fail.set()
    eventually(lambda: (found := console.get("acme.note")).items == [] and not found.failures)


def test_a_class_is_either_served_or_added_and_never_writable(hub_site):
    class Dial(staysail.Managed, schema="acme.dial"):
        level: int = staysail.prop(default=0, writable=True)

    agent = hub_site.agent(connected=False)
    agent.add(Note(number=1, text=""))
    agent.serve(Order, orders([]))
    for mistake, cause in (
        (lambda: agent.serve(Note, orders([])), "have been added"),
        (lambda: agent.serve(Dial, orders([])), "would be forgotten"),
        (lambda: agent.serve(Order, []), "takes a function"),
        (lambda: agent.add(Order(shop="", number=1, item="")), "is served"),
    ):
        with pytest.raises(staysail.InvalidValueError, match=cause):
            mistake()
    agent.serve(Order, None)
    agent.add(Order(shop="", number=1, item=""))
