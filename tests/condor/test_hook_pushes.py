"""The sidecar's side: what the daemons tell is acted on, with no poll."""

import pytest
import trio

from staysail_plugins.condor import hook, pushes
from staysail_plugins.condor.queue import Mirror
from support.condor_agent import Operator
from support.condor_hook import loading
from support.waiting import eventually


def test_an_ad_arrives_though_the_next_poll_is_an_hour_away(make_pool, hub_site):
    pool = make_pool(start=False)
    hook.build(plugin := pool.folder / "plugin.so")
    pool.configure({"DAEMON_LIST": "MASTER COLLECTOR SCHEDD"} | loading(plugin))
    pool.start()
    operator = Operator(hub_site, pool, kinds=("scheduler",), interval=3600)
    operator.await_job(f"{pool.submit(hold=True)}.0")
    eventually(lambda: operator.one("scheduler")["total_held_jobs"] == 1)


class Recorder:
    """Stands for the agent, the poller and the watcher."""

    cost = 3.0

    def __init__(self):
        self.pokes, self.findings = [], {}

    def poke(self):
        self.pokes.append(trio.current_time())

    def raise_finding(self, code, message, *, subject, advice):
        self.findings[subject] = message

    def clear_finding(self, code, *, subject):
        self.findings.pop(subject, None)


class Rig:
    def __init__(self):
        self.agent, self.poller, self.watcher, self.queue = (Recorder() for _ in range(4))
        self.mirror = Mirror()
        self.mirror.poke = self.queue.poke


@pytest.fixture
async def rig(nursery, monkeypatch):
    made, following = Rig(), trio.Event()

    async def follow(_, deliver):
        made.tell = deliver
        following.set()

    monkeypatch.setattr(hook, "follow", follow)
    acting = pushes.Pushes(made.agent, lambda: made.mirror, made.poller, made.watcher)
    nursery.start_soon(acting.run, "")
    await following.wait()
    return made


async def test_the_queue_is_read_at_once_and_after_the_latest_flush(rig, autojump_clock):
    rig.tell(hook.QueueChanged())
    await trio.sleep(60)
    assert rig.queue.pokes[0] == 0
    assert 5 < rig.queue.pokes[-1] < 6


async def test_an_overflow_has_everything_read_again(rig, autojump_clock):
    rig.tell(hook.Overflowed("schedd"))
    await trio.sleep(1)
    assert rig.queue.pokes and rig.poller.pokes and rig.watcher.pokes


async def test_endless_ads_take_a_tenth_of_the_time(rig, autojump_clock):
    for _ in range(100):
        rig.tell(hook.AdUpdated("collector", "Machine"))
        await trio.sleep(1)
    assert len(rig.poller.pokes) == 4


async def test_a_refused_ring_is_a_finding_and_brings_polling_back(rig, autojump_clock):
    for change, pushed in (
        (hook.Lifecycle("schedd", "found", 7), True),
        (hook.Refused("schedd", "another build"), False),
        (hook.Lifecycle("schedd", "started", 8), True),
        (hook.Lifecycle("collector", "died", 9), True),
        (hook.Lifecycle("schedd", "died", 8), False),
    ):
        rig.tell(change)
        await trio.sleep(1)
        assert rig.mirror.pushed == pushed
        assert bool(rig.agent.findings) == isinstance(change, hook.Refused)
