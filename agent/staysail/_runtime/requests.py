"""Reads what consoles send, and starts a bounded number of tasks to serve it."""

from collections.abc import Awaitable, Callable

import trio

from .._amqp.inbox import Incoming
from .._errors import ProtocolError, RefusedError
from .._protocol.messages import (
    Answer,
    Call,
    Describe,
    Locate,
    Query,
    Replay,
    Request,
    Schemas,
    Write,
    decode,
)
from .._schema.text import printable
from .calls import Calls
from .context import Caller, Context
from .events import serve_replay
from .gauges import Gauges
from .hostcode import Host
from .queries import serve_query

#: Requests of one kind that may be in hand. More are dropped, and their consoles ask again.
MAX_WAITING = 512
_MAX_READING = 4


class Requests:
    def __init__(
        self,
        context: Context,
        host: Host,
        start_task: Callable[[Callable[[], Awaitable[None]]], None],
        on_locate: Callable[[Caller], None],
    ) -> None:
        self._context, self._start_task, self._on_locate = context, start_task, on_locate
        self.calls, self._gauges = Calls(context, host), Gauges(context, host)
        self._waiting = dict.fromkeys((Describe, Query, Call, Write, Replay), 0)
        self._turns = {kind: trio.CapacityLimiter(_MAX_READING) for kind in (Query, Replay)}

    def bad_message(self, error: ProtocolError) -> None:
        text = f"a message was dropped: {printable(str(error), 300)}"
        self._context.losses.count(f"{error.reason}_message", text)
        self._context.log.pump()

    def receive(self, incoming: Incoming) -> None:
        connection = self._context.connection
        try:
            message = decode(incoming.body)
            if not isinstance(message, Locate | Request):
                raise ProtocolError("it is not a request", "unexpected")
            if len(incoming.user.encode()) > 120:
                raise ProtocolError("its user id is too long to reply to")
        except ProtocolError as error:
            self.bad_message(error)
            return
        # A broker that let us in with no login may not have checked anybody else's either.
        verified = incoming.user if connection and connection.user else ""
        caller = Caller(incoming.user, verified, message.reply)
        if isinstance(message, Locate):
            self._on_locate(caller)
        elif self._waiting[type(message)] >= MAX_WAITING:
            self._context.losses.count("ignored_request", "too many requests arrived at once")
        else:
            self._waiting[type(message)] += 1
            self._start_task(lambda: self._serve(message, caller))

    async def _serve(self, request: Request, caller: Caller) -> None:
        context = self._context
        try:
            if isinstance(request, Call | Write):
                await self.calls.serve(request, caller)
            elif request.stream != context.stream:
                raise RefusedError("restarted", "the request was meant for another run")
            elif isinstance(request, Describe):
                schemas = context.registry.schemas(request.schema)
                context.reply(caller, Schemas(context.name, context.stream, request.id, schemas))
            else:
                async with self._turns[type(request)]:
                    if isinstance(request, Query):
                        await serve_query(context, self._gauges, request, caller)
                    else:
                        await serve_replay(context, request, caller)
        except RefusedError as error:
            why = {"code": error.code, "message": error.message}
            context.reply(
                caller, Answer(context.name, context.stream, request.id, "refused", **why)
            )
        finally:
            self._waiting[type(request)] -= 1

    def stop(self) -> None:
        self.calls.stop()
        self._gauges.stop()
