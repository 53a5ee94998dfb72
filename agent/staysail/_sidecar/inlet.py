"""The sidecar's Unix socket. Each line gets one line in reply, in order."""

import contextlib
import errno
import json
import os
from collections.abc import AsyncIterator
from typing import Any

import trio

from .._amqp.pump import explain
from .._amqp.url import hub_path
from .._errors import ConfigError, RefusedError
from .._hosting.agent import Agent
from .._hub.listening import listen_unix
from .._runtime.log import logger
from .._threads import wait_for_result
from .inlet_requests import VERSION, Requests, parse

MAX_LINE_BYTES = 1024 * 1024
MAX_CLIENTS = 256
#: After this long an event is acknowledged as held in the ring, but not on the disk.
_SYNC_WAIT = 2.0
_LINES_A_TURN = 500


def default_socket() -> str:
    return os.path.join(os.path.dirname(hub_path()), "sidecar.sock")


async def _batches(stream: trio.SocketStream) -> AsyncIterator[list[bytes | None]]:
    """The lines that have arrived together. None stands for one that was too long."""
    rest, skipping = b"", False
    async for data in stream:
        *lines, rest = (rest + data).split(b"\n")
        batch: list[bytes | None] = [None if len(e) > MAX_LINE_BYTES else e for e in lines]
        if lines and skipping:
            batch[0], skipping = None, False
        if len(rest) > MAX_LINE_BYTES:
            rest, skipping = b"", True
        for start in range(0, len(batch), _LINES_A_TURN):
            yield batch[start : start + _LINES_A_TURN]
    if rest or skipping:
        yield [None if skipping else rest]


def _answer(requests: Requests, line: bytes | None) -> dict[str, Any]:
    reply: dict[str, Any] = {"v": VERSION, "ok": True}
    try:
        if line is None:
            raise RefusedError("limit", f"a line may be at most {MAX_LINE_BYTES:,} bytes")
        request = parse(line)
        if type(request.get("id")) in (str, int):
            reply["id"] = request["id"]
        if requests.apply(request):
            reply["synced"] = False
    except RefusedError as error:
        reply |= {"ok": False, "error": {"code": error.code, "message": error.message}}
    return reply


async def _serve(agent: Agent, requests: Requests, stream: trio.SocketStream) -> None:
    listening = True
    async with contextlib.aclosing(_batches(stream)) as batches:  # type: ignore[type-var]
        async for lines in batches:
            replies = [_answer(requests, line) for line in lines if line is None or line.strip()]
            if events := [reply for reply in replies if "synced" in reply]:
                synced: bool = await wait_for_result(
                    lambda finish: agent._order_flush(_SYNC_WAIT, finish, disk_only=True)
                )
                for reply in events:
                    reply["synced"] = synced
            try:
                if listening:
                    await stream.send_all("".join(f"{json.dumps(r)}\n" for r in replies).encode())
            except trio.BrokenResourceError:
                listening = False  # what it wrote before it left still counts
            await trio.lowlevel.checkpoint()


async def serve_inlet(
    agent: Agent,
    path: str,
    mode: int,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Listen until cancelled. Raises ConfigError if it cannot."""
    requests, room = Requests(agent), trio.Semaphore(MAX_CLIENTS)

    async def attend(stream: trio.SocketStream) -> None:
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                async with stream:
                    await _serve(agent, requests, stream)
        except Exception:  # whatever a client sends, the sidecar and its command must live
            logger.exception("a bug in Staysail:")
        finally:
            room.release()

    with contextlib.ExitStack() as cleanup:
        try:
            found = await listen_unix(path, cleanup, "sidecar", mode)
        except OSError as error:
            raise ConfigError(f"cannot listen on {path}: {explain(error)}") from error
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(found.socket))
        task_status.started()
        async with trio.open_nursery() as nursery:
            while True:
                await room.acquire()
                try:
                    nursery.start_soon(attend, await listener.accept())
                except OSError as error:
                    if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS):
                        raise
                    room.release()
                    await trio.sleep(0.1)
