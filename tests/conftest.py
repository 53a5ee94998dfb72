"""Brokers for every test, and the checks that every test gets."""

import logging
import os
from collections.abc import Iterator

import pytest

from staysail._journal.orphans import discard_rings
from staysail.testing import Hub
from support.brokers import Broker, RabbitBroker, short_folder
from support.rabbitmq import RabbitMQ, Unavailable
from support.services import go_without
from support.site import Site


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "logs_errors: the staysail logger may record errors")


@pytest.fixture(autouse=True)
def _private_environment(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[None]:
    """Keep tests away from the user's own broker, hub and state."""
    for name in list(os.environ):
        if name.startswith("STAYSAIL_") and not name.startswith("STAYSAIL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    with short_folder() as folder:
        for variable, name in (("XDG_STATE_HOME", "state"), ("XDG_RUNTIME_DIR", "run")):
            (folder / name).mkdir(0o700)
            monkeypatch.setenv(variable, str(folder / name))
        yield
    discard_rings(str(tmp_path_factory.getbasetemp()))


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(self.format(record))


@pytest.fixture(autouse=True)
def _no_logged_errors(request: pytest.FixtureRequest) -> Iterator[None]:
    """An error that production would only log fails the test."""
    logger, errors = logging.getLogger("staysail"), _Errors()
    level, handlers = logger.level, logger.handlers[:]
    logger.addHandler(errors)
    yield
    logger.setLevel(level)  # a subcommand that a test runs in this process sets up logging
    logger.handlers[:] = handlers
    if errors.seen and not request.node.get_closest_marker("logs_errors"):
        pytest.fail("errors were logged:\n" + "\n".join(errors.seen), pytrace=False)


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RabbitMQ]:
    """This worker's node. Users and durable queues that a test leaves are seen by the next."""
    try:
        node = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"))
    except Unavailable as reason:
        go_without("RabbitMQ", reason)
    with node:
        yield node


@pytest.fixture(autouse=True)
def _revive_rabbitmq(request: pytest.FixtureRequest) -> None:
    """The test before may have killed it."""
    if "rabbitmq" in request.fixturenames:
        request.getfixturevalue("rabbitmq").start()


@pytest.fixture
def hub() -> Iterator[Hub]:
    """A fresh hub process, on a private socket and a loopback port."""
    with Hub() as process:
        process.kind = "hub"  # to be a support.brokers.Broker
        yield process
        if "Traceback" in (output := process.output()):
            pytest.fail(f"the hub logged a fault:\n{output}", pytrace=False)


@pytest.fixture(params=["hub", "rabbitmq"])
def broker(request: pytest.FixtureRequest) -> Broker:
    """Each broker in turn, running."""
    found = request.getfixturevalue(request.param)
    found.start()
    return RabbitBroker(found) if request.param == "rabbitmq" else found


@pytest.fixture
def site(broker: Broker) -> Iterator[Site]:
    """Agents and consoles on each broker in turn."""
    with Site(broker) as made:
        yield made


@pytest.fixture
def hub_site(hub: Hub) -> Iterator[Site]:
    """The same on the hub alone, for behaviour in which the broker plays no part."""
    with Site(hub) as made:
        yield made
