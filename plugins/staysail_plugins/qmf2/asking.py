"""Requests to their agents, each sent once, and the replies that come back."""

import itertools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from staysail.dialect import Message

from . import binary
from .names import OURS
from .post import Post, QmfError, header, headers
from .schemas import Record, words
from .values import text

#: The replies to one query, as they arrive.
MAX_RESULT_BYTES = 128 * 1024 * 1024
#: Their agents do not number a result's parts, and qpidd silently drops one that meets a full
#: queue. All that filled it, 100 MiB by default, would reach us before the last part. So a result
#: is whole if much less than that has arrived since it was asked for.
SURE_BYTES = 64 * 1024 * 1024
_REFUSALS = {1: "no-such-object", 2: "no-such-method", 3: "unsupported", 4: "bad-argument"}
_REFUSALS |= {5: "unsupported", 6: "forbidden"}


class Address(NamedTuple):
    exchange: str
    key: str
    user: str


def _error(body: Any) -> QmfError:
    body = text(body) if type(body) is dict else {}
    values, ours = (v if type(v := body.get(name)) is dict else {} for name in ("_values", OURS))
    if ours:
        return QmfError(words(ours, "code"), words(ours, "message"), words(ours, "outcome"))
    number, message = values.get("error_code"), words(values, "error_text") or str(values)[:4000]
    if type(number) is int and number in _REFUSALS:
        return QmfError(_REFUSALS[number], message)
    if number is None and message.startswith("Invalid argument"):  # libqmf2 gives no codes
        return QmfError("bad-argument", message)
    code = f"qmf-{number}" if type(number) is int and number != 7 else "exception"
    return QmfError(code, message, "failed")


def _check_part(reply: Message, number: int, arrived_bytes: int) -> None:
    """Raises QmfError if an earlier part of a result is missing, or may be."""
    if reply.headers.get(OURS, number) != number:
        raise QmfError("bad-reply", "the broker dropped part of the result; ask again", "unknown")
    if OURS not in reply.headers and arrived_bytes > SURE_BYTES:
        cause = "over 64 MiB of replies came at once, so the broker may have dropped some"
        raise QmfError("too-large", f"{cause}; ask fewer agents", "unknown")


class Asker:
    def __init__(self, post: Post) -> None:
        self._post = post
        # libqmf2's strict mode replies to no other kind of key.
        self.key = f"direct-console.{os.urandom(16).hex()}"
        self.reply_to = f"{post.topic}/{self.key}"
        self._numbers = itertools.count(1)
        self._waiting: dict[str, tuple[str, Callable[[Message], None]]] = {}
        self._queries: set[str] = set()
        self._arrived_bytes = 0

    def take(self, reply: Message) -> None:
        self._arrived_bytes += reply.size
        number, body = str(text(reply.correlation_id)), reply.body
        if type(body) is bytes and body.startswith(binary.REPLY):
            number = str(int.from_bytes(body[4:8]))
        if reply.error and reply.correlation_id is None:
            # It may have been part of any result, which must not then pass for whole.
            for each in self._queries:
                self._waiting[each][1](reply)
        elif number in self._waiting and self._waiting[number][0] == reply.user:
            self._waiting[number][1](reply)

    async def _exchange(
        self, to: Address, make: Callable[[int], Message], *, whole: bool = True
    ) -> list[Message]:
        """The caller keeps the deadline. Raises QmfError."""
        number, replies, size = next(self._numbers), list[Message](), 0
        before = self._arrived_bytes
        into, arrivals = trio.open_memory_channel[Message](math.inf)
        message = make(number)._replace(subject=to.key, reply_to=self.reply_to)
        left = trio.current_effective_deadline() - trio.current_time()
        message = message._replace(correlation_id=str(number), ttl=message.ttl or min(left, 3600))
        self._waiting[str(number)] = to.user, into.send_nowait
        if is_query := header(message, "qmf.opcode") == "_query_request":
            self._queries.add(str(number))
        try:
            # The outcome says nothing: qpidd releases a message that any one queue had no room for.
            await self._post.send(to.exchange, message)
            while not replies or (whole and "partial" in replies[-1].headers):
                replies.append(reply := await arrivals.receive())
                if reply.error:
                    raise QmfError("bad-reply", f"the reply was lost: {reply.error}", "unknown")
                if header(reply, "qmf.opcode") == "_exception":
                    raise _error(reply.body)
                if (size := size + reply.size) > MAX_RESULT_BYTES:
                    raise QmfError("too-large", "the result is over 128 MiB", "unknown")
                if is_query and whole:
                    _check_part(reply, len(replies), self._arrived_bytes - before)
        finally:
            del self._waiting[str(number)]
            self._queries.discard(str(number))
        return replies

    async def query(self, to: Address, query: Record, *, whole: bool = True) -> list[Message]:
        """Without ``whole``, only the first reply."""
        message = Message("", query, headers("_query_request", "request", {OURS: True}))
        return await self._exchange(to, lambda _: message, whole=whole)

    async def call(self, to: Address, call: Record, ttl: float) -> Message:
        message = Message("", call, headers("_method_request", "request", {}), ttl=ttl)
        return (await self._exchange(to, lambda _: message, whole=False))[0]

    async def binary_schema(self, to: Address, schema_id: Record) -> Record:
        # With an application id, qpidd would take it for a request in the map form.
        replies = await self._exchange(
            to, lambda n: Message("", binary.write_request(n, schema_id))
        )
        return binary.read_reply(replies[0].body)
