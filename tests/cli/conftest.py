import contextlib
import os

import pytest

from support.acme import Queue
from support.command import Command


@pytest.fixture(autouse=True)
def _cached_bytecode(monkeypatch, tmp_path_factory):
    """Where bytecode is turned off, each of these many processes would compile the package."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture
def cli():
    """Starts commands. A traceback from any of them fails the test."""
    started = []
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            started.append(stack.enter_context(Command(*arguments, **options)))
            return started[-1]

        yield start
        for command in started:
            assert "Traceback" not in command.so_far, command.so_far


@pytest.fixture
def site(hub_site, monkeypatch):
    """A hub, which commands find through the environment."""
    monkeypatch.setenv("STAYSAIL_BROKER", hub_site.broker.url)
    return hub_site


@pytest.fixture
def queues(site):
    """One queue on each of three agents, by the agent's name."""
    made = {}
    for name, place, jobs in ("w1", "ams", 5), ("w2", "ams", 20), ("w3", "fra", 30):
        agent = site.agent(name, labels={"site": place})
        made[name] = agent.add(Queue(name="inbox", jobs=jobs, token="hunter2"))
        site.callback(made[name].release.set)
        assert agent.flush(40)
    return made
