"""An agent that says little of its journal still leaves nothing wrong or unsent."""

from types import SimpleNamespace

import pytest

from staysail._runtime.builtin import AgentHealth
from staysail._runtime.health import Health
from staysail._runtime.registry import Registry


def test_a_backlog_that_came_and_went_within_a_heartbeat_is_published_again():
    registry, now = Registry(), 0.0
    registry.add(published := AgentHealth())
    settings = SimpleNamespace(link=SimpleNamespace(heartbeat=5))
    health = Health(SimpleNamespace(clock=lambda: now, settings=settings), published, None)

    def publishes(backlog):
        registry.changes.dirty.clear()
        health._refresh_sizes(backlog=backlog, journal_bytes=0)
        return bool(registry.changes.dirty)

    assert publishes(0)
    assert not publishes(7)
    assert published._staysail_state.snapshot()["backlog"] == 7  # which a new watcher would keep
    assert not publishes(0)
    now = 5.0
    assert publishes(0)
    now = 10.0
    assert not publishes(0)


@pytest.mark.parametrize(("stream", "wakes"), [("own", []), ("adopted", [1])])
def test_an_adopted_stream_wakes_a_dozing_agent(monkeypatch, stream, wakes):
    registry, woken = Registry(), []
    holdings = SimpleNamespace(unsent=lambda: [SimpleNamespace(stream=stream)])
    context = SimpleNamespace(
        stream="own", connection=True, registry=registry, journal=SimpleNamespace(holdings=holdings)
    )
    monkeypatch.setattr(Health, "refresh", lambda self: None)
    registry.changes.call_at_next(lambda: woken.append(1))
    Health(context, AgentHealth(), None).journal_changed()
    assert woken == wakes
