"""The pytest plugin. Its fixtures are plain ones, so they serve sync and async tests alike."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from .. import testing


@pytest.fixture
def staysail_agent() -> Iterator[testing.MemoryAgent]:
    """An agent with no broker, socket or state folder, which the test can query and call."""
    with testing.MemoryAgent() as agent:
        yield agent


@pytest.fixture
def staysail_hub(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[testing.Hub]:
    """A fresh hub process. Sets STAYSAIL_BROKER to it, and STAYSAIL_STATE_DIR to a new folder."""
    with testing.Hub() as hub:
        monkeypatch.setenv("STAYSAIL_BROKER", hub.url)
        monkeypatch.setenv("STAYSAIL_STATE_DIR", str(tmp_path_factory.mktemp("staysail")))
        yield hub


@pytest.fixture
def staysail_proxy(
    staysail_hub: testing.Hub, monkeypatch: pytest.MonkeyPatch
) -> Iterator[testing.Proxy]:
    """A fault proxy in front of staysail_hub. Sets STAYSAIL_BROKER to the proxy."""
    with testing.Proxy(staysail_hub.url) as proxy:
        monkeypatch.setenv("STAYSAIL_BROKER", proxy.url)
        yield proxy
