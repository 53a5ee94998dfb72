import contextlib

import pytest

import staysail
from support.qmf_peers import Peer, Qpidd
from support.waiting import PATIENCE


@pytest.fixture(scope="package")
def _shared():
    with Qpidd() as process:
        yield process


@pytest.fixture
def qpidd(_shared):
    before = len(_shared.faults)
    yield _shared
    assert _shared.faults[before:] == []


@pytest.fixture
def held(qpidd):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def peer(qpidd, held):
    return held.enter_context(contextlib.closing(Peer(qpidd, "ops")))


@pytest.fixture
def start(qpidd, held):
    """Starts an agent with some objects, and waits until it has published them."""

    def start(*objects, url=None, **options):
        defaults = {"name": "acme.com:worker:one", "operators": ["ops"], "publish_interval": 0.05}
        agent = staysail.start(url or qpidd.login("daemon"), **defaults | options)
        held.enter_context(agent)
        for each in objects:
            agent.add(each)
        assert agent.flush(PATIENCE)
        return agent

    return start
