"""What a large fleet or a cluster needs of agents and consoles, shown with few of either."""

from types import SimpleNamespace

import pytest
import trio

from staysail._amqp.client import Connection
from staysail._amqp.engine import Outcome
from staysail._protocol.directory import Directory
from staysail._protocol.sequencer import Sequencer
from staysail.console import Record, State, _events
from staysail.console._fleet import Fleet, Selector
from staysail.console._watch import WatchFeed
from staysail.testing import Proxy
from support.acme import Queue, Tick
from support.waiting import PATIENCE, eventually, until


@pytest.fixture
def frozen_subscriber(monkeypatch):
    """As when a subscriber's node is frozen, only what is routed to no queue is settled."""
    usual = Connection.on_outcome

    def on_outcome(self, link, token, outcome):
        if outcome is Outcome.RELEASED:
            usual(self, link, token, outcome)

    monkeypatch.setattr(Connection, "on_outcome", on_outcome)


def test_clients_connect_and_publish_while_a_subscribers_node_is_frozen(
    hub_site, frozen_subscriber
):
    console = hub_site.console()
    assert console.agents() == []
    agent = hub_site.agent(connected=False)
    queue = agent.add(Queue(name="inbox"))
    eventually(lambda: agent._health.link == "up")
    with console.watch(Queue, interval=3600) as changes:
        until(changes, lambda item: isinstance(item, Record))
        for limit in (1, 2):
            queue.limit = limit
            while changes.receive(PATIENCE).values["limit"] != limit:
                pass
        assert not agent.flush(0.1)


def test_a_live_batch_is_delivered_with_no_visit_to_the_other_streams(hub_site, monkeypatch):
    ticks = []
    monkeypatch.setattr(_events, "_TICK", 3600)
    monkeypatch.setattr(Sequencer, "tick", lambda self, elapsed: ticks.append(elapsed) or [])
    with hub_site.console().events(schema=Tick, from_start=True) as events:
        agent = hub_site.agent()
        for n in range(5):
            agent.emit(Tick(n=n))
            assert events.receive(PATIENCE).values == {"n": n}
    assert ticks == []


def test_a_watch_calls_no_agent_unknown_until_discovery_has_ended(hub_site):
    agent = hub_site.agent()
    agent.add(Queue(name="inbox"))
    beat = agent._run.service._heartbeats.current()

    async def watch():
        session = SimpleNamespace(directory=Directory(), discovered=False)
        feed = WatchFeed(session, Fleet(session, ()), None, "acme.queue", Selector(), {}, None, 1)
        # A console's queue is bound, and hears heartbeats, before it counts as connected.
        session.directory.hear(beat, "kim", trio.current_time() - 0.1)
        session.directory.connected(trio.current_time())
        feed._survey()
        assert feed.take() is None
        session.discovered = True
        feed._survey()
        assert feed.take().state is State.UNKNOWN

    trio.run(watch)


def test_an_attempt_that_keeps_making_progress_may_outlast_its_timeout(hub_site):
    # Eight round trips take 4.8 s, of which the first three reach the broker's open.
    with Proxy(hub_site.broker.url) as proxy, proxy.latency(0.3):
        agent = hub_site.agent(url=proxy.url, connect_timeout=3.5, connected=False)
        eventually(lambda: agent._health.link == "up")
        agent.close()
