"""Stays connected: fails over, backs off, and reports an outage once at each end."""

import functools
import itertools
import math
import os
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any, Literal

import trio

from .._amqp.client import Connection
from .._amqp.dial import Dialer
from .._amqp.url import Broker
from .._errors import LinkError, ProtocolError
from .._protocol.backoff import Backoff
from .._schema.text import printable
from .options import LinkSettings

#: Gets a fresh connection, and calls the function that it is given once it has been set up.
Session = Callable[[Connection, Callable[[], None]], Awaitable[None]]


class Link:
    """``state`` is connecting (the first attempt), up or down."""

    def __init__(
        self,
        settings: LinkSettings,
        container: str,
        *,
        role: Literal["agent", "console"] = "agent",
        on_bad_message: Callable[[ProtocolError], None],
        on_change: Callable[[], None],
    ) -> None:
        self._settings, self._container = settings, container
        self._on_bad_message, self._on_change = on_bad_message, on_change
        self._role = role
        self._kept: dict[str, dict[str, Any]] = {}  # what each dialect keeps between connections
        self._dialer = Dialer(settings.credentials)
        self._up_since = math.inf
        self._stopping = False
        self._pause = trio.CancelScope()
        self.state = "connecting"
        self.broker: Broker = settings.brokers[0]
        self.error: LinkError | None = None
        self.failures = 0  # since it was last up
        self.reconnects = 0
        self._has_been_up = False

    async def run(self, session: Session) -> None:
        """Returns only after ``stop``."""
        # Seeded here, so that forked siblings do not share a sequence.
        backoff = Backoff(Random(os.urandom(16)))
        brokers = self._settings.brokers
        for self.broker in itertools.cycle(brokers):
            self._up_since = math.inf
            error = await self._attempt(session)
            if self._stopping:
                return
            lasted = trio.current_time() - self._up_since
            text = printable(str(error), 600)
            self.error = LinkError(f"{self.broker}: {text}", lasting=error.lasting)
            self.state = "down"
            self.failures += 1
            self._on_change()
            if lasted >= 0 or self.failures % len(brokers) == 0:
                with trio.CancelScope() as self._pause:
                    await trio.sleep(backoff.delay(lasted=lasted))
            if self._stopping:
                return

    def stop(self) -> None:
        """Make no further attempt. One that is under way goes on until its session returns."""
        self._stopping = True
        self._pause.cancel()

    def _connector(self, broker: Broker) -> Callable[..., Connection]:
        if (dialect := broker.dialect) is None:
            return Connection
        from .._amqp.translated import Translated  # it was loaded with the dialect

        translator = dialect.for_agent if self._role == "agent" else dialect.for_console
        kept = self._kept.setdefault(dialect.name, {})
        return functools.partial(Translated, translator, kept, broker)

    async def _attempt(self, session: Session) -> LinkError:
        settings, broker = self._settings, self.broker

        def ready() -> None:
            setting_up.deadline = math.inf
            self._up_since = trio.current_time()
            self.reconnects += self._has_been_up
            self.state, self.failures, self._has_been_up = "up", 0, True
            self._on_change()

        def progress() -> None:
            # A broker that a whole fleet returns to is slow. To give up on it would add a queue to
            # delete and another attempt to its work, and the fleet might never get back.
            if setting_up.deadline < math.inf:
                setting_up.deadline = trio.current_time() + settings.connect_timeout

        with trio.move_on_after(settings.connect_timeout) as setting_up:
            try:
                async with self._dialer.dial(broker) as (stream, user):
                    connection = self._connector(broker)(
                        stream,
                        user,
                        container=self._container,
                        hostname=f"vhost:{broker.vhost}" if broker.vhost else broker.host,
                        idle=2 * settings.heartbeat,
                        on_bad_message=self._on_bad_message,
                        scrub=self._dialer.scrub,
                    )
                    connection.on_progress = progress
                    return await connection.run(lambda opened: session(opened, ready))
            except LinkError as error:
                return error
        stage = self._dialer.stage
        hint = "; it may be frozen or under a memory or disk alarm" if "opening" in stage else ""
        return LinkError(f"timed out after {settings.connect_timeout:g} s while {stage}{hint}")
