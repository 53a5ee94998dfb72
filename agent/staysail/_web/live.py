"""Server-sent events. They only say "look again", so they carry nothing that an agent wrote."""

import trio
from starlette.types import Receive, Scope, Send

from .guard import Problem
from .model import Observatory

MAX_STREAMS = 100
_QUICKEST = 1.0
#: Ages move on, and the script takes a long silence for a lost server.
_SLOWEST = 4.0
_SEND_SECONDS = 30.0


class Live:
    def __init__(self, seen: Observatory) -> None:
        self._changes = seen.changes
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._open >= MAX_STREAMS:
            raise Problem(503, "busy", f"{MAX_STREAMS} live streams are open already")
        self._open += 1
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._tell, send, nursery.cancel_scope)
                while (await receive())["type"] != "http.disconnect":
                    pass
                nursery.cancel_scope.cancel()
        finally:
            self._open -= 1

    async def _tell(self, send: Send, stream: trio.CancelScope) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while True:
            stream.relative_deadline = _SEND_SECONDS  # a client that stops reading loses its place
            version = self._changes.version
            body = b"data: %d\n\n" % version
            await send({"type": "http.response.body", "body": body, "more_body": True})
            await trio.sleep(_QUICKEST)
            with trio.move_on_after(_SLOWEST - _QUICKEST):
                await self._changes.wait(version)
