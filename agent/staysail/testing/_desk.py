"""Serves one request with the agent's real request code, and no connection under it."""

import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import cast

import trio

from .._amqp.inbox import Incoming
from .._protocol.messages import Message, Request, decode, encode
from .._runtime.context import Caller, Context
from .._runtime.hostcode import Host
from .._runtime.log import Log, logger
from .._runtime.options import AgentSettings
from .._runtime.recorder import Losses
from .._runtime.registry import Registry
from .._runtime.requests import Requests
from .._schema.classes import Event

STREAM = "0" * 16
USER = "tester"


class PromptLog(Log):
    """A test should find a record in its captured log as soon as the call returns."""

    def note(self, level: int, text: str) -> None:
        logger.log(level, "%s", text)


class Desk:
    """The parts of a `Context` that requests use."""

    stream = STREAM
    clock = staticmethod(time.monotonic)
    connection = SimpleNamespace(user=USER)

    def __init__(
        self,
        settings: AgentSettings,
        registry: Registry,
        losses: Losses,
        emit: Callable[[Event], object],
    ) -> None:
        self.settings, self.registry, self.losses, self.emit = settings, registry, losses, emit
        self.name = settings.name
        self.log = PromptLog()
        self._answer: Message | None = None

    def reply(self, caller: Caller, message: Message | bytes, **packed: Sequence[bytes]) -> None:
        body = message if isinstance(message, bytes) else encode(message, **packed)
        self._answer = cast(Message, decode(body))

    async def serve(self, request: Request, host: Host, timeout: float) -> Message | None:
        """None if no answer came in time."""
        with trio.move_on_after(timeout):
            async with trio.open_nursery() as nursery:
                requests = Requests(cast(Context, self), host, nursery.start_soon, lambda _: None)
                requests.receive(Incoming(USER, encode(request), lambda: None))
        requests.stop()
        return self._answer
