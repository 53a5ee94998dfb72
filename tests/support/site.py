"""Agents and consoles on one broker, closed at the end of the test."""

import contextlib

import staysail
import staysail.console
from support.waiting import PATIENCE, eventually


class Site(contextlib.ExitStack):
    def __init__(self, broker):
        super().__init__()
        self.broker = broker

    def agent(self, name="worker", *, url=None, connected=True, **options):
        defaults = {"operators": [self.broker.user], "publish_interval": 0.05}
        agent = staysail.start(url or self.broker.url, name=name, **defaults | options)
        self.enter_context(agent)
        if connected:
            assert agent.flush(PATIENCE)
        return agent

    def console(self, url=None, **options):
        return self.enter_context(staysail.console.connect(url or self.broker.url, **options))


def health(console, agent="worker"):
    """The agent's built-in object."""
    return console.get("staysail.agent", agent=agent).items[0].values


def await_state(console, name, state):
    return eventually(lambda: [info for info in console.agents(name) if info.state == state])[0]


def await_schema(console, name):
    eventually(lambda: any(name in info.schemas for info in console.agents()))
