"""``open_agent``, for trio and asyncio hosts."""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import Unpack

import trio

from .._runtime.options import AgentOptions
from .agent import Agent, create
from .loops import HostLoop
from .run import CLOSE_SECONDS


@contextlib.asynccontextmanager
async def open_agent(
    broker: str | Sequence[str] | None = None, **options: Unpack[AgentOptions]
) -> AsyncIterator[Agent]:
    """Like ``start``, and async methods and gauges run on the calling loop.

    The agent still has its own thread, so a stalled loop stalls neither heartbeats nor events.
    Leaving the block takes at most 0.15 s, and cancels async methods that are still running.
    """
    loop = HostLoop()
    agent = create(broker, options, loop.submit)
    try:
        yield agent
    finally:
        deadline = time.monotonic() + CLOSE_SECONDS
        agent._order_close(exiting=False)
        try:
            # The loop keeps turning meanwhile: the method that ended the block may need it.
            while agent._run and agent._run.alive and time.monotonic() < deadline:
                await _pause()
        finally:
            loop.close()
            agent._await_close(deadline)


async def _pause() -> None:
    if trio.lowlevel.in_trio_task():
        with trio.CancelScope(shield=True):
            await trio.sleep(0.002)
    else:
        import asyncio

        await asyncio.sleep(0.002)
