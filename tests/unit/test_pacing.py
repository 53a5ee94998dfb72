"""The agent's thread wakes seldom, and still hears of every event in time."""

import functools
import itertools
import os

import pytest
import trio

import staysail
from staysail._bell import Bell
from staysail._journal.ring import Ring
from staysail._runtime import pacing
from staysail._runtime.log import Log
from staysail._runtime.pacing import keep_collecting, keep_ticking, sleep_in_step
from staysail._runtime.recorder import Losses, Recorder
from staysail._runtime.registry import Registry


class Noted(staysail.Event, schema="test.noted"):
    text: str = ""


class Rig:
    """``looks`` has the time of each look at the ring, and ``delays`` each event's wait."""

    def __init__(self, nursery, sync_interval=1.0, trouble=""):
        self.ring, self.bell = Ring(2**20, {"stream": "0" * 16, "folder": ""}), Bell()
        self.ring.trouble = trouble
        self.recorder = Recorder(self.ring, Registry(), Losses(Log()), self.wake)
        self.looks, self.delays, self.waiting, self.wakes = [], [], [], 0
        self.in_runs = 0
        nursery.start_soon(keep_collecting, self.recorder, self.collect, self.bell, sync_interval)

    def wake(self):
        self.wakes += 1
        self.bell.ring()

    def collect(self, in_a_run):
        self.in_runs += len(self.waiting) * in_a_run
        self.looks.append(now := trio.current_time())
        found, self.waiting = self.waiting, []
        self.delays += (now - emitted for emitted in found)
        return bool(found)

    async def emit(self, count, gap, text=""):
        for _ in range(count):
            self.waiting.append(trio.current_time())
            assert self.recorder.emit(Noted(text=text))
            await trio.sleep(gap)


async def test_a_lone_event_is_collected_at_once_and_then_all_is_still(autojump_clock, nursery):
    rig = Rig(nursery)
    await trio.sleep(1)
    await rig.emit(3, 60)
    assert (rig.delays, rig.in_runs) == ([0, 0, 0], 0)
    assert all((look - 1) % 60 < 0.1 for look in rig.looks if look >= 1)


@pytest.mark.parametrize(
    ("sync_interval", "trouble", "longest"), [(1, "", 0.25), (0.2, "", 0.05), (1, "full", 0.01)]
)
async def test_a_run_goes_in_few_batches(autojump_clock, nursery, sync_interval, trouble, longest):
    rig = Rig(nursery, sync_interval, trouble)
    await trio.sleep(1)
    await rig.emit(1000, 0.003)
    await trio.sleep(1)
    assert (len(rig.delays), rig.wakes) == (1000, 1)
    assert 0.9 * longest < max(rig.delays) < 1.001 * longest
    assert len(rig.looks) < 3 / longest + 25
    # Events in plain memory must never wait for a sync.
    assert rig.in_runs == 0 if trouble else rig.in_runs > 950


async def test_no_event_waits_in_a_ring_that_has_become_plain_memory(autojump_clock, nursery):
    rig = Rig(nursery)
    await trio.sleep(1)
    rig.ring.trouble = "the state folder was out of reach at the start"
    await rig.emit(300, 0.003)
    assert (max(rig.delays) < 0.011, rig.in_runs) == (True, 0)


async def test_a_burst_cuts_a_nap_short(autojump_clock, nursery):
    rig = Rig(nursery)
    await rig.emit(100, 0.007)
    await rig.emit(1, 1, "x" * (rig.ring.capacity // 32))
    assert rig.delays[-1] == 0


async def test_timers_keep_in_step_without_firing_twice(autojump_clock):
    await trio.sleep(0.234)
    times = []
    for _ in range(100):
        await sleep_in_step(trio.current_time(), 0.1)
        times.append(trio.current_time())
    assert times[0] == pytest.approx(0.3)
    assert [b - a for a, b in itertools.pairwise(times)] == pytest.approx([0.1] * 99)


class Thing(staysail.Managed, schema="test.thing"):
    name: str = staysail.key()
    size: int = 0
    seen: staysail.Counter = staysail.counter()


CHANGES = {
    "assign": lambda registry, thing: setattr(thing, "size", 1),
    "count": lambda registry, thing: thing.seen.inc(),
    "add": lambda registry, thing: registry.add(Thing(name="b")),
    "remove": lambda registry, thing: registry.remove(thing),
    "declare": lambda registry, thing: registry.declare(Noted),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_an_idle_agent_ticks_seldom_and_publishes_a_change_on_time(
    autojump_clock, nursery, change
):
    registry, ticks, worked, declared = Registry(), [], [], 1
    registry.add(thing := Thing(name="a"))

    def tick():
        nonlocal declared
        ticks.append(round(trio.current_time(), 3))
        work = registry.changes.dirty or registry.removed or declared < len(registry.definitions)
        worked.extend(ticks[-1:] if work else ())
        registry.changes.dirty.clear()
        registry.removed.clear()
        declared = len(registry.definitions)
        return worked[-1] == ticks[-1]

    ticking = functools.partial(keep_ticking, interval=1, heartbeat=5)
    nursery.start_soon(ticking, tick, registry.changes, trio.current_time)
    await trio.sleep(61.5)
    assert [at for at in ticks if at > 4] == list(range(5, 61, 5))
    CHANGES[change](registry, thing)
    await trio.sleep(1)
    assert worked == [1, 62]
    assert type(registry.changes.dirty) is dict


@pytest.mark.parametrize("change", ["assign", "count"])
def test_a_change_is_not_missed_if_the_agent_publishes_while_it_is_being_woken(change):
    registry = Registry()
    registry.add(thing := Thing(name="a"))
    dirty = registry.changes.dirty
    registry.changes.call_at_next(dirty.clear)
    CHANGES[change](registry, thing)
    assert list(dirty) == [thing._staysail_state]


@pytest.mark.parametrize("forked", [False, True])
async def test_only_its_own_process_wakes_a_dozing_agent(
    autojump_clock, nursery, monkeypatch, forked
):
    registry, posts, pid = Registry(), [], os.getpid()
    monkeypatch.setattr(pacing, "post", lambda *arguments: posts.append(arguments))
    ticking = functools.partial(keep_ticking, interval=1, heartbeat=5)
    nursery.start_soon(ticking, lambda: False, registry.changes, trio.current_time)
    await trio.sleep(11.5)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: pid + forked)
        registry.add(Thing(name="a"))
    assert len(posts) == (0 if forked else 1)
