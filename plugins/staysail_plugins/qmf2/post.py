"""QMFv2's exchanges and headers."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import trio

from staysail.dialect import Message, Sender, Wire

from .values import text

LOCATE = "console.request.agent_locate"
#: What reading a foreign message of the wrong shape raises.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_MAX_RETURN_LINKS = 32
_MAX_ADDRESS = 511

Done = Callable[[bool], None]


class QmfError(Exception):
    """A request that did not succeed, in the terms of Staysail's ``answer``."""

    def __init__(
        self, code: str, message: str, outcome: str = "refused", number: int | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.outcome, self.number = code, message, outcome, number


def header(message: Message, name: str) -> str:
    value = text(message.headers.get(name))
    return value if type(value) is str else ""


def headers(opcode: str, method: str, more: Mapping[str, Any]) -> dict[str, Any]:
    # qpidd and the C++ console ignore a message with no application id.
    return {"x-amqp-0-10.app-id": "qmf2", "qmf.opcode": opcode, "method": method, **more}


class Pace:
    """Lets the loop run between slices of long work. A turn can cost 5 ms beside a busy host."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    async def __call__(self) -> None:
        if time.monotonic() - self._began > 0.003:
            await trio.lowlevel.checkpoint()
            self._began = time.monotonic()


class Post:
    """The URL's path, if it has one, replaces ``default`` in the exchanges' names."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.topic, self.direct = (f"qmf.{wire.path or 'default'}.{n}" for n in ("topic", "direct"))
        self._senders: dict[str, Sender] = {}
        self._returns: dict[str, Sender] = {}

    async def open(self) -> None:
        for exchange in (self.topic, self.direct):
            self._senders[exchange] = await self._wire.sender(exchange)

    async def bind(self, exchange: str, key: str) -> AsyncIterator[Message]:
        kind = "topic" if exchange == self.topic else "direct"
        return await self._wire.receiver(
            exchange, {f"apache.org:legacy-amqp-{kind}-binding:string": key}
        )

    async def send(self, exchange: str, message: Message, done: Done | None = None) -> None:
        await self._senders[exchange].send(message, done)

    async def reply(
        self, request: Message, body: Any, fields: Mapping[str, Any], *, confirmed: bool = False
    ) -> bool:
        """False if the request's return address takes nothing.

        With ``confirmed``, also if qpidd says that a queue turned it away. It says so only on
        QMFv2's own exchanges.
        """
        node, _, key = request.reply_to.partition("/")
        if not node:
            node, key = key, ""  # a queue, by way of the nameless exchange
        if not node or len(request.reply_to) > _MAX_ADDRESS or "\0" in node:
            return False
        message = Message(key, body, fields, correlation_id=request.correlation_id)
        if node in self._senders and confirmed:
            into, outcomes = trio.open_memory_channel[bool](1)
            await self.send(node, message, into.send_nowait)
            return await outcomes.receive()
        if node in self._senders:
            return await self._senders[node].send(message)
        sender = self._returns.pop(node, None) or await self._wire.sender(node, optional=True)
        self._returns[node] = sender
        if len(self._returns) > _MAX_RETURN_LINKS:
            self._returns.pop(next(iter(self._returns))).close()
        if not (sent := await sender.send(message)) and self._returns.get(node) is sender:
            self._returns.pop(node).close()
        return sent
