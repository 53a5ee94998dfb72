"""The two brokers behind one interface, so that a test can run against both. Every call blocks."""

from contextlib import AbstractContextManager
from typing import Protocol

from staysail.testing._places import short_folder
from support.rabbitmq import RabbitMQ

__all__ = ["Broker", "RabbitBroker", "short_folder"]


class Broker(Protocol):
    """The addresses stay the same across a restart."""

    kind: str  # "hub" or "rabbitmq"
    url: str  # logs in as `user`
    user: str
    anonymous_url: str

    def frozen(self) -> AbstractContextManager[None]:
        """Hold the broker under SIGSTOP."""

    def kill(self) -> None:
        """End it with SIGKILL."""

    def start(self) -> None:
        """Return once it serves, starting it unless it is running."""

    def restart(self) -> None:
        """Stop it in good order if it is running, then start it."""


class RabbitBroker:
    """A RabbitMQ node as a `Broker`. `node` has the rest."""

    kind = "rabbitmq"
    user = "guest"

    def __init__(self, node: RabbitMQ) -> None:
        self.node = node
        self.url = node.url()
        self.anonymous_url = node.url(None)
        self.frozen, self.kill = node.frozen, node.kill
        self.start, self.restart = node.start, node.restart
