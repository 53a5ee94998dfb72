"""Gets the last events to a broker that answers, and does not wait for one that is silent."""

import trio

from .._hosting.agent import Agent
from .._runtime.service import Service

#: With the 65 ms for which closing waits, a frozen broker costs under 0.15 s.
_SILENCE = 0.04
_LONGEST = 0.5


def _progress(service: Service) -> object:
    """Changes whenever the broker is heard from, while connecting too."""
    connection = service.connection
    return service._link._dialer.stage, connection and connection._pump._last_read


async def deliver_last_events(agent: Agent) -> None:
    if not (run := agent._run):
        return

    async def flush() -> None:
        await agent.aflush(_LONGEST)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(flush)
        before, heard = None, trio.current_time()
        while run.service._link.state != "down" and trio.current_time() < heard + _SILENCE:
            if (now := _progress(run.service)) != before:
                before, heard = now, trio.current_time()
            await trio.sleep(0.004)
        nursery.cancel_scope.cancel()
