"""Says that the agent is there, what classes it has, and which events it holds."""

import os
import socket
import time

from .._amqp.client import Connection
from .._errors import LinkError
from .._protocol import keys
from .._protocol.messages import Heartbeat, encode
from .._version import VERSION
from .context import Context
from .health import Health
from .pacing import sleep_in_step


class Heartbeats:
    def __init__(self, context: Context, health: Health) -> None:
        self._context, self._health = context, health
        self._hostname = socket.gethostname()
        self._catalogued = 0

    @property
    def outdated(self) -> bool:
        """Whether a class has been declared since the last one was sent."""
        return self._catalogued != len(self._context.registry.definitions)

    def current(self, *, goodbye: bool = False) -> Heartbeat:
        context = self._context
        registry, holdings = context.registry, context.journal.holdings
        return Heartbeat(
            context.name,
            context.stream,
            context.clock(),
            time.time_ns(),
            context.settings.link.heartbeat,
            self._health.epoch,
            goodbye,
            context.settings.labels,
            self._hostname,
            os.getpid(),
            f"staysail {VERSION}",
            holdings.backlog,
            registry.catalog("object"),
            registry.catalog("event"),
            {name: table.revision for name, table in registry.tables.copy().items()},
            holdings.heads(),
        )

    def send(self, connection: Connection, *, goodbye: bool = False) -> None:
        self._catalogued = len(self._context.registry.definitions)
        key = keys.key(keys.BEAT, self._context.stream, connection.user)
        if not connection.publish(key, encode(self.current(goodbye=goodbye))):
            connection.fail(LinkError("it is not taking our messages"))

    async def keep_sending(self, connection: Connection) -> None:
        while True:
            await sleep_in_step(self._context.clock(), self._context.settings.link.heartbeat)
            self.send(connection)
