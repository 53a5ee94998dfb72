"""Real HTCondor pools."""

import contextlib

import pytest

from staysail._journal.orphans import discard_rings
from staysail.testing import Hub
from support.condor_agent import Operator
from support.condor_pool import Pool, open_folder, require_condor
from support.site import Site

#: For the tests of what a negotiator may tell and be told.
_SETTINGS = {
    "SETTABLE_ATTRS_CONFIG": "*_LIMIT, COLOUR",
    "DB_PASSWORD": "opensesame",
    "LDAP_PASS": "swordfish",
    "WHOLE": "login $(DB_PASSWORD)",
    "NEGOTIATOR.PART": "$SUBSTR(DB_PASSWORD,1,2)",
    "COPIED": "x opensesame",
    "SERVER": "amqp://kim:hu@sh@host",
}


@pytest.fixture(scope="session")
def condor_release():
    return require_condor()


@pytest.fixture(scope="package")
def shared_pool(condor_release):
    with open_folder() as folder, Pool(folder, _SETTINGS) as running:
        yield running


@pytest.fixture
def pool(shared_pool, monkeypatch):
    """This worker's pool, with every daemon up and an empty queue. CONDOR_CONFIG names it.

    History, priorities and settings that a test leaves are seen by the next.
    """
    shared_pool.clean()
    for name, value in shared_pool.environment.items():
        monkeypatch.setenv(name, value)
    return shared_pool


@pytest.fixture(scope="module")
def shared_operator(shared_pool):
    shared_pool.start()
    with open_folder() as state, Hub() as hub, Site(hub) as site:
        site.callback(discard_rings, str(state))
        yield Operator(site, shared_pool, options={"state_dir": state}, interval=1)


@pytest.fixture
def operator(shared_operator, pool):
    """One agent on ``pool`` for a whole module, on a hub of its own."""
    return shared_operator


@pytest.fixture
def make_pool(condor_release, monkeypatch):
    """``make_pool(config={...})`` starts a pool for this test alone. CONDOR_CONFIG names it."""
    with contextlib.ExitStack() as stack:

        def make(config=None, *, env=None, start=True):
            made = Pool(stack.enter_context(open_folder()), config, env)
            stack.callback(made.kill)
            for name, value in made.environment.items():
                monkeypatch.setenv(name, value)
            if start:
                made.start()
            return made

        yield make
