"""Real HTCondor pools."""

import contextlib
import os

import pytest

from support.condor_install import Unavailable, locate
from support.condor_pool import Pool, open_folder


@pytest.fixture(scope="session")
def condor_release():
    try:
        return locate()
    except Unavailable as reason:
        if os.environ.get("CI"):
            pytest.fail(f"CI never skips, and HTCondor is unavailable: {reason}", pytrace=False)
        pytest.skip(str(reason))


@pytest.fixture(scope="package")
def shared_pool(condor_release):
    with open_folder() as folder, Pool(folder) as running:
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
